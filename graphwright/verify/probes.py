"""Finds the values behind a model's last decisions, where a fault shows that an output would hide.

A softmax that is sure, an argmax, and a detector that finds nothing in noise all return the same
for very different inputs.
"""

from graphwright.analysis.dataflow import FlatEdge, FlatGraph, NodePath
from graphwright.analysis.ops import COMPARING_OPS
from graphwright.graph.node import Edge
from graphwright.verify.pair import Pair

_DECISION_OPS = COMPARING_OPS | (
    {"Softmax", "LogSoftmax", "Sigmoid", "Tanh", "ArgMax", "ArgMin", "TopKV2", "Sign", "Round"}
    | {"CTCGreedyDecoder", "CTCBeamSearchDecoder"}
    | {"NonMaxSuppression", "CombinedNonMaxSuppression"}
    | {f"NonMaxSuppressionV{version}" for version in (2, 3, 4, 5)}
)
_LAYER_MARKS = ("Conv", "MatMul", "Einsum")
_MAX_PROBES = 16


def pair_probes(pair: Pair) -> dict[str, tuple[FlatEdge, FlatEdge]]:
    """By label, the same value in the source and in the output."""
    source, output = pair.source.flat, pair.output.flat
    ours, theirs = (
        _decisions(draft.flat, [draft.outputs[label] for label in pair.outputs])
        for draft in (pair.source, pair.output)
    )
    pairs = [(site, theirs[key]) for key, site in ours.items() if key in theirs]
    # A rewrite may have renamed one, or moved it into a function.
    left = [key for key in ours if key not in theirs], [key for key in theirs if key not in ours]
    if len(left[0]) == len(left[1]) == 1 and left[0][0][0] == left[1][0][0]:
        pairs.append((ours[left[0][0]], theirs[left[1][0]]))
    probes = {}
    for site, twin in pairs:
        operands = zip(source.inputs[site], output.inputs[twin], strict=False)
        for position, (value, other) in enumerate(operands):
            if _is_computed_float(source, value) and output.can_fetch(other):
                probes[f"input {position} of {'/'.join(site)!r}"] = value, other
    return dict(list(probes.items())[:_MAX_PROBES])


def _decisions(flat: FlatGraph, outputs: list[Edge]) -> dict[tuple[str, str], NodePath]:
    """By op and name, those that come after the last layers."""

    def is_after_layers(value: FlatEdge) -> bool:
        return not any(mark in flat.nodes[value.site].op for mark in _LAYER_MARKS)

    return {
        (op, "/".join(value.site)): value.site
        for value in flat.before(map(flat.resolve, outputs), is_after_layers)
        if (op := flat.nodes[value.site].op) in _DECISION_OPS
        and not (op in COMPARING_OPS and flat.has_random_operand(value.site))
    }


def _is_computed_float(flat: FlatGraph, value: FlatEdge) -> bool:
    dtype = flat.dtype(value) if flat.can_fetch(value) else None
    return dtype is not None and dtype.kind == "float" and flat.origin(value).op != "Const"
