"""Recognises a training-mode batch norm that is spelt out in simple ops."""

from graphwright.graph.body import Body
from graphwright.graph.node import Node


def is_batch_variance(body: Body, node: Node) -> bool:
    """Whether it is the variance of `tf.nn.moments`, taken along the batch.

    Layer and instance norms leave axis 0 alone, and a squared error is not centred on a mean.
    """
    if node.op not in ("Mean", "Sum") or _input_ops(body, node) != ["SquaredDifference", "Const"]:
        return False
    difference, axes = (body[edge.node] for edge in body.data(node))
    return _input_ops(body, difference)[1:] in (["StopGradient"], ["Mean"]) and (
        (tensor := axes.get_tensor()).size < 8 and 0 in tensor.array()
    )


def _input_ops(body: Body, node: Node) -> list[str | None]:
    return [body[edge.node].op if edge.node in body else None for edge in body.data(node)]
