"""Inputs at the edges of what a graph handles, each one chosen for an op that gives a reason.

Runtimes agree on ordinary values. They part where an op's definition has a corner: a negative
quotient, an index that repeats, a selection that is empty. A graph with no such op gets none of
these, and none goes where the graph shows no sign of expecting it.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal

import numpy as np
from numpy.random import Generator

from graphwright.data.reach import InputUse, Reach, View, constant
from graphwright.graph.dtypes import Array, DType
from graphwright.graph.node import Node
from graphwright.graph.traits import Trait

# Past what a float32 counts exactly, and then past an int32 and a float64.
_LARGE = (2**24 + 1, 2**25 + 3, 987_654_321, 2_000_000_011)
_HUGE = (2**31 + 5, 2**32 + 7, 1_767_225_600_123, 2**53 + 1)
_HALVES = (0.5, -0.5, 2.5, -1.5, 1.5, -2.5, -1, 0, 2)
_MAX_THRESHOLDS = 4
_MAX_KEYS = 32
_FEW = 4
_NEAR = 1e-3


@dataclass(frozen=True)
class EdgeCase:
    """`kind` completes "an input with ...". The pattern says where its values go:

    mixed: among ordinary values.
    row: through the first row, and at the end of the last, as padding does.
    few: once each, among values that are drawn from `background`.
    repeats: it has none, and repeats two ordinary values.
    smooth: it has none, and spans the ordinary values in gentle waves.

    It `is_exact` if rounding on the way cannot move its values off the spot that they aim at.
    It is left out for an input with fewer than `least_size` elements.
    """

    kind: str
    pattern: Literal["mixed", "row", "few", "repeats", "smooth"]
    values: tuple[Any, ...] = ()
    background: tuple[float, float] | None = None
    is_exact: bool = False
    least_size: int = 1

    def within(self, least: float, greatest: float) -> "EdgeCase | None":
        """What is left of it between these limits, if anything."""
        values = tuple(each for each in self.values if least <= each <= greatest)
        if self.values and not values:
            return None
        if self.background is None:
            return replace(self, values=values)
        low, high = max(self.background[0], least), min(self.background[1], greatest)
        return replace(self, values=values, background=(low, high)) if low <= high else None

    def parts(self, size: int) -> list["EdgeCase"]:
        """As many as it takes to fit all its values in an input of this size."""
        if size < self.least_size:
            return []
        if self.pattern != "mixed":
            return [self]
        starts = range(0, len(self.values), size)
        return [replace(self, values=self.values[at : at + size]) for at in starts]

    def applied(self, usual: Array, generator: Generator) -> Array:
        found, values = usual.copy(), np.array(self.values, usual.dtype)
        places = generator.permutation(found.size)
        if not found.size:
            return found
        if self.pattern == "mixed":
            count = max(len(values), found.size // 2)
            found.flat[places[:count]] = np.resize(values, count)
        elif self.pattern == "row" and found.ndim > 1:
            found[0] = found[-1, (found.shape[1] + 1) // 2 :] = values[0]
        elif self.pattern == "row":
            found[...] = values[0]
        elif self.pattern == "repeats":
            found = _repeated(usual, generator)
        elif self.pattern == "smooth":
            found[...] = usual.min() + (float(usual.max()) - usual.min()) * _waves(usual, generator)
        elif self.background:
            low, high = self.background
            found[...] = low if low == high else generator.uniform(low, high, found.shape)
            count = min(len(values), max(found.size - 1, 1))
            found.flat[places[:count]] = values[:count]
        return found


_REPEATS = EdgeCase("repeats", "repeats", least_size=2)
# In noise, the rounding of a large picture's coordinates would move a resized pixel visibly.
SMOOTH = EdgeCase("a smooth picture", "smooth")


def _waves(usual: Array, generator: Generator) -> Array:
    axes: Sequence[Array] = np.indices(usual.shape, sparse=True)
    rates = (generator.uniform(0.02, 0.05) if axis.size > 4 else 1 for axis in axes)
    waves = (
        np.sin(axis * rate + generator.uniform(0, 6))
        for axis, rate in zip(axes, rates, strict=True)
    )
    return np.asarray((sum(waves) / max(usual.ndim, 1) + 1) / 2)


def _repeated(usual: Array, generator: Generator) -> Array:
    """Mostly the largest value, so that it ties. Integers are in order, as segment ids must be."""
    pair = np.sort(usual, axis=None)[[-1, 0]]
    found = pair[(generator.random(usual.shape) < 0.25).astype(int)]
    found[..., :2] = pair[0]
    if usual.ndim > 1:
        found[:2] = found[0]
    return np.sort(found) if usual.dtype.kind in "iu" else found


def inside_range(cases: Iterable[EdgeCase], least: float, greatest: float) -> list[EdgeCase]:
    ends = EdgeCase("the ends of its range", "mixed", (least, greatest))
    return _distinct([ends, *(each.within(least, greatest) for each in cases)])


def mask_cases(reach: Reach, keep: int) -> list[EdgeCase]:
    """`keep` is the value that is not padding."""
    cases = [EdgeCase("no padding", "few", (), (keep, keep))]
    return [*cases, *_padding(reach, 1 - keep)]


def string_cases(reach: Reach, vocabulary: Sequence[bytes]) -> list[EdgeCase]:
    """For text. The odd ones miss a table, or come out of a split in odd pieces."""
    compared = (use.constant() for use in reach.taken_by(Trait.EQUAL))
    named = [word for each in compared if each is not None for word in each.flat]
    keys = (*_spread(named, _MAX_KEYS), *_spread(vocabulary, _MAX_KEYS))
    word = keys[0] if keys else b"word"
    odd = b"", word.swapcase(), b" " + word + b"  " + word + b" ", "Éß 日本".encode(), word + b"x"
    cases = [EdgeCase("empty and unknown strings", "mixed", odd), _REPEATS]
    return [EdgeCase("the keys of its table", "mixed", keys), *cases] if keys else cases


def integer_cases(
    reach: Reach, dtype: DType, limit: int | None, keys: Sequence[int]
) -> list[EdgeCase]:
    """`limit` is the number of rows that it indexes, and `keys` are those of the graph's tables."""
    gathers = limit is not None and bool(reach.taken_by(Trait.GATHER, 1))
    span = np.iinfo(dtype.numpy)
    least, greatest = (0, min(limit - 1, span.max)) if limit and gathers else (span.min, span.max)
    cases = [*_integer_signs(reach, limit), *_integer_boundaries(reach)]
    if reach.taken_by(Trait.LOOKUP, 1):
        cases.append(EdgeCase("the keys of its table", "mixed", _spread(keys, _MAX_KEYS)))
    if reach.near & (Trait.ACCUMULATE | Trait.RANK):
        cases.append(_REPEATS)
    if _is_guarded(reach.near) or reach.near & Trait.FILTER:
        cases += _padding(reach, 0)
    return _distinct(each.within(least, greatest) for each in (*cases, *_large(reach, dtype)))


