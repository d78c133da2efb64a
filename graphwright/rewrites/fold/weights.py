"""Finds the Const that a layer's output is linear in, where `fold` may scale it."""

import math
from typing import NamedTuple

import numpy as np

from graphwright.analysis.layers import Channels, layer_of
from graphwright.graph.body import Body
from graphwright.graph.calls import bindings, called
from graphwright.graph.dtypes import Array
from graphwright.graph.node import Edge, Node
from graphwright.graph.tensor import Tensor
from graphwright.graph.traits import Trait
from graphwright.passes.workspace import Workspace
from graphwright.rewrites.fold.steps import followers, steps_of


class UnfoldableError(Exception):
    """The message ends the sentence "It is not folded, because"."""


class Weights(NamedTuple):
    """The Const `node` of `body`. Its `axes` make the `channels` of the layer's output."""

    body: Body
    node: Node
    axes: tuple[int, ...]
    channels: Channels

    @property
    def width(self) -> int:
        shape = self.node.get_tensor().shape
        return math.prod(shape[axis] for axis in self.axes)

    def scaled(self, scale: Array) -> Tensor:
        tensor = self.node.get_tensor()
        along = [
            size if at in self.axes else 1
            for at, size in enumerate(tensor.shape, -len(tensor.shape))
        ]
        return rounded(tensor.array() * scale.reshape(along), tensor)


def rounded(exact: Array, like: Tensor) -> Tensor:
    """In the dtype of `like`. Half precision has little range to spare."""
    with np.errstate(all="ignore"):
        tensor = Tensor.of(exact, like.dtype)
    if tensor.dtype.numpy.itemsize < 4 or not np.isfinite(tensor.array()).all():
        error = np.abs(tensor.array().astype(np.float64) - exact).max(initial=0)
        if not error <= np.abs(exact).max(initial=0) / 128:
            raise UnfoldableError(f"the folded values would not fit in {like.dtype}")
    return tensor


def may_be_layer(node: Node) -> bool:
    return node.op in Trait.LAYER or node.op in Trait.CALL


def weights_of(work: Workspace, node: Node, kept: set[str]) -> Weights | None:
    """None for a node that is no layer. Raises UnfoldableError for one that must be left."""
    if node.op in Trait.CALL:
        return _of_call(work, node, kept)
    if (layer := layer_of(work.body, node)) is None:
        return None
    constant = _sole_constant(work, node, layer.weights, kept)
    return _checked(Weights(work.body, constant, layer.axes, layer.channels))


def _sole_constant(work: Workspace, user: Node, edge: Edge, kept: set[str]) -> Node:
    if (constant := work.constant(edge.node)) is None:
        raise UnfoldableError(f"the weights {edge.node!r} are quantised, or are not a Const")
    if edge.node in kept or not _is_sole_reader(work.body, user, edge):
        raise UnfoldableError(f"the weights {edge.node!r} have another use")
    return constant


def _is_sole_reader(body: Body, user: Node, edge: Edge) -> bool:
    return len(body.readers(edge.node)) == 1 and body.data(user).count(edge) == 1


def _checked(weights: Weights) -> Weights | None:
    tensor = weights.node.get_tensor()
    is_sound = tensor.dtype.kind == "float" and len(tensor.shape) >= -min(weights.axes)
    return weights if is_sound else None


def _of_call(work: Workspace, call: Node, kept: set[str]) -> Weights | None:
    """Keras 3 wraps a grouped or channels-first convolution in a call that XLA compiles."""
    found = bindings(work.body, call)
    function = found[0].function if found else None
    if function is None or len(results := function.results()) != 1:
        return None
    nodes = [node for node in function if node.op in Trait.LAYER]
    if len(nodes) != 1 or (layer := layer_of(function, nodes[0])) is None:
        return None
    inner, returned = Workspace(work.editor, function), function.returned()
    user, edge = nodes[0], layer.weights
    # One dimension is convolved as two, with a leading axis added to the weights.
    while (source := function.nodes.get(edge.node)) and _is_sole_reader(function, user, edge):
        data = function.data(source)
        if source.op != "Identity" and not (
            source.op == "ExpandDims" and inner.facts.values.equals(data[1], 0)
        ):
            break
        user, edge = source, data[0]
    if edge.node in function.arguments and _is_sole_reader(function, user, edge):
        passed = work.body.data(call)[function.arguments.index(edge.node)]
        owner, constant = work.body, _sole_constant(work, call, passed, kept)
    else:
        owner, constant = function, _sole_constant(inner, user, edge, returned)
        graph = work.editor.graph
        if sum(called(b, node).count(str(function.name)) for b in graph.bodies() for node in b) > 1:
            raise UnfoldableError(f"its layer's function {function.name!r} has another caller")
    if (weights := _checked(Weights(owner, constant, layer.axes, layer.channels))) is None:
        return None
    after = followers(inner, nodes[0], returned)
    steps = steps_of(inner.facts, nodes[0], after, layer.channels, weights.width)
    last = steps[-1].node if steps else nodes[0]
    if Edge(last.name) != results[0] or not all(step.moves for step in steps):
        return None
    return weights._replace(channels=steps[-1].channels if steps else layer.channels)
