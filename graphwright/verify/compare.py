"""Whether two values agree, and whether rounding explains it if they do not."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphwright.errors import counted
from graphwright.graph.dtypes import Array, dtype_for, is_float
from graphwright.verify.options import FloatName, Tolerance

# rtol and atol, from the finest type to the coarsest. Any other type must match exactly.
DEFAULT_TOLERANCES = {
    "float64": (1e-10, 1e-11),
    "float32": (1e-4, 1e-5),
    "float16": (4e-3, 2e-3),
    "bfloat16": (3e-2, 1.6e-2),
}
# Other runtimes' sigmoid is a polynomial, good to a few units in the last place of 1. TensorFlow's
# is good to the last place of itself, so near 0 the two differ by more than any relative tolerance.
_SIGMOID_ERROR = 4 * float(np.finfo(np.float32).eps)
# Runtimes take the least floats as zero, so what is computed from such floats is noise.
_LEAST_SCALE = 1e-30
# A column may take its tolerance from values this many times as large as its own.
_COLUMN_REACH = 100
_ROUNDING_MARGIN = 4
_PARTS = {"complex64": "float32", "complex128": "float64"}


class Gap(NamedTuple):
    """`error` is the largest absolute difference, and `unequal` how many elements differ at all.

    `problem` is None where the values agree. Otherwise the worst element is `where`, unless the
    shapes differ. A gap in one `column` gives its axis and its position.
    """

    error: float
    unequal: int
    problem: str | None = None
    where: tuple[int, ...] | None = None
    column: tuple[int, int] | None = None

    def said(self, is_private: bool) -> str | None:
        """The results for a sample may be that sample's own values."""
        if is_private and self.where is not None:
            return f"differs in up to {counted(self.unequal, 'element')}"
        return self.problem


@dataclass(frozen=True)
class Tolerances:
    """`coarsest` is the least exact float type that the graph computes in before widening it.

    `sides` are what messages call the two models.
    """

    given: Mapping[FloatName, Tolerance] = field(default_factory=dict)
    coarsest: str = "float64"
    sides: tuple[str, str] = "the source", "the output"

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

    def gap(
        self, expected: Array, actual: Array, looser: float = 1, *, is_rough_sigmoid: bool = False
    ) -> Gap:
        if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
            problem = self._either(_described(expected), _described(actual))
            return Gap(np.inf, max(expected.size, actual.size), problem)
        if expected.dtype == object:
            unequal = np.asarray(expected != actual)
            return self._worst(expected, actual, unequal, unequal, np.zeros(unequal.shape))
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        with np.errstate(all="ignore"):
            wanted, found = expected.astype(wide), actual.astype(wide)
            unequal = np.asarray((expected != actual) & ~(np.isnan(wanted) & np.isnan(found)))
            if not unequal.any():
                return Gap(0.0, 0)
            errors = np.where(
                unequal, np.nan_to_num(abs(wanted - found), nan=np.inf, posinf=np.inf), 0
            )
            wrong = unequal
            if self._type_for(expected):
                rtol, atol = self.limits(expected)
                sizes = np.where(np.isfinite(wanted), np.abs(wanted), 0)
                allowed = looser * (rtol * sizes + atol * max(_scale(sizes), _LEAST_SCALE))
                wrong = errors > np.maximum(allowed, _SIGMOID_ERROR * is_rough_sigmoid)
        return self._worst(expected, actual, unequal, wrong, errors)

    def _worst(
        self, expected: Array, actual: Array, unequal: Array, wrong: Array, errors: Array
    ) -> Gap:
        error, count = float(errors.max(initial=0)), int(unequal.sum())
        if not wrong.any():
            return Gap(error, count)
        index = tuple(map(int, np.unravel_index(np.where(wrong, errors, -1).argmax(), wrong.shape)))
        problem = self._either(f"{expected[index]!s:.40}", f"{actual[index]!s:.40}")
        if index:
            problem += f" at {list(index)} ({int(wrong.sum())} of {wrong.size} elements differ)"
        return Gap(error, count, problem, index)

    def _either(self, expected: str, actual: str) -> str:
        return f"is {expected} in {self.sides[0]} and {actual} in {self.sides[1]}"

    def wrong_columns(self, expected: Array, actual: Array) -> list[tuple[int, int]]:
        """Slices with an error that the tolerance for large values beside them would hide.

        A detector may return boxes in pixels beside scores below 1. Axes count from the end.
        """
        if not is_float(expected) or self.is_given_for(expected):
            return []
        rtol, atol = self.limits(expected)
        with np.errstate(all="ignore"):
            sizes = np.nan_to_num(np.abs(expected).astype(np.float64), posinf=0)
            excess = np.nan_to_num(np.abs(expected - actual).astype(np.float64)) - rtol * sizes
        found = []
        for axis in range(-1, -expected.ndim - 1, -1) if excess.max(initial=0) > atol else ():
            others = tuple(each for each in range(-expected.ndim, 0) if each != axis)
            wrong = excess.max(others) > atol * np.maximum(_COLUMN_REACH * sizes.max(others), 1)
            found += [(axis, int(index)) for index in np.flatnonzero(wrong)]
        return found

    def column_gap(self, expected: Array, actual: Array, column: tuple[int, int]) -> Gap:
        axis, at = column[0] % expected.ndim, column[1]
        gap = self.gap(expected.take(at, axis), actual.take(at, axis))
        if gap.where is None:
            return gap
        index = (*gap.where[:axis], at, *gap.where[axis:])
        return Gap(
            gap.error, gap.unequal, f"at index {at} of axis {axis} {gap.problem}", index, column
        )


def is_rounding(gap: Gap, expected: Array, nudged: Array) -> bool:
    """Whether the source's own result, once nudged, moves about as far as the gap."""
    if nudged.shape != expected.shape:
        return True
    if gap.column:
        expected, nudged = expected.take(*gap.column[::-1]), nudged.take(*gap.column[::-1])
    own = Tolerances().gap(expected, nudged)
    if is_float(expected) and np.isfinite(gap.error):
        return gap.error <= _ROUNDING_MARGIN * own.error
    return bool(own.problem) and gap.unequal <= _ROUNDING_MARGIN * own.unequal


def _scale(sizes: Array) -> float:
    """The largest magnitude, less masks such as -1e9 that would make every other element agree."""
    ordinary = sizes[sizes < 1e9]
    return float((ordinary if ordinary.size > sizes.size / 100 else sizes).max())


def _described(array: Array) -> str:
    return f"{dtype_for(array)}{list(array.shape)}"


def says_nothing(array: Array) -> bool:
    """Whether it is empty or has no finite element, which almost any graph could match."""
    return not array.size or (is_float(array) and not np.isfinite(array).any())
