"""Measures what a lossy step has cost, and holds that to the recipe's budget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphwright.errors import counted
from graphwright.graph.dtypes import Array, is_float
from graphwright.verify.options import Budget
from graphwright.verify.verdict import DifferenceError

# The source's value and the output's, for one output on one input.
Values = tuple[Array, Array]
# Relative to an output's size. An untrained softmax is uniform, and its range is only rounding.
_LEAST_RANGE = 1e-4
_TIE = 1e-6


@dataclass(frozen=True)
class Loss:
    """`error` is relative to the output's range. Of `choices` argmaxes, `kept` stayed the same."""

    error: float = 0.0
    absolute: float = 0.0
    kept: int = 0
    choices: int = 0

    @property
    def agreement(self) -> float:
        return self.kept / self.choices if self.choices else 1.0

    def described(self, on_samples: bool) -> str:
        agreement = "no output has an argmax"
        if self.choices:
            agreement = f"agreement is {self.agreement:.4g} ({self.kept} of {self.choices})"
        inputs = "real samples" if on_samples else "generated inputs, not real samples"
        return f"max_error is {self.error:.3g} of the output's range and {agreement}, on {inputs}"


def worst(losses: Sequence[Loss]) -> Loss:
    """Each figure is that of the output that does worst by it."""
    least = min(losses, key=lambda each: (each.agreement, -each.choices), default=Loss())
    return Loss(
        max((each.error for each in losses), default=0.0),
        max((each.absolute for each in losses), default=0.0),
        least.kept,
        least.choices,
    )


def loss_within(budget: Budget, outputs: Mapping[str, Sequence[Values]], on_samples: bool) -> Loss:
    """Raises DifferenceError for an output that is outside the budget."""
    losses = []
    for label, values in outputs.items():
        for expected, actual in values:
            if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
                raise DifferenceError(
                    f"Output {label!r} is {expected.dtype}{list(expected.shape)} in the source "
                    f"and {actual.dtype}{list(actual.shape)} in the output."
                )
        losses.append(loss := _loss([each for each in values if each[0].size], budget))
        limit = None
        if loss.error > (budget.max_error if budget.max_error is not None else np.finfo(float).max):
            limit = f"max_error: {budget.max_error or 'any finite error'}"
        elif loss.agreement < (budget.agreement or 0):
            limit = f"agreement: {budget.agreement}"
        if limit:
            raise DifferenceError(
                f"Output {label!r} is outside the budget ({limit}): {loss.described(on_samples)}.",
                loss.absolute if np.isfinite(loss.absolute) else None,
            )
    found = worst(losses)
    if budget.max_error is None and not found.choices:
        raise DifferenceError(
            f"The budget has only `agreement`, and none of {counted(len(outputs), 'output')} has "
            "an argmax. Give `max_error` too."
        )
    return found


def _loss(values: Sequence[Values], budget: Budget) -> Loss:
    if not values:
        return Loss()
    expected, actual = (np.concatenate([each[at].ravel() for each in values]) for at in (0, 1))
    if is_float(expected):
        rows = [each for each in values if each[0].ndim and each[0].shape[-1] > 1]
        same = [_keeps_argmax(*each).ravel() for each in rows]
        choices = np.concatenate(same) if same else np.zeros(0, bool)
        return Loss(*_errors(expected, actual), int(choices.sum()), choices.size)
    # Classes, labels and flags are choices that the model has already made.
    kept = int((expected == actual).sum())
    if budget.agreement is not None or kept == expected.size:
        return Loss(kept=kept, choices=expected.size)
    errors = (1.0, 0.0) if expected.dtype == object else _errors(expected, actual)
    return Loss(*errors, kept, expected.size)


def _keeps_argmax(expected: Array, actual: Array) -> Array:
    """Where the source has a tie, either choice is the source's."""
    expected, actual = (np.nan_to_num(each.real.astype(np.float64)) for each in (expected, actual))
    chosen = np.take_along_axis(expected, actual.argmax(-1, keepdims=True), -1)
    return np.asarray(np.isclose(chosen, expected.max(-1, keepdims=True), rtol=_TIE, atol=0))


def _errors(expected: Array, actual: Array) -> tuple[float, float]:
    """The largest error: relative to the range that the source's values span, and absolute."""
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        ours, theirs = expected.astype(wide), actual.astype(wide)
        differs = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
        errors = np.nan_to_num(abs(ours - theirs)[differs], nan=np.inf, posinf=np.inf)
        if not errors.size:
            return 0.0, 0.0
        # A mask such as -1e9 would make every other error look small.
        finite = ours[np.isfinite(ours)]
        ordinary = finite[np.abs(finite) < 1e9]
        spanned = ordinary if ordinary.size else finite
        largest = np.abs(spanned).max(initial=0)
        span = max(np.ptp(spanned.real) or largest, _LEAST_RANGE * largest) if spanned.size else 0.0
        return float(errors.max() / span), float(errors.max())
