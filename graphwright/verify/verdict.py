"""What verification concludes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from graphwright.errors import GraphwrightError, ModelError
from graphwright.verify.metrics import Figures

Kind = Literal["identical", "equivalent", "approximate", "different", "unverified"]
Evidence = Literal["static", "generated", "samples", "labelled"]
VERIFIED = ("identical", "equivalent", "approximate")


@dataclass(frozen=True)
class Verdict:
    """`rejection` says why the artefact must not be published, and is None where it may be.

    `figures` are each output's, from the kind of inputs that `evidence` names.
    """

    kind: Kind
    detail: str
    max_abs_error: float | None = None
    rejection: str | None = None
    evidence: Evidence = "static"
    sample_count: int = 0
    figures: dict[str, Figures] = field(default_factory=dict)


class DifferenceError(GraphwrightError):
    """The two sides cannot even be paired: the output has lost an input, say, or does not load."""


@contextmanager
def output_at_fault() -> Iterator[None]:
    """For work on the output that has already succeeded on the source."""
    try:
        yield
    except ModelError as error:
        raise DifferenceError(f"The output cannot be run: {error}.") from None
