"""Convolutions and dense layers: which weights make each channel, and where that channel goes."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from graphwright.analysis.facts import Facts
from graphwright.graph.body import Body
from graphwright.graph.calls import Use, uses
from graphwright.graph.node import Edge, Node
from graphwright.graph.traits import Trait

# For each, the rank of its output, and the axes of its weights that make the output's channels.
_CONVOLUTIONS = {
    "Conv2D": (4, (-1,)),
    "Conv3D": (5, (-1,)),
    "DepthwiseConv2dNative": (4, (-2, -1)),
    "Conv2DBackpropInput": (4, (-2,)),
    "Conv3DBackpropInputV2": (5, (-2,)),
}
_EINSUM = re.compile(r"(?P<x>[a-zA-Z.]+),(?P<w>[a-zA-Z]+)->[a-zA-Z.]*(?P<last>[a-zA-Z])")


class Channels(NamedTuple):
    """Where a tensor has its channels. `axis` counts from the end, and `rank` may be unknown."""

    axis: int
    rank: int | None


class Layer(NamedTuple):
    """Scaling `weights` along `axes`, which count from the end, scales the output's channels."""

    weights: Edge
    axes: tuple[int, ...]
    channels: Channels


def layer_of(body: Body, node: Node) -> Layer | None:
    if node.op not in Trait.LAYER or len(data := body.data(node)) < 2:
        return None
    if node.op in _CONVOLUTIONS:
        rank, axes = _CONVOLUTIONS[node.op]
        first = node.get_string("data_format").startswith("NC")
        return Layer(data[1], axes, Channels(1 - rank if first else -1, rank))
    if node.op == "Einsum":
        parts = _EINSUM.fullmatch(node.get_string("equation").replace(" ", ""))
        if parts is None or parts["w"].count(parts["last"]) != 1:
            return None
        axis = parts["w"].index(parts["last"]) - len(parts["w"])
        return Layer(data[1], (axis,), Channels(-1, None))
    is_plain = node.op == "MatMul"
    axis = -2 if node.get_bool("transpose_b" if is_plain else "adj_y") else -1
    return Layer(data[1], (axis,), Channels(-1, 2 if is_plain else None))


def users_of_weights(body: Body, weights: Edge) -> list[Use]:
    """The nodes that compute with a value, in called functions too."""

    def onward(use: Use) -> list[Edge]:
        ports = (use.body.outputs(use.node) or ()) if use.node.op in Trait.PASS else ()
        return [Edge(use.node.name, port) for port in range(len(ports))]

    found = uses([(body, weights)], onward)
    return [use for use in found if use.node.op not in Trait.PASS and not use.arguments()]


def channel_axes(users: Iterable[Use], shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axes of some weights along which their users' output channels lie.

    Where that is one channel, or no user tells, it is the last axis that has more than one place.
    """
    for body, node, position in users:
        axes = layer.axes if position == 1 and (layer := layer_of(body, node)) else ()
        if position == 0 and (node.op == "MatMul" or node.op in Trait.BATCH_MATMUL):
            axes = (
                (-1,) if node.get_bool("transpose_a" if node.op == "MatMul" else "adj_x") else (-2,)
            )
        elif position == 0 and "Gather" in node.op:
            axes = (-len(shape),)
        if any(len(shape) >= -axis and shape[axis] > 1 for axis in axes):
            return axes
    return (max((axis for axis, size in enumerate(shape) if size > 1), default=-1),)


def channels_after(facts: Facts, node: Node, before: Channels, count: int) -> Channels | None:
    """Past an op that may keep them. None where it may mix or drop some of the `count`."""
    data, (axis, rank) = facts.body.data(node), before
    argument = facts.value(data[1]) if len(data) > 1 else None
    numbers = None if argument is None else argument.ravel().tolist()
    if node.op in ("Identity", "EnsureShape"):
        return before
    if node.op == "Cast":
        return before if node.get_type("DstT").kind == "float" else None
    if node.op == "Reshape":
        dims = numbers if numbers and numbers[-1] > 0 else facts.shape(Edge(node.name))
        return Channels(-1, len(dims)) if axis == -1 and dims and dims[-1] == count else None
    if rank is None:
        if (dims := facts.shape(data[0])) is None:
            return None
        rank = len(dims)
    if node.op == "Squeeze":
        gone = {each % rank - rank for each in node.get_list("squeeze_dims", "i")}
        after = Channels(axis + sum(each > axis for each in gone), rank - len(gone))
        return after if gone and axis not in gone else None
    if not numbers:
        return None
    if node.op == "ExpandDims":
        return Channels(axis - (numbers[0] % (rank + 1) > rank + axis), rank + 1)
    if node.op == "Transpose":
        order = [each % rank for each in numbers]
        return Channels(order.index(rank + axis) - rank, rank) if rank + axis in order else None
    if node.op != "BatchToSpaceND" or (at := rank + axis - 1) < 0:
        return None
    crops = facts.value(data[2])
    is_whole = at >= len(numbers) or (
        numbers[at] == 1 and crops is not None and not crops[at].any()
    )
    return Channels(axis, rank) if is_whole else None
