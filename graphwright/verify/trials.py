"""Finds inputs on which the source runs, and records what it returns. Runs in the sandbox."""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from graphwright.verify.compare import Tolerances, is_float, says_nothing
from graphwright.verify.inputs import shapes
from graphwright.verify.inputs.makers import FIRST_WIDE_STYLE, STYLES, Fixed
from graphwright.verify.inputs.spec import Form, Forms, Input, described, make_feeds
from graphwright.verify.runnable.program import Feeds, Program, Results
from graphwright.verify.session import RunError, Runner
from graphwright.verify.verdict import UnverifiedError, listed

_MAX_ATTEMPTS = 500
_MAX_SETTINGS = 15
_MAX_CALMING_SETTINGS = 35
_RANDOM_REPEATS = 3


@dataclass
class Trial:
    """`results` leaves out the labels in `unsteady`, which changed when the trial was repeated."""

    steps: list[Feeds]
    results: Results
    unsteady: set[str]
    is_sample: bool = False

    def weak(self, outputs: Sequence[str]) -> list[str]:
        """The outputs about which it proves nothing."""
        told = {label for (label, _), value in self.results.items() if not says_nothing(value)}
        return [label for label in outputs if label not in told]


@dataclass
class Record:
    """`problem` is why some of what the user asked for could not be tried."""

    trials: list[Trial] = field(default_factory=list)
    keeps_shapes: bool = True
    was_cut_short: bool = False
    problem: str | None = None


def record(
    program: Program,
    outputs: list[str],
    inputs: list[Input],
    samples: list[Feeds],
    seconds: float,
) -> Record:
    """Trials stop being added once `seconds` have passed. Raises UnverifiedError if none runs."""
    try:
        runner = Runner(program)
    except RunError:
        try:
            runner = Runner(replace(program, keeps_shapes=False))
        except RunError as error:
            raise UnverifiedError(f"TensorFlow cannot import the source: {error}.") from None
    with runner:
        return _Recorder(runner, outputs, time.monotonic() + seconds).record(inputs, samples)


