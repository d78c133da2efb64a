"""Measures how far rounding alone moves the source's results, so that it is not taken for a fault.

Folding a batch norm reorders arithmetic. Most models shrug that off, but one that quantises, breaks
a tie or amplifies small errors does not, and then a gap says nothing about the rewrite.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from graphwright.graph.dtypes import Array, dtype_for, is_float
from graphwright.runners.runner import RunError
from graphwright.runtime.program import Feeds, Program, Results
from graphwright.verify.compare import Gap, Tolerances
from graphwright.verify.limits import Limits
from graphwright.verify.trials import Trial

_NUDGES = 2
_RANDOM_NUDGES = 8
_ULPS = 2
_MARGIN = 4


def nudged_results(
    limits: Limits, program: Program, trials: Sequence[Trial]
) -> Iterator[list[Results | RunError]]:
    """Rounds of these trials, with every weight and input off by a unit or two of rounding."""
    for seed in range(_RANDOM_NUDGES if program.is_random else _NUDGES):
        generator = np.random.default_rng(seed)
        nudged = replace(
            program, held=_nudged(program.held, generator), start=_nudged(program.start, generator)
        )
        feeds = [[_nudged(step, generator) for step in trial.steps] for trial in trials]
        yield limits.run_trials(nudged, feeds)


def _nudged(values: Feeds, generator: np.random.Generator) -> Feeds:
    return {name: _nudge(value, generator) for name, value in values.items()}


def _nudge(value: Array, generator: np.random.Generator) -> Array:
    """Scalars and whole numbers stay, because they are often rates, sizes or indices."""
    if value.size < 2 or dtype_for(value).kind != "float" or value.dtype.itemsize < 2:
        return value
    step = float(np.spacing(np.ones((), value.dtype))) * _ULPS
    with np.errstate(all="ignore"):
        moved = (value * generator.uniform(1 - step, 1 + step, value.shape)).astype(value.dtype)
        return np.where(value == np.round(value), value, moved)


def is_rounding(gap: Gap, expected: Array, nudged: Array) -> bool:
    """Whether the source's own result moves about as far as the output's is from it."""
    if nudged.shape != expected.shape:
        return True
    ours, moved = (a.take(*gap.column[::-1]) if gap.column else a for a in (expected, nudged))
    own = Tolerances().gap(ours, moved)
    if is_float(expected) and np.isfinite(gap.error):
        return gap.error <= _MARGIN * own.error
    return bool(own.problem) and gap.unequal <= _MARGIN * own.unequal
