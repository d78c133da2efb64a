"""What can be told of a rewrite's intent from two models alone."""

from graphwright.graph.model import Graph
from graphwright.graph.node import PLACEHOLDER_OPS
from graphwright.graph.tensor import Tensor

# Model Optimizer's name for a frozen placeholder.
_SUFFIX = "/const_placeholder"


def frozen_placeholders(source: Graph, output: Graph) -> dict[str, Tensor]:
    """The value of each placeholder that has become a Const of the same dtype."""
    frozen = {}
    for node in source.main.nodes.values():
        if node.op in PLACEHOLDER_OPS:
            twin = output.main.nodes.get(node.name) or output.main.nodes.get(node.name + _SUFFIX)
            if twin and twin.op == "Const" and twin.get_type("dtype") is node.get_type("dtype"):
                frozen[node.name] = twin.get_tensor()
    return frozen


def missing_placeholders(source: Graph, output: Graph) -> list[str]:
    """Those that have left no trace, so that their frozen values, if any, cannot be known."""
    return [
        name
        for name, node in source.main.nodes.items()
        if node.op in PLACEHOLDER_OPS
        and name not in output.main
        and name + _SUFFIX not in output.main
    ]
