"""A long-lived child process that runs one call at a time, and can be killed and replaced.

The usual pools do not fit. Those built on multiprocessing run the caller's main module again, and
loky's waits for ever on a worker that is killed while it answers. Here each child has a socket of
its own, so its death is an end of file.
"""

import fcntl
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

import psutil

from graphwright.errors import GraphwrightError
from graphwright.runtime.progress import StageListener, following_stages

Result = TypeVar("Result")
VERBOSE_VARIABLE = "GRAPHWRIGHT_VERBOSE"
_WATCH_SECONDS = 0.1
# Starts a message that is not yet the answer. No pickle starts so.
_STAGE = b"stage "
# A list of what may pass, because a credential can have any name.
_HARMLESS = re.compile(
    r"PATH|HOME|TMPDIR|TZ|LANG|LC_\w+|(DY)?LD_LIBRARY_PATH|PYTHON[A-Z]+|XDG_CACHE_HOME"
    rf"|GRAPHWRIGHT_CACHE|{VERBOSE_VARIABLE}|TF_CPP_\w+|TF_NUM_\w+_THREADS|OMP_NUM_THREADS"
)


class ChildLostError(GraphwrightError):
    """The child died or was killed. The message ends a sentence: "<subject> ran out of time"."""


class ChildTracebackError(Exception):
    """Stands as the cause of an error that a child raised, to show where it did."""


class Child:
    """Starts on first use, and again after it is lost. It ends when its parent does.

    Calls must not overlap, but any thread may `close`. A child that is not trusted inherits only
    the few environment variables that a library needs, and may answer only with plain data.
    """

    def __init__(
        self,
        *,
        environment: Mapping[str, str] | None = None,
        quiet: bool = False,
        trusted: bool = True,
    ) -> None:
        self._environment = dict(environment or {})
        self._quiet, self._trusted = quiet, trusted
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._lock = threading.Lock()

    def call(
        self,
        function: Callable[..., Result],
        *arguments: Any,
        timeout_seconds: float | None = None,
        memory_limit_bytes: int | None = None,
        on_stage: StageListener | None = None,
    ) -> Result:
        """Run a module-level function. The memory limit counts the child's own children too."""
        request = pickle.dumps((function, arguments, on_stage is not None))
        if self._running and self._running[0].poll() is not None:
            self.close()  # A death while idle is no fault of this call.
        with self._lock:
            process, connection = self._running = self._running or self._start()
        started = time.monotonic()
        try:
            connection.send_bytes(request)
            while True:
                if connection.poll(_WATCH_SECONDS):
                    answer = connection.recv_bytes()
                    if not (on_stage and answer.startswith(_STAGE)):
                        break
                    on_stage(answer.removeprefix(_STAGE).decode())
                elif memory_limit_bytes and self.resident_bytes() > memory_limit_bytes:
                    raise ChildLostError(
                        f"passed the memory limit of {memory_limit_bytes >> 20} MiB"
                    )
                if timeout_seconds is not None and time.monotonic() - started > timeout_seconds:
                    raise ChildLostError(f"ran past the time limit of {timeout_seconds:g} s")
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)  # Its socket can close just before it exits.
            self.close()
            raise ChildLostError(f"died ({_ending(process.wait())})") from None
        except BaseException:
            self.close()
            raise
        value: Result
        value, error, trace = _codec(self._trusted).loads(answer)
        if error:
            raise error from ChildTracebackError(trace)
        return value

    def resident_bytes(self) -> int:
        """The memory that the child and its descendants hold."""
        running, total = self._running, 0
        for process in _family(running[0]) if running else ():
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def close(self) -> None:
        """Kill the child and its descendants."""
        with self._lock:
            running, self._running = self._running, None
        if running:
            for process in _family(running[0]):
                with suppress(psutil.Error):
                    process.kill()
            running[0].communicate()

    def _start(self) -> tuple["subprocess.Popen[bytes]", Connection]:
        parent_end, child_end = Pipe()
        # Standard output belongs to the parent's --json.
        output = subprocess.DEVNULL if self._quiet and not os.environ.get(VERBOSE_VARIABLE) else 2
        inherited = {k: v for k, v in os.environ.items() if self._trusted or _HARMLESS.fullmatch(k)}
        program = f"import {__name__} as c; c._serve({child_end.fileno()}, {self._trusted})"
        with child_end:
            process = subprocess.Popen(
                [sys.executable, "-Pc", program],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[child_end.fileno()],
                env={**inherited, "PYTHONPATH": os.pathsep.join(sys.path), **self._environment},
                start_new_session=True,  # The parent decides what Ctrl-C ends.
            )
        return process, parent_end


def _family(child: "subprocess.Popen[bytes]") -> list[psutil.Process]:
    if child.poll() is None:
        with suppress(psutil.Error):
            process = psutil.Process(child.pid)
            return [process, *process.children(recursive=True)]
    return []


def _ending(status: int) -> str:
    names = {-each.value: each.name for each in signal.Signals}
    return names.get(status, f"exit status {status}")


def _codec(trusted: bool) -> Any:
    # Imported late, because it loads NumPy, which a trusted child may never need.
    return pickle if trusted else import_module("graphwright.runtime.plain")


def _serve(descriptor: int, trusted: bool) -> None:
    _end_with_parent()
    connection = Connection(descriptor)
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send_bytes(_answer(connection, _codec(trusted)))
    os._exit(0)


def _answer(connection: Connection, codec: Any) -> Any:
    def send_stage(name: str) -> None:
        connection.send_bytes(_STAGE + name.encode(errors="backslashreplace"))

    request = connection.recv_bytes()
    try:
        function, arguments, wants_stages = pickle.loads(request)
        with following_stages(send_stage) if wants_stages else nullcontext():
            return codec.dumps((function(*arguments), None, None))
    except Exception as error:
        trace = traceback.format_exc()
        # Some libraries make these part of an error's pickle, and they may hold anything.
        error.__context__ = error.__cause__ = error.__traceback__ = None
        try:
            answer = codec.dumps((None, error, trace))
            codec.loads(answer)
        except Exception:
            return codec.dumps((None, RuntimeError(f"{type(error).__name__}: {error}"), trace))
        return answer


def _end_with_parent() -> None:
    """Nothing is written to standard input, which closes however the parent ends."""

    def wait() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
    # Native code can hold the GIL against that thread. Linux then ends the process with SIGIO.
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