class _Recorder:
    def __init__(self, runner: Runner, outputs: list[str], deadline: float) -> None:
        self.runner, self.outputs, self.deadline = runner, outputs, deadline
        self.found = Record(keeps_shapes=runner.program.keeps_shapes)

    def record(self, inputs: list[Input], samples: list[Feeds]) -> Record:
        forms, trials = shapes.first_forms(inputs), self.found.trials
        for number, sample in enumerate(samples):
            if trials and self._is_late():
                break
            given = [_given(each, sample) for each in inputs]
            start = tuple(
                Form(sample[each.name].shape) if each.name in sample else form
                for each, form in zip(inputs, forms, strict=True)
            )
            try:
                forms, trial = self._strongest(given, *self._search(given, start))
                trials.append(replace(trial, is_sample=True))
            except RunError as error:
                self.found.problem = f"The source fails on sample {number + 1}: {error}."
        try:
            forms, trial = self._strongest(inputs, *self._search(inputs, forms))
        except RunError as error:
            if trials:
                return self.found
            raise UnverifiedError(self.found.problem or _advice(inputs, error)) from None
        trials.append(trial)
        trials += self._variations(inputs, forms) if inputs else []
        return self.found

    def _is_late(self) -> bool:
        self.found.was_cut_short |= time.monotonic() > self.deadline
        return self.found.was_cut_short

    def _run(self, inputs: list[Input], forms: Forms, style: int = 0, seed: int = 0) -> Trial:
        program = self.runner.program
        steps = [make_feeds(inputs, forms, style, (seed, step)) for step in range(program.steps)]
        trial = Trial(steps, self.runner.run(steps), set())
        is_first = not self.found.trials
        repeats = _RANDOM_REPEATS if program.is_random else int(is_first or program.writes_state)
        for _ in range(repeats):
            again = self.runner.run(steps)
            for key in trial.results.keys() | again.keys():
                ours, theirs = trial.results.get(key), again.get(key)
                if ours is None or theirs is None or Tolerances().gap(ours, theirs).problem:
                    trial.unsteady.add(key[0])
            if trial.unsteady.issuperset(self.outputs):
                break
        trial.results = {
            key: value
            for key, value in trial.results.items()
            if key[0] not in trial.unsteady
            # Where the source overflows, a sound rewrite may overflow elsewhere.
            and (style < FIRST_WIDE_STYLE or not is_float(value) or np.isfinite(value).all())
        }
        return trial

    def _search(self, inputs: list[Input], start: Forms) -> tuple[Forms, Trial]:
        """Best first: an error that is new, and further into the graph, is the one to work on."""
        order = self.runner.program.order
        leads: list[tuple[int, RunError, Iterator[Forms]]] = []
        tried, errors = set[Forms](), set[tuple[str | None, str]]()
        forms: Forms | None = start
        while forms is not None:
            tried.add(forms)
            try:
                return forms, self._run(inputs, forms)
            except RunError as error:
                if (kind := (error.node, re.sub(r"\d+", "", error.cause))) not in errors:
                    errors.add(kind)
                    repairs = shapes.repairs(inputs, forms, error.cause) if inputs else iter(())
                    leads.append((order.get(error.node or "", -1), error, repairs))
                    leads.sort(key=lambda lead: lead[0])
            if len(tried) >= _MAX_ATTEMPTS or time.monotonic() > self.deadline:
                break
            untried = (each for lead in reversed(leads) for each in lead[2] if each not in tried)
            forms = next(untried, None)
        raise leads[-1][1]

    def _strongest(self, inputs: list[Input], forms: Forms, trial: Trial) -> tuple[Forms, Trial]:
        """Look for settings that turn randomness off, and for sizes that give a result."""
        for guess in shapes.settings(inputs, forms, _MAX_CALMING_SETTINGS):
            forms, trial = self._stronger(inputs, forms, trial, guess)
        for guess in shapes.enlargements(inputs, forms) if not trial.unsteady else ():
            forms, trial = self._stronger(inputs, forms, trial, guess)
        return forms, trial

    def _stronger(
        self, inputs: list[Input], forms: Forms, trial: Trial, guess: Forms
    ) -> tuple[Forms, Trial]:
        weak = trial.weak(self.outputs)
        other = self._attempt(inputs, guess) if weak and not self._is_late() else None
        is_better = other is not None and len(other.weak(self.outputs)) < len(weak)
        return (guess, other) if other and is_better else (forms, trial)

    def _attempt(
        self, inputs: list[Input], forms: Forms, style: int = 0, seed: int = 0
    ) -> Trial | None:
        try:
            return self._run(inputs, forms, style, seed)
        except RunError:
            return None

    def _variations(self, inputs: list[Input], forms: Forms) -> Iterator[Trial]:
        """Each group gives at most one trial: the first of its members that runs."""
        groups = [[(each, 1), (each, 0)] for each in shapes.settings(inputs, forms, _MAX_SETTINGS)]
        groups += [[(forms, style), (forms, 0)] for style in range(1, STYLES)]
        others = [each for each in shapes.other_shapes(inputs, forms) if each != forms]
        groups.append([(each, style) for style in (1, 0) for each in dict.fromkeys(others)])
        for seed, group in enumerate(groups, 1):
            for guess, style in group:
                if self._is_late():
                    return
                if trial := self._attempt(inputs, guess, style, seed):
                    yield trial
                    break


def _given(spec: Input, sample: Feeds) -> Input:
    if spec.name not in sample:
        return spec
    value = sample[spec.name]
    return replace(spec, dims=value.shape, makers=(Fixed(value),), is_setting=False)


def _advice(inputs: list[Input], error: RunError) -> str:
    if not inputs:
        return f"The source fails when it is run: {error}."
    return (
        f"The source ran on none of the inputs that were made for it: {error}. "
        f"Give {listed(each.name for each in inputs)} in `verify.feeds` or `verify.samples`."
    )


def trial_name(trial: Trial) -> str:
    """For a sentence: `on ...`."""
    if not trial.steps[0]:
        return "with no input fed"
    return f"on {'a sample' if trial.is_sample else 'the inputs'} {described(trial.steps[0])}"
