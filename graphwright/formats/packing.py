"""Unpacks a tar or zip file within limits, and packs it again with some members changed."""

import gzip
import lzma
import posixpath
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from graphwright.errors import ModelError

# An archive may unpack to a hundred times its own size, within these bounds.
ALWAYS_ALLOWED_BYTES = 256 << 20
MOST_UNPACKED_BYTES = 32 << 30
MOST_EXPANSION = 100
MOST_MEMBERS = 100_000
MOST_LONG_HEADER_BYTES = 4 << 20

_COMPRESSION_LEVEL = 6
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile),
    *(zlib.error, lzma.LZMAError, EOFError, ValueError),
)
_UTF_8_FLAG = 0x800

Header = tarfile.TarInfo | zipfile.ZipInfo


@dataclass
class Unpacked:
    """`headers` has each member in order, with its plain path, or with None for a folder."""

    path: Path
    kind: str
    folder: Path
    bytes_left: int
    limits: Mapping[str, int]
    headers: list[tuple[str | None, Header]] = field(default_factory=list)
    files: dict[str, Path] = field(default_factory=dict)
    comment: bytes = b""

    def admit(self, header: Header, name: str, size: int, is_folder: bool) -> str | None:
        """Refuses a member from its header alone, before any of it is unpacked."""
        parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
        if name.startswith(("/", "\\")) or ".." in parts or name[1:3] in (":/", ":\\"):
            raise ModelError(f"the member {name!r} would lie outside the archive's folder")
        key = None if is_folder else "/".join(parts)
        if key in self.files or key == "":
            raise ModelError(f"the member {name!r} is there twice, or has no name")
        if key and key in self.limits and size > self.limits[key]:
            raise ModelError(f"its {key} is past the limit of {self.limits[key]:,} bytes")
        self.headers.append((key, header))
        self.bytes_left -= abs(size)
        if self.bytes_left < 0:
            raise ModelError(
                f"it unpacks to more than the limit, which is {MOST_EXPANSION} times its own size, "
                f"at least {ALWAYS_ALLOWED_BYTES >> 20} MiB and at most "
                f"{MOST_UNPACKED_BYTES >> 30} GiB"
            )
        if len(self.headers) > MOST_MEMBERS:
            raise ModelError(f"it has more than the limit of {MOST_MEMBERS:,} members")
        if key:
            self.files[key] = self.folder / key
        return key

    def extract(self, key: str, content: IO[bytes], step: int = 1 << 20) -> None:
        try:
            self.files[key].parent.mkdir(parents=True, exist_ok=True)
            with content, self.files[key].open("xb") as file:
                shutil.copyfileobj(content, file, step)
        except (FileExistsError, NotADirectoryError):
            raise ModelError(f"the member {key!r} clashes with another's path") from None


def most_unpacked_bytes(path: Path) -> int:
    return min(max(ALWAYS_ALLOWED_BYTES, MOST_EXPANSION * path.stat().st_size), MOST_UNPACKED_BYTES)


def unpack(path: Path, into: Path, limits: Mapping[str, int] | None = None) -> Unpacked:
    """`limits` gives the most bytes of the members that will be read into memory."""
    with path.open("rb") as file:
        magic = file.read(2)
    kind = {b"PK": "zip", b"\x1f\x8b": "tar.gz"}.get(magic, "tar")
    unpacked = Unpacked(path, kind, into, most_unpacked_bytes(path), limits or {})
    try:
        (_unzip if kind == "zip" else _untar)(path, unpacked)
    except _DAMAGE as error:
        raise ModelError(f"it is truncated, or is not a {kind} archive: {error}") from None
    except RuntimeError as error:  # Encryption, or a compression method that Python lacks.
        raise ModelError(f"it cannot be unpacked: {error}") from None
    return unpacked


def _refuse_special(name: str) -> ModelError:
    return ModelError(f"the member {name!r} is a link or a device; pack the file itself")


class _ZipHeader(zipfile.ZipInfo):
    """Keeps the bytes of a name that is not flagged as UTF-8, which zipfile would convert."""

    def __init__(self, read: zipfile.ZipInfo):
        for slot in zipfile.ZipInfo.__slots__:  # type: ignore[attr-defined, unused-ignore]
            setattr(self, slot, getattr(read, slot, None))
        self.is_flagged, self.encoding = bool(read.flag_bits & _UTF_8_FLAG), "utf-8"
        if not self.is_flagged:
            self.filename, self.encoding = read.orig_filename.partition("\0")[0], "cp437"
            with suppress(UnicodeError):  # Most tools write UTF-8, and many do not say so.
                self.filename, self.encoding = self.filename.encode("cp437").decode(), "utf-8"

    def _encodeFilenameFlags(self) -> tuple[bytes, int]:
        flag = _UTF_8_FLAG if self.is_flagged and not self.filename.isascii() else 0
        return self.filename.encode(self.encoding), self.flag_bits | flag


