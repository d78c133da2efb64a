"""Protobuf framing: finds a message's fields without reading the large ones."""

from collections.abc import Iterator, Sequence

from graphwright.errors import ModelError
from graphwright.graph.blob import Blob, Piece

VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 = range(6)
LARGE_BYTES = 4096
_WINDOW_BYTES = 1 << 16
_HEADER_BYTES = 20
_MAX_GROUP_DEPTH = 100

# Number, wire type, where the field starts, where its value starts, where it ends, and the value's
# bytes if it is delimited and small. A plain tuple, because there is one for each node.
Field = tuple[int, int, int, int, int, bytes | None]


class WireError(ModelError):
    """The bytes are not a whole protobuf message."""


def fields(message: Blob) -> Iterator[Field]:
    size = message.size
    window, base, refill_at, position = b"", 0, 0, 0
    groups: list[tuple[int, int, int]] = []
    while position < size:
        if position >= refill_at:
            window, base = message.read(position, position + _WINDOW_BYTES), position
            refill_at = base + _WINDOW_BYTES - LARGE_BYTES - _HEADER_BYTES
        start, at = position, position - base
        data = None
        try:
            tag = window[at]
            tag, at = (tag, at + 1) if tag < 0x80 else read_varint(window, at)
            number, kind = tag >> 3, tag & 7
            if kind == DELIMITED:
                length = window[at]
                length, at = (length, at + 1) if length < 0x80 else read_varint(window, at)
                if length < LARGE_BYTES:
                    data = window[at : at + length]
            elif kind == VARINT:
                length = read_varint(window, at)[1] - at
            elif kind <= FIXED32:
                length = {FIXED64: 8, FIXED32: 4}.get(kind, 0)
            else:
                raise WireError(f"byte {start} starts no protobuf field")
        except IndexError:
            raise WireError(f"it ends inside the field at byte {start}") from None
        body = base + at
        position = body + length
        if tag > 0xFFFFFFFF or not (number or groups):
            raise WireError(f"byte {start} starts no protobuf field")
        if position > size:
            raise WireError(f"the field at byte {start} needs {position - size} more bytes")
        if kind == GROUP_START:
            groups.append((number, start, body))
            if len(groups) > _MAX_GROUP_DEPTH:
                raise WireError(f"groups nest deeper than the limit of {_MAX_GROUP_DEPTH}")
        elif kind == GROUP_END:
            if not groups or groups[-1][0] != number:
                raise WireError(f"byte {start} ends a group that never began")
            _, start, body = groups.pop()
            if not groups:
                yield number, GROUP_START, start, body, position, None
        elif not groups:
            yield number, kind, start, body, position, data
    if groups:
        raise WireError("it ends inside a group")


def children(message: Blob, number: int) -> Iterator[Blob]:
    """The values of one delimited field."""
    for found, kind, _, body, end, data in fields(message):
        if found == number and kind == DELIMITED:
            yield message.slice(body, end) if data is None else Blob.of(data)


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """The value and the position after it. Raises IndexError where the data ends first."""
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise WireError("a number runs past ten bytes")


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def header(number: int, length: int) -> bytes:
    if number < 16 and length < 0x80:
        return bytes((number << 3 | DELIMITED, length))
    return varint(number << 3 | DELIMITED) + varint(length)


def delimited(number: int, pieces: Sequence[Piece]) -> list[Piece]:
    return [header(number, sum(map(len, pieces))), *pieces]
