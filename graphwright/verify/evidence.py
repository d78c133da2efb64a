"""What running one entry point showed."""

from dataclasses import dataclass, field

from graphwright.graph.dtypes import Array
from graphwright.runtime.program import Feeds
from graphwright.verify.budget import Loss
from graphwright.verify.compare import Tolerances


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
