"""In a training graph the nodes that nothing consumes are no outputs, so the user must say."""

from graphwright.errors import ModelError
from graphwright.graph.body import Body, producer
from graphwright.graph.effects import writes_variable
from graphwright.graph.interface import Interface
from graphwright.graph.model import Graph
from graphwright.graph.node import PLACEHOLDER_OPS, Node
from graphwright.graph.walks import downstream, sinks

_SAVE_OPS = frozenset({"Save", "SaveSlices", "SaveV2"})
_HEAD_OPS = frozenset({"Softmax", "LogSoftmax", "ArgMax", "TopKV2"})
_MAX_CANDIDATES = 8


def _is_optimiser(node: Node) -> bool:
    return "Apply" in node.op and writes_variable(node.op)


def require_outputs(graph: Graph, interface: Interface) -> None:
    if not interface.implied:
        return
    if graph.saver or any(node.op in _SAVE_OPS or _is_optimiser(node) for node in graph.main):
        candidates = ", ".join(map(repr, candidate_outputs(graph.main)[:_MAX_CANDIDATES]))
        raise ModelError(
            "this graph has a saver or an optimiser and no signature, so the recipe needs `outputs`"
            + (f"; candidates are {candidates}" if candidates else "")
        )


def candidate_outputs(main: Body) -> list[str]:
    """Classifier heads, unused results and what losses and summaries read, the likeliest first."""
    fed = downstream(main, [node.name for node in main if node.op in PLACEHOLDER_OPS])
    # TensorFlow itself puts the backward pass in a scope of this name.
    backward = downstream(main, [name for name in fed if "gradients/" in name])
    forward = [node for node in main if node.name in fed and node.name not in backward]
    heads = [node.name for node in forward if node.op in _HEAD_OPS]
    ends = {node.name for node in sinks(main)}
    unused = [
        node.name
        for node in forward
        if node.name in ends and node.inputs and main.outputs(node) and "Summary" not in node.op
        if not (
            writes_variable(node.op)
            or (producer(node.inputs[0]) in main and main[producer(node.inputs[0])].op == "Switch")
        )
    ]
    logits = [producer(node.inputs[0]) for node in forward if "CrossEntropy" in node.op]
    layers = [node.name for node in forward if node.op in ("BiasAdd", "MatMul", "Conv2D")][-1:]
    learned = downstream(main, [n.name for n in forward if n.op in ("MatMul", "Conv2D")])
    found = dict.fromkeys([*heads, *unused, *logits, *layers])
    return sorted(found, key=lambda name: name not in learned)