def float_cases(reach: Reach, dtype: DType) -> list[EdgeCase]:
    cases = [*_float_boundaries(reach, dtype), *_selections(reach), *_tails(reach)]
    # A blank image gives a detector the same score everywhere.
    if _is_guarded(reach.near) and not reach.far & Trait.SUPPRESS:
        cases += _padding(reach, 0)
    ranks = reach.taken_by(Trait.RANK - Trait.SUPPRESS | Trait.ACCUMULATE, 0)
    if any(use.view.is_exact and (use.op in Trait.RANK or "Unique" in use.op) for use in ranks):
        cases.append(replace(_REPEATS, is_exact=True))
    if reach.near & (Trait.WHILE | Trait.RESIZE | {"LoopCond", "Range"}):
        # A few numbers may be a scale or a step, at whose edges the work has no end.
        cases = [replace(each, least_size=_FEW + 1) for each in cases]
    greatest = 65504 if dtype.name == "float16" else 1e30
    return _distinct([*(each.within(-greatest, greatest) for each in cases), *_not_finite(reach)])


def _is_guarded(ops: set[str]) -> bool:
    """Whether they keep a zero out of a division, a root or a logarithm, or may do."""
    return bool(ops & Trait.GUARD or (ops & Trait.CLIP and ops & Trait.PARTIAL))


def _distinct(cases: Iterable[EdgeCase | None]) -> list[EdgeCase]:
    found = (each for each in cases if each and (each.values or each.pattern != "mixed"))
    return list(dict.fromkeys(found))


