"""Writes a model by copying what has not changed and serialising what has."""

import hashlib
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

from google.protobuf import text_format

from graphwright.errors import ModelError, StorageError
from graphwright.formats import binary
from graphwright.formats.files import side_path
from graphwright.formats.read import MAX_GRAPH_BYTES, MESSAGES
from graphwright.graph import wire
from graphwright.graph.blob import Blob, Piece, join, stream
from graphwright.graph.body import Body, Foreign
from graphwright.graph.model import GRAPH_PART, Graph, Model
from graphwright.graph.schema import message_class, pool, serialise

_CHUNKS_AHEAD = 8


class Written(NamedTuple):
    path: Path
    sha256: str
    size: int

    @classmethod
    def of(cls, path: Path) -> "Written":
        content = Blob.of_file(path)
        return cls(path, content.sha256(), content.size)


def write_model(model: Model, name: str, into: Path) -> dict[str, Written]:
    """The files by relative path, in the order that is safe beside a server that polls.

    A side file that has not changed is not copied: its path is the source's own.
    """
    pieces = model_pieces(model)
    try:
        written = {}
        for key in sorted(model.files, key=lambda key: (key.endswith(".index"), key)):
            path, content = side_path(key, name), model.files[key]
            if content.path is None:
                written[path] = _write([content], into / path)
            else:
                written[path] = Written(content.path, content.sha256(), content.size)
        written[name] = _write(pieces, into / name)
    except OSError as error:
        raise StorageError(f"{error.filename or into}: {error.strerror}") from error
    return written


def _write(pieces: Iterable[Piece], path: Path) -> Written:
    path.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    with path.open("wb") as file, ThreadPoolExecutor(1) as thread:
        hashing: deque[Future[None]] = deque()
        for chunk in stream(pieces):
            hashing.append(thread.submit(digest.update, chunk))
            file.write(chunk)
            if len(hashing) > _CHUNKS_AHEAD:
                hashing.popleft().result()
        wait(hashing)
        return Written(path, digest.hexdigest(), file.tell())


def model_pieces(model: Model) -> list[Piece]:
    """The graph file's bytes."""
    if model.original is not None:
        return [model.original]
    pieces: list[Piece] = []
    if model.container == "saved_model":
        for item in model.wrapper:
            if isinstance(item, Foreign):
                pieces.append(item.span)
            else:
                pieces += wire.delimited(binary.META_GRAPH, _meta_graph(model.graphs[item]))
    elif model.container == "metagraph":
        pieces = _meta_graph(model.graphs[0])
    else:
        pieces = graphdef_pieces(model.graphs[0])
    if (size := sum(map(len, pieces))) > MAX_GRAPH_BYTES:
        raise ModelError(f"the output would have {size:,} bytes, past protobuf's limit of 2 GiB")
    if not model.is_text:
        return pieces
    message = message_class(MESSAGES[model.container]).FromString(join(pieces))
    return [Blob.of(text_format.MessageToString(message, descriptor_pool=pool()).encode())]


def _meta_graph(graph: Graph) -> list[Piece]:
    pieces: list[Piece] = []
    for key, part in graph.parts.items():
        is_graph = key == GRAPH_PART
        pieces += wire.delimited(binary.GRAPH_DEF, graphdef_pieces(graph)) if is_graph else [part]
    return pieces


def graphdef_pieces(graph: Graph) -> list[Piece]:
    if not graph.library_changed:
        return _body(graph.main, binary.NODE)
    library = [piece for body in graph.functions.values() for piece in _function(body)]
    return _body(
        graph.main, binary.NODE, wire.delimited(binary.LIBRARY, [*library, graph.gradients])
    )


def _function(body: Body) -> list[Piece]:
    if body.span is not None:
        return [body.span]
    has_header = any(isinstance(item, Foreign) for item in body.order)
    header: list[Piece] = [] if has_header else [serialise(body.header)]
    return wire.delimited(binary.FUNCTION, header + _body(body, binary.FUNCTION_NODE))


def _body(body: Body, node_number: int, new_library: list[Piece] | None = None) -> list[Piece]:
    """A new library takes the place of the first old one, or else comes last."""
    pieces: list[Piece] = []
    odd_framing = body.odd_framing
    for item in body.layout():
        if not isinstance(item, Foreign):
            if item.payload is None and not odd_framing:
                pieces += wire.header(node_number, len(item.raw)), item.raw
            else:
                header, *content = wire.delimited(node_number, item.pieces())
                pieces += odd_framing.get(item.name, header), *content
        elif item.number == binary.LIBRARY and new_library is not None:
            pieces += new_library
            new_library = []
        else:
            pieces.append(item.span)
    return pieces + (new_library or [])
