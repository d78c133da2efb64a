"""Calls a target in the sandbox, where its converter or its runtime may crash."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from graphwright.export.target import ConversionError, Prepared, Target, imported
from graphwright.graph.node import Edge
from graphwright.runners.runner import RunError, run_error
from graphwright.runtime.child import ChildLostError
from graphwright.runtime.program import Feeds, Results
from graphwright.runtime.sandbox import TIMEOUT_SECONDS, in_sandbox
from graphwright.verify.options import VerifyOptions
from graphwright.verify.verdict import DifferenceError

Result = TypeVar("Result")


def convert(target: Target, graph: Prepared, path: Path, options: VerifyOptions) -> None:
    """Raises ConversionError."""
    try:
        _call(options, _convert, target, graph, path, least_seconds=TIMEOUT_SECONDS)
    except ChildLostError as error:
        raise ConversionError(f"the converter {error}") from None


def measure(
    path: Path, edges: Sequence[Edge], feeds: Feeds, options: VerifyOptions
) -> dict[Edge, tuple[int, ...]]:
    """The shapes that these tensors of a GraphDef have in one run. Raises ConversionError."""
    names = [f"{edge.node}:{edge.port}" for edge in edges]
    try:
        return dict(zip(edges, _call(options, _measure, path, names, feeds), strict=True))
    except ChildLostError as error:
        raise ConversionError(f"running the prepared graph {error}") from None


def run(
    target: Target,
    graph: Prepared,
    path: Path,
    trials: list[list[Feeds]],
    labels: list[str],
    options: VerifyOptions,
) -> list[Results | RunError]:
    """`labels` are verification's, for the graph's outputs. Raises DifferenceError."""
    try:
        return _call(options, _run, target, graph, path, trials, labels)
    except ChildLostError as error:
        raise DifferenceError(f"The source runs, and running the export {error}.") from None


def _call(
    options: VerifyOptions,
    function: Callable[..., Result],
    *arguments: Any,
    least_seconds: float = 0,
) -> Result:
    seconds, mib = max(least_seconds, options.timeout_seconds), options.memory_mib
    return in_sandbox(
        function, *arguments, timeout_seconds=seconds, memory_limit_bytes=mib and mib << 20
    )


def _measure(path: Path, names: list[str], feeds: Feeds) -> list[tuple[int, ...]]:
    import tensorflow as tf

    try:
        with imported(path).as_default() as graph, tf.compat.v1.Session() as session:
            shapes = session.run(
                [tf.shape(graph.get_tensor_by_name(name)) for name in names], feeds
            )
    except (tf.errors.OpError, ValueError) as error:
        raise ConversionError(run_error(error).cause) from None
    return [tuple(shape.tolist()) for shape in shapes]


# The makers' libraries share no kind of error, so both of these take any.
def _convert(target: Target, graph: Prepared, path: Path) -> None:
    try:
        target.convert(graph, path)
    except Exception as error:
        raise ConversionError(run_error(error).cause, getattr(error, "ops", ())) from None


def _run(
    target: Target, graph: Prepared, path: Path, trials: list[list[Feeds]], labels: list[str]
) -> list[Results | RunError]:
    outputs = {label: port.name for label, port in zip(labels, graph.outputs, strict=True)}
    outcomes: list[Results | RunError] = []
    try:
        with target.runner(path, outputs=outputs).load() as call:
            for steps in trials:
                try:
                    outcomes.append(call(steps))
                except RunError as error:
                    outcomes.append(RunError(*error.args))
    except RunError as error:
        raise DifferenceError(f"It cannot load the export: {error}.") from None
    return outcomes
