"""Finds an error in a small column of an output, which the tolerance for a large one would hide.

A detector may return boxes in pixels beside scores below 1. One element can be small by chance,
and carry the rounding of its large neighbours, so a column counts only if two inputs show it.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from graphwright.graph.dtypes import Array, is_float
from graphwright.verify.compare import Gap, Tolerances

# A column may take its tolerance from values this many times as large as its own.
_REACH = 100


def column_gaps(tolerances: Tolerances, values: Sequence[tuple[Array, Array]]) -> dict[int, Gap]:
    """`values` are one output's, in the source and in the output. Returns gaps by position."""
    suspects = [_suspects(tolerances, *each) for each in values]
    counts = Counter(column for each in suspects for column in each)
    gaps = {}
    for at, (each, (expected, actual)) in enumerate(zip(suspects, values, strict=True)):
        if column := next((c for c in each if counts[c] >= min(2, len(values))), None):
            axis, index = column
            gap = tolerances.gap(expected.take(index, axis), actual.take(index, axis))
            where = f"at index {index} of axis {axis % expected.ndim}"
            gaps[at] = gap._replace(problem=gap.problem and f"{where} {gap.problem}", column=column)
    return gaps


def _suspects(tolerances: Tolerances, expected: Array, actual: Array) -> list[tuple[int, int]]:
    """Each is an axis, counted from the end, and an index."""
    if not is_float(expected) or tolerances.is_given_for(expected):
        return []
    rtol, atol = tolerances.limits(expected)
    with np.errstate(all="ignore"):
        sizes = np.nan_to_num(np.abs(expected).astype(np.float64), posinf=0)
        excess = np.nan_to_num(np.abs(expected - actual).astype(np.float64)) - rtol * sizes
    found = []
    for axis in range(-1, -expected.ndim - 1, -1) if excess.max(initial=0) > atol else ():
        others = tuple(each for each in range(-expected.ndim, 0) if each != axis)
        wrong = excess.max(others) > atol * np.maximum(_REACH * sizes.max(others), 1)
        found += [(axis, int(index)) for index in np.flatnonzero(wrong)]
    return found
