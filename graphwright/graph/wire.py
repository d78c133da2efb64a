"""Protobuf framing: finds a message's fields without reading the large ones."""

from collections.abc import Iterator, Sequence

from graphwright.errors import ModelError
from graphwright.graph.blob import Blob, Piece, join

VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 = range(6)
LARGE_BYTES = 4096
_WINDOW_BYTES = 1 << 16
_HEADER_BYTES = 20
_MAX_GROUP_DEPTH = 100

# Number, wire type, where the field starts, where its value starts, where it ends, and the value's
# bytes if it is delimited and small. A plain tuple, because there is one for each node.
Field = tuple[int, int, int, int, int, bytes | None]
_ATTR, _MAP_KEY, _MAP_VALUE, _TENSOR, _CONTENT = 5, 1, 2, 8, 4
_Trail = list[tuple[Blob, Field]]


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


def cut_payload(node: Blob) -> tuple[bytes, Blob | None]:
    """A node less its `tensor_content`, and that payload. An unusual encoding is left whole."""
    if found := _find_tensor(node):
        trail, tensor = found
        contents = _numbered(tensor, _CONTENT)
        if len(contents) == 1 and contents[0][5] is None:
            _, _, start, body, end, _ = contents[0]
            rest: list[Piece] = [tensor.slice(0, start), tensor.slice(end, tensor.size)]
            return join(_rebuild(trail, rest)), tensor.slice(body, end)
    return node.read(), None


def splice_payload(node: bytes, payload: Blob) -> list[Piece]:
    """The inverse of `cut_payload`, with the content where protobuf would write it."""
    found = _find_tensor(Blob.of(node))
    if found is None:
        raise WireError("a node with a payload has no tensor to hold it")
    trail, tensor = found
    at = next((field[2] for field in fields(tensor) if field[0] > _CONTENT), tensor.size)
    return _rebuild(trail, [tensor.read(0, at), *delimited(_CONTENT, [payload]), tensor.read(at)])


def _numbered(message: Blob, number: int) -> list[Field]:
    return [field for field in fields(message) if field[:2] == (number, DELIMITED)]


def _find_tensor(node: Blob) -> tuple[_Trail, Blob] | None:
    """Follow attr["value"].tensor, unless a repeated field would make protobuf merge or choose."""
    entries = [
        field
        for field in _numbered(node, _ATTR)
        if [key[5] for key in _numbered(_value(node, field), _MAP_KEY)][-1:] == [b"value"]
    ]
    if len(entries) != 1:
        return None
    trail, message = [(node, entries[0])], _value(node, entries[0])
    for number, siblings in ((_MAP_VALUE, 1), (_TENSOR, 0)):
        found = _numbered(message, number)
        if len(found) != 1 or len(list(fields(message))) != 1 + siblings:
            return None
        trail.append((message, found[0]))
        message = _value(message, found[0])
    return trail, message


def _value(message: Blob, field: Field) -> Blob:
    return message.slice(field[3], field[4]) if field[5] is None else Blob.of(field[5])


def _rebuild(trail: _Trail, pieces: list[Piece]) -> list[Piece]:
    for message, (number, _, start, _, end, _) in reversed(trail):
        pieces = [message.read(0, start), *delimited(number, pieces), message.read(end)]
    return pieces
