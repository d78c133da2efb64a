"""Tells a norm over the batch from a norm over each example, whichever ops spell it."""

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


def is_layer_norm(body: Body, fused_batch_norm: Node) -> bool:
    """Keras 2 spells one as a training batch norm over `[1, examples, features, 1]`, in NCHW."""
    reshape = _input(body, fused_batch_norm, 0, "Reshape")
    shape = _input(body, reshape, 1, "Const", "Pack")
    if shape is None or fused_batch_norm.get_layout() != "NCHW":
        return False
    if shape.op == "Const":
        sizes = shape.get_tensor()
        return sizes.size == 4 and (sizes.array()[::3] == 1).all().item()
    ends = (_input(body, shape, position, "Const") for position in (0, 3))
    return all(end and (side := end.get_tensor()).size == 1 and side.array() == 1 for end in ends)


def _input(body: Body, node: Node | None, position: int, *ops: str) -> Node | None:
    """The node behind one data input, if it is one of these ops."""
    data = body.data(node) if node else []
    found = body.nodes.get(data[position].node) if position < len(data) else None
    return found if found and found.op in ops else None
