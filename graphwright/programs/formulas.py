"""Spells out the bare ops Gelu, Swish and LayerNorm, each from its textbook formula.

Nothing here is shared with the patterns that make these ops, so that one mistake cannot pass both.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from graphwright.graph.body import Body
from graphwright.graph.dtypes import FLOAT32, INT32, DType
from graphwright.graph.node import Edge, Node
from graphwright.graph.tensor import Tensor
from graphwright.programs.nodes import add, add_constant, put


class _Terms:
    """Adds the nodes of one formula. An operand that is a number becomes a constant."""

    def __init__(self, body: Body, node: Node) -> None:
        self._body, self._name, self._x = body, node.name, body.data(node)[0]
        self.dtype = node.get_type("T") if node.has("T") else body.dtype(self._x) or FLOAT32

    def __call__(self, op: str, *operands: Edge | float, **attrs: object) -> Edge:
        edges = [each if isinstance(each, Edge) else self.number(each) for each in operands]
        return add(self._body, f"{self._name}/{op}", op, edges, T=self.dtype, **attrs)

    def number(self, value: object, dtype: DType | None = None) -> Edge:
        tensor = Tensor.of(value, dtype or self.dtype)
        return add_constant(self._body, f"{self._name}/Const", tensor, [self._x])


def _swish(op: _Terms, node: Node, x: Edge) -> Edge:
    return op("Mul", x, op("Sigmoid", x))


def _gelu(op: _Terms, node: Node, x: Edge) -> Edge:
    if node.has("approximate") and node.get_bool("approximate"):
        cubic = op("AddV2", x, op("Mul", op("Mul", op("Square", x), x), 0.044715))
        curve = op("Tanh", op("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        curve = op("Erf", op("Mul", x, math.sqrt(0.5)))
    return op("Mul", op("Mul", x, 0.5), op("AddV2", curve, 1.0))


def _layer_norm(op: _Terms, node: Node, x: Edge, gamma: Edge, beta: Edge) -> Edge:
    last = op.number([-1], INT32)
    centred = op("Sub", x, op("Mean", x, last, keep_dims=True))
    variance = op("Mean", op("Square", centred), last, keep_dims=True)
    scale = op("Rsqrt", op("AddV2", variance, node.get_float("epsilon")))
    return op("AddV2", op("Mul", op("Mul", centred, scale), gamma), beta)


class _Formula(NamedTuple):
    build: Callable[..., Edge]
    inputs: int
    required: frozenset[str] = frozenset()
    optional: frozenset[str] = frozenset()


_FORMULAS = {
    "Swish": _Formula(_swish, 1),
    "Gelu": _Formula(_gelu, 1, optional=frozenset({"approximate"})),
    "LayerNorm": _Formula(_layer_norm, 3, required=frozenset({"epsilon"})),
}


def has_formula(body: Body, node: Node) -> bool:
    """With other inputs or attrs, it is somebody else's op of the same name."""
    if (formula := _FORMULAS.get(node.op)) is None or node.op in body.functions:
        return False
    attrs = {key for key in node.message().attr if key != "T" and not key.startswith("_")}
    return len(body.data(node)) == formula.inputs and attrs - formula.optional == formula.required


def apply_formula(body: Body, node: Node) -> None:
    terms = _Terms(body, node)
    result = _FORMULAS[node.op].build(terms, node, *body.data(node))
    put(body, node.name, "Identity", [result, *body.controls(node)], T=terms.dtype)
