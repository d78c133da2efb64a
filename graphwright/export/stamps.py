"""Marks an export in its format's own metadata, so that it is known with no audit log at hand.

The mark is a checksum of the rest of the file and of its label, the `npu` of `m.npu.tflite`. So a
file that someone has edited, or copied to `m.backup.tflite`, is no longer taken for an export.
"""

import hashlib
import mmap
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

from graphwright.graph import wire

_KEY = b"graphwright"
_DIGITS = 16
_PREFIX = b"graphwright:"
_BLANK = _PREFIX + b"0" * _DIGITS
_STAMP = re.compile(_PREFIX + rb"[0-9a-f]{%d}" % _DIGITS)
_XML_STAMP = re.compile(rb"\s*<graphwright>.*?</graphwright>", re.S)
_WEIGHTS = ".bin"

_METADATA_PROPS = 14  # Of ONNX's ModelProto.
# Fields of LiteRT's schema.
_VERSION, _SUBGRAPHS, _BUFFERS, _METADATA = 0, 2, 4, 6  # Of Model. The others are offsets.
_OPERATORS, _LARGE_OPTIONS_OFFSET, _BUFFER_OFFSET = 3, 9, 1
_ALIGNMENT = 64


def stamp(path: Path, label: str = "") -> None:
    """Stamp a finished `.tflite`, `.onnx` or `.xml` file in place. It is safe to repeat."""
    _MAKE_ROOM[path.suffix](path)
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        start, end = _find(content) or (0, 0)
        content[start:end] = _checksum(content, start, end, label)


def is_stamped(path: Path, label: str = "") -> bool:
    """Whether the file is exactly as `stamp` left it."""
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        span = _find(content)
        return bool(span and content[span[0] : span[1]] == _checksum(content, *span, label))


def vouches_for(path: Path, sha256: str) -> bool:
    """Whether a stamped `.xml` file was made with the weights that have this checksum."""
    return _weights_element(sha256) in path.read_bytes()


def stamp_bearer(key: str) -> str | None:
    """The file whose stamp speaks for this one, or None if no export is called so."""
    if key.endswith(_WEIGHTS):
        return key.removesuffix(_WEIGHTS) + ".xml"
    return key if key.endswith(tuple(_MAKE_ROOM)) else None


def _find(content: mmap.mmap) -> tuple[int, int] | None:
    match = _STAMP.search(content)
    return match and match.span()


def _checksum(content: mmap.mmap, start: int, end: int, label: str) -> bytes:
    digest = hashlib.sha256(label.encode() + b"\0")
    with memoryview(content) as view:
        digest.update(view[:start])
        digest.update(view[end:])
    return _PREFIX + digest.hexdigest()[:_DIGITS].encode()


def _room_in_onnx(path: Path) -> None:
    """A repeated field may be added at the end of a protobuf message."""
    with path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0) as content:
            if _find(content):
                return
        entry = wire.header(1, len(_KEY)) + _KEY + wire.header(2, len(_BLANK)) + _BLANK
        file.seek(0, 2)
        file.write(wire.header(_METADATA_PROPS, len(entry)) + entry)


def _room_in_xml(path: Path) -> None:
    with path.with_suffix(_WEIGHTS).open("rb") as file:
        weights = _weights_element(hashlib.file_digest(file, "sha256").hexdigest())
    element = b'<graphwright><stamp value="%s" />%s</graphwright>' % (_BLANK, weights)
    head, _, tail = _XML_STAMP.sub(b"", path.read_bytes()).rpartition(b"</layers>")
    tail = re.sub(rb"<rt_info\s*/>", b"", tail)
    if b"<rt_info>" not in tail:
        tail = tail.replace(b"</net>", b"<rt_info></rt_info></net>")
    path.write_bytes(head + b"</layers>" + tail.replace(b"<rt_info>", b"<rt_info>" + element, 1))


def _weights_element(sha256: str) -> bytes:
    return b'<weights value="%s" />' % sha256[:_DIGITS].encode()


