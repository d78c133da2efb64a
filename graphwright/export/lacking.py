"""Says which nodes a target lacks, and where to cut the graph so that it needs none of them."""

from collections.abc import Collection, Sequence

from graphwright.analysis.ops import ENTER_OPS, FLOW_OPS, with_functions
from graphwright.graph.body import Body
from graphwright.graph.model import Graph
from graphwright.graph.node import Edge
from graphwright.graph.walks import downstream, upstream
from graphwright.runners.runner import Port

_MOST_NAMED = 5


def explain_lack(
    title: str, ops: Collection[str], graph: Graph, inputs: Sequence[Port], outputs: Sequence[Port]
) -> str | None:
    """None if the graph has none of these ops, as when the converter made them itself."""
    main = graph.main
    ends = {Edge.parse(port.tensor).node for port in outputs}
    needed = upstream(main, ends)
    found = [node for _, node in with_functions(graph, needed.values()) if node.op in ops]
    if not found:
        return None
    named = [f"{node.op} (node {node.name!r})" for node in sorted(found, key=lambda n: n.name)]
    more = f" and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
    holders = [
        name
        for name, node in needed.items()
        if any(each.op in ops for _, each in with_functions(graph, [node]))
    ]
    computed = downstream(main, (Edge.parse(port.tensor).node for port in inputs))
    cut = _cut(main, holders, needed.keys() & computed.keys(), ends)
    return f"{title} lacks {', '.join(named[:_MOST_NAMED])}{more}{cut}"


def _cut(main: Body, lacking: list[str], computed: set[str], ends: set[str]) -> str:
    """Of the part before those nodes and the part after them, the smaller is given up."""
    gates = [
        {n for n, node in walk(main, lacking).items() if node.op in FLOW_OPS}
        for walk in (upstream, downstream)
    ]
    if all(gates):  # They lie in a branch or a loop, which cannot be cut in the middle.
        lacking = [*lacking, *gates[0], *gates[1]]
    before, after = (computed & walk(main, lacking).keys() for walk in (upstream, downstream))
    sides = {"inputs": (before, computed - before), "outputs": (computed - after, after)}
    options = []
    for key, (first, second) in sides.items():
        kept = second if key == "inputs" else first
        edges = {edge for name in second for edge in main.data(main[name]) if edge.node in first}
        crossing = set(map(str, edges))
        has_work = any(main[name].inputs and name not in ends for name in kept)
        if edges and has_work and all(_is_plain(main, edge) for edge in edges):
            options.append((len(kept), f"`{key}: [{', '.join(sorted(crossing))}]`"))
    if not options:
        return "; no choice of `inputs` or `outputs` avoids that"
    return f"; to cut that off, put {max(options)[1]} in the recipe"


def _is_plain(main: Body, edge: Edge) -> bool:
    """Whether a caller could feed it or fetch it."""
    dtype = main.dtype(edge)
    return main[edge.node].op not in ENTER_OPS and (dtype is None or dtype.kind != "opaque")
