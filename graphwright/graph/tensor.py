"""The tensor codec, by the rules of TensorFlow's C++ runtime."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np

from graphwright.errors import ModelError
from graphwright.graph import wire
from graphwright.graph.blob import CHUNK_BYTES, Blob, sha256_of
from graphwright.graph.dtypes import DTYPES, Array, DType, dtype_for, dtype_of
from graphwright.graph.schema import Message, message_class

MAX_TENSOR_BYTES = 2**31
# Axes, shapes and scalars recur all through a graph, so what is worked out for one is kept.
TINY_BYTES, TINY_TENSORS_KEPT = 256, 4096
_TYPED_FIELDS = frozenset(dtype.field for dtype in DTYPES.values())
_FIXED_WIDTH_FIELDS = {"float_val": 5, "double_val": 6, "scomplex_val": 9, "dcomplex_val": 12}


@dataclass(frozen=True, eq=False)
class Tensor:
    """A typed value that is not expanded until `array` is called.

    `stored` is every element's little-endian bytes, or the leading elements, of which the last
    repeats. `canonical` says that the message was already in the one encoding that `encode` writes.
    """

    dtype: DType
    shape: tuple[int, ...]
    stored: Blob | Array
    canonical: bool = True
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, value: object, dtype: DType | None = None) -> "Tensor":
        """From an array. With a dtype, numpy casts it, so check ranges first."""
        dtype = dtype or dtype_for(np.asarray(value))
        array = np.asarray(value, dtype.numpy, order="C")
        if dtype.kind == "string":
            items = [each.encode() if isinstance(each, str) else bytes(each) for each in array.flat]
            return cls(dtype, array.shape, np.array(items, object))
        return cls(dtype, array.shape, Blob.of(array.reshape(-1).view(np.uint8).data))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size when expanded. A string counts with the two bytes that frame it."""
        if isinstance(self.stored, Blob):
            return self.stored.size
        if self.dtype.kind != "string":
            return self.size * self.dtype.numpy.itemsize
        repeats = (self.size - len(self.stored)) * len(self.stored[-1]) if len(self.stored) else 0
        return sum(map(len, self.stored)) + repeats + 2 * self.size

    def array(self) -> Array:
        """Every element. Strings are bytes objects. The result may be read-only."""
        if self.dtype.kind == "opaque":
            raise ModelError(f"a {self.dtype} tensor has no value that can be read")
        if self.nbytes > MAX_TENSOR_BYTES:
            raise ModelError(f"{self.dtype}{list(self.shape)} is past the limit of 2 GiB a tensor")
        if isinstance(self.stored, Blob):
            return np.frombuffer(self.stored.read(), self.dtype.numpy).reshape(self.shape)
        repeats = np.repeat(self.stored[-1:], self.size - len(self.stored))
        return np.concatenate([self.stored, repeats]).reshape(self.shape)

    def blocks(self) -> Iterator[Array]:
        """The elements in order, in flat arrays whose size depends only on the dtype."""
        if isinstance(self.stored, Blob):
            for chunk in self.stored.chunks():
                yield np.frombuffer(chunk, self.dtype.numpy)
            return
        step = CHUNK_BYTES // self.dtype.numpy.itemsize
        for start in range(0, self.size, step):
            block = self.stored[start : start + step]
            missing = min(step, self.size - start) - len(block)
            yield np.concatenate([block, np.repeat(self.stored[-1:], missing)])

    def sha256(self) -> str:
        """Of the decoded bytes. Each string is preceded by its length, as a varint."""
        if isinstance(self.stored, Blob):
            return self.stored.sha256()
        if self.dtype.kind == "string":
            items = (item for block in self.blocks() for item in block)
            return sha256_of(wire.varint(len(item)) + item for item in items)
        return sha256_of(block.tobytes() for block in self.blocks())

    def same_value(self, other: "Tensor") -> bool:
        """Bit for bit, whatever the encodings. Opaque tensors are never known to be the same."""
        if (self.dtype, self.shape) != (other.dtype, other.shape) or self.dtype.kind == "opaque":
            return False
        if isinstance(self.stored, Blob) and isinstance(other.stored, Blob):
            return self.stored.same_bytes(other.stored)
        # Past what either stores, both only repeat their last element.
        remaining = max(self._stored_count(), other._stored_count())
        for block, other_block in zip(self.blocks(), other.blocks(), strict=True):
            if remaining <= 0:
                break
            remaining -= len(block)
            if self.dtype.kind == "string":
                if block.tolist() != other_block.tolist():
                    return False
            elif block.tobytes() != other_block.tobytes():
                return False
        return True

    def _stored_count(self) -> int:
        return self.size if isinstance(self.stored, Blob) else len(self.stored)

    def encode(self) -> tuple[Message, Blob | None]:
        """The canonical TensorProto, and its `tensor_content` apart from it where that is large."""
        message = message_class("TensorProto")(dtype=self.dtype.enum)
        message.tensor_shape.SetInParent()
        for size in self.shape:
            message.tensor_shape.dim.add(size=size)
        if self.dtype.kind == "string":
            message.string_val.extend(self.array().flat)
            return message, None
        content = self.stored if isinstance(self.stored, Blob) else Blob.of(self.array().tobytes())
        if content.size >= wire.LARGE_BYTES:
            return message, content
        message.tensor_content = content.read()
        return message, None


