"""The source's answers on verification's inputs, against which another runtime is judged."""

from graphwright.analysis.dataflow import FlatEdge
from graphwright.errors import UnverifiedError
from graphwright.graph.dtypes import Array
from graphwright.runners.runner import RunError
from graphwright.runtime.program import Feeds, Results
from graphwright.verify.execution import Execution
from graphwright.verify.options import VerifyOptions
from graphwright.verify.pair import Pair
from graphwright.verify.running import passed
from graphwright.verify.verdict import Verdict


class Reference(Execution):
    """Runs the source once. Raises UnverifiedError or ModelError where it cannot be run."""

    def __init__(self, pair: Pair, options: VerifyOptions, samples: dict[str, Array]) -> None:
        super().__init__(pair, options, None)
        self._found, _ = self.run_source(samples)
        self.trials = self._found.usable_trials()

    def verdict(self, outcomes: list[Results | RunError]) -> Verdict:
        """There is one outcome for each trial. Raises DifferenceError or UnverifiedError."""
        evidence = self.judge(self._found, outcomes)
        if evidence.doubt:
            raise UnverifiedError(evidence.doubt)
        if self.source.steps > 1:
            evidence.notes.append(f"Each trial ran {self.source.steps} steps.")
        return passed([evidence])

    # Another runtime shows its outputs, and nothing that lies behind them.
    def _find_probes(self) -> dict[str, tuple[FlatEdge, FlatEdge]]:
        return {}

    def _first_divergence(self, label: str, steps: list[Feeds]) -> str | None:
        return None
