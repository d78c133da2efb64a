"""Waiting on conditions, and things for a child process to do."""

import ctypes
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

from graphwright.runtime.child import Child

_kept = []


def wait_for(condition, seconds=240):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s"
        time.sleep(0.05)
    return value


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def hang(pid_file=None):
    """Sleep in native code that keeps the GIL."""
    if pid_file:
        Path(f"{pid_file}.part").write_text(str(os.getpid()))
        Path(f"{pid_file}.part").rename(pid_file)
    ctypes.PyDLL(None).sleep(3600)


def keep(mebibytes):
    _kept.append(b"x" * (mebibytes << 20))
    return os.getpid()


def swell(mebibytes):
    keep(mebibytes)
    time.sleep(3600)


def in_grandchild(function, *arguments):
    _kept.append(Child())
    return _kept[-1].call(function, *arguments)


def hold(started, released):
    """Make the file `started`, then wait for the file `released`."""
    started.touch()
    wait_for(released.exists)
    return os.getpid()


def die_while_answering():
    from multiprocessing.connection import Connection

    def send_half(connection, data):
        os.write(connection.fileno(), data[: len(data) // 2])
        die()

    Connection._send = send_half
    return bytes(1000)


class AwkwardError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def raise_awkwardly():
    raise AwkwardError("this", "that")


class MakesFolderWhenLoaded:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)
