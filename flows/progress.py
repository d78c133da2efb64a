"""What a run says on standard error: a line for each event, and a bar on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graphwright.printable import printable


def say(line: str) -> None:
    sys.stderr.write(f"{printable(line)}\n")  # One write, so that threads do not interleave.
    sys.stderr.flush()


@contextmanager
def progress_bar(total: int) -> Iterator[Callable[[], None]]:
    """Yield the function that counts one model. Lines said meanwhile appear above the bar."""
    if not sys.stderr.isatty():
        yield lambda: None
        return

    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.SpinnerColumn(),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("models"),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True, highlight=False, markup=False, emoji=False),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        models = bar.add_task("", total=total)
        yield lambda: bar.advance(models)
