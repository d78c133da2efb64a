"""Merges nodes that compute the same thing from the same inputs, and equal constants."""

from collections.abc import Hashable, Mapping

from graphwright.errors import ModelError
from graphwright.graph.body import Body
from graphwright.graph.node import CONTROL, Edge, Node
from graphwright.graph.schema import serialise
from graphwright.graph.traits import Trait
from graphwright.graph.walks import topological
from graphwright.passes.workspace import Workspace
from graphwright.rewrites.fold.constants import may_fold


def merge_duplicates(work: Workspace) -> None:
    """The first of each kind stays. A node that callers name is never merged away."""
    body, kept = work.body, work.protected | work.body.returned()
    firsts: dict[Hashable, list[Node]] = {}
    twins: dict[str, str] = {}
    for node in topological(body):
        if node.name in work.opaque or not (may_fold(node.op) or node.op == "Switch"):
            continue
        alike = firsts.setdefault((node.op, _sample(body, node), *_inputs(body, node, twins)), [])
        twin = next((each for each in alike if _are_equal(each, node)), None) if alike else None
        if twin is None:
            alike.append(node)
        elif node.name not in kept and _gives_plain_values(body, node):
            twins[node.name] = twin.name
    moves = {
        Edge(name, port): Edge(twin, port)
        for name, twin in twins.items()
        for port in (CONTROL, *range(len(body.outputs(body[name]) or ())))
    }
    work.editor.rewire(body, moves, "Its input is merged with an equal node.", skip=twins)
    reasons = {name: f"It computes the same as {twin!r}." for name, twin in twins.items()}
    work.editor.remove(body, twins, reasons)


def _inputs(body: Body, node: Node, twins: Mapping[str, str]) -> list[Edge]:
    """As they will be once the twins are merged, and sorted where their order means nothing."""
    edges = [Edge(twins[e.node], e.port) if e.node in twins else e for e in body.edges(node)]
    if len(edges) < 2:
        return edges
    data = [edge for edge in edges if not edge.is_control]
    controls = {edge for edge in edges if edge.is_control}
    return [*(sorted(data) if node.op in Trait.COMMUTE else data), *sorted(controls)]


def _sample(body: Body, node: Node) -> Hashable:
    """Tells most constants apart without reading a large one whole, and Switches by their cond."""
    if node.op == "Switch":
        return _end_of_branch(body, node)
    if node.op != "Const":
        return None
    try:
        tensor = node.get_tensor()
    except ModelError:
        return node.name
    first = next(tensor.blocks(), None) if tensor.dtype.kind != "opaque" else None
    if first is None:
        return tensor.dtype, tensor.shape
    content = tuple(first) if tensor.dtype.kind == "string" else first.tobytes()
    return tensor.dtype, tensor.shape, hash(content)


def _end_of_branch(body: Body, switch: Node) -> str:
    """Converters tell one cond or loop from the next by its Switches, so those are not shared."""
    node = switch
    while (users := body.consumers(node.name)) and (node := users[0]).op not in Trait.FLOW:
        pass
    return node.name if node.op == "Merge" else switch.name


def _are_equal(first: Node, second: Node) -> bool:
    if _settings(first) != _settings(second):
        return False
    return first.op != "Const" or first.get_tensor().same_value(second.get_tensor())


def _settings(node: Node) -> tuple[str, dict[str, bytes]]:
    message = node.message()
    ignored = ("_output_shapes", "value") if node.op == "Const" else ("_output_shapes",)
    return message.device, {k: serialise(v) for k, v in message.attr.items() if k not in ignored}


def _gives_plain_values(body: Body, node: Node) -> bool:
    """A reference is read when its reader runs, and converters expect each list to be its own."""
    for edge in body.data(node):
        source = body.nodes.get(edge.node)
        if source and any(output.is_ref for output in body.outputs(source) or ()):
            return False
    outputs = body.outputs(node)
    return outputs is not None and all(output.dtype.kind != "opaque" for output in outputs)
