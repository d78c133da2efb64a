"""The codec against `tf.io.parse_tensor`, which follows the rules of the C++ runtime."""

import math
import random

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

from graphwright.errors import ModelError
from graphwright.graph.blob import Blob
from graphwright.graph.dtypes import DTYPES
from graphwright.graph.schema import message_class
from graphwright.graph.tensor import Tensor, decode

READABLE = [dtype for dtype in DTYPES.values() if dtype.kind != "opaque"]
SHAPES = [[], [1], [4], [2, 3], [2, 0, 3], [0], [1, 2, 1, 2]]
_FIELD_TYPES = {
    "float_val": (5, "<f4"),
    "double_val": (6, "<f8"),
    "scomplex_val": (9, "<c8"),
    "dcomplex_val": (12, "<c16"),
}
_RANGES = {
    "int64_val": (-(2**63), 2**63),
    "uint32_val": (0, 2**32),
    "uint64_val": (0, 2**64),
    "bool_val": (0, 2),
}


def ours(serialised):
    return decode(message_class("TensorProto").FromString(serialised))


def theirs(serialised, dtype):
    """The shape, and the bytes or strings, as TensorFlow writes them again. None if it refuses."""
    try:
        tensor = tf.io.parse_tensor(serialised, tf.as_dtype(dtype.enum))
    except tf.errors.InvalidArgumentError:
        return None
    return flat(np.asarray(tensor.numpy(), object if dtype.kind == "string" else None))


def flat(array):
    return array.shape, array.ravel().tolist() if array.dtype == object else array.tobytes()


def strings(chance, count):
    return [chance.randbytes(chance.choice([0, 1, 3, 200])) for _ in range(count)]


def typed_values(chance, field, count):
    """As serialised fields. Floats are random bits, so NaN payloads come up."""
    if field in _FIELD_TYPES:
        number, kind = _FIELD_TYPES[field]
        width = np.dtype(kind).itemsize
        nan = b"\x01" * (width - 2) + b"\xf0\x7f" if width > 4 else b"\x01\x00\x80\x7f"
        data = b"".join(chance.choice([nan, chance.randbytes(width)]) for _ in range(count))
        return bytes([number << 3 | 2]) + _varint(len(data)) + data
    if field == "float8_val":
        values = chance.randbytes(count)
    elif field == "string_val":
        values = strings(chance, count)
    else:
        low, high = _RANGES.get(field) or chance.choice([(-(2**31), 2**31), (0, 2), (-300, 300)])
        values = [chance.randrange(low, high) for _ in range(count)]
    return TensorProto(**{field: values}).SerializeToString()


def _varint(number):
    return bytes([number] if number < 128 else [number & 127 | 128, number >> 7])


def content(chance, dtype, count):
    if dtype.kind == "string":
        items = strings(chance, count)
        return b"".join([*(_varint(len(item)) for item in items), *items])
    if dtype.kind == "bool":
        return bytes(chance.choices([0, 1, 2], [10, 10, 1], k=count))
    return chance.randbytes(count * dtype.numpy.itemsize)


def any_encoding(chance, dtype):
    shape = chance.choice(SHAPES)
    size = math.prod(shape)
    header = TensorProto(dtype=dtype.enum, tensor_shape=tf.TensorShape(shape).as_proto())
    if chance.random() < 0.4:
        count = chance.choice([size, size, size, size + 1, max(size - 1, 0)])
        header.tensor_content = content(chance, dtype, count)
    field = dtype.field if chance.random() < 0.85 else chance.choice(READABLE).field
    count = chance.choice([0, 1, 2, size, size + 2])
    return header.SerializeToString() + typed_values(chance, field, count)


@pytest.mark.parametrize("dtype", READABLE, ids=str)
def test_any_encoding_decodes_as_in_tensorflow_and_encodes_to_the_same_value(dtype):
    chance, refused = random.Random(dtype.enum), 0
    for _ in range(150):
        serialised = any_encoding(chance, dtype)
        expected = theirs(serialised, dtype)
        if expected is None:
            refused += 1
            with pytest.raises(ModelError):
                ours(serialised)
            continue
        tensor = ours(serialised)
        assert flat(tensor.array()) == expected, TensorProto.FromString(serialised)
        encoded = tensor.encode()[0].SerializeToString()
        assert theirs(encoded, dtype) == expected
        again = ours(encoded)
        assert again.canonical
        assert again.same_value(tensor)
        assert again.sha256() == tensor.sha256()
    assert 0 < refused < 75


def repeated(value, size):
    stored = tf.make_tensor_proto(value)
    stored.tensor_shape.dim.add(size=size)
    return ours(stored.SerializeToString())


def test_repeats_are_compared_without_being_expanded():
    assert repeated(1.0, 2**50).same_value(repeated(1.0, 2**50))
    assert not repeated(0.0, 2**50).same_value(repeated(-0.0, 2**50))
    with pytest.raises(ModelError, match="past the limit of 2 GiB"):
        repeated(1.0, 2**50).array()


def test_a_difference_in_the_last_block_is_seen():
    values = np.ones(600_000, np.float32)
    assert Tensor.of(values).same_value(repeated(1.0, len(values)))
    values[-1] = 2
    assert not Tensor.of(values.copy()).same_value(repeated(1.0, len(values)))


def test_large_content_is_not_read_to_be_decoded():
    message = message_class("TensorProto")(dtype=1, tensor_shape={"dim": [{"size": 5000}]})
    tensor = decode(message, Blob.absent("0" * 64, 20000))
    assert (tensor.shape, tensor.nbytes, tensor.canonical) == ((5000,), 20000, True)
