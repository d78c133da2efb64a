"""Adds nodes to verification's own copy of a graph. No journal is kept, as it is never written."""

from collections.abc import Iterable

from graphwright.graph.attrs import Shape
from graphwright.graph.body import Body
from graphwright.graph.dtypes import DType
from graphwright.graph.node import CONTROL, Edge, Node
from graphwright.graph.tensor import Tensor


def put(body: Body, name: str, op: str, edges: Iterable[Edge] = (), **attrs: object) -> Edge:
    """In place of any node of that name."""
    body.store(name, Node.build(name, op, body.spell_all(edges), attrs))
    return Edge(name)


def add(body: Body, wanted: str, op: str, edges: Iterable[Edge] = (), **attrs: object) -> Edge:
    return put(body, body.unique_name(wanted), op, edges, **attrs)


def add_constant(body: Body, wanted: str, tensor: Tensor, after: Iterable[Edge] = ()) -> Edge:
    """`after` ties it to the branch or loop that those nodes are in."""
    name = body.unique_name(wanted)
    controls = [str(Edge(edge.node, CONTROL)) for edge in after]
    body.store(name, Node.constant(name, tensor, controls))
    return Edge(name)


def add_placeholder(body: Body, wanted: str, dtype: DType) -> Edge:
    return add(body, wanted, "Placeholder", dtype=dtype, shape=Shape(None))


def tensor_name(edge: Edge) -> str:
    return f"{edge.node}:{edge.port}"
