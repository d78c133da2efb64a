"""Runs every entry point that is not identical, and gives one verdict for them all."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

from graphwright.data.samples import load_samples
from graphwright.errors import ModelError, UnverifiedError, counted, did_you_mean, listed
from graphwright.graph.calls import forwarding_chain
from graphwright.graph.dtypes import Array
from graphwright.graph.interface import Intent
from graphwright.graph.model import Side
from graphwright.graph.node import Edge
from graphwright.graph.walks import downstream, upstream
from graphwright.programs.nodes import tensor_name
from graphwright.programs.safety import UnsafeError, unsafe_nodes
from graphwright.programs.start import is_variable, written_variables
from graphwright.verify.budget import worst
from graphwright.verify.entries import EntryPoint, Link
from graphwright.verify.evidence import Evidence, Example
from graphwright.verify.execution import Execution
from graphwright.verify.options import VerifyOptions
from graphwright.verify.pair import Pair, make_pair
from graphwright.verify.regions import changed_part
from graphwright.verify.verdict import DifferenceError, Verdict

_ONLY_THE_PART = "Only the part of the graph that changed was run, as the rest is identical."


class Call(NamedTuple):
    """`entry` has the outputs to compare, and `entries` all that the graph has.

    `changed` are the source's nodes that are gone, or not the same, in the output.
    """

    source: Side
    output: Side
    intent: Intent
    entry: EntryPoint
    entries: list[EntryPoint]
    changed: Sequence[str] = ()


class Runs:
    """Runs entry points, and remembers what each showed. `whole` runs all of a large graph too."""

    def __init__(self, options: VerifyOptions, samples: Path | None, *, whole: bool) -> None:
        self._is_whole = whole
        self.options, self.has_samples = options, samples is not None
        self.arrays = load_samples(samples) if samples else {}
        self.names: set[str] = set()
        self._evidence: dict[object, list[Evidence]] = {}

    def evidence(self, call: Call) -> list[Evidence]:
        """Nothing new for a signature that repeats another. Raises DifferenceError."""
        if (key := _what_it_runs(call)) in self._evidence and not self._is_named(call):
            return []
        if part := self._changed_part_alone(call):
            return part
        self._evidence[key] = list(_run(call, self.options, self.arrays, self.names))
        return self._evidence[key]

    def _changed_part_alone(self, call: Call) -> list[Evidence]:
        """Empty unless that part shows the outputs to agree."""
        intent = call.intent
        if self._is_whole or self.has_samples or intent.is_lossy or intent.zeroed:
            return []
        with suppress(DifferenceError, ModelError):
            if part := changed_part(call.source, call.output, call.entry, call.changed):
                found = list(_run(call._replace(entry=part), self.options, {}, set()))
                if not any(each.doubt for each in found):
                    self.names.update(self.options.feeds)
                    return [*found, Evidence(notes=[_ONLY_THE_PART])]
        return []

    def _is_named(self, call: Call) -> bool:
        """Whether the user has given inputs under a name that only this signature has."""
        edges = [link.source for link in call.entry.inputs]
        names = {name for edge in edges for name in (str(edge), tensor_name(edge))}
        return not names.isdisjoint({*self.options.feeds, *self.arrays})

    def examples(self, call: Call) -> list[Example]:
        """Inputs for the whole entry point. If it has not been run, the source is run for them."""
        if (found := self._evidence.get(_what_it_runs(call))) is not None:
            return found[0].examples if len(found) == 1 else []
        try:
            pair = make_pair(call.source, call.output, call.entry, call.intent, self.options)
            execution = Execution(pair, self.options, None)
            trials = execution.run_source(self.arrays)[0].usable_trials()
        except (UnverifiedError, ModelError):
            return []
        return [] if execution.budget else execution.examples(trials)


def _what_it_runs(call: Call) -> object:
    """Equal for signatures that hand the same values to one function, as a Keras export's do."""
    entry = call.entry
    found: list[object] = [(link.label, link.dims) for link in (*entry.inputs, *entry.outputs)]
    for side, at in ((call.source, 1), (call.output, 2)):
        main, outputs = side.graph.main, [cast(Edge, link[at]) for link in entry.outputs]
        chain = forwarding_chain(main, outputs)
        nodes = upstream(main, (edge.node for edge in outputs)) if chain else {}
        if not chain or nodes.keys() != {outputs[0].node, *(e.node for e in chain[0].arguments)}:
            return id(call.source.graph), entry
        given: dict[object, object] = {link[at]: link.label for link in entry.inputs}
        arguments = (repr(given.get(edge, edge)) for edge in chain[-1].arguments)
        found += [id(chain[-1].function), *arguments, *chain[-1].ports]
    return tuple(found)