def _spread(values: Iterable[Any], count: int) -> tuple[Any, ...]:
    """The first, the last, and some between."""
    found = list(dict.fromkeys(values))
    places = np.linspace(0, len(found) - 1, min(count, len(found)))
    return tuple(found[round(at)] for at in places)


def _padding(reach: Reach, value: float) -> Iterator[EdgeCase]:
    if "Softmax" in reach.far and _has_soft_mask(reach):
        return
    yield EdgeCase("a row that is all padding" if value else "a row of zeros", "row", (value,))
    if reach.far & Trait.FILTER:
        yield EdgeCase("nothing but padding", "few", (), (value, value))


def _has_soft_mask(reach: Reach) -> bool:
    """Whether attention subtracts some thousands from the scores of padding.

    If a whole row is padding, the softmax then sees only what rounding has left of its scores.
    """
    for flat, start in {use.flat: use.operands[use.position] for use in reach.uses[::-1]}.items():
        for site, _ in flat.after(start, lambda node, _: node.op not in Trait.LAYER):
            if flat.nodes[site].op in Trait.SELECT | {"Mul"}:
                found = (constant(flat, value) for value in flat.inputs[site])
                numbers = (each for each in found if each is not None and each.dtype.kind == "f")
                if any(each.size == 1 and 1e3 <= abs(each.item()) < 1e8 for each in numbers):
                    return True
    return False


def _thresholds(reach: Reach) -> list[tuple[InputUse, float]]:
    """The values at which a use of the input changes its behaviour, as that use sees them."""
    found: dict[tuple[str, View, float], InputUse] = {}
    for use in reach.uses:
        values: Any = None
        if use.op in Trait.COMPARE | Trait.EQUAL | {"Maximum", "Minimum"}:
            values = use.constant()
        elif use.op == "ClipByValue" and not use.position:
            ends = (use.constant(1), use.constant(2))
            values = [value for each in ends if each is not None for value in each.flat]
        elif use.op in ("LowerBound", "UpperBound") and use.position:
            values = use.constant()
        elif use.op == "Bucketize":
            values = use.node.get_list("boundaries", "f")
        elif use.op == "Sign" or (use.op == "Cast" and use.node.get_type("DstT").kind == "bool"):
            values = [0]
        numbers = np.asarray([] if values is None else values)
        if numbers.dtype.kind in "iuf":
            for value in _spread(np.unique(numbers).tolist(), 2 * _MAX_THRESHOLDS):
                if math.isfinite(use.view.input_for(value)):
                    found.setdefault((use.op, use.view, value), use)
    return [(use, value) for (*_, value), use in found.items()][: 4 * _MAX_THRESHOLDS]


def _integer_signs(reach: Reach, limit: int | None) -> Iterator[EdgeCase]:
    if uses := reach.taken_by(Trait.DIVIDE_WHOLE | Trait.BITWISE | Trait.ROUND, 0):
        found = (use.constant() for use in uses if use.op in Trait.DIVIDE_WHOLE)
        steps = [abs(int(each.flat[0])) for each in found if each is not None and each.size]
        multiples = [value for step in steps[:2] for value in (-step, -step - 1, step, step - 1)]
        yield EdgeCase("negative integers", "mixed", tuple(dict.fromkeys((-3, -1, *multiples))))
    if reach.taken_by(Trait.DIVIDE_WHOLE, 1):
        yield EdgeCase("a negative divisor", "mixed", (-3, -2))
    if limit:
        yield EdgeCase("the first and last rows of its table", "mixed", (0, limit - 1))
    # These ops drop an index that is out of range, so models use one as padding.
    if reach.taken_by({"OneHot"}, 0) or reach.taken_by(Trait.UNSORTED_SEGMENT, 1):
        yield EdgeCase("-1 for padding", "mixed", (-1,))
    if limit and reach.taken_by({"OneHot"}, 0):
        yield EdgeCase("indices past the end of its table", "mixed", (limit, limit + 1))


