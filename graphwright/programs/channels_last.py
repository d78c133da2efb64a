"""Wraps each NCHW op in transposes, because TensorFlow's CPU kernels take only NHWC."""

import numpy as np

from graphwright.graph.body import Body
from graphwright.graph.dtypes import INT32
from graphwright.graph.editor import Editor
from graphwright.graph.model import Graph, Model
from graphwright.graph.node import Edge, Node
from graphwright.graph.tensor import Tensor
from graphwright.programs.nodes import add, add_constant

_LAST = {"NCHW": "NHWC", "NCDHW": "NDHWC"}
# For each op, the position of the image among its inputs.
_IMAGE_AT = {
    **dict.fromkeys(["Conv2D", "Conv3D", "DepthwiseConv2dNative"], 0),
    **dict.fromkeys(["MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D"], 0),
    **dict.fromkeys(["DepthToSpace", "SpaceToDepth"], 0),
    **dict.fromkeys(["Conv2DBackpropInput", "Conv3DBackpropInputV2"], 2),
}


def put_channels_last(graph: Graph) -> None:
    """On verification's own copy of a graph."""
    editor = Editor(Model("graphdef", [graph]), 0, None)
    for body in graph.bodies():
        for name in [node.name for node in body.nodes.values() if node.op in _IMAGE_AT]:
            if body[name].get_string("data_format") in _LAST:
                _wrap(editor, body, body[name])


def _wrap(editor: Editor, body: Body, node: Node) -> None:
    layout, dtype, edges = node.get_string("data_format"), node.get_type("T"), body.edges(node)
    order, at = [layout.index(axis) for axis in _LAST[layout]], _IMAGE_AT[node.op]

    def constant(values: object) -> Edge:
        # In a TF1 loop, a constant must wait for something that is inside it.
        image = add(body, f"{node.name}/image", "Identity", [body.data(node)[at]], T=dtype)
        return add_constant(body, f"{node.name}/order", Tensor.of(values, INT32), [image])

    forward, types = constant(order), {"T": dtype, "Tperm": INT32}
    edges[at] = add(body, f"{node.name}/to_last", "Transpose", [edges[at], forward], **types)
    if at:  # A transposed convolution is told the shape of its result.
        sizes = {"Tparams": body.dtype(edges[0]), "Tindices": INT32}
        edges[0] = add(body, f"{node.name}/sizes", "Gather", [edges[0], forward], **sizes)
    attrs: dict[str, object] = {"data_format": _LAST[layout], "_output_shapes": None}
    for key in ("strides", "dilations", "ksize", "explicit_paddings"):
        if node.has(key) and (values := node.get_list(key, "i")):
            attrs[key] = np.reshape(values, (len(order), -1))[order].ravel().tolist()
    name = body.unique_name(f"{node.name}/channels_last")
    body.store(name, node.changed(name=name, inputs=body.spell_all(edges), attrs=attrs))
    back = body.spell_all([Edge(name), constant(np.argsort(order))])
    editor.replace(body, Node.build(node.name, "Transpose", back, types), "")