def _room_in_tflite(path: Path) -> None:
    """A flatbuffer's offsets point forwards, so a new root can go in front of the whole file."""
    model = _Flatbuffer(bytearray(path.read_bytes()))
    if _STAMP.search(model.content):
        return
    root = model.follow(0)
    buffers, metadata = model.tables(root, _BUFFERS), model.tables(root, _METADATA)
    front = _Front(model.content[4:8])
    fields = dict.fromkeys([*model.fields(root), _BUFFERS, _METADATA])
    slots = front.table(0, sorted(fields))
    for number, at in model.fields(root).items():
        if number == _VERSION:
            front.content[slots[number] : slots[number] + 4] = model.content[at : at + 4]
        elif number not in (_BUFFERS, _METADATA):
            front.old[slots[number]] = model.follow(at)
    buffer = front.table(front.longer_list(slots[_BUFFERS], buffers), [0])
    entry = front.table(front.longer_list(slots[_METADATA], metadata), [0, 1])
    struct.pack_into("<I", front.content, entry[1], len(buffers))
    front.text(entry[0], _KEY)
    front.text(buffer[0], _BLANK, alignment=16)
    front.finish()
    for at in _absolute_offsets(model, root):
        (offset,) = struct.unpack_from("<Q", model.content, at)
        struct.pack_into("<Q", model.content, at, offset + len(front.content) * (offset > 1))
    with path.open("wb") as file:
        file.writelines([front.content, model.content])


def _absolute_offsets(model: "_Flatbuffer", root: int) -> Iterator[int]:
    """Large data may lie after the flatbuffer, at a distance from the start of the file."""
    graphs = model.tables(root, _SUBGRAPHS)
    operators = [each for graph in graphs for each in model.tables(graph, _OPERATORS)]
    kinds = {_BUFFER_OFFSET: model.tables(root, _BUFFERS), _LARGE_OPTIONS_OFFSET: operators}
    for number, tables in kinds.items():
        yield from filter(None, (model.fields(table).get(number) for table in tables))


class _Flatbuffer:
    def __init__(self, content: bytearray):
        self.content = content

    def follow(self, at: int) -> int:
        return at + int(struct.unpack_from("<I", self.content, at)[0])

    def fields(self, table: int) -> dict[int, int]:
        """Where each of a table's fields is, by number."""
        layout = table - struct.unpack_from("<i", self.content, table)[0]
        count = struct.unpack_from("<H", self.content, layout)[0] // 2 - 2
        offsets = struct.unpack_from(f"<{count}H", self.content, layout + 4)
        return {number: table + offset for number, offset in enumerate(offsets) if offset}

    def tables(self, table: int, number: int) -> list[int]:
        if (at := self.fields(table).get(number)) is None:
            return []
        start = self.follow(at)
        (count,) = struct.unpack_from("<I", self.content, start)
        return [self.follow(start + 4 * place) for place in range(1, count + 1)]


class _Front:
    """What goes before the old file. Each `slot` is the offset that is to point at the new part.

    `old` has the slots that point into the old file.
    """

    def __init__(self, identifier: bytearray):
        self.content = bytearray(4) + identifier
        self.old: dict[int, int] = {}

    def table(self, slot: int, numbers: list[int]) -> dict[int, int]:
        """A table of fields of four bytes each. Returns where they are."""
        places = {number: 4 * place for place, number in enumerate(numbers, 1)}
        offsets = [places.get(number, 0) for number in range(max(numbers) + 1)]
        layout, size = len(self.content), 4 + 4 * len(numbers)
        self.content += struct.pack(f"<{len(offsets) + 2}H", 4 + 2 * len(offsets), size, *offsets)
        start = self._start(slot)
        self.content += struct.pack("<i", start - layout).ljust(size, b"\0")
        return {number: start + place for number, place in places.items()}

    def longer_list(self, slot: int, tables: list[int]) -> int:
        """A list of old tables and one more. Returns the slot for that."""
        start = self._start(slot)
        self.content += struct.pack("<I", len(tables) + 1) + bytes(4 * len(tables) + 4)
        self.old |= {start + 4 * place: table for place, table in enumerate(tables, 1)}
        return len(self.content) - 4

    def text(self, slot: int, text: bytes, alignment: int = 4) -> None:
        self.content += bytes(-(len(self.content) + 4) % alignment)
        self._start(slot)
        self.content += struct.pack("<I", len(text)) + text + bytes(4 - len(text) % 4)

    def finish(self) -> None:
        self.content += bytes(-len(self.content) % _ALIGNMENT)
        for slot, at in self.old.items():
            struct.pack_into("<I", self.content, slot, len(self.content) + at - slot)

    def _start(self, slot: int) -> int:
        self.content += bytes(-len(self.content) % 4)
        struct.pack_into("<I", self.content, slot, len(self.content) - slot)
        return len(self.content)


_MAKE_ROOM: dict[str, Callable[[Path], None]] = {
    ".tflite": _room_in_tflite,
    ".onnx": _room_in_onnx,
    ".xml": _room_in_xml,
}
