"""Whether an operand can be left out of an elementwise op without changing the result's shape."""

from collections.abc import Callable

from graphwright.analysis.facts import Facts
from graphwright.analysis.shapes import recorded_shape
from graphwright.analysis.values import ELEMENTWISE
from graphwright.graph.attrs import Dims
from graphwright.graph.body import Body
from graphwright.graph.node import Edge
from graphwright.graph.traits import Trait

_MAX_SOURCES, _MAX_STEPS = 50, 200


def broadcasts_into(facts: Facts, others: list[Edge], kept: Edge) -> bool:
    """Whether broadcasting with the others is sure to leave the shape of `kept` as it is.

    Where each shape comes from usually settles it. TensorFlow is asked only if it does not.
    """
    return _is_shown(facts, others, kept, lambda edge: _stated(facts, edge)) or _is_shown(
        facts, others, kept, facts.shape
    )


def _is_shown(facts: Facts, others: list[Edge], kept: Edge, shape: Callable[[Edge], Dims]) -> bool:
    body, covered = facts.body, [kept]
    for edge in covered:
        if len(covered) < _MAX_SOURCES:
            covered += _shape_sources(body, edge) or ()
    pending = list(others)
    for steps, edge in enumerate(pending):
        if edge in covered or (dims := shape(edge)) == ():
            continue
        sizes = _sizes(facts, edge, dims)
        if sizes is not None and any(_fits(sizes, each, shape(each)) for each in covered):
            continue
        sources = _shape_sources(body, edge)
        if sources is None or steps > _MAX_STEPS:
            return False
        pending += sources
    return True


def _shape_sources(body: Body, edge: Edge) -> list[Edge] | None:
    """The tensors whose shapes broadcast to this one's."""
    node = body.nodes.get(edge.node)
    if node is None or (edge.port and node.op not in Trait.PASS):
        return None
    data = body.data(node)
    if node.op in ELEMENTWISE:
        return data
    if node.op in Trait.SHAPE_GIVEN and (shape := body.nodes.get(data[0].node)):
        return body.data(shape) if shape.op == "Shape" else None
    return data[:1] if node.op in Trait.SAME_SHAPE else None


def _stated(facts: Facts, edge: Edge) -> Dims:
    if (value := facts.value(edge)) is not None:
        return value.shape
    node = facts.body.nodes.get(edge.node)
    shape = facts.body.data(node)[0] if node and node.op in Trait.SHAPE_GIVEN else None
    if shape and (given := facts.value(shape)) is not None:
        return tuple(given.ravel().tolist())
    return recorded_shape(facts.graph, facts.body, edge)


# A dim as a number, or as one axis of another tensor.
_Size = int | tuple[Edge, int]


def _sizes(facts: Facts, edge: Edge, dims: Dims) -> list[_Size] | None:
    """Spatial dropout draws with a shape such as `[Shape(x)[0], 1, 1, Shape(x)[3]]`."""
    body = facts.body
    node = body.nodes.get(edge.node)
    pack = node and node.op in Trait.SHAPE_GIVEN and body.nodes.get(body.data(node)[0].node)
    if not pack or pack.op != "Pack":
        return None if dims is None else list(dims)
    sizes: list[_Size] = []
    for part in body.data(pack):
        value, cut = facts.value(part), body.nodes.get(part.node)
        sizes.append(-1 if value is None or value.size != 1 else value.item())
        if cut and cut.op == "StridedSlice" and not cut.get_int("begin_mask"):
            whole, begin = body.data(cut)[:2]
            shape, axis = body.nodes.get(whole.node), facts.value(begin)
            if shape and shape.op == "Shape" and axis is not None and axis.size == 1:
                sizes[-1] = (body.data(shape)[0], axis.item())
    return sizes


def _fits(sizes: list[_Size] | None, target: Edge, dims: Dims) -> bool:
    if sizes is None or dims is None or len(sizes) > len(dims):
        return False
    return all(
        size in (1, (target, axis), (target, axis + len(dims))) or size == dims[axis] != -1
        for axis, size in enumerate(sizes, -len(sizes))
    )
