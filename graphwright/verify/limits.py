"""Runs one side in the sandbox, within the recipe's limits on time and memory."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from graphwright.runners.runner import RunError
from graphwright.runners.session import run_trials
from graphwright.runtime.limits import memory_limit
from graphwright.runtime.program import Feeds, Program, Results
from graphwright.runtime.sandbox import in_sandbox, load_tensorflow
from graphwright.verify.options import VerifyOptions

Result = TypeVar("Result")
_BASE_BYTES = 6 << 30
_COPIES = 6


@dataclass(frozen=True)
class Limits:
    options: VerifyOptions

    def call(self, function: Callable[..., Result], program: Program, *arguments: Any) -> Result:
        """Raises ChildLostError, whose message ends a sentence about the program."""
        weights = sum(value.nbytes for value in (*program.held.values(), *program.start.values()))
        return self.run(len(program.graph_def) + weights, function, program, *arguments)

    def run(self, model_bytes: int, function: Callable[..., Result], *arguments: Any) -> Result:
        load_tensorflow()  # A cold start is not the model's time.
        needed, mib = _BASE_BYTES + _COPIES * model_bytes, self.options.memory_mib
        return in_sandbox(
            function,
            *arguments,
            timeout_seconds=self.options.timeout_seconds,
            memory_limit_bytes=mib << 20 if mib else min(needed, memory_limit() // 2),
        )

    def run_trials(
        self,
        program: Program,
        trials: Sequence[Sequence[Feeds]],
        labels: Collection[str] | None = None,
    ) -> list[Results | RunError]:
        return self.call(run_trials, program, trials, labels)

    def evaluate(self, program: Program) -> Feeds:
        """The values of a program that takes no input. Raises RunError."""
        (outcome,) = self.run_trials(program, [[{}]])
        if isinstance(outcome, RunError):
            raise outcome
        return {label: value for (label, _), value in outcome.items()}
