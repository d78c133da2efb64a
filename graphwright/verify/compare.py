"""Whether two values agree."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphwright.graph.dtypes import Array, dtype_for, is_float
from graphwright.verify.options import FloatName, Tolerance

# rtol and atol, from the finest type to the coarsest. Any other type must match exactly.
DEFAULT_TOLERANCES = {
    "float64": (1e-10, 1e-11),
    "float32": (1e-4, 1e-5),
    "float16": (4e-3, 2e-3),
    "bfloat16": (3e-2, 1.6e-2),
}
_PARTS = {"complex64": "float32", "complex128": "float64"}


class Gap(NamedTuple):
    """`error` is the largest absolute difference, and `unequal` how many elements differ at all.

    `problem` is None where the values agree. A gap in one `column` gives its axis and its index.
    """

    error: float
    unequal: int
    problem: str | None = None
    column: tuple[int, int] | None = None


@dataclass(frozen=True)
class Tolerances:
    """`coarsest` is the least exact float type that the graph computes in before widening it."""

    given: Mapping[FloatName, Tolerance] = field(default_factory=dict)
    coarsest: str = "float64"

    def _type_for(self, array: Array) -> str | None:
        name = dtype_for(array).name
        name, order = _PARTS.get(name, name), list(DEFAULT_TOLERANCES)
        return max(name, self.coarsest, key=order.index) if name in order else None

    def _given_for(self, array: Array) -> Tolerance | None:
        names = (dtype_for(array).name, self._type_for(array))
        return next((each for name, each in self.given.items() if name in names), None)

    def is_given_for(self, array: Array) -> bool:
        return self._given_for(array) is not None

    def limits(self, array: Array) -> tuple[float, float]:
        """`rtol` and `atol`."""
        rtol, atol = DEFAULT_TOLERANCES.get(self._type_for(array) or "", (0, 0))
        given = self._given_for(array) or Tolerance(rtol=None, atol=None)
        return (
            rtol if given.rtol is None else given.rtol,
            atol if given.atol is None else given.atol,
        )

    def gap(self, expected: Array, actual: Array, looser: float = 1) -> Gap:
        if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
            problem = f"is {_described(expected)} in the source and {_described(actual)}"
            return Gap(np.inf, max(expected.size, actual.size), f"{problem} in the output")
        if expected.dtype == object:
            unequal = np.asarray(expected != actual)
            return _gap(expected, actual, unequal, unequal, 0.0)
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        with np.errstate(all="ignore"):
            ours, theirs = expected.astype(wide), actual.astype(wide)
            unequal = np.asarray((expected != actual) & ~(np.isnan(ours) & np.isnan(theirs)))
            if not unequal.any():
                return Gap(0.0, 0)
            errors = np.where(
                unequal, np.nan_to_num(abs(ours - theirs), nan=np.inf, posinf=np.inf), 0
            )
            wrong = unequal
            if self._type_for(expected):
                rtol, atol = self.limits(expected)
                sizes = np.where(np.isfinite(ours), np.abs(ours), 0)
                wrong = errors > looser * (rtol * sizes + atol * _scale(sizes))
        return _gap(expected, actual, unequal, wrong, float(errors.max()), errors)


def _scale(sizes: Array) -> float:
    """The largest magnitude, less masks such as -1e9 that would make every other element agree."""
    ordinary = sizes[sizes < 1e9]
    return float((ordinary if ordinary.size > sizes.size / 100 else sizes).max())


def _gap(
    expected: Array,
    actual: Array,
    unequal: Array,
    wrong: Array,
    error: float,
    errors: Array | None = None,
) -> Gap:
    count = int(unequal.sum())
    if not wrong.any():
        return Gap(error, count)
    ranked = wrong if errors is None else np.where(wrong, errors, -1)
    index = np.unravel_index(ranked.argmax(), wrong.shape)
    where = f" at {list(map(int, index))}" if index else ""
    values = f"{expected[index]!s:.40} in the source and {actual[index]!s:.40} in the output"
    share = f" ({int(wrong.sum())} of {wrong.size} elements differ)" if index else ""
    return Gap(error, count, f"is {values}{where}{share}")


def _described(array: Array) -> str:
    return f"{dtype_for(array)}{list(array.shape)}"


def says_nothing(array: Array) -> bool:
    """Whether it is empty or has no finite element, which almost any graph could match."""
    return not array.size or (is_float(array) and not np.isfinite(array).any())
