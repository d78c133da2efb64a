"""The child process in which TensorFlow runs, so that a crash or a runaway graph ends only it."""

import gc
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from graphwright.runtime.child import Child, ChildLostError
from graphwright.runtime.limits import memory_limit

Result = TypeVar("Result")
TIMEOUT_SECONDS = 300.0

_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "-1",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TF_OVERRIDE_GLOBAL_THREADPOOL": "1",  # Or the first session's thread count holds for all.
    "AWS_EC2_METADATA_DISABLED": "true",
    "ORT_DISABLE_TELEMETRY": "1",
}
_child = Child(environment=_ENVIRONMENT, quiet=True, trusted=False)
_one_at_a_time = threading.Lock()


def load_tensorflow() -> None:
    """In the sandbox, if it has not been yet. That takes seconds."""
    in_sandbox(_import_tensorflow)


def _import_tensorflow() -> None:
    if "tensorflow" not in sys.modules:
        # Its modules live as long as the process, so the collector need never walk them.
        gc.disable()
        # It imports Keras if it can, which is a sixth of its start, and no graph needs Keras.
        sys.modules.setdefault("keras", None)  # type: ignore[arg-type]
        try:
            import tensorflow  # noqa: F401
        finally:
            if sys.modules["keras"] is None:
                del sys.modules["keras"]
            gc.freeze()
            gc.enable()


def warm_up() -> None:
    """Start loading TensorFlow, for work that will need it and has other things to do first."""

    def load() -> None:
        with suppress(ChildLostError):  # The work will meet the same fault, and report it.
            load_tensorflow()

    threading.Thread(target=load, daemon=True).start()


def in_sandbox(
    function: Callable[..., Result],
    *arguments: Any,
    timeout_seconds: float | None = TIMEOUT_SECONDS,
    memory_limit_bytes: int | None = None,
) -> Result:
    """Run a module-level function there. Raises ChildLostError if the child dies or is killed.

    The child stays warm between calls. By default it may take half of the memory limit.
    It has no credentials, and returns only what `runtime.plain` can carry.
    """
    with _one_at_a_time:
        return _child.call(
            function,
            *arguments,
            timeout_seconds=timeout_seconds,
            memory_limit_bytes=memory_limit_bytes or memory_limit() // 2,
        )


@contextmanager
def new_sandbox(environment: Mapping[str, str]) -> Iterator[Callable[..., Any]]:
    """Like `in_sandbox`, but in a child that has run nothing else, and that ends with the block."""
    child = Child(environment={**_ENVIRONMENT, **environment}, quiet=True, trusted=False)
    with closing(child):
        yield partial(
            child.call, timeout_seconds=TIMEOUT_SECONDS, memory_limit_bytes=memory_limit() // 2
        )
