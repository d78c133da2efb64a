"""A store in a local folder. A write is a rename, made while the target's folder is locked."""

import builtins
import errno
import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Any

from graphwright.errors import StorageError
from graphwright.storage.scratch import SCRATCH_PREFIX, locked, scratch_folder, sweep_scratch
from graphwright.storage.store import (
    ABSENT,
    ANY,
    CHUNK_BYTES,
    Entry,
    Expect,
    MissingError,
    Store,
)

_log = logging.getLogger(__name__)
_NOT_THERE = (FileNotFoundError, NotADirectoryError)


class LocalStore(Store):
    """The folder need not exist until something is written."""

    def __init__(self, root: Path):
        self.root = root

    def uri(self, key: str = "") -> str:
        return str(self.root / key)

    def list(self, prefix: str = "", *, recursive: bool = True) -> builtins.list[Entry]:
        folder, slash, start = prefix.rpartition("/")
        path = self._path(folder) if slash else self.root
        with _explained(path, "list"):
            return sorted(_walk(str(path), folder + slash, start, recursive, frozenset()))

    def stat(self, key: str) -> Entry | None:
        path = self._path(key)
        with _explained(path, "read"):
            status = _status(path)
        return _entry(key, status) if status and _is_file(status) else None

    def read(self, key: str) -> bytes:
        path = self._path(key)
        with _explained(path, "read"):
            try:
                return path.read_bytes()
            except _NOT_THERE:
                raise MissingError(f"{path}: no such file") from None

    def fetch(self, entry: Entry, into: Path) -> Path:
        now = self.stat(entry.key)
        if now is None or now.token != entry.token:
            raise self._conflict(entry.key)
        path = self._path(entry.key)
        with _explained(path, "read"), path.open("rb"):
            return path

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            path = self._path(key)
            with _explained(path, "delete"), suppress(*_NOT_THERE):
                path.unlink()
            # As in S3, a folder goes with its last file.
            with suppress(OSError):
                for folder in Path(key).parents[:-1]:
                    (self.root / folder).rmdir()

    def sweep(self) -> None:
        sweep_scratch(self.root)

    def arrow(self) -> tuple[Any, str]:
        from pyarrow.fs import LocalFileSystem

        return LocalFileSystem(), str(self.root)

    def _put(self, key: str, data: bytes | Path, expect: Expect | str, move: bool) -> Entry:
        target = self._path(key)
        with _explained(target, "write"):
            if move and isinstance(data, Path) and (entry := self._rename(data, key, expect)):
                return entry
            self.root.mkdir(parents=True, exist_ok=True)
            # Partial files stay at the top, away from model servers and where `sweep` looks,
            # unless the target is on another file system.
            for parent in (self.root, target.parent):
                with scratch_folder(parent) as scratch:
                    _write(scratch / "partial", data)
                    if entry := self._rename(scratch / "partial", key, expect):
                        return entry
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    def _rename(self, file: Path, key: str, expect: Expect | str) -> Entry | None:
        """None if the file is on another file system."""
        target = self._path(key)
        while True:
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                with locked(target.parent):
                    if expect is not ANY:
                        there = self.stat(key)
                        if expect != (there.token if there else ABSENT):
                            raise self._conflict(key)
                    file.replace(target)
                    return _entry(key, target.stat())
            except FileNotFoundError:
                # A concurrent `delete` removes the folder if it finds it empty.
                if not file.exists() or not self.root.exists():
                    raise
            except OSError as error:
                if error.errno == errno.EXDEV:
                    return None
                raise

    def _content(self, entry: Entry) -> Iterator[bytes]:
        path = self._path(entry.key)
        with _explained(path, "read"), suppress(*_NOT_THERE), path.open("rb") as file:
            yield from iter(lambda: file.read(CHUNK_BYTES), b"")

    def _path(self, key: str) -> Path:
        return self.root / self._checked(key)


def _write(path: Path, data: bytes | Path) -> None:
    if isinstance(data, Path):
        shutil.copyfile(data, path)
        return
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _walk(
    path: str, folder: str, start: str, recursive: bool, above: frozenset[tuple[int, int]]
) -> Iterator[Entry]:
    """Links are followed, except back to a folder `above`."""
    try:
        with os.scandir(path) as scan:
            found = [each for each in scan if each.name.startswith(start)]
        here = Path(path).stat()
    except _NOT_THERE:
        return
    except PermissionError:
        if not above:
            raise
        _log.warning("%s: passed over a folder that cannot be read", path)
        return
    above |= {(here.st_dev, here.st_ino)}
    for each in found:
        if each.name.startswith(SCRATCH_PREFIX) or (status := _status(each)) is None:
            continue
        if _is_file(status):
            yield _entry(folder + each.name, status)
        elif recursive and S_ISDIR(status.st_mode) and (status.st_dev, status.st_ino) not in above:
            yield from _walk(each.path, f"{folder}{each.name}/", "", recursive, above)


def _status(file: Path | os.DirEntry[str]) -> os.stat_result | None:
    """A broken link counts as a file, so that reading it reports the fault."""
    with suppress(OSError):
        return file.stat()
    with suppress(*_NOT_THERE):
        return file.stat(follow_symlinks=False)
    return None


def _is_file(status: os.stat_result) -> bool:
    return S_ISREG(status.st_mode) or S_ISLNK(status.st_mode)


def _entry(key: str, status: os.stat_result) -> Entry:
    # `cp -p` and rsync keep the size and mtime of a file that they replace, but not its ctime.
    token = f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}-{status.st_ino}"
    return Entry(key, status.st_size, token, max(status.st_mtime, status.st_ctime))


@contextmanager
def _explained(path: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "a file is in the way of its folder" if error.errno == errno.EEXIST else None
        raise StorageError(f"{path}: cannot {verb}: {cause or error.strerror or error}") from None
