"""In a training graph the nodes that nothing consumes are no outputs, so the user must say."""

from graphwright.analysis.likely_outputs import likely_outputs
from graphwright.analysis.ops import writes_variable
from graphwright.errors import ModelError
from graphwright.graph.interface import Interface
from graphwright.graph.model import Graph
from graphwright.graph.node import Node
from graphwright.graph.traits import Trait

_MAX_CANDIDATES = 8


def _is_optimiser(node: Node) -> bool:
    return "Apply" in node.op and writes_variable(node.op)


def require_outputs(graph: Graph, interface: Interface) -> None:
    if not interface.implied:
        return
    if graph.saver or any(node.op in Trait.SAVE or _is_optimiser(node) for node in graph.main):
        candidates = ", ".join(map(repr, likely_outputs(graph)[:_MAX_CANDIDATES]))
        raise ModelError(
            "this graph has a saver or an optimiser and no signature, so the recipe needs `outputs`"
            + (f"; candidates are {candidates}" if candidates else "")
        )
