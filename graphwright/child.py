"""A long-lived child process that runs one call at a time, and can be killed and replaced."""

import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from contextlib import suppress
from typing import Any, TypeVar

import psutil
from loky import ProcessPoolExecutor
from loky.process_executor import BrokenProcessPool

from graphwright.errors import GraphwrightError

Result = TypeVar("Result")
VERBOSE_VARIABLE = "GRAPHWRIGHT_VERBOSE"
_WATCH_SECONDS = 0.1


class ChildLostError(GraphwrightError):
    """The child died or was killed. The message ends a sentence: "<subject> ran out of time"."""


class Child:
    """Starts on first use, and again after it is lost. Calls must not overlap.

    loky, unlike multiprocessing, does not run the parent's main module again in the child, and
    lets the child have children of its own.
    """

    def __init__(self, *, environment: Mapping[str, str] | None = None, quiet: bool = False):
        self._environment = dict(environment or {})
        self._quiet = quiet
        self._executor: Any = None
        self._lock = threading.Lock()

    def call(
        self,
        function: Callable[..., Result],
        *arguments: Any,
        timeout_seconds: float | None = None,
        memory_limit_bytes: int | None = None,
    ) -> Result:
        """Run a module-level function. The memory limit counts the child's own children too."""
        with self._lock:
            if self._executor is None:
                self._executor = ProcessPoolExecutor(
                    max_workers=1,
                    initializer=_start,
                    initargs=(os.getpid(), self._quiet and not os.environ.get(VERBOSE_VARIABLE)),
                    env=self._environment,
                )
            executor = self._executor
        started = time.monotonic()
        try:
            future = executor.submit(function, *arguments)
            while not wait([future], _WATCH_SECONDS).done:
                if timeout_seconds is not None and time.monotonic() - started > timeout_seconds:
                    raise ChildLostError(f"ran past the time limit of {timeout_seconds:g} s")
                if memory_limit_bytes and _resident_bytes(executor) > memory_limit_bytes:
                    raise ChildLostError(
                        f"passed the memory limit of {memory_limit_bytes >> 20} MiB"
                    )
            result: Result = future.result()
        except BrokenProcessPool as error:
            self.close()
            signals = [each.name for each in signal.Signals if f"{each.name}(" in str(error)]
            raise ChildLostError(f"died ({', '.join(signals) or 'no signal'})") from None
        except (ChildLostError, KeyboardInterrupt):
            self.close()
            raise
        return result

    def close(self) -> None:
        """Kill the child and its descendants."""
        with self._lock:
            executor, self._executor = self._executor, None
        if executor is not None:
            executor.shutdown(kill_workers=True)


def _resident_bytes(executor: Any) -> int:
    total = 0
    for pid in list(executor._processes or ()):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            total += sum(p.memory_info().rss for p in (process, *process.children(recursive=True)))
    return total


def _start(parent: int, quiet: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C ends.
    os.dup2(2, 1)  # Standard output belongs to the parent's --json.
    if quiet:
        with open(os.devnull, "wb") as sink:  # noqa: PTH123
            os.dup2(sink.fileno(), 1)
            os.dup2(sink.fileno(), 2)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os._exit(1)
