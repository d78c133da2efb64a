"""Figures that say how far an output is from the source's, and from the labels. All are pure."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphwright.data.budget import Budget
from graphwright.errors import ConfigError, counted
from graphwright.graph.dtypes import Array, is_float

# Relative to an output's size. An untrained softmax is uniform, and its range is only rounding.
_LEAST_RANGE = 1e-4
# A mask such as -1e9 would make every other error look small.
_MASK = 1e9
_TIE = 1e-6
_Z = 1.959964
# For each metric, whether more is better, and what an output needs in order to have it.
_METRICS = {
    "max_error": (False, "is of floats"),
    "cosine": (True, "is a vector of floats"),
    "agreement": (True, "has an argmax, is a sigmoid, or is of integers"),
    "accuracy": (True, "has labels"),
    "source_accuracy": (True, "has labels"),
    "accuracy_drop": (False, "has labels in the samples"),
}


class Figure(NamedTuple):
    """A share has the `total` that it is a share of, and a 95% interval."""

    value: float
    total: int | None = None
    low: float | None = None
    high: float | None = None


# By metric.
Figures = dict[str, Figure]


@dataclass
class Tally:
    """Adds up one output's figures, a batch at a time.

    Integers are choices that the model has made, unless they are to be held `as_numbers`.
    """

    label: str
    is_sigmoid: bool = False
    as_numbers: bool = False
    error: float | None = None
    least: float = math.inf
    greatest: float = -math.inf
    cosine: float | None = None
    choices: int = 0
    kept: int = 0
    labelled: int = 0
    source_right: int = 0
    lost: int = 0
    gained: int = 0

    def add(self, expected: Array, actual: Array, labels: Array | None, rows: int | None) -> None:
        """The two have one shape and dtype. `rows` is the number of samples, if they are real."""
        if not expected.size:
            return
        if is_float(expected) or self.as_numbers:
            self._add_errors(expected, actual)
        if not is_float(expected):
            self._add_choices(expected == actual)
        elif expected.ndim and expected.shape[-1] > 1 and expected.shape != (rows,):
            self._add_choices(_keeps_argmax(expected, actual))
            least = 1.0 if self.cosine is None else self.cosine
            self.cosine = min(least, _least_cosine(expected, actual))
        elif self.is_sigmoid or labels is not None:
            self._add_choices((expected > 0.5) == (actual > 0.5))
        if labels is not None:
            self._add_labels(expected, actual, labels)

    def _add_errors(self, expected: Array, actual: Array) -> None:
        if expected.dtype == object:
            expected, actual = np.ones(expected.shape), expected == actual
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        with np.errstate(all="ignore"):
            wanted, found = expected.astype(wide), actual.astype(wide)
            differs = (wanted != found) & ~(np.isnan(wanted) & np.isnan(found))
            errors = np.nan_to_num(abs(wanted - found)[differs], nan=np.inf, posinf=np.inf)
        self.error = max(self.error or 0.0, float(errors.max(initial=0)))
        finite = wanted[np.isfinite(wanted)].real
        ordinary = finite[abs(finite) < _MASK]
        spanned = ordinary if ordinary.size else finite
        self.least = min(self.least, float(spanned.min(initial=np.inf)))
        self.greatest = max(self.greatest, float(spanned.max(initial=-np.inf)))

    def _add_choices(self, same: Array) -> None:
        self.choices += np.size(same)
        self.kept += int(np.sum(same))

    def _add_labels(self, expected: Array, actual: Array, labels: Array) -> None:
        width = expected.size / labels.size
        if width != 1 and not (is_float(expected) and expected.shape[-1:] == (width,)):
            raise ConfigError(
                f"The output {self.label!r} has the shape {list(expected.shape)} for "
                f"{counted(labels.size, 'sample')}, which is not one class or one row of scores "
                "for each, so the samples' labels do not fit it."
            )
        if width == 1 and (is_float(expected) or expected.dtype == object):
            is_share = is_float(expected) and not ((expected < 0) | (expected > 1)).any()
            if not is_share or labels.max() > 1:
                raise ConfigError(
                    f"The output {self.label!r} has no accuracy, which needs a score for each "
                    "class, a class number, or one sigmoid for the classes 0 and 1. Leave its "
                    "labels out of the samples."
                )
        elif is_float(expected) and labels.max() >= width:
            raise ConfigError(
                f"The samples have more classes than the {width:g} of the output {self.label!r}. "
                "Classes are numbered from 0."
            )
        was, now = (_classes(each, labels.size) == labels for each in (expected, actual))
        self.labelled += labels.size
        self.source_right += int(was.sum())
        self.lost += int((was & ~now).sum())
        self.gained += int((now & ~was).sum())

    def figures(self) -> Figures:
        found: Figures = {}
        if self.error is not None:
            largest = max(abs(self.least), abs(self.greatest))
            span = max(self.greatest - self.least or largest, _LEAST_RANGE * largest)
            relative = self.error / span if 0 < span < math.inf else math.inf
            found["max_error"] = Figure(relative if self.error else 0.0)
        if self.cosine is not None:
            found["cosine"] = Figure(self.cosine)
        if self.choices:
            found["agreement"] = share(self.kept, self.choices)
        if self.labelled:
            found["accuracy"] = share(self.source_right - self.lost + self.gained, self.labelled)
            found["source_accuracy"] = share(self.source_right, self.labelled)
            found["accuracy_drop"] = paired_difference(self.lost, self.gained, self.labelled)
        return found


def _classes(values: Array, count: int) -> Array:
    rows = values.reshape(count, -1)
    if not is_float(values):
        return rows[:, 0]
    return np.asarray(rows.argmax(axis=1) if rows.shape[1] > 1 else rows[:, 0] > 0.5)


def _keeps_argmax(expected: Array, actual: Array) -> Array:
    """Where the source has a tie, either choice is the source's."""
    expected, actual = (np.nan_to_num(each.real.astype(np.float64)) for each in (expected, actual))
    chosen = np.take_along_axis(expected, actual.argmax(-1, keepdims=True), -1)
    return np.asarray(np.isclose(chosen, expected.max(-1, keepdims=True), rtol=_TIE, atol=0))