def run_calls(calls: list[Call], runs: Runs) -> Verdict:
    """Raises DifferenceError. A doubt about one entry point does not stop the others being run."""
    options, arrays, names = runs.options, runs.arrays, runs.names
    found: list[Evidence] = []
    for call in calls:
        signature = call.entry.signature if len(call.entries) > 1 else None
        where = f"Signature {signature!r}: " if signature else ""
        try:
            for evidence in runs.evidence(call):
                found.append(replace(evidence, doubt=evidence.doubt and where + evidence.doubt))
        except DifferenceError as error:
            raise DifferenceError(f"{where}{error}", error.max_abs_error) from None
    doubts = [each.doubt for each in found if each.doubt]
    if runs.has_samples and names and names.isdisjoint(arrays):
        doubts.append(
            f"verify.samples has {listed(arrays) or 'no array'}, and the inputs are "
            f"{listed(sorted(name for name in names if not name.endswith(':0')))}."
        )
    if doubts:
        return Verdict("unverified", doubts[0])
    unused = [
        f"verify.feeds names {name!r}, which was not fed{did_you_mean(name, names) or '.'}"
        for name in options.feeds
        if name not in names
    ]
    return passed(found, unused)


def passed(found: list[Evidence], more_notes: Sequence[str] = ()) -> Verdict:
    """The verdict on evidence that leaves no doubt."""
    trials, given = sum(each.trials for each in found), sum(each.samples for each in found)
    notes = dict.fromkeys([*(note for each in found for note in each.notes), *more_notes])
    largest = max((each.max_abs_error for each in found), default=0.0)
    if losses := [each.loss for each in found if each.loss]:
        figures = worst(losses).described(on_samples=given == trials)
        detail = f"Within the budget in {counted(trials, 'trial')}: {figures}."
        return Verdict("approximate", " ".join([detail, *notes]), largest)
    detail = f"The outputs agree in {counted(trials, 'trial')}"
    detail += f", {given} of them on samples." if given else "."
    return Verdict("equivalent", " ".join([detail, *notes]), largest)


def _run(
    call: Call, options: VerifyOptions, samples: dict[str, Array], names: set[str]
) -> Iterator[Evidence]:
    """Outputs that cannot be run are set aside, so that a fault in the rest still shows."""
    entry = call.entry
    opaque = [link for link in entry.outputs if _is_opaque(call.source, link)]
    if opaque:
        yield Evidence(
            doubt=f"Output {opaque[0].label!r} is a handle, which cannot be compared. "
            "Name the tensors to compare in `outputs`."
        )
    remaining = [link for link in entry.outputs if link not in opaque]
    while remaining:
        part, pair = replace(entry, outputs=tuple(remaining)), None
        try:
            pair = make_pair(call.source, call.output, part, call.intent, options)
            names.update(name for each in pair.inputs for name in each.names)
            yield Execution(pair, options, _shared_variables(call)).run(samples)
        except UnsafeError as error:
            yield Evidence(doubt=str(error))
            rest = _clear_of_unsafe_ops(pair, remaining) if pair else []
            remaining = rest if len(rest) < len(remaining) else []
            continue
        except UnverifiedError as error:
            yield Evidence(doubt=str(error))
        except ModelError as error:
            yield Evidence(doubt=f"The source cannot be run: {error}.")
        return


def _is_opaque(side: Side, link: Link) -> bool:
    dtype = side.graph.main.dtype(link.source)
    return dtype is not None and dtype.kind == "opaque"


def _clear_of_unsafe_ops(pair: Pair, links: list[Link]) -> list[Link]:
    for draft in (pair.source, pair.output):
        nodes = draft.cone.nodes.values()
        unsafe = [node.name for node in nodes if any(unsafe_nodes(draft.graph, [node]))]
        tainted = downstream(draft.main, unsafe)
        links = [link for link in links if draft.outputs[link.label].node not in tainted]
    return links


def _shared_variables(call: Call) -> set[str] | None:
    signatures = [entry for entry in call.entries if entry.signature is not None]
    if len(signatures) < 2:
        return None
    others = [
        link
        for entry in signatures
        for link in entry.outputs
        if entry.signature != call.entry.signature
    ]
    ours = written_variables(call.source, [link.source.node for link in others])
    theirs = written_variables(call.output, [link.output.node for link in others])
    # One that the output has done away with must make no difference to the source.
    return theirs | {name for name in ours if not is_variable(call.output, name)}
