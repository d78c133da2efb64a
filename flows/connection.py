"""Imports Prefect quietly, and points it at the configured server or at one started here."""

import fcntl
import os
import re
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from graphwright.errors import GraphwrightError
from graphwright.runtime.child import VERBOSE_VARIABLE, Child, ChildLostError
from graphwright.runtime.progress import say

_DRAIN_SECONDS = 10

_HOST = "127.0.0.1"
_USUAL_PORT = 4200
_START_SECONDS = 600
_STOP_SECONDS = 5
_LEASES_IN_FILES = "prefect.server.concurrency.lease_storage.filesystem"
_stoppers: list[Callable[[], None]] = []


@contextmanager
def connect(*, serving: bool = False) -> Iterator[bool]:
    """Enter this before importing Prefect. Yields whether the server was started here."""
    _set_defaults()
    import httpx
    from prefect.settings import get_current_settings, temporary_settings

    # Prefect reads the environment once, and a caller may have imported it long ago.
    url = get_current_settings().api.url or os.environ.get("PREFECT_API_URL")
    is_local = not url
    with ExitStack() as stack:
        if not url:
            kind = "local" if serving else "temporary"
            say(f"Starting a {kind} Prefect server, since PREFECT_API_URL is not set ...")
            url = stack.enter_context(local_server(scheduler=serving, ui=serving))
        stack.enter_context(temporary_settings({"api.url": url}))
        _check(url)
        if serving:
            say(f"Using the {'local ' if is_local else ''}Prefect server at {_shown(url)}")
        if is_local:
            stack.callback(drain)
        try:
            yield is_local
        except httpx.HTTPError as error:
            raise GraphwrightError(
                f"lost the Prefect server at {_shown(url)}: {describe(error)}; "
                "what was published is in the audit log"
            ) from error


def _set_defaults() -> None:
    os.environ.setdefault("DO_NOT_TRACK", "1")
    os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
    os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")
    # Only the console is silenced: the server still gets every line. A program that imported
    # Prefect itself keeps the logging that it has.
    if "prefect" not in sys.modules and not os.environ.get(VERBOSE_VARIABLE):
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_DEBUG_LEVEL", "CRITICAL")


def _check(url: str) -> None:
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.hello().raise_for_status()
    except Exception as error:
        raise GraphwrightError(
            f"cannot use the Prefect server at {_shown(url)}: {describe(error)}; "
            "start it, or unset PREFECT_API_URL to use a local one"
        ) from error


def describe(error: BaseException) -> str:
    """One line for an error from Prefect's client, whose messages quote the request's URL."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return _shown(str(error).partition("\n")[0]) or type(error).__name__


def _shown(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def drain() -> None:
    """Logs and task states are sent in the background, and must arrive before the server ends."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=_DRAIN_SECONDS)
    EventsWorker.drain_all(timeout=_DRAIN_SECONDS)


@contextmanager
def local_server(*, scheduler: bool, ui: bool) -> Iterator[str]:
    """Yield the URL of a server in a child process, with Prefect's usual database.

    Prefect's own temporary server outlives a killed parent, writes to the parent's terminal, takes
    Ctrl-C before the run can be marked as stopped, and has no scheduler.
    """
    child = Child(
        quiet=True,
        environment={
            "DO_NOT_TRACK": "1",
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",  # Slow, and no flow uses a block.
            # Kept in memory, the lease of a nightly run that is killed with the server would be
            # forgotten and its slot never freed, which would cancel every later night.
            "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": _LEASES_IN_FILES,
            "PREFECT_UI_ENABLED": str(ui),
            "PREFECT_UI_API_URL": "/api",
        },
    )
    try:
        try:
            port = child.call(_start, scheduler, ui, timeout_seconds=_START_SECONDS)
        except (ChildLostError, OSError) as error:
            raise GraphwrightError(
                f"the local Prefect server did not start: {error}; --verbose shows its messages"
            ) from error
        yield f"http://{_HOST}:{port}/api"
        with suppress(ChildLostError):
            child.call(_stop, timeout_seconds=_STOP_SECONDS)
    finally:
        child.close()


def _start(scheduler: bool, ui: bool) -> int:
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings, temporary_settings

    home = get_current_settings().home
    home.mkdir(parents=True, exist_ok=True)
    # By default the pages are copied into site-packages, which may be read-only.
    with temporary_settings(set_defaults={"server.ui.static_directory": str(home / "ui")}):
        app = create_app(ephemeral=not scheduler, final=True)
    listener = _listen(_USUAL_PORT if ui else 0)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)

    def stop() -> None:
        server.should_exit = True
        thread.join()

    folder = os.open(home, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)  # Two servers cannot migrate one database at once.
        thread.start()
        while not server.started:
            if not thread.is_alive():
                raise OSError(f"it could not open its database (PREFECT_HOME is {home})")
            time.sleep(0.05)
    finally:
        os.close(folder)
    _stoppers.append(stop)
    port: int = listener.getsockname()[1]
    return port


def _stop() -> None:
    _stoppers.pop()()


def _listen(preferred_port: int) -> socket.socket:
    try:
        listener = socket.create_server((_HOST, preferred_port))
    except OSError:
        listener = socket.create_server((_HOST, 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