def _integer_boundaries(reach: Reach) -> Iterator[EdgeCase]:
    values, tests = list[int](), list[tuple[InputUse, int]]()
    for use, threshold in _thresholds(reach):
        nearest = round(spot := use.view.input_for(threshold))
        is_safe = use.view.is_exact or abs(spot - nearest) > _NEAR
        values += [*([nearest] if is_safe else []), nearest - 1, nearest + 1]
        tests += [(use, nearest)] if is_safe and use.op not in Trait.CLIP else []
    # A negative number beside 0 comes apart, in case the graph refuses it.
    for part in ([v for v in values if v != -1], [v for v in values if v == -1]):
        yield EdgeCase("values on a boundary", "mixed", tuple(dict.fromkeys(part)))
    for use, value in tests[:2]:
        yield from _padding(reach, value)
        if use.op in Trait.COMPARE:
            yield from chain(_padding(reach, value - 1), _padding(reach, value + 1))


def _large(reach: Reach, dtype: DType) -> Iterator[EdgeCase]:
    """Only for an input that is used as an id or a time, and never as a size."""
    whole = [use for use in reach.uses if use.dtype and use.dtype.numpy.kind in "iu"]
    is_id = any(
        use.op in Trait.DIVIDE_WHOLE | Trait.BITWISE | Trait.GATHER | {"Unique", "AsString"}
        if not use.position
        else use.op in Trait.LOOKUP
        for use in whole
    )
    is_id |= any(use.op in Trait.EQUAL and use.constant() is None for use in whole)
    is_id |= any(0 < abs(use.view.scale) < 1e-6 and use.view.is_known for use in reach.uses)
    is_number = reach.is_returned or any(use.op in Trait.RANK for use in whole)
    if not (is_id or is_number) or not whole or _sets_a_size(whole):
        return
    # Overflow is no edge of the model's.
    room = min(
        (np.iinfo(use.dtype.numpy).max - abs(int(use.view.shift))) // max(1, abs(use.view.scale))
        for use in whole
        if use.dtype
    )
    if room < _LARGE[0]:
        yield EdgeCase("large integers", "mixed", (int(room),) if room > 127 else ())
    elif is_id or _stays_whole(reach):
        yield EdgeCase("large integers", "mixed", tuple(v for v in _LARGE if v <= room))
    if is_id:
        yield EdgeCase("integers beyond int32", "mixed", tuple(v for v in _HUGE if v <= room))


def _stays_whole(reach: Reach) -> bool:
    return all(use.node.get_type("DstT").kind == "int" for use in reach.taken_by({"Cast"}))


def _sets_a_size(uses: list[InputUse]) -> bool:
    def passes(node: Node, position: int) -> bool:
        is_bounded = node.op in Trait.COMPARE | Trait.EQUAL | Trait.RANK | Trait.MEASURE
        is_index = node.op in Trait.GATHER | Trait.LOOKUP and position
        return not (is_bounded or is_index or "Mod" in node.op or node.op in Trait.LAYER)

    for flat, start in {use.flat: use.operands[use.position] for use in uses[::-1]}.items():
        for site, position in flat.after(start, passes):
            op, dtype = flat.nodes[site].op, flat.dtype(flat.inputs[site][position])
            is_data = not position and op in Trait.MOVE | Trait.RESIZE | {"OneHot"}
            if op in Trait.SIZED | Trait.RESIZE and dtype and dtype.kind == "int" and not is_data:
                return True
    return False


def _float_boundaries(reach: Reach, dtype: DType) -> Iterator[EdgeCase]:
    on, beside = list[float](), list[float]()
    spots = _thresholds(reach)
    for use in reach.taken_by(Trait.ROUND | Trait.DIVIDE_WHOLE | {"Cast"}, 0):
        if use.op in Trait.DIVIDE_WHOLE:
            by = use.constant()
            if by is not None and by.size and (float(by.flat[0]) * 16).is_integer():
                spots += [(use, times * float(by.flat[0])) for times in (-1, 0, 2, -1.5)]
        elif use.op != "Cast" or use.node.get_type("DstT").numpy.kind == "i":
            spots += [(use, value) for value in _HALVES]
    for use, value in spots:
        spot = use.view.input_for(value)
        if not abs(spot) < 1e30:
            continue
        with np.errstate(over="ignore"):
            is_exact = use.view.is_exact and float(np.array(spot).astype(dtype.numpy)) == spot
        on += [spot] if is_exact else []
        step = max(abs(spot), abs(1 / use.view.scale)) * (
            _NEAR if dtype.numpy.itemsize > 2 else 0.1
        )
        if use.op in Trait.COMPARE | Trait.CLIP or not (is_exact or use.op in Trait.EQUAL):
            beside += [spot - step, spot + step]
        if use.op in Trait.CLIP:
            beside += [spot - 500 * step, spot + 500 * step]
        if use.op in Trait.EQUAL and is_exact:
            yield from _padding(reach, spot)
    yield EdgeCase("values on a boundary", "mixed", tuple(dict.fromkeys(on)), is_exact=True)
    yield EdgeCase("values beside a boundary", "mixed", _spread(beside, 16))