def _unzip(path: Path, unpacked: Unpacked) -> None:
    with zipfile.ZipFile(path) as archive:
        unpacked.comment = archive.comment
        for info in map(_ZipHeader, archive.infolist()):
            if stat.S_IFMT(info.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
                raise _refuse_special(info.filename)
            if info.flag_bits & 1:
                raise ModelError(f"the member {info.filename!r} is encrypted")
            # In cp932, the second byte of a character can be a backslash.
            is_folder = info.filename[-1:] in ("/" if info.file_size else "/\\")
            unpacked.admit(info, info.filename, info.file_size, is_folder)
        for key, header in unpacked.headers:
            if key and isinstance(header, zipfile.ZipInfo):
                # zipfile inflates all of what it reads of bzip2 or LZMA, so it must read little.
                is_bounded = header.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                content: Any = archive.open(header)
                content.MIN_READ_SIZE = step = 1 << 20 if is_bounded else 256
                unpacked.extract(key, content, step)


class _TarStream:
    """tarfile reads a long name or an extended header into memory, whatever size it claims."""

    def __init__(self, stream: IO[bytes]):
        self._stream, self.seek, self.tell = stream, stream.seek, stream.tell
        self.header_bytes_left, self.is_in_member, self.last = MOST_LONG_HEADER_BYTES, False, b""

    def read(self, size: int) -> bytes:
        if not self.is_in_member:
            self.header_bytes_left -= size
            if size < 0 or self.header_bytes_left < 0:
                raise ModelError(
                    f"its long names and extended headers pass the limit of "
                    f"{MOST_LONG_HEADER_BYTES >> 20} MiB"
                )
        self.last = self._stream.read(size)
        return self.last

    def seekable(self) -> bool:
        return True


def _untar(path: Path, unpacked: Unpacked) -> None:
    opener: Any = gzip.open if unpacked.kind == "tar.gz" else open
    with opener(path, "rb") as file:
        stream: Any = _TarStream(file)
        for info in (archive := tarfile.TarFile(fileobj=stream)):
            if not (info.isfile() or info.isdir()):
                raise _refuse_special(info.name)
            key = unpacked.admit(info, info.name, info.size, info.isdir())
            if key and (content := archive.extractfile(info)):
                stream.is_in_member = True
                unpacked.extract(key, content)
                stream.is_in_member = False
            # An ordinary member has up to four blocks of header, and a copy of the global fields.
            stream.header_bytes_left += 4 * tarfile.BLOCKSIZE - 64 * len(archive.pax_headers)
        # tarfile takes a header that is missing, cut short or damaged for the end.
        if stream.last != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it lacks the mark that ends a tar archive")
        # gzip's checksum comes after the padding.
        if file.read(ALWAYS_ALLOWED_BYTES >> 4).strip(b"\0"):
            raise tarfile.ReadError("there is data after its last member")


def pack(source: Unpacked, files: Mapping[str, Path], path: Path) -> None:
    """Members keep their order, names, times and modes, so the same files give the same bytes."""
    members = _members(source, files)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        if source.kind == "zip":
            _zip(file, members, source.comment)
        elif source.kind == "tar":
            _tar(file, members)
        else:
            with gzip.GzipFile("", "wb", _COMPRESSION_LEVEL, file, mtime=0) as stream:
                _tar(stream, members)


def _members(source: Unpacked, files: Mapping[str, Path]) -> Iterator[tuple[Any, Path | None]]:
    for key, header in source.headers:
        if key is None or key in files:
            yield copy(header), None if key is None else files[key]
    like = next(header for key, header in source.headers if key)
    for key in sorted(files.keys() - source.files.keys()):
        header = copy(like)
        if isinstance(header, zipfile.ZipInfo):
            _name_like_a_neighbour(header, key, source)
        else:
            header.name, header.pax_headers = "./" * header.name.startswith("./") + key, {}
        yield header, files[key]


def _name_like_a_neighbour(header: Any, key: str, source: Unpacked) -> None:
    """A new member must lie in the same folder as its model, however that name is encoded."""
    header.filename, header.extra = key, b""
    for other, neighbour in source.headers:
        folder, name = posixpath.split(other or "")
        if folder and key.startswith(f"{folder}/") and isinstance(neighbour, _ZipHeader):
            header.filename = neighbour.filename.removesuffix(name) + key[len(folder) + 1 :]
            header.is_flagged, header.encoding = neighbour.is_flagged, neighbour.encoding
            return


def _zip(file: IO[bytes], members: Iterator[tuple[Any, Path | None]], comment: bytes) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = comment
        for info, path in members:
            info.file_size = path.stat().st_size if path else 0
            with archive.open(info, "w") as member:
                if path:
                    with path.open("rb") as content:
                        shutil.copyfileobj(content, member)


def _tar(file: Any, members: Iterator[tuple[Any, Path | None]]) -> None:
    with tarfile.open(fileobj=file, mode="w:", format=tarfile.PAX_FORMAT) as archive:
        for info, path in members:
            if path is None:
                archive.addfile(info)
                continue
            stale = ("size", "GNU.sparse.")
            kept = {k: v for k, v in info.pax_headers.items() if not k.startswith(stale)}
            info.type, info.size, info.pax_headers = tarfile.REGTYPE, path.stat().st_size, kept
            with path.open("rb") as content:
                archive.addfile(info, content)
