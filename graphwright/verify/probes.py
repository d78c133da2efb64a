"""Finds the values behind a model's last decisions, where a fault shows that an output would hide.

A softmax that is sure, an argmax, and a detector that finds nothing in noise all return the same
for very different inputs.
"""

from graphwright.analysis.dataflow import FlatEdge, FlatGraph, NodePath
from graphwright.graph.node import Edge
from graphwright.graph.traits import Trait
from graphwright.verify.pair import Pair

_LAYER_MARKS = ("Conv", "MatMul", "Einsum")
_MAX_PROBES = 16


def pair_probes(pair: Pair) -> dict[str, tuple[FlatEdge, FlatEdge]]:
    """By label, the same value in the source and in the output."""
    source, output = pair.source.flat, pair.output.flat
    before, after = (
        _decisions(draft.flat, [draft.outputs[label] for label in pair.outputs])
        for draft in (pair.source, pair.output)
    )
    pairs = [(site, after[key]) for key, site in before.items() if key in after]
    # A rewrite may have renamed one, or moved it into a function.
    left = [key for key in before if key not in after], [key for key in after if key not in before]
    if len(left[0]) == len(left[1]) == 1 and left[0][0][0] == left[1][0][0]:
        pairs.append((before[left[0][0]], after[left[1][0]]))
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
        if (op := flat.nodes[value.site].op) in Trait.DECIDE
        and not (op in Trait.COMPARE and flat.has_random_operand(value.site))
    }


def _is_computed_float(flat: FlatGraph, value: FlatEdge) -> bool:
    dtype = flat.dtype(value) if flat.can_fetch(value) else None
    return dtype is not None and dtype.kind == "float" and flat.origin(value).op != "Const"
