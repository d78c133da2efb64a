"""Names the nodes that a target cannot take, and where to cut the graph so that it needs none."""

from collections.abc import Callable, Sequence

from graphwright.analysis.ops import with_functions
from graphwright.graph.body import Body
from graphwright.graph.model import Graph
from graphwright.graph.node import Edge, Node
from graphwright.graph.traits import Trait
from graphwright.graph.walks import downstream, upstream
from graphwright.runners.runner import FilePort

# The attr of a node that preparing made, and that a recipe therefore cannot name.
UNNAMEABLE = "_graphwright_unnameable"
_MOST_NAMED = 5


def nodes_and_cut(
    is_refused: Callable[[Node], bool],
    graph: Graph,
    inputs: Sequence[FilePort],
    outputs: Sequence[FilePort],
) -> tuple[str, str] | None:
    """None if the graph has no such node, as when the converter made it itself."""
    main = graph.main
    ends = {Edge.parse(port.tensor).node for port in outputs}
    needed = upstream(main, ends)
    found = [node for _, node in with_functions(graph, needed.values()) if is_refused(node)]
    if not found:
        return None
    named = [f"{node.op} (node {node.name!r})" for node in sorted(found, key=lambda n: n.name)]
    more = f" and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
    holders = [
        name
        for name, node in needed.items()
        if any(is_refused(each) for _, each in with_functions(graph, [node]))
    ]
    computed = downstream(main, (Edge.parse(port.tensor).node for port in inputs))
    cut = _cut(main, holders, needed.keys() & computed.keys(), ends)
    return ", ".join(named[:_MOST_NAMED]) + more, cut


def _cut(main: Body, lacking: list[str], computed: set[str], ends: set[str]) -> str:
    """Of the part before those nodes and the part after them, the smaller is given up."""
    gates = [
        {n for n, node in walk(main, lacking).items() if node.op in Trait.FLOW}
        for walk in (upstream, downstream)
    ]
    if all(gates):  # They lie in a branch or a loop, which cannot be cut in the middle.
        lacking = [*lacking, *gates[0], *gates[1]]
    options = []
    for key, walk in (("inputs", upstream), ("outputs", downstream)):
        lost = computed & walk(main, lacking).keys()
        while True:
            first, second = (lost, computed - lost) if key == "inputs" else (computed - lost, lost)
            crossing = [
                (e, name) for name in second for e in main.data(main[name]) if e.node in first
            ]
            # Where no recipe could cut, a little more is given up.
            unfit = [(edge.node, name) for edge, name in crossing if not _can_cut(main, edge)]
            if not unfit:
                break
            lost |= computed & walk(main, [each[key == "inputs"] for each in unfit]).keys()
        edges = sorted({str(edge) for edge, _ in crossing})
        kept = computed - lost
        if edges and any(main[name].inputs and name not in ends for name in kept):
            options.append((len(kept), f"`{key}: [{', '.join(edges)}]`"))
    if not options:
        return "; no choice of `inputs` or `outputs` avoids that"
    return f"; to cut that off, put {max(options)[1]} in the recipe"


def _can_cut(main: Body, edge: Edge) -> bool:
    """Whether the source has the tensor, and the export's callers could feed it or fetch it."""
    dtype, node = main.dtype(edge), main[edge.node]
    is_plain = dtype is None or dtype.kind not in ("opaque", "complex")
    return is_plain and not node.has(UNNAMEABLE) and node.op not in Trait.ENTER
