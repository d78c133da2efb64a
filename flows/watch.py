"""The loop that drives the upload watcher, and outlasts faults in S3, SQS and Prefect."""

import threading
import time
from pathlib import Path

from graphwright.config.pipeline import Uploads
from graphwright.flows.connection import describe
from graphwright.flows.progress import say
from graphwright.uploads.inbox import Inbox
from graphwright.uploads.watcher import RunStarter, Watcher

_LONG_POLL_SECONDS = 20  # SQS's limit.
_SHORTEST_WAIT_SECONDS = 1
_AFTER_FAULT_SECONDS = 5
_REPEAT_WARNING_SECONDS = 600


def watch(path: Path, uploads: Uploads, runs: RunStarter, stopped: threading.Event) -> None:
    warn = _Warnings()
    inbox = Inbox(uploads.queue, warn) if uploads.queue else None
    watcher = Watcher(path, runs, warn, inbox)
    while not stopped.is_set():
        try:
            if inbox:
                inbox.keep_hidden()
            watcher.look()
            until_due = max(watcher.seconds_until_due(), _SHORTEST_WAIT_SECONDS)
            if inbox:
                stopped.wait(_SHORTEST_WAIT_SECONDS)  # A burst of events shares one listing.
                inbox.receive(int(min(until_due - _SHORTEST_WAIT_SECONDS, _LONG_POLL_SECONDS)))
            else:
                stopped.wait(min(until_due, uploads.poll_seconds))
        except Exception as error:
            if not stopped.is_set():
                warn(f"watching for uploads: {describe(error)}")
            stopped.wait(_AFTER_FAULT_SECONDS)


class _Warnings:
    """A fault that lasts is mentioned now and then, and not at every poll."""

    def __init__(self) -> None:
        self._said: dict[str, float] = {}

    def __call__(self, warning: str) -> None:
        now = time.monotonic()
        self._said = {
            text: at for text, at in self._said.items() if now - at < _REPEAT_WARNING_SECONDS
        }
        if warning not in self._said:
            self._said[warning] = now
            say(f"warning: {warning}")
