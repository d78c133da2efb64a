"""Spells out a bare Svdf op in ops that TensorFlow has, from its own attrs and weights."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from graphwright.errors import ModelError
from graphwright.graph.body import Body
from graphwright.graph.calls import CallFrame
from graphwright.graph.dtypes import INT32, DType
from graphwright.graph.node import CONTROL, Edge, Node
from graphwright.graph.tensor import Tensor
from graphwright.programs.nodes import add, add_constant, put

_ACTIVATIONS = {"None": "Identity", "Relu": "Relu", "Relu6": "Relu6", "Tanh": "Tanh"}


class Memory(NamedTuple):
    """From the second step on, `fed` takes the value that `fetched` had in the step before."""

    fed: Edge
    fetched: Edge
    length: int


def spell_out(body: Body, node: Node) -> Memory:
    """The state is laid out [filters, batch, memory], oldest first, and starts at zero."""
    rank, activation = node.get_int("Rank"), node.get_string("ActivationFunction")
    edges = body.data(node)
    if activation not in _ACTIVATIONS or len(edges) not in (3, 4):
        raise ModelError(f"node {node.name!r} has the activation or the inputs of no Svdf op")
    origin = CallFrame(body).origin(edges[2])
    weights = origin[1].get_tensor() if origin and origin[1].op == "Const" else None
    if weights is None or len(weights.shape) != 2 or rank < 1 or weights.shape[0] % rank:
        raise ModelError(f"node {node.name!r} has no constant time weights that fit Rank {rank}")
    (filters, length), dtype = weights.shape, weights.dtype

    def op(name: str, *inputs: Edge, **attrs: object) -> Edge:
        return add(body, f"{node.name}/{name}", name, inputs, T=dtype, **attrs)

    newest = op("MatMul", edges[1], edges[0], *body.controls(node), transpose_b=True)

    def numbers(value: object, kind: DType = INT32) -> Edge:
        return add_constant(body, f"{node.name}/Const", Tensor.of(value, kind), [newest])

    column = op("ExpandDims", newest, numbers(2))
    memory = op("Mul", op("ZerosLike", column), numbers(np.zeros(length - 1), dtype))
    state = op("ConcatV2", memory, column, numbers(2), N=2)
    weighted = op("Mul", state, op("ExpandDims", edges[2], numbers(1)))
    by_unit = op("Reshape", op("Sum", weighted, numbers(2)), numbers([filters // rank, rank, -1]))
    units = op("Transpose", op("Sum", by_unit, numbers(1)), numbers([1, 0]))
    biased = op("BiasAdd", units, edges[3]) if len(edges) == 4 else units
    put(body, node.name, _ACTIVATIONS[activation], [biased], T=dtype)
    return Memory(memory, _less_the_oldest(body, state, dtype), length)


def unfused_memory(
    body: Body, scope: str, length: int, zeroed: Collection[Edge], dropped: Collection[Edge]
) -> Memory | None:
    """Where the cell in this name scope keeps what the bare op keeps inside."""
    states = {
        edge
        for node in body.nodes.values()
        if node.op.startswith("BatchMatMul") and node.name.startswith(f"{scope}/")
        for edge in _first_inputs(body, body.data(node)[0])
        if body[edge.node].op == "ConcatV2" and edge.node.startswith(f"{scope}/")
    }
    if len(states) != 1:
        return None
    state = states.pop()
    memory = body.data(body[state.node])[0]
    entering = next((edge for edge in _first_inputs(body, memory) if edge in zeroed), None)
    leaving = next((edge for edge in dropped if state in _first_inputs(body, edge)), None)
    if entering and leaving:
        return Memory(entering, leaving, length)
    return Memory(memory, _less_the_oldest(body, state, body[state.node].get_type("T")), length)


def _first_inputs(body: Body, edge: Edge) -> Iterator[Edge]:
    """The edge and those behind it, for as long as elements are only moved about."""
    while edge.node in body:
        yield edge
        node = body[edge.node]
        if node.op not in ("Identity", "Reshape", "Transpose", "StridedSlice", "Slice"):
            return
        edge = body.data(node)[0]


def _less_the_oldest(body: Body, state: Edge, dtype: DType) -> Edge:
    after = [Edge(state.node, CONTROL)]
    begin, size = (
        add_constant(body, f"{state.node}/Const", Tensor.of(value, INT32), after)
        for value in ([0, 0, 1], [-1, -1, -1])
    )
    return add(body, f"{state.node}/next", "Slice", [state, begin, size], T=dtype, Index=INT32)
