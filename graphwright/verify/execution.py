"""Runs both sides of one entry point on the same inputs, and weighs what they return."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from graphwright.analysis.dataflow import FlatEdge, FlatGraph
from graphwright.errors import GraphwrightError, ModelError
from graphwright.graph.dtypes import Array
from graphwright.graph.node import PLACEHOLDER_OPS
from graphwright.graph.variables import VARIABLE_OPS, checkpoint_prefix
from graphwright.graph.walks import downstream
from graphwright.runtime.child import ChildLostError
from graphwright.runtime.program import Feeds, Results, variable_label
from graphwright.runtime.session import RunError
from graphwright.verify.budget import Loss, Values, loss_within
from graphwright.verify.compare import DEFAULT_TOLERANCES, Gap, Tolerances, says_nothing
from graphwright.verify.divergence import first_divergence
from graphwright.verify.inputs.given import split_samples
from graphwright.verify.limits import Limits
from graphwright.verify.options import Budget, VerifyOptions
from graphwright.verify.pair import Pair
from graphwright.verify.probes import pair_probes
from graphwright.verify.rounding import is_rounding, nudged_results
from graphwright.verify.runnable.assemble import assemble
from graphwright.verify.runnable.start import Start, is_variable, output_start, source_start
from graphwright.verify.small_columns import column_gaps
from graphwright.verify.trials import NoInputRunsError, Record, Trial, record, trial_name
from graphwright.verify.verdict import (
    DifferenceError,
    UnverifiedError,
    counted,
    listed,
    output_at_fault,
)

_Key = tuple[str, int]
# An agreement is a share, so it takes more inputs than a test for equality does.
_EXTRA_LOSSY_TRIALS = 28
_EXAMPLES = 2
_GIVEN_OPS = PLACEHOLDER_OPS | VARIABLE_OPS | {"Const"}


@dataclass(frozen=True)
class Example:
    """An input that the source takes, and its steady results there, each by its signature's key.

    With `is_lossy`, the results are the output's, as the source's are known to be others.
    """

    feeds: Feeds
    results: dict[str, Array]
    tolerances: Tolerances
    is_lossy: bool = False


@dataclass
class Evidence:
    """What one entry point showed. `doubt` is why it falls short of a pass, if it does."""

    trials: int = 0
    samples: int = 0
    max_abs_error: float = 0.0
    notes: list[str] = field(default_factory=list)
    doubt: str | None = None
    loss: Loss | None = None
    examples: list[Example] = field(default_factory=list)


class Execution:
    """`shared` are the variables that another signature writes, or None if there is no other."""

    def __init__(self, pair: Pair, options: VerifyOptions, shared: set[str] | None) -> None:
        self.pair, self.shared, self.limits = pair, shared, Limits(options)
        source, output = pair.source, pair.output
        self.outputs = [label for label, edge in source.outputs.items() if not edge.is_control]
        self.tolerances = Tolerances(options.tolerances, _coarsest(source.flat))
        self.budget = options.budget if pair.is_lossy else None
        self.probes = {} if self.budget else self._find_probes()
        self.evidence = Evidence(notes=list(pair.notes))
        self.source = assemble(source, self._taps(0))
        with output_at_fault():
            self.output = assemble(output, self._taps(1))

    def _find_probes(self) -> dict[str, tuple[FlatEdge, FlatEdge]]:
        source, output = self.pair.source, self.pair.output
        return pair_probes(
            source.flat,
            [source.outputs[label] for label in self.outputs],
            output.flat,
            [output.outputs[label] for label in self.outputs],
        )

    def _taps(self, side: int) -> dict[str, FlatEdge]:
        return {label: values[side] for label, values in self.probes.items()}

    def run(self, samples: dict[str, Array]) -> Evidence:
        """Raises DifferenceError, UnverifiedError, or ModelError for a fault of the source's."""
        found, start = self.run_source(samples)
        trials = found.usable_trials()
        self.judge(found, outcomes := self._run_output(found, trials, start))
        self.evidence.examples = self.examples(trials, outcomes)
        has_checkpoint = checkpoint_prefix(self.pair.source.original.model) is not None
        self._note(found, made_up=[] if has_checkpoint else list(start.values))
        return self.evidence

    def examples(
        self, trials: list[Trial], outcomes: Sequence[Results | RunError] = ()
    ) -> list[Example]:
        """From the first trials that feed every input, and on which the output did not differ."""
        found, labels = [], {each.name: each.names[-1] for each in self.pair.inputs}
        for trial, outcome in zip(trials, outcomes or [t.results for t in trials], strict=True):
            if isinstance(outcome, RunError) or trial.steps[0].keys() != labels.keys():
                continue
            results = {
                label: outcome[label, 0] if self.budget else trial.results[label, 0]
                for label in self.outputs
                if (label, 0) in trial.results
                if self.budget
                or not self.tolerances.gap(trial.results[label, 0], outcome[label, 0]).problem
            }
            feeds = {labels[name]: value for name, value in trial.steps[0].items()}
            found.append(Example(feeds, results, self.tolerances, self.budget is not None))
        return sorted(found, key=lambda example: -len(example.results))[:_EXAMPLES]

    def run_source(self, samples: dict[str, Array]) -> tuple[Record, Start]:
        pair = self.pair
        if pair.source.disarmed and pair.output.disarmed:
            raise UnverifiedError(
                f"TensorFlow can import neither graph, as {pair.output.disarmed[0]!r} takes a "
                "constant for a variable. Freeze the training flag, and prune."
            )
        given = split_samples(samples, pair.inputs)
        try:
            start = source_start(pair.source, self.limits.evaluate)
            self.source = replace(self.source, start=self._moved(start.values))
            found = self._record(given)
        except ChildLostError as error:
            is_open = any(each.dims is None or -1 in each.dims for each in pair.inputs)
            advice = "Give smaller inputs in `verify.feeds`, or raise" if is_open else "Raise"
            raise UnverifiedError(
                f"Running the source {error}. {advice} `verify.timeout_seconds` or "
                "`verify.memory_mib`."
            ) from None
        except NoInputRunsError as error:
            raise UnverifiedError(self._why_nothing_ran(error)) from None
        except RunError as error:
            raise UnverifiedError(f"The source's initialisers fail: {error}.") from None
        self.source = replace(self.source, keeps_shapes=found.keeps_shapes)
        return found, start

    def _why_nothing_ran(self, error: RunError) -> str:
        source, names = self.pair.source, [each.name for each in self.pair.inputs]
        fed = downstream(source.main, (source.feeds[name].node for name in names))
        if (
            error.is_lasting
            or not names
            or (error.node in source.main.nodes and error.node not in fed)
        ):
            return f"The source fails when it is run: {error}."
        return (
            f"The source ran on none of the inputs that were made for it: {error}. "
            f"Give {listed(names)} in `verify.feeds` or `verify.samples`."
        )

    def _run_output(
        self, found: Record, trials: list[Trial], start: Start
    ) -> list[Results | RunError]:
        pair = self.pair
        labels = {*self.output.fetches, *(key[0] for trial in trials for key in trial.results)}
        try:
            if pair.output.disarmed:
                raise ModelError(f"{pair.output.disarmed[0]!r} takes a constant for a variable")
            values = output_start(pair.output, pair.source, start, self.limits.evaluate)
            self.output = replace(
                self.output, start=self._moved(values), keeps_shapes=found.keeps_shapes
            )
            return self.limits.run_trials(self.output, [each.steps for each in trials], labels)
        except (ModelError, RunError) as error:
            raise DifferenceError(f"The source runs and the output does not: {error}.") from None
        except ChildLostError as error:
            raise DifferenceError(f"The source runs, and running the output {error}.") from None

    def _record(self, samples: list[Feeds]) -> Record:
        seconds, started = self.limits.options.timeout_seconds / 3, time.monotonic()
        extra = _EXTRA_LOSSY_TRIALS if self.budget and not samples else 0
        arguments = self.outputs, self.pair.inputs, samples, seconds, extra
        try:
            return self.limits.call(record, self.source, *arguments, False)
        except ChildLostError:
            # One bold input may have crashed a kernel, or been taken for a size.
            if not self.pair.inputs or time.monotonic() - started > 2 * seconds:
                raise
            return self.limits.call(record, self.source, *arguments, True)

    def _moved(self, start: Feeds) -> Feeds:
        """As if another entry point had been called, to show a variable that was taken as fixed."""
        return {
            name: np.asarray(value + 1, value.dtype)
            if name in (self.shared or ()) and value.dtype.kind in "iuf"
            else value
            for name, value in start.items()
        }

    def judge(self, found: Record, outcomes: list[Results | RunError]) -> None:
        """Fills in `evidence`. There is an outcome for each of the record's usable trials."""
        trials = found.usable_trials()
        gaps = [self._gaps(*each) for each in zip(trials, outcomes, strict=True)]
        if self.budget:
            trials, gaps = self._within(self.budget, trials, outcomes, gaps)
        else:
            self._look_at_small_columns(trials, outcomes, gaps)
        suspect = [at for at, each in enumerate(gaps) if any(g.problem for g in each.values())]
        excused = self._excuse([trials[at] for at in suspect], [gaps[at] for at in suspect])
        proved, evidence = set[str](), self.evidence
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
    ) -> tuple[list[Trial], list[dict[_Key, Gap]]]:
        """The trials that the budget is held to, with their gaps, which it then excuses.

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
        self.evidence.loss = loss_within(budget, values, bool(samples)) if values else None
        excused = [
            {key: gap._replace(problem=None) for key, gap in gaps[at].items()} for at in chosen
        ]
        return [trials[at] for at in chosen], excused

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
            program = assemble(self.pair.source, self._taps(0), holds_all_weights=True)
            program = replace(program, start=self.source.start, keeps_shapes=False)
            for outcomes in nudged_results(self.limits, program, trials):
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
            if where := self._first_divergence(label, trial.steps[: step + 1]):
                detail = f"{where} {detail}"
        return DifferenceError(detail, gap.error if np.isfinite(gap.error) else None)

    def _first_divergence(self, label: str, steps: list[Feeds]) -> str | None:
        output = self.pair.output
        wrong = self.probes[label][1] if label in self.probes else None
        if label in self.outputs:
            wrong = output.flat.resolve(output.outputs[label])
        if wrong is None:
            return None
        programs = self.source, self.output
        return first_divergence(self.limits, self.pair, programs, wrong, steps, self.tolerances)

    def _note(self, found: Record, made_up: list[str]) -> None:
        notes = self.evidence.notes
        if made_up:
            notes.append(
                f"No checkpoint holds {counted(len(made_up), 'variable')}, so both sides started "
                "from the same random values."
            )
        if self.source.steps > 1:
            notes.append(f"Each trial ran {self.source.steps} steps.")
        if self.pair.source.disarmed:
            notes.append("The source ran without its unused assignments to frozen variables.")
        if found.was_cut_short:
            notes.append("Some inputs were not tried within `verify.timeout_seconds`.")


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


def _coarsest(flat: FlatGraph) -> str:
    """A result that was computed in a narrow type is no more exact for being widened."""
    narrowed = {
        node.get_type("SrcT").name
        for site, node in flat.nodes.items()
        if node.op == "Cast" and flat.origin(flat.inputs[site][0]).op not in _GIVEN_OPS
    }
    return [name for name in DEFAULT_TOLERANCES if name in {"float64", *narrowed}][-1]
