"""Scratch folders and files that do not outlive a killed process for good.

Each is held with `flock`, which the kernel releases however its owner ends. So one that can
be locked has no owner, and any later process may remove it.
"""

import fcntl
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

SCRATCH_PREFIX = ".graphwright-scratch-"


@contextmanager
def scratch_folder(parent: Path | None = None, name: str = "") -> Iterator[Path]:
    """A new folder in `parent`, or in the system's temporary folder, removed afterwards."""
    while True:
        folder = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX + name, dir=parent))
        # Until it is locked, a sweep can take the new folder for an abandoned one.
        try:
            descriptor = os.open(folder, os.O_RDONLY)
        except FileNotFoundError:
            continue
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if folder.exists():
                # Not the locked folder itself, since a store locks its root to write there.
                (folder / "files").mkdir()
                yield folder / "files"
                return
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            os.close(descriptor)


@contextmanager
def scratch_file(parent: Path, mode: int) -> Iterator[Path]:
    """A new, empty file in `parent`. It is removed afterwards, unless it has been renamed."""
    while True:
        path = _new_name(parent)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if path.exists():
                yield path
                return
        finally:
            path.unlink(missing_ok=True)
            os.close(descriptor)


@contextmanager
def scratch_link(parent: Path, file: Path) -> Iterator[Path | None]:
    """Like `scratch_file`, but a hard link to a file. None where there can be none."""
    path = _new_name(parent)
    with ExitStack() as held:
        held.callback(path.unlink, missing_ok=True)
        with suppress(OSError):
            held.enter_context(locked(file, shared=True, wait=False))
            os.link(file, path, follow_symlinks=False)
        yield path if os.path.lexists(path) else None


def _new_name(parent: Path) -> Path:
    return parent / f"{SCRATCH_PREFIX}{uuid.uuid4().hex}"


def sweep_scratch(parent: Path | None = None, within: str = "") -> None:
    """Remove what no living process holds in `parent`, or in its folders that match a glob."""
    for path in (parent or Path(tempfile.gettempdir())).glob(f"{within}{SCRATCH_PREFIX}*"):
        with suppress(OSError), locked(path, wait=False):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def is_held(folder: Path) -> bool:
    """Whether a living process of this user owns the scratch folder."""
    try:
        with locked(folder, wait=False, shared=True):
            return False
    except OSError as error:
        return isinstance(error, BlockingIOError)


@contextmanager
def locked(folder: Path, *, wait: bool = True, shared: bool = False) -> Iterator[None]:
    """Hold a folder against other threads and processes that lock it."""
    mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    while True:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, mode)
            # The last holder may have put another folder in its place.
            if os.path.samestat(os.fstat(descriptor), folder.stat()):
                yield
                return
        finally:
            os.close(descriptor)
