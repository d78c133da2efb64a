"""Recognises a training-mode batch norm that is spelt out in simple ops."""

from graphwright.graph.body import Body
from graphwright.graph.node import Node


def is_batch_variance(body: Body, node: Node) -> bool:
    """Whether it is the variance of `tf.nn.moments`, taken along the batch.

    Layer and instance norms leave axis 0 alone, and a squared error is not centred on a mean.
    """
    if node.op not in ("Mean", "Sum") or (axes := _input(body, node, 1, "Const")) is None:
        return False
    square = _input(body, node, 0, "Square")
    difference = _input(body, square, 0, "Sub") or _input(body, node, 0, "SquaredDifference")
    if _input(body, difference, 1, "StopGradient", "Mean") is None:
        return False
    tensor = axes.get_tensor()
    return tensor.size < 8 and 0 in tensor.array()


def _input(body: Body, node: Node | None, position: int, *ops: str) -> Node | None:
    """The node behind one data input, if it is one of these ops."""
    data = body.data(node) if node else []
    found = body.nodes.get(data[position].node) if position < len(data) else None
    return found if found and found.op in ops else None
