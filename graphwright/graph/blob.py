"""A range of bytes that stays in its file until someone reads it."""

import hashlib
import os
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

from graphwright.errors import ModelError

CHUNK_BYTES = 1 << 20
# With two larger buffers alive, malloc returns them to the kernel each time: five times slower.
_COMPARED_BYTES = 1 << 16


class _File:
    """Read with pread, not mmap: mapped pages count as memory, and fault if the file shrinks."""

    def __init__(self, path: Path, keep_open: bool) -> None:
        self.path = path
        self.descriptor = os.open(path, os.O_RDONLY) if keep_open else None
        if self.descriptor is not None:
            weakref.finalize(self, os.close, self.descriptor)
        self.size = os.stat(path if self.descriptor is None else self.descriptor).st_size  # noqa: PTH116

    def read(self, offset: int, size: int) -> bytes:
        if self.descriptor is None:
            return _File(self.path, keep_open=True).read(offset, size)
        data = os.pread(self.descriptor, size, offset)
        if not data and size:
            raise ModelError(f"{self.path.name} became shorter while it was read")
        return data if len(data) == size else data + self.read(offset + len(data), size - len(data))


class AbsentBytesError(ModelError):
    """Bytes known only by their hash were asked for."""


class Blob:
    __slots__ = ("_offset", "_sha256", "_source", "size")

    def __init__(self, source: bytes | memoryview | _File | None, offset: int, size: int):
        self._source = source
        self._offset = offset
        self._sha256: str | None = None
        self.size = size

    @classmethod
    def of(cls, data: bytes | memoryview) -> "Blob":
        return cls(data, 0, len(data))

    @classmethod
    def of_file(cls, path: Path, *, keep_open: bool = True) -> "Blob":
        """A file that is kept open can be read after it is replaced or removed."""
        file = _File(path, keep_open)
        return cls(file, 0, file.size)

    @classmethod
    def absent(cls, sha256: str, size: int) -> "Blob":
        """Stands for a payload that replay has not found."""
        blob = cls(None, 0, size)
        blob._sha256 = sha256
        return blob

    @property
    def is_absent(self) -> bool:
        return self._source is None

    @property
    def path(self) -> Path | None:
        return self._source.path if isinstance(self._source, _File) else None

    def __len__(self) -> int:
        return self.size

    def slice(self, start: int, end: int) -> "Blob":
        return Blob(self._source, self._offset + start, end - start)

    def read(self, start: int = 0, end: int | None = None) -> bytes:
        size = (self.size if end is None else min(end, self.size)) - start
        offset = self._offset + start
        if self._source is None:
            raise AbsentBytesError(f"payload {self._sha256} is in neither source nor output")
        if isinstance(self._source, _File):
            return self._source.read(offset, size)
        return bytes(self._source[offset : offset + size])

    def chunks(self, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        opened = self
        if isinstance(self._source, _File) and self._source.descriptor is None:
            opened = Blob(_File(self._source.path, keep_open=True), self._offset, self.size)
        for start in range(0, self.size, size):
            yield opened.read(start, start + size)

    def sha256(self) -> str:
        if self._sha256 is None:
            self._sha256 = sha256_of(self.chunks())
        return self._sha256

    def same_bytes(self, other: "Blob") -> bool:
        if self is other:
            return True
        if self.size != other.size:
            return False
        if self.is_absent or other.is_absent:
            return self.sha256() == other.sha256()
        return all(map(bytes.__eq__, self.chunks(_COMPARED_BYTES), other.chunks(_COMPARED_BYTES)))


Piece = bytes | Blob


def stream(pieces: Iterable[Piece]) -> Iterator[bytes]:
    """The pieces' bytes, with runs of small pieces joined."""
    small: list[bytes] = []
    for piece in pieces:
        if isinstance(piece, bytes):
            small.append(piece)
            if len(small) < 16384:
                continue
        yield b"".join(small)
        small.clear()
        if isinstance(piece, Blob):
            yield from piece.chunks()
    yield b"".join(small)


def join(pieces: Iterable[Piece]) -> bytes:
    return b"".join(stream(pieces))


def sha256_of(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()