def decode(message: Message, content: Blob | None = None) -> Tensor:
    """Decode a TensorProto. `content` is its `tensor_content`, where that is held apart."""
    # The shape is asked first, because serialising copies every value.
    may_be_tiny = content is None and math.prod(_shape(message)) <= TINY_BYTES
    if may_be_tiny and len(data := message.SerializeToString()) <= TINY_BYTES:
        return _decode_tiny(data)
    return _decode(message, content)


@lru_cache(TINY_TENSORS_KEPT)
def _decode_tiny(data: bytes) -> Tensor:
    tensor = _decode(message_class("TensorProto").FromString(data), None)
    if not isinstance(tensor.stored, Blob):
        tensor.stored.flags.writeable = False
    return tensor


def _decode(message: Message, content: Blob | None) -> Tensor:
    dtype = dtype_of(message.dtype)
    shape = _shape(message)
    if any(size < 0 for size in shape):
        raise ModelError(f"its shape {list(shape)} has an unknown dim")
    size = math.prod(shape)
    if size >= 2**63:
        raise ModelError(f"its shape {list(shape)} has more elements than TensorFlow can count")
    if dtype.kind == "opaque":
        return Tensor(dtype, shape, np.empty(0, object))
    warnings = []
    if unknown_rank := message.tensor_shape.unknown_rank:
        warnings.append("Its shape has unknown rank, which TensorFlow reads as a scalar.")
    typed = {field.name for field, _ in message.ListFields()} & _TYPED_FIELDS
    content = content or Blob.of(message.tensor_content)
    stored: Blob | Array
    if size == 0:
        stored, canonical = np.empty(0, dtype.numpy), not (content.size or typed)
    elif content.size:
        stored = _from_content(dtype, size, content)
        canonical = not typed and dtype.kind != "string"
    else:
        stored = _from_typed_field(message, dtype, warnings)
        canonical = typed == {"string_val"} and len(stored) == size
        if stray := sorted(typed - {dtype.field}):
            warnings.append(f"Its values in {stray[0]} are ignored: {dtype} uses {dtype.field}.")
        if len(stored) > size:
            warnings.append(f"It stores {len(stored)} values, and only the first {size} count.")
            stored = stored[:size]
        elif not len(stored):
            stored = np.array([b"" if dtype.kind == "string" else 0]).astype(dtype.numpy)
    return Tensor(dtype, shape, stored, canonical and not unknown_rank, tuple(warnings))


def _shape(message: Message) -> tuple[int, ...]:
    return tuple(dim.size for dim in message.tensor_shape.dim)


def _from_content(dtype: DType, size: int, content: Blob) -> Blob | Array:
    if dtype.kind == "string":
        return _strings(content.read(), size)
    expected = size * dtype.numpy.itemsize
    if content.size != expected:
        raise ModelError(f"its content has {content.size} bytes, and its shape needs {expected}")
    if dtype.kind == "bool" and any(chunk.translate(None, b"\0\1") for chunk in content.chunks()):
        raise ModelError("its content has a bool byte that is neither 0 nor 1")
    return content


def _strings(content: bytes, count: int) -> Array:
    """All the lengths come first, as varints, and then all the bytes."""
    lengths, at = [], 0
    try:
        for _ in range(count):
            length, at = wire.read_varint(content, at)
            lengths.append(length)
    except IndexError:
        raise ModelError(f"its content ends before the lengths of {count} strings") from None
    if at + sum(lengths) != len(content):
        raise ModelError("its content does not have the length that its strings need")
    bounds = pairwise(accumulate(lengths, initial=at))
    return np.array([content[start:end] for start, end in bounds], object)


def _from_typed_field(message: Message, dtype: DType, warnings: list[str]) -> Array:
    values = getattr(message, dtype.field)
    if dtype.field in _FIXED_WIDTH_FIELDS:
        # From the packed bytes, because a trip through Python's float changes NaN payloads.
        packed = wire.children(
            Blob.of(message.SerializeToString()), _FIXED_WIDTH_FIELDS[dtype.field]
        )
        data = b"".join(each.read() for each in packed)
        return np.frombuffer(data, dtype.numpy, len(data) // dtype.numpy.itemsize)
    if dtype.field == "float8_val":
        return np.frombuffer(values, dtype.numpy)
    if dtype.field not in ("int_val", "half_val"):
        return np.array(list(values), dtype.numpy)
    wide = np.array(list(values), np.int32)
    # TensorFlow keeps the low bytes whole, even for a type of fewer than eight bits.
    bits = wide.astype(f"<u{dtype.numpy.itemsize}")
    narrow = bits if dtype.field == "half_val" else bits.view(dtype.numpy)
    if (wrapped := np.flatnonzero(narrow.astype(np.int32) != wide)).size:
        first = wrapped[0]
        warnings.append(f"Its value {wide[first]} does not fit, and wraps to {narrow[first]}.")
    return bits.view(dtype.numpy)
