"""Reads a checkpoint without loading TensorFlow: whether it is whole, and what it holds."""

import math
from collections import Counter
from collections.abc import Collection, Iterator

from graphwright.errors import ModelError
from graphwright.formats.crc import masked_crc
from graphwright.formats.files import side_path
from graphwright.formats.foreign import TABLE_MAGIC
from graphwright.graph import wire
from graphwright.graph.attrs import dims_of
from graphwright.graph.blob import Blob
from graphwright.graph.dtypes import dtype_of
from graphwright.graph.interface import assets
from graphwright.graph.model import Model
from graphwright.graph.schema import message_class
from graphwright.graph.tensor import Tensor
from graphwright.graph.variables import SAVED_MODEL_CHECKPOINT, VARIABLE_OPS, checkpoint_files

_FOOTER_BYTES = 48
_NUM_SHARDS, _IS_BIG_ENDIAN = 1, 2  # Of BundleHeaderProto, which is the index's first value.
_DTYPE, _SHAPE, _SHARD_ID, _OFFSET, _SIZE, _CRC = range(1, 7)  # Of BundleEntryProto.


def require_whole(model: Model, name: str) -> None:
    """Refuse a model that lacks one of its files, or has only the start of a shard."""
    if missing := next(_missing(model, name), None):
        raise ModelError(f"{name} is still uploading, or broken: {missing}")


def checkpoint_keys(model: Model) -> list[str]:
    """The names of the tensors in a whole model's checkpoint. The oldest format has no index."""
    indexes = (model.files[key] for key in checkpoint_files(model) if key.endswith(".index"))
    keys = (key for index in indexes for key, _ in _table(index.read()))
    # The header's key is empty, and those of a tensor's slices start with a zero.
    return [key.decode(errors="replace") for key in keys if key[:1] > b"\0"]


def plain_tensors(model: Model, keys: Collection[str]) -> dict[str, Tensor]:
    """Those of these tensors that lie in a shard as plain numbers, and match their checksums.

    Their bytes stay in the shard. Strings, slices and damage are left to TensorFlow's reader.
    """
    indexes = [key for key in checkpoint_files(model) if key.endswith(".index")]
    if len(indexes) != 1:
        return {}
    (_, first), *entries = _table(model.files[indexes[0]].read())
    header, found = _integers(first), {}
    for key, message in ((key.decode(errors="replace"), message) for key, message in entries):
        if key in keys and not header[_IS_BIG_ENDIAN]:
            entry = _integers(message)
            shard = model.files[_shard(indexes[0], entry[_SHARD_ID], header)]
            content = shard.slice(entry[_OFFSET], entry[_OFFSET] + entry[_SIZE])
            parts = {each[0]: message[each[3] : each[4]] for each in wire.fields(Blob.of(message))}
            dtype = dtype_of(entry[_DTYPE])
            shape = dims_of(message_class("TensorShapeProto").FromString(parts.get(_SHAPE, b"")))
            if (
                shape is not None
                and dtype.kind not in ("string", "opaque")
                and content.size == math.prod(shape) * dtype.numpy.itemsize
                and masked_crc(content.chunks()) == parts.get(_CRC)
            ):
                found[key] = Tensor(dtype, shape, content)
    return found


def _shard(index: str, number: int, header: Counter[int]) -> str:
    return f"{index.removesuffix('.index')}.data-{number:05d}-of-{header[_NUM_SHARDS]:05d}"


def _missing(model: Model, name: str) -> Iterator[str]:
    checkpoint = checkpoint_files(model)
    is_folder = model.container == "saved_model" and name.startswith("saved_model.pb")
    restores = is_folder and any(
        graph.saver and any(node.op in VARIABLE_OPS for node in graph.main)
        for graph in model.graphs
    )
    indexes = {key.partition(".data-")[0] + ".index" for key in checkpoint if ".data-" in key}
    indexes |= {key for key in checkpoint if key.endswith(".index")}
    if restores and not checkpoint:
        indexes.add(f"{SAVED_MODEL_CHECKPOINT}.index")
    for key in sorted(indexes):
        if key in model.files:
            yield from _missing_shards(model, key, name)
        else:
            yield f"its checkpoint is missing {side_path(key, name)}"
    for graph in model.graphs if is_folder else ():
        for filename in assets(graph).values():
            if filename.startswith("/") or ".." in filename.split("/"):
                raise ModelError(f"{name} names the asset {filename!r}, outside its own folder")
            path = f"assets/{filename}"
            if not any(key == path or key.startswith(f"{path}/") for key in model.files):
                yield f"{path} is missing"


def _missing_shards(model: Model, index: str, name: str) -> Iterator[str]:
    try:
        header, *entries = (_integers(value) for _, value in _table(model.files[index].read()))
    except (IndexError, ValueError, wire.WireError):
        yield f"{side_path(index, name)} is truncated or damaged, or is not a checkpoint's index"
        return
    ends: Counter[int] = Counter()
    for entry in entries:
        ends[entry[_SHARD_ID]] = max(ends[entry[_SHARD_ID]], entry[_OFFSET] + entry[_SIZE])
    for shard in range(header[_NUM_SHARDS]):
        key = _shard(index, shard, header)
        if key not in model.files:
            yield f"its checkpoint is missing {side_path(key, name)}"
        elif (size := model.files[key].size) < ends[shard]:
            yield f"{side_path(key, name)} has {size:,} of its {ends[shard]:,} bytes"


def _integers(message: bytes) -> Counter[int]:
    varints = (field for field in wire.fields(Blob.of(message)) if field[1] == wire.VARINT)
    return Counter({field[0]: wire.read_varint(message, field[3])[0] for field in varints})


def _table(table: bytes) -> Iterator[tuple[bytes, bytes]]:
    """An index is a LevelDB table, which TensorFlow writes uncompressed."""
    if not table.endswith(TABLE_MAGIC):
        raise ValueError("no footer")
    *_, offset, size, _ = _varints(table[-_FOOTER_BYTES:], 0, 4)
    for _, handle in _block(table, offset, size):
        offset, size, _ = _varints(handle, 0, 2)
        yield from _block(table, offset, size)


def _block(table: bytes, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    block, trailer = table[offset : offset + size], table[offset + size : offset + size + 5]
    if masked_crc([block, trailer[:1]]) != trailer[1:]:
        raise ValueError("wrong checksum")
    at, end = 0, len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    key = b""
    while at < end:
        shared, key_size, value_size, at = _varints(block, at, 3)
        key = key[:shared] + block[at : at + key_size]
        at += key_size + value_size
        yield key, block[at - value_size : at]


def _varints(data: bytes, at: int, count: int) -> list[int]:
    """That many numbers, and then the position after them."""
    values = []
    for _ in range(count):
        value, at = wire.read_varint(data, at)
        values.append(value)
    return [*values, at]
