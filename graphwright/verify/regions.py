"""Narrows a large graph down to the part that changed, so that only that part has to be run.

Every node outside the part is the same on both sides. So if the values that leave the part agree,
the outputs do. The reverse does not hold: where they disagree, the whole graph must be run.
"""

from collections.abc import Collection
from dataclasses import replace

from graphwright.analysis.ops import writes_state
from graphwright.analysis.shapes import inferred_shapes, recorded_shape
from graphwright.graph.body import Body
from graphwright.graph.model import Side
from graphwright.graph.node import Edge
from graphwright.graph.traits import Trait
from graphwright.graph.walks import downstream, upstream
from graphwright.verify.entries import EntryPoint, Link

# TensorFlow imports and runs this many nodes in about a second.
SMALL_GRAPH = 5_000
_LARGEST_SHARE = 0.25
_MAX_CUTS = 32


def changed_part(
    source: Side, output: Side, entry: EntryPoint, nodes: Collection[str]
) -> EntryPoint | None:
    """An entry point that lies closely around these changed nodes, if that saves much."""
    before, after = source.graph.main, output.graph.main
    if len(after) < SMALL_GRAPH or any(e.source != e.output for e in entry.inputs + entry.outputs):
        return None
    fed = {link.source.node for link in entry.inputs}
    cone = upstream(after, (link.output.node for link in entry.outputs), fed)
    old_cone = upstream(before, (link.source.node for link in entry.outputs), fed)
    if not old_cone.keys() >= set(nodes):
        return None  # One lies behind a fed node, whose other outputs are still computed.
    changed = {*nodes} | (cone.keys() - old_cone.keys())
    later = downstream(after, changed & cone.keys())
    earlier = upstream(after, changed & cone.keys(), fed)
    # Inside a branch or a loop a value may be dead, so the part must reach past them all.
    was_earlier = upstream(before, changed & before.nodes.keys(), fed)
    has_flow = any(node.op in Trait.FLOW for node in (*earlier.values(), *was_earlier.values()))
    if has_flow:
        flow = (name for name, node in later.items() if node.op in Trait.FLOW and name in cone)
        earlier |= upstream(after, flow, fed)
    part = later.keys() & earlier.keys()
    if len(part) > _LARGEST_SHARE * len(cone):
        return None
    readers = [user for name in part for user in after.readers(name) if user.name in cone]
    edges = [e for user in readers if user.name not in part for e in after.data(user)]
    leaving = sorted({e for e in (*edges, *(o.output for o in entry.outputs)) if e.node in part})
    if not leaving or any(edge.node not in before for edge in leaving):
        return None
    if writes_state(source.graph, old_cone.values()) or writes_state(output.graph, cone.values()):
        return None
    cuts = [] if has_flow or len(earlier) < SMALL_GRAPH else _cuts(source, output, leaving, changed)
    if not cuts and len(earlier) > _LARGEST_SHARE * len(cone):
        return None
    outputs = tuple(Link(str(edge), edge, edge) for edge in leaving)
    return replace(entry, inputs=(*entry.inputs, *cuts), outputs=outputs)


def _cuts(source: Side, output: Side, leaving: list[Edge], changed: set[str]) -> list[Link]:
    """The float tensors that enter the part, or none if the shape of one is not known."""
    entering: set[Edge] = set()
    inside: set[str] = set()
    for main in (source.graph.main, output.graph.main):
        needed = upstream(main, (edge.node for edge in leaving))
        part = downstream(main, changed & needed.keys()).keys() & needed.keys()
        entering.update(edge for name in part for edge in main.data(main[name]))
        inside |= part
    graph, main = source.graph, source.graph.main
    # Weights, indices and sizes keep their real values.
    edges = [e for e in sorted(entering) if e.node not in inside and _is_computed_float(main, e)]
    if len(edges) > _MAX_CUTS:
        return []
    edges = [edge for edge in edges if _needs_an_input(main, edge)]
    shapes = {edge: recorded_shape(graph, main, edge) for edge in edges}
    if unknown := [edge for edge, dims in shapes.items() if dims is None]:
        inferred = inferred_shapes(graph, main, (edge.node for edge in unknown))
        for edge in (edge for edge in unknown if len(inferred.get(edge.node, ())) > edge.port):
            shapes[edge] = inferred[edge.node][edge.port]
    links = [Link(str(edge), edge, edge, dims) for edge, dims in shapes.items()]
    return [] if None in shapes.values() else links


def _is_computed_float(main: Body, edge: Edge) -> bool:
    dtype = main.dtype(edge)
    return dtype is not None and dtype.kind == "float" and bool(main[edge.node].inputs)


def _needs_an_input(main: Body, edge: Edge) -> bool:
    return any(node.op in Trait.PLACEHOLDER for node in upstream(main, [edge.node]).values())