def _least_cosine(expected: Array, actual: Array) -> float:
    """Two rows of zeros point the same way, and one has nothing in common with any other row."""
    wanted, found = (
        np.nan_to_num(each.real.astype(np.float64), posinf=0, neginf=0)
        for each in (expected, actual)
    )
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(wanted, axis=-1) * np.linalg.norm(found, axis=-1)
        cosines = np.nan_to_num((wanted * found).sum(-1) / lengths)
    return float(np.where((wanted == found).all(-1), 1.0, cosines).min())


def share(hits: int, count: int) -> Figure:
    """With Wilson's interval."""
    middle = (hits + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    value = hits / count
    return Figure(
        value, count, min(max(middle - reach, 0), value), max(min(middle + reach, 1), value)
    )


def paired_difference(lost: int, gained: int, count: int) -> Figure:
    """With Agresti and Min's interval, which rests on the samples where the two models differ."""
    total = count + 2
    middle = (lost - gained) / total
    reach = _Z * math.sqrt(lost + gained + 1 - (lost - gained) ** 2 / total) / total
    value = (lost - gained) / count
    return Figure(
        value, count, max(min(middle - reach, value), -1), min(max(middle + reach, value), 1)
    )


def worst(outputs: Collection[Figures]) -> Figures:
    """Each figure is that of the output that does worst by it."""
    found = {}
    for metric, (is_more_better, _) in _METRICS.items():
        if figures := [each[metric] for each in outputs if metric in each]:
            sign = 1 if is_more_better else -1
            found[metric] = min(figures, key=lambda each: (sign * each.value, -(each.total or 0)))
    return found


def described(figures: Figures) -> str:
    return ", ".join(_phrases(figures)) or "no output has a figure"


def _phrases(figures: Figures) -> Iterator[str]:
    if found := figures.get("max_error"):
        yield f"max_error is {found.value:.3g} of the output's range"
    if found := figures.get("cosine"):
        yield f"cosine is {found.value:.6g}"
    if (found := figures.get("agreement")) and found.total:
        kept = round(found.value * found.total)
        yield f"agreement is {found.value:.4g} ({kept} of {found.total})"
    if found := figures.get("accuracy"):
        source = figures["source_accuracy"].value
        yield f"accuracy is {found.value:.4g} against the source's {source:.4g}"


def require_measurable(budget: Budget, outputs: Mapping[str, Figures], on_samples: bool) -> None:
    """Raises ConfigError for a limit that no output has a figure for, or too few samples."""
    figures = worst(outputs.values())
    for metric, limit in budget.limits().items():
        if metric not in figures:
            raise ConfigError(
                f"The budget's `{metric}` needs an output that {_METRICS[metric][1]}, and this "
                f"model has none. It has figures for: {', '.join(figures) or 'nothing'}."
            )
        if on_samples and (count := figures[metric].total):
            require_enough(metric, limit, count)


def samples_needed(metric: str, limit: float) -> int:
    """By the rule of three: with no miss in n samples, the true share may still be 3 / n."""
    allowed = 1 - limit if metric in ("agreement", "min_accuracy") else limit
    return math.ceil(round(3 / allowed, 6)) if allowed else 1


def require_enough(metric: str, limit: float, count: int) -> None:
    if count < (needed := samples_needed(metric, limit)):
        raise ConfigError(
            f"`{metric}: {limit:g}` takes at least {needed} samples to resolve, and there "
            f"{'is' if count == 1 else 'are'} {count}. Give more samples, or a looser limit."
        )


def missed_limit(budget: Budget, figures: Figures) -> str | None:
    """The first limit that one output's figures are outside, as the recipe writes it."""
    for metric, limit in budget.limits().items():
        if found := figures.get(metric):
            excess = limit - found.value if _METRICS[metric][0] else found.value - limit
            if excess > 1e-12:  # A share that is exactly at its limit may be a bit off in floats.
                return f"{metric}: {limit:g}"
    is_finite = "max_error" not in figures or math.isfinite(figures["max_error"].value)
    return None if is_finite else "max_error: any finite error"
