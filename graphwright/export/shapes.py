"""The shapes that an export's inputs are given."""

from collections.abc import Mapping, Sequence

from graphwright.analysis.shapes import most_exact
from graphwright.data.spec import InputSpec
from graphwright.errors import ModelError, did_you_mean
from graphwright.export.ports import Inputs
from graphwright.verify.trials import Trial


def with_stated_shapes(
    inputs: Inputs, specs: Sequence[InputSpec], shapes: Mapping[str, tuple[int, ...]]
) -> Inputs:
    """`shapes` is the target's option."""
    fed_as = {name: spec.name for spec in specs if spec.name in inputs for name in spec.names}
    fed_as |= {port.name: key for key, port in inputs.items()}
    inputs = dict(inputs)
    for name, dims in shapes.items():
        if name not in fed_as:
            raise ModelError(f"shapes: no input {name!r}{did_you_mean(name, fed_as)}")
        port = inputs[fed_as[name]]
        if most_exact(port.dims, dims) != most_exact(dims, port.dims):
            raise ModelError(f"shapes: {name!r} takes {list(port.dims or ())}, not {list(dims)}")
        inputs[fed_as[name]] = port._replace(dims=most_exact(port.dims, dims))
    return inputs


def shapes_to_try(
    stated: Inputs, specs: Sequence[InputSpec], trials: Sequence[Trial]
) -> list[Inputs]:
    """As they are; then with their channels fixed; then as in `verify.feeds`, or one row."""
    hints = {spec.name: spec.dims for spec in specs}
    attempts: list[Inputs] = [{}, {}, {}]
    for name, port in stated.items():
        seen = trials[0].steps[0][name].shape if trials else ()
        ranked = port.dims if port.dims is not None else (-1,) * len(seen)
        channels = most_exact(ranked, (*ranked[:-1], seen[-1]) if len(seen) > 2 else None)
        fixed = most_exact(channels, hints[name], (1, *ranked[1:]))
        usual = most_exact(fixed, seen) or ()
        # An input of unknown rank is tried as a scalar first, which says little of its rank.
        shapes = ranked or port.dims, channels or port.dims, fixed
        for attempt, dims in zip(attempts, shapes, strict=True):
            attempt[name] = port._replace(dims=dims, usual_shape=usual)
    return [each for at, each in enumerate(attempts) if each not in attempts[:at]]


def shape_notes(stated: Inputs, inputs: Inputs, trials: Sequence[Trial]) -> list[str]:
    """Each shape that was fixed unasked, and each open one that was tried at one size only."""
    notes = []
    for name, port in inputs.items():
        tried = {trial.steps[0][name].shape for trial in trials}
        if port.dims != stated[name].dims:
            notes.append(f"The input {port.name!r} has the shape {list(port.dims or ())}.")
        if len(tried) == 1 and port.dims not in tried:
            notes.append(f"The input {port.name!r} was tried only at {list(*tried)}.")
    return notes
