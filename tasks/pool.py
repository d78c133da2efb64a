"""Long-lived worker processes, lent one call at a time within a memory budget.

The workers import this module, so it must not import Prefect.
"""

import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from graphwright.graph.schema import pool as descriptor_pool
from graphwright.runtime.child import Child, ChildLostError
from graphwright.runtime.limits import memory_available
from graphwright.runtime.progress import StageListener
from graphwright.runtime.sandbox import load_tensorflow
from graphwright.storage.scratch import SCRATCH_PREFIX, is_held, scratch_folder, sweep_scratch

Value = TypeVar("Value")

_START_SECONDS = 300
_LOOK_AGAIN_SECONDS = 0.2

_RESERVATION = "memory-"
_PRELOADED = (
    "pipeline.planning.plan",
    "pipeline.process",
    "storage.s3",
    "audit.parquet",
    "verify.check",
)


class PoolClosedError(Exception):
    """The run is stopping, which is no fault of the model in hand."""


class Pool:
    """Starts a worker whenever a call finds none idle, so the callers' threads bound its size."""

    def __init__(self, budget_bytes: int | None = None):
        self._budget = memory_available() * 4 // 5 if budget_bytes is None else budget_bytes
        self._idle: list[Child] = []
        self._lent: set[Child] = set()
        self._closed = False
        self._changed = threading.Condition()

    def call(
        self,
        function: Callable[..., Value],
        *arguments: Any,
        expected_bytes: int = 0,
        timeout_seconds: float | None = None,
        memory_limit_bytes: int | None = None,
        on_stage: StageListener | None = None,
    ) -> Value:
        """Run a module-level function, or a partial of one, in a worker.

        Raises ChildLostError if the worker dies or passes a limit.
        The call waits until `expected_bytes` fit in the budget beside the calls of every pool on
        this machine, or until it can run alone.
        """
        with self._lend(expected_bytes) as child:
            try:
                _prepare(child, getattr(function, "func", function).__module__, memory_limit_bytes)
                self.require_open()
                return child.call(
                    function,
                    *arguments,
                    timeout_seconds=timeout_seconds,
                    memory_limit_bytes=memory_limit_bytes,
                    on_stage=on_stage,
                )
            except Exception as error:
                if self._closed:
                    raise PoolClosedError from None
                if isinstance(error, ChildLostError):
                    sweep_scratch()
                raise

    def require_open(self) -> None:
        if self._closed:
            raise PoolClosedError

    def close(self) -> None:
        """Kill every worker. Calls in progress, and later ones, raise PoolClosedError."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            # A borrower may be just about to start its child, so kill until all have come back.
            while self._lent:
                for child in self._lent:
                    child.close()
                self._changed.wait(0.05)
            while self._idle:
                self._idle.pop().close()
        sweep_scratch()

    @contextmanager
    def _lend(self, expected_bytes: int) -> Iterator[Child]:
        with _reservation(expected_bytes) if expected_bytes else nullcontext(lambda: 0) as ahead:
            with self._changed:
                while (taken := ahead()) and taken + expected_bytes > self._budget:
                    if self._closed:
                        break
                    self._changed.wait(_LOOK_AGAIN_SECONDS)
                self.require_open()
                child = self._idle.pop() if self._idle else Child(quiet=True)
                self._lent.add(child)
                if expected_bytes:
                    self._shed_idle(self._budget - taken - expected_bytes)
            try:
                yield child
            finally:
                with self._changed:
                    self._lent.remove(child)
                    self._idle.append(child)
                    self._changed.notify_all()

    def _shed_idle(self, room: int) -> None:
        """An idle worker still holds TensorFlow."""
        while self._idle and sum(child.resident_bytes() for child in self._idle) > room:
            self._idle.pop(0).close()


@cache
def resident_pool() -> Pool:
    """The pool of a Dask worker, which stays warm between runs and ends with that process."""
    return Pool()


def _prepare(child: Child, module: str, memory_limit_bytes: int | None) -> None:
    """Keep a model from paying for imports, or for memory that earlier models left behind."""
    if memory_limit_bytes and child.resident_bytes() > memory_limit_bytes * 3 // 4:
        child.close()
    child.call(_import, module, timeout_seconds=_START_SECONDS)


def _import(module: str) -> None:
    import_module(module)


@contextmanager
def _reservation(size: int) -> Iterator[Callable[[], int]]:
    """Join the line for this machine's memory. Yields a function that gives the bytes ahead.

    A reservation is a scratch folder named for its time and size, so it ends with its owner,
    however that ends. They are served in order, so small models cannot starve a large one.
    """
    with scratch_folder(name=f"{_RESERVATION}{time.time_ns():020d}-{size}-") as own:

        def ahead() -> int:
            others = Path(tempfile.gettempdir()).glob(f"{SCRATCH_PREFIX}{_RESERVATION}*")
            earlier = (each for each in others if each.name < own.parent.name and is_held(each))
            return sum(int(each.name.split("-")[-2]) for each in earlier)

        yield ahead


def preload() -> None:
    """Load, in a worker, all that its first model would otherwise wait for."""
    for name in _PRELOADED:
        import_module(f"graphwright.{name}")
    descriptor_pool()
    load_tensorflow()
