"""Weighs what the output returned against what the source did."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from graphwright.errors import GraphwrightError, listed
from graphwright.programs.start import is_variable
from graphwright.runners.runner import RunError
from graphwright.runtime.program import Feeds, Program, Results, variable_label
from graphwright.verify.budget import Loss, Values, loss_within
from graphwright.verify.compare import Gap, Tolerances, says_nothing
from graphwright.verify.evidence import Evidence
from graphwright.verify.options import Budget
from graphwright.verify.pair import Pair
from graphwright.verify.rounding import is_rounding
from graphwright.verify.small_columns import column_gaps
from graphwright.verify.trials import Record, Trial, trial_name
from graphwright.verify.verdict import DifferenceError

_Key = tuple[str, int]


@dataclass(frozen=True, kw_only=True)
class Judge:
    """Runs no graph itself. To explain a gap, it calls `run_nudged` and `first_divergence`."""

    pair: Pair
    source: Program
    output: Program
    outputs: list[str]
    probes: Collection[str]
    shared: set[str] | None
    tolerances: Tolerances
    budget: Budget | None
    run_nudged: Callable[[list[Trial]], Iterator[list[Results | RunError]]]
    first_divergence: Callable[[str, list[Feeds]], str | None]

    def weigh(self, found: Record, outcomes: list[Results | RunError]) -> Evidence:
        """There is an outcome for each of the record's usable trials. Raises DifferenceError."""
        trials, evidence = found.usable_trials(), Evidence(notes=list(self.pair.notes))
        gaps = [self._gaps(*each) for each in zip(trials, outcomes, strict=True)]
        if self.budget:
            trials, gaps, evidence.loss = self._within(self.budget, trials, outcomes, gaps)
        else:
            self._look_at_small_columns(trials, outcomes, gaps)
        suspect = [at for at, each in enumerate(gaps) if any(g.problem for g in each.values())]
        excused = self._excuse([trials[at] for at in suspect], [gaps[at] for at in suspect])
        proved = set[str]()
        for trial, each in zip(trials, gaps, strict=True):
            agreed = {key: gap for key, gap in each.items() if not gap.problem}
            is_whole = not self.pair.inputs  # With nothing to feed, even NaN is the whole answer.
            told = {key[0] for key in agreed if is_whole or not says_nothing(trial.results[key])}
            told -= {key[0] for key in each.keys() - agreed.keys()}
            errors = [gap.error for key, gap in agreed.items() if key[0] not in self.probes]
            evidence.max_abs_error = max([evidence.max_abs_error, *errors])
            proved |= told
            if told.intersection(self.outputs) or not (self.outputs or trial.unsteady):
                evidence.trials += 1
                evidence.samples += trial.is_sample
        unsteady = {label for trial in found.trials for label in trial.unsteady} - set(self.probes)
        if unproved := [label for label in self.outputs if label not in proved]:
            evidence.doubt = _doubt(unproved, unsteady, excused, self.pair)
        elif not evidence.trials:
            evidence.doubt = _doubt(sorted(unsteady), unsteady, excused, self.pair)
        elif unsteady and self.source.is_random and not self.output.is_random:
            trial = next(each for each in found.trials if each.unsteady & unsteady)
            raise DifferenceError(
                f"The source is random {trial_name(trial)}, and the output has no random op."
            )
        else:
            evidence.doubt = found.problem or self.pair.doubt
            if unsteady:
                evidence.notes.append("Inputs on which the source is random were left out.")
            if excused:
                evidence.notes.append(
                    f"Inputs on which rounding error dominates {listed(sorted(excused))} were left "
                    "out."
                )
        return evidence

    def _look_at_small_columns(
        self, trials: list[Trial], outcomes: list[Results | RunError], gaps: list[dict[_Key, Gap]]
    ) -> None:
        for label in self.outputs:
            agreed = [
                (each, key, (trial.results[key], outcome[key]))
                for trial, outcome, each in zip(trials, outcomes, gaps, strict=True)
                for key, gap in each.items()
                if key[0] == label and not gap.problem and not isinstance(outcome, RunError)
            ]
            for at, gap in column_gaps(self.tolerances, [values for *_, values in agreed]).items():
                agreed[at][0][agreed[at][1]] = gap

    def _within(
        self,
        budget: Budget,
        trials: list[Trial],
        outcomes: list[Results | RunError],
        gaps: list[dict[_Key, Gap]],
    ) -> tuple[list[Trial], list[dict[_Key, Gap]], Loss | None]:
        """The trials that the budget is held to, their gaps, which it excuses, and their loss.

        Those are the samples if there are any. Values far larger than real ones magnify any loss.
        """
        samples = [at for at, trial in enumerate(trials) if trial.is_sample]
        chosen = samples or [at for at, trial in enumerate(trials) if not trial.is_wide]
        values: dict[str, list[Values]] = {}
        for at in chosen:
            outcome = outcomes[at]
            assert not isinstance(outcome, RunError)
            for key in gaps[at]:
                values.setdefault(key[0], []).append((trials[at].results[key], outcome[key]))
        loss = loss_within(budget, values, bool(samples)) if values else None
        excused = [
            {key: gap._replace(problem=None) for key, gap in gaps[at].items()} for at in chosen
        ]
        return [trials[at] for at in chosen], excused, loss

    def _gaps(self, trial: Trial, outcome: Results | RunError) -> dict[_Key, Gap]:
        if isinstance(outcome, RunError):
            raise DifferenceError(
                f"The source runs {trial_name(trial)}, and the output does not: {outcome}."
            )
        gaps = {}
        for key, expected in trial.results.items():
            if key in outcome:
                gaps[key] = self.tolerances.gap(expected, outcome[key])
            elif key[0] in self.outputs:
                raise DifferenceError(
                    f"{key[0]!r} is in a branch that the output skips {trial_name(trial)}, and the "
                    f"source takes."
                )
            elif key[0] not in self.probes and self._must_be_written(key[0]):
                raise DifferenceError(f"The source writes {key[0]}, and the output does not.")
        return gaps

    def _must_be_written(self, label: str) -> bool:
        """Each signature is tried with a removed variable moved, which shows if one needs it."""
        if self.shared is None or not self.outputs:
            return not self.outputs
        output = self.pair.output.original
        return any(variable_label(n) == label and is_variable(output, n) for n in self.source.start)

    def _excuse(self, trials: list[Trial], gaps: list[dict[_Key, Gap]]) -> set[str]:
        """The labels whose gaps rounding explains. Any other gap raises DifferenceError."""
        if not trials:
            return set()
        suspects = [
            (at, key)
            for at, each in enumerate(gaps)
            for key in sorted(each, key=lambda key: (key[1], key[0] not in self.outputs))
            if each[key].problem
        ]
        unexplained = suspects
        with suppress(GraphwrightError):
            for outcomes in self.run_nudged(trials):
                unexplained = [
                    (at, key)
                    for at, key in unexplained
                    if not self._is_rounding(trials[at], key, gaps[at][key], outcomes[at])
                ]
                if not unexplained:
                    return {key[0] for _, key in suspects}
        at, key = unexplained[0]
        raise self._difference(trials[at], key, gaps[at][key])

    def _is_rounding(self, trial: Trial, key: _Key, gap: Gap, nudged: Results | RunError) -> bool:
        expected = trial.results[key]
        is_strict = self.tolerances.is_given_for(expected) and not self.source.is_random
        if is_strict or isinstance(nudged, RunError) or key not in nudged:
            return False
        return is_rounding(gap, expected, nudged[key])

    def _difference(self, trial: Trial, key: _Key, gap: Gap) -> DifferenceError:
        label, step = key
        subject = f"Output {label!r}" if label in self.outputs else f"The {label}"
        when = f" in step {step + 1}" if len(trial.steps) > 1 else ""
        detail = f"{subject} {gap.problem}{when}, {trial_name(trial)}."
        with suppress(GraphwrightError):
            if where := self.first_divergence(label, trial.steps[: step + 1]):
                detail = f"{where} {detail}"
        return DifferenceError(detail, gap.error if np.isfinite(gap.error) else None)


def _doubt(labels: list[str], unsteady: set[str], excused: set[str], pair: Pair) -> str:
    if random := [label for label in labels if label in unsteady]:
        detail = f"The source is random: two runs on one input differ at {listed(random)}."
        if not any(each.is_setting or each.dims == () for each in pair.inputs):
            return f"{detail} No input turns its random ops off."
        return f"{detail} Freeze what makes it random, or fix that input's value in `verify.feeds`."
    if touchy := [label for label in labels if label in excused]:
        return (
            f"{listed(touchy)} differs, but only within the source's own rounding error. "
            "Give real inputs in `verify.samples`, or set `verify.tolerances`."
        )
    return (
        f"{listed(labels)} was empty, all NaN or not computed on every input that was tried. "
        "Give real inputs in `verify.samples`."
    )
