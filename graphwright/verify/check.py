"""The gate on publishing: compares an output with its source, both as they were read from disk."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from graphwright.analysis.training import live_training
from graphwright.errors import ModelError, UnverifiedError, listed
from graphwright.graph.interface import Claim
from graphwright.graph.model import Model, Side
from graphwright.graph.node import Edge
from graphwright.verify.entries import pair_entries, source_side
from graphwright.verify.identity import changed_nodes, changed_outputs
from graphwright.verify.loading.need import needs_loading
from graphwright.verify.options import VerifyOptions
from graphwright.verify.verdict import DifferenceError, Verdict

__all__ = ["Verdict", "verify"]


def verify(
    source: Model,
    output: Model,
    claims: list[Claim],
    options: VerifyOptions,
    *,
    samples: Path | None = None,
    force: bool = False,
) -> Verdict:
    """There is one claim for each graph of the output. `force` runs even what is identical."""
    try:
        if options.mode == "off":
            verdict = Verdict("unverified", "The recipe turns verification off.")
        else:
            verdict = _compare(source, output, claims, options, samples, force)
    except DifferenceError as error:
        return Verdict("different", str(error), error.max_abs_error, f"different: {error}")
    if verdict.kind == "unverified" and options.mode == "required":
        return replace(
            verdict, rejection=f"unverified, and verification is required: {verdict.detail}"
        )
    if options.reject_live_training and (live := list(_live_training(output, claims))):
        return replace(verdict, rejection=f"still runs as in training: {listed(live)}")
    return verdict


def _compare(
    source: Model,
    output: Model,
    claims: list[Claim],
    options: VerifyOptions,
    samples: Path | None,
    force: bool,
) -> Verdict:
    if source.container == output.container:
        kept = {claim.source_index for claim in claims}
        for index, graph in enumerate(source.graphs):
            if index not in kept:
                raise DifferenceError(f"The output has no MetaGraph tagged {graph.tags}.")
    work, loads, has_outputs = [], [], False
    try:
        for claim, graph in zip(claims, output.graphs, strict=True):
            ours, theirs = source_side(source, claim), Side(output, graph)
            _refuse_new_faults(ours, theirs)
            entries = pair_entries(ours, theirs, claim)
            has_outputs |= bool(entries)
            for entry in entries:
                changed = [] if force else changed_nodes(ours, theirs, entry, claim.intent.frozen)
                if links := entry.outputs if force else changed_outputs(ours, entry, changed):
                    part = replace(entry, outputs=tuple(links))
                    work.append((ours, theirs, claim.intent, part, entries, changed))
            if needs_loading(ours, theirs, force=force):
                loads.append((ours, theirs, claim.intent, entries))
    except ModelError as error:
        return Verdict("unverified", f"The graphs cannot be compared: {error}.")
    verdict = Verdict("identical", "Everything that the outputs depend on is the same.", 0.0)
    if not has_outputs:
        verdict = Verdict("unverified", "There is no output to compare. Name one in `outputs`.")
    if not (work or loads):
        return verdict
    # Imported here, because many models never get this far and it takes time.
    from graphwright.verify.loading.check import check_loading
    from graphwright.verify.running import Call, Runs, run_calls

    runs = Runs(options, samples, whole=force or bool(loads))
    if work:
        verdict = run_calls([Call(*each) for each in work], runs)
    try:
        notes = [check_loading(*each, runs) for each in loads]
    except UnverifiedError as error:
        return verdict if verdict.kind == "unverified" else Verdict("unverified", str(error))
    return replace(verdict, detail=" ".join(filter(None, [verdict.detail, *dict.fromkeys(notes)])))


def _refuse_new_faults(source: Side, output: Side) -> None:
    """TensorFlow imports a whole graph, so a fault anywhere in it stops every output."""
    known = {fault.problem for fault in source.graph.source_faults}
    for fault in output.graph.source_faults:
        if fault.problem not in known:
            raise DifferenceError(f"The output is not a valid graph: {fault}.")
    if lost := source.graph.functions.keys() - output.graph.functions.keys():
        for node in (node for body in output.graph.bodies() for node in body.nodes.values()):
            if node.op in lost:
                raise DifferenceError(
                    f"The output is not a valid graph: node {node.name!r} calls {node.op!r}, "
                    "which is not in the library."
                )
    if source.model.container == output.model.container and source.graph.tags != output.graph.tags:
        raise DifferenceError(f"The output is tagged {output.graph.tags}, not {source.graph.tags}.")


def _live_training(output: Model, claims: list[Claim]) -> Iterator[str]:
    for claim, graph in zip(claims, output.graphs, strict=True):
        renamed = {Edge.parse(old): new for old, new in claim.intent.renamed.items()}
        outputs, inputs = (
            tuple(renamed.get(Edge.parse(name), name) for name in names)
            for names in (claim.interface.outputs, claim.interface.inputs)
        )
        interface = replace(claim.interface, outputs=outputs, inputs=inputs)
        yield from (node.name for _, node in live_training(graph, interface))
