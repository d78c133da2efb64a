"""Takes a large `tensor_content` out of a serialised node, and puts it back."""

from graphwright.graph import wire
from graphwright.graph.blob import Blob, Piece, join

_ATTR, _MAP_KEY, _MAP_VALUE, _TENSOR, _CONTENT = 5, 1, 2, 8, 4

_Trail = list[tuple[Blob, wire.Field]]


def cut(node: Blob) -> tuple[bytes, Blob | None]:
    """The node less its payload, and the payload. An unusual encoding is left whole."""
    if found := _find_tensor(node):
        trail, tensor = found
        contents = _numbered(tensor, _CONTENT)
        if len(contents) == 1 and contents[0][5] is None:
            _, _, start, body, end, _ = contents[0]
            rest: list[Piece] = [tensor.slice(0, start), tensor.slice(end, tensor.size)]
            return join(_rebuild(trail, rest)), tensor.slice(body, end)
    return node.read(), None


def splice(node: bytes, payload: Blob) -> list[Piece]:
    """The inverse of `cut`, with the content where protobuf would write it."""
    found = _find_tensor(Blob.of(node))
    if found is None:
        raise wire.WireError("a node with a payload has no tensor to hold it")
    trail, tensor = found
    at = next((field[2] for field in wire.fields(tensor) if field[0] > _CONTENT), tensor.size)
    return _rebuild(
        trail, [tensor.read(0, at), *wire.delimited(_CONTENT, [payload]), tensor.read(at)]
    )


def _numbered(message: Blob, number: int) -> list[wire.Field]:
    return [field for field in wire.fields(message) if field[:2] == (number, wire.DELIMITED)]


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
        if len(found) != 1 or len(list(wire.fields(message))) != 1 + siblings:
            return None
        trail.append((message, found[0]))
        message = _value(message, found[0])
    return trail, message


def _value(message: Blob, field: wire.Field) -> Blob:
    return message.slice(field[3], field[4]) if field[5] is None else Blob.of(field[5])


def _rebuild(trail: _Trail, pieces: list[Piece]) -> list[Piece]:
    for message, (number, _, start, _, end, _) in reversed(trail):
        pieces = [message.read(0, start), *wire.delimited(number, pieces), message.read(end)]
    return pieces
