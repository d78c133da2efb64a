"""What verification concludes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from graphwright.errors import GraphwrightError, ModelError

Kind = Literal["identical", "equivalent", "approximate", "different", "unverified"]
VERIFIED = ("identical", "equivalent", "approximate")


@dataclass(frozen=True)
class Verdict:
    """`rejection` says why the output must not be published, and is None where it may be."""

    kind: Kind
    detail: str
    max_abs_error: float | None = None
    rejection: str | None = None


class DifferenceError(GraphwrightError):
    """The output is shown to be wrong."""

    def __init__(self, message: str, max_abs_error: float | None = None) -> None:
        super().__init__(message)
        self.max_abs_error = max_abs_error


@contextmanager
def output_at_fault() -> Iterator[None]:
    """For work on the output that has already succeeded on the source."""
    try:
        yield
    except ModelError as error:
        raise DifferenceError(f"The output cannot be run: {error}.") from None