def _selections(reach: Reach) -> Iterator[EdgeCase]:
    """None, a few and all of the values pass a threshold."""
    tests = [(use, value) for use, value in _thresholds(reach) if use.op in Trait.COMPARE]
    for use in reach.taken_by(Trait.SUPPRESS, 1):
        found = use.constant(5 if use.op.startswith("Combined") else 4)
        if found is not None and math.isfinite(use.view.input_for(float(found.flat[0]))):
            tests.insert(0, (use, float(found.flat[0])))
    for use, value in tests[:2]:
        low, high = (
            (0.0, 1.0) if 0 < value < 1 else (value - 1 - abs(value), value + 1 + abs(value))
        )
        below, above = (
            sorted(use.view.input_for(value + (end - value) * share) for share in (0.1, 0.9))
            for end in (low, high)
        )
        for rest, few in ((below, above), (above, below)):
            yield EdgeCase("values all on one side of a threshold", "few", (), (rest[0], rest[1]))
            if reach.far & Trait.FILTER:
                yield EdgeCase("few values past a threshold", "few", tuple(few), (rest[0], rest[1]))
        if use.op in Trait.SUPPRESS and use.view == View():
            yield EdgeCase("a score on its threshold", "few", (value,), (below[0], below[1]), True)
    if not tests and (reach.far & Trait.FILTER or _decides(reach)):
        # The threshold lies behind layers, or is an input itself.
        yield EdgeCase("faint values", "few", (), (0, 0.05))
        yield EdgeCase("few strong values", "few", (0.95, 0.85), (0, 0.05))
        yield EdgeCase("negative values", "few", (), (-4, -1))
        yield EdgeCase("positive values", "few", (), (1, 4))


def _decides(reach: Reach) -> bool:
    return bool(reach.near & Trait.COMPARE and reach.far & (Trait.CONDITIONAL | Trait.SWITCH))


def _tails(reach: Reach) -> Iterator[EdgeCase]:
    """These ops exist to be accurate where the plain formula overflows or rounds to nothing."""
    ops = {"Softplus", "LogSoftmax"} | ({"Sigmoid", "Softmax"} if "Log" in reach.near else set())
    for use in reach.taken_by(ops)[:2]:
        for tail in ((-12, -18, -30), (15, 40, 100)):
            yield EdgeCase("values far from zero", "mixed", tuple(map(use.view.input_for, tail)))
    for use in reach.taken_by({"Log1p", "Expm1"})[:2]:
        if math.isfinite(use.view.input_for(1e-8)) and not use.view.shift:
            low, high = sorted(map(use.view.input_for, (1e-8, 1e-6)))
            yield EdgeCase("tiny values", "few", (), (low, high))


def _not_finite(reach: Reach) -> Iterator[EdgeCase]:
    ops = {use.op for use in reach.uses}
    # Only NaN differs from itself, and only infinity reaches the largest float.
    if any(len(set(use.operands)) == 1 for use in reach.taken_by(Trait.EQUAL)):
        ops.add("IsNan")
    compared = (use.constant() for use in reach.taken_by(Trait.EQUAL | Trait.COMPARE))
    if any(each is not None and np.isinf(each.astype(float)).any() for each in compared):
        ops.add("IsInf")
    if any(use.op == "IsFinite" and not _is_shift(use) for use in reach.uses):
        ops |= {"IsNan", "IsInf"}
    if "IsNan" in ops:
        yield EdgeCase("NaN", "mixed", (math.nan,))
    if "IsInf" in ops:
        yield EdgeCase("infinities", "mixed", (math.inf, -math.inf))


def _is_shift(use: InputUse) -> bool:
    """`reduce_logsumexp` tests the largest value that it subtracts, whatever its input may hold."""
    return use.flat.nodes[use.operands[0].site].op == "Max"
