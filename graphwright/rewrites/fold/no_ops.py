"""Bypasses reshapes, casts and arithmetic that give their input back unchanged."""

from functools import cache, partial

from graphwright.analysis.broadcasting import broadcasts_into
from graphwright.analysis.facts import Facts
from graphwright.analysis.gates import Flow
from graphwright.analysis.shapes import recorded_shape
from graphwright.graph.node import Edge, Node
from graphwright.graph.traits import Trait
from graphwright.graph.walks import topological
from graphwright.passes.bypass import Shortcut, take_shortcuts
from graphwright.passes.workspace import Workspace

# The value of the second operand that changes nothing.
_NEUTRAL = {
    **dict.fromkeys([*Trait.ADD, "Sub", "BiasAdd", "Pad", "PadV2", "MirrorPad"], 0),
    **dict.fromkeys([*Trait.DIVIDE, "Mul", "Pow", "Tile"], 1),
}
_KEEPS_SHAPE = ("BiasAdd", "Pad", "PadV2", "MirrorPad", "Tile")
_REASON = "It gives its input back unchanged."


def remove_no_ops(work: Workspace, facts: Facts) -> None:
    body = work.body
    ops = {*_NEUTRAL, "Reshape", "Cast", "Transpose", "AddN", "ConcatV2"}
    nodes = [node for node in topological(body) if node.op in ops and node.name not in work.opaque]
    nodes = [node for node in nodes if node.op != "Reshape" or not _changes_rank(work, node)]
    facts.infer_shapes(Edge(node.name) for node in nodes if node.op == "Reshape")
    flow = cache(partial(Flow, body))
    shortcuts, inputs = {}, list[str]()
    for node in nodes:
        if (data := body.data(node)) and (kept := _unchanged(work, facts, node, data)):
            others = [edge.node for edge in data if edge != kept and work.constant(edge.node)]
            # A constant's control inputs may be all that ties the node to its branch.
            waits = [e for name in others for e in body.controls(body[name])]
            waits = [
                e for e in waits if not (work.has_dataflow_control and flow().is_implied(e, kept))
            ]
            shortcuts[node.name] = Shortcut(kept, [*body.controls(node), *waits], _REASON)
            inputs += others
    results = {edge.node for edge in body.results()}
    take_shortcuts(work.editor, body, shortcuts, work.protected | results, work.is_inert)
    work.remove_unused(inputs, _REASON)


def _changes_rank(work: Workspace, reshape: Node) -> bool:
    """By the recorded shapes, which spares an inference. A stale one only leaves a Reshape in."""
    edges = Edge(reshape.name), *work.body.data(reshape)[:1]
    shapes = (recorded_shape(work.editor.graph, work.body, edge) for edge in edges)
    return len({len(dims) for dims in shapes if dims is not None}) > 1


def _unchanged(work: Workspace, facts: Facts, node: Node, data: list[Edge]) -> Edge | None:
    """The input that the node gives back."""
    x = data[0]
    if node.op == "Cast":
        return x if node.get_type("SrcT") is node.get_type("DstT") else None
    if node.op == "AddN" or len(data) < 2:
        return x if node.op == "AddN" and len(data) == 1 else None
    if node.op in _NEUTRAL:
        commutes = node.op in Trait.ADD or node.op == "Mul"
        for kept, other in (data[:2], data[1::-1])[: 1 + commutes]:
            value = facts.value(other) if work.constant(other.node) else None
            is_neutral = value is not None and (value == _NEUTRAL[node.op]).all()
            if is_neutral and (node.op in _KEEPS_SHAPE or broadcasts_into(facts, [other], kept)):
                return kept
        return None
    if not work.constant(data[1].node) or (argument := facts.value(data[1])) is None:
        return None
    if node.op == "Transpose":
        return x if argument.tolist() == list(range(argument.size)) else None
    if node.op == "ConcatV2":
        return x if len(data) == 2 else None
    # The number of elements is the same, so one unknown dim is too.
    dims = facts.shape(Edge(node.name))
    return (
        x
        if dims is not None and dims == facts.shape(x) and dims.count(-1) + (0 in dims) < 2
        else None
    )
