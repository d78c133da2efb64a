"""The expressions in which a rule is written, such as `x * op.Sigmoid(x)`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from graphwright.graph.dtypes import Array
from graphwright.graph.node import Edge


class Term:
    """Stands for a tensor. `+`, `-`, `*`, `/` and `**` make more terms, from numbers too."""

    def __add__(self, other: "Operand") -> "Term":
        return op.AddV2(self, other)

    def __radd__(self, other: "Operand") -> "Term":
        return op.AddV2(other, self)

    def __sub__(self, other: "Operand") -> "Term":
        return op.Sub(self, other)

    def __rsub__(self, other: "Operand") -> "Term":
        return op.Sub(other, self)

    def __mul__(self, other: "Operand") -> "Term":
        return op.Mul(self, other)

    def __rmul__(self, other: "Operand") -> "Term":
        return op.Mul(other, self)

    def __truediv__(self, other: "Operand") -> "Term":
        return op.RealDiv(self, other)

    def __rtruediv__(self, other: "Operand") -> "Term":
        return op.RealDiv(other, self)

    def __pow__(self, other: "Operand") -> "Term":
        return op.Pow(self, other)

    def __neg__(self) -> "Term":
        return op.Neg(self)


Operand = Term | float | Array


@dataclass(frozen=True, eq=False)
class Input(Term):
    """Any tensor that `where` accepts. Each use of one name must be the same tensor."""

    name: str
    where: Callable[[Edge], bool] | None = None


@dataclass(frozen=True, eq=False)
class Constant(Term):
    """Any constant whose value `where` accepts. Each use of one name must have the same value."""

    name: str
    where: Callable[[Array], bool] | None = None


@dataclass(frozen=True, eq=False)
class Literal(Term):
    """In a pattern, a constant equal to this within rounding. In a replacement, a new Const."""

    value: float | Array


@dataclass(frozen=True, eq=False)
class Op(Term):
    """The first output of a node that has this op, these data inputs and at least these attrs."""

    op: str
    operands: tuple[Term, ...]
    attrs: Mapping[str, object] = field(default_factory=dict)
    name: str | None = None

    def named(self, name: str) -> Self:
        """So that `check` and `replacement` can ask for its node."""
        return replace(self, name=name)


@dataclass(frozen=True, eq=False)
class Either(Term):
    options: tuple[Term, ...]


def either(*options: Operand) -> Term:
    """The first of these that matches."""
    return Either(tuple(map(_term, options)))


def ops_in(term: Term) -> set[str]:
    if isinstance(term, Op):
        return {term.op}.union(*map(ops_in, term.operands))
    return set[str]().union(*map(ops_in, term.options if isinstance(term, Either) else ()))


def _term(operand: Operand) -> Term:
    return operand if isinstance(operand, Term) else Literal(operand)


class _Ops:
    """`op.Mean(x, axes, keep_dims=True)` is a term, and likewise for the name of any op."""

    def __getattr__(self, name: str) -> Callable[..., Op]:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *operands, **attrs: Op(name, tuple(map(_term, operands)), attrs)


op = _Ops()
