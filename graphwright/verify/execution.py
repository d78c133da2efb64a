"""Runs both sides of one entry point on the same inputs."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from graphwright.analysis.dataflow import FlatEdge, FlatGraph
from graphwright.data.samples import split_samples
from graphwright.errors import ModelError, UnverifiedError, counted, listed
from graphwright.graph.dtypes import Array
from graphwright.graph.node import PLACEHOLDER_OPS
from graphwright.graph.variables import VARIABLE_OPS, checkpoint_prefix
from graphwright.graph.walks import downstream
from graphwright.programs.assemble import assemble
from graphwright.programs.start import Start, output_start, source_start
from graphwright.runners.runner import RunError
from graphwright.runtime.child import ChildLostError
from graphwright.runtime.program import Feeds, Results
from graphwright.verify.compare import DEFAULT_TOLERANCES, Tolerances
from graphwright.verify.divergence import first_divergence
from graphwright.verify.evidence import Evidence, Example
from graphwright.verify.judge import Judge
from graphwright.verify.limits import Limits
from graphwright.verify.options import VerifyOptions
from graphwright.verify.pair import Pair
from graphwright.verify.probes import pair_probes
from graphwright.verify.rounding import nudged_results
from graphwright.verify.trials import NoInputRunsError, Record, Trial, record
from graphwright.verify.verdict import DifferenceError, output_at_fault

# An agreement is a share, so it takes more inputs than a test for equality does.
_EXTRA_LOSSY_TRIALS = 28
_EXAMPLES = 2
_GIVEN_OPS = PLACEHOLDER_OPS | VARIABLE_OPS | {"Const"}


class Execution:
    """`shared` are the variables that another signature writes, or None if there is no other."""

    def __init__(self, pair: Pair, options: VerifyOptions, shared: set[str] | None) -> None:
        self.pair, self.shared, self.limits = pair, shared, Limits(options)
        source, output = pair.source, pair.output
        self.outputs = [label for label, edge in source.outputs.items() if not edge.is_control]
        self.tolerances = Tolerances(options.tolerances, _coarsest(source.flat))
        self.budget = options.budget if pair.is_lossy else None
        self.probes = {} if self.budget else self._find_probes()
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
        evidence = self.judge(found, outcomes := self._run_output(found, trials, start))
        evidence.examples = self.examples(trials, outcomes)
        has_checkpoint = checkpoint_prefix(self.pair.source.original.model) is not None
        evidence.notes += self._notes(found, made_up=[] if has_checkpoint else list(start.values))
        return evidence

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

    def judge(self, found: Record, outcomes: list[Results | RunError]) -> Evidence:
        return Judge(
            pair=self.pair,
            source=self.source,
            output=self.output,
            outputs=self.outputs,
            probes=self.probes,
            shared=self.shared,
            tolerances=self.tolerances,
            budget=self.budget,
            run_nudged=self._run_nudged,
            first_divergence=self._first_divergence,
        ).weigh(found, outcomes)

    def _run_nudged(self, trials: list[Trial]) -> Iterator[list[Results | RunError]]:
        program = assemble(self.pair.source, self._taps(0), holds_all_weights=True)
        program = replace(program, start=self.source.start, keeps_shapes=False)
        return nudged_results(self.limits, program, trials)

    def _first_divergence(self, label: str, steps: list[Feeds]) -> str | None:
        output = self.pair.output
        wrong = self.probes[label][1] if label in self.probes else None
        if label in self.outputs:
            wrong = output.flat.resolve(output.outputs[label])
        if wrong is None:
            return None
        programs = self.source, self.output
        return first_divergence(self.limits, self.pair, programs, wrong, steps, self.tolerances)

    def _notes(self, found: Record, made_up: list[str]) -> list[str]:
        notes = []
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
        return notes


def _coarsest(flat: FlatGraph) -> str:
    """A result that was computed in a narrow type is no more exact for being widened."""
    narrowed = {
        node.get_type("SrcT").name
        for site, node in flat.nodes.items()
        if node.op == "Cast" and flat.origin(flat.inputs[site][0]).op not in _GIVEN_OPS
    }
    return [name for name in DEFAULT_TOLERANCES if name in {"float64", *narrowed}][-1]
