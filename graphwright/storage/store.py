"""The one interface to a location, whether it is a local folder or an S3 prefix."""

import builtins
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from enum import Enum
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from graphwright.errors import StorageError, TransientError


class Entry(NamedTuple):
    """A file as listed. `token` changes when its content does, and `modified` is POSIX time."""

    key: str
    size: int
    token: str
    modified: float


class ConflictError(TransientError):
    """A file is no longer what the caller saw."""


class MissingError(StorageError):
    """There is no such file."""


class Expect(Enum):
    """What a write may replace, where no token says so."""

    ANY = "any"
    ABSENT = "absent"


CHUNK_BYTES = 1 << 20
ANY = Expect.ANY
ABSENT = Expect.ABSENT


def is_safe_key(key: str) -> bool:
    """Whether a key names the same file, inside the location, in every kind of store."""
    return "\0" not in key and not {"", ".", ".."}.intersection(key.split("/"))


def content_size(data: bytes | Path) -> int:
    return len(data) if isinstance(data, bytes) else data.stat().st_size


class Store(ABC):
    """Files under one location. Keys are relative to it, with `/` between folders.

    Methods raise `TransientError` where trying again may help, and `StorageError` otherwise.
    """

    @abstractmethod
    def uri(self, key: str = "") -> str:
        """The absolute path or URI of a key, or of the location."""

    @abstractmethod
    def list(self, prefix: str = "", *, recursive: bool = True) -> builtins.list[Entry]:
        """The files whose keys start with `prefix`, sorted by key.

        Unless `recursive`, leaves out those that have another `/` after the prefix.
        """

    @abstractmethod
    def stat(self, key: str) -> Entry | None:
        """The file's entry, or None if there is no such file."""

    @abstractmethod
    def read(self, key: str) -> bytes:
        """A whole file. Raises `MissingError` if there is none."""

    @abstractmethod
    def fetch(self, entry: Entry, into: Path) -> Path:
        """A local file with the listed content: `into / entry.key`, or the original if it is local.

        Raises `ConflictError` if the file has changed or gone since it was listed.
        """

    def put(
        self, key: str, data: bytes | Path, *, expect: Expect | str = ANY, move: bool = False
    ) -> Entry:
        """Write a file all at once, if what is there is `expect`: anything, nothing or a token.

        A failed condition raises `ConflictError`, unless the same content is already there: a
        request that is sent twice fails on its own first attempt. `move` lets the store take the
        file `data` away.
        """
        try:
            return self._put(key, data, expect, move)
        except ConflictError:
            if entry := self.holds(key, data):
                return entry
            raise

    def holds(self, key: str, data: bytes | Path) -> Entry | None:
        """The file's entry, if its content is `data`."""
        entry = self.stat(key)
        if entry is None or entry.size != content_size(data):
            return None
        # Different weights show in the first chunk, so the rest is never downloaded.
        with BytesIO(data) if isinstance(data, bytes) else data.open("rb") as file:
            same = all(chunk == file.read(len(chunk)) for chunk in self._content(entry))
            return entry if same and not file.read(1) else None

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Remove files. One that is already gone is no error."""

    @abstractmethod
    def sweep(self) -> None:
        """Remove the partial files and uploads of killed processes."""

    @abstractmethod
    def arrow(self) -> tuple[Any, str]:
        """A pyarrow file system, and the location's path in it."""

    @abstractmethod
    def _put(self, key: str, data: bytes | Path, expect: Expect | str, move: bool) -> Entry: ...

    @abstractmethod
    def _content(self, entry: Entry) -> Iterator[bytes]: ...

    def _checked(self, key: str) -> str:
        if not is_safe_key(key):
            raise StorageError(f"{self.uri()}: the key {key!r} has an empty, '.' or '..' part")
        return key

    def _conflict(self, key: str) -> ConflictError:
        return ConflictError(f"{self.uri(key)}: changed since it was listed")
