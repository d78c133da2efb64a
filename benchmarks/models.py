"""Generates dense models of any size, without TensorFlow and without holding them in memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from graphwright.graph.dtypes import Array, dtype_for
from graphwright.graph.schema import message_class

_FLOAT32 = {"type": 1}


def dense_model(
    layers: int, width: int, *, seed: int = 0, bcq_every: int | None = None
) -> Iterator[bytes]:
    """The pieces of a GraphDef, which concatenate: four nodes a layer, and three more.

    Each bias is stored as one value, for `const_import` to spell out, and `gain` is there to be
    frozen. Every `bcq_every`th weight has a bundle, which adds six nodes.
    """
    random, last = np.random.default_rng(seed), "x"
    yield _node("x", "Placeholder", dtype=_FLOAT32, shape={"shape": _shape(-1, width)})
    for layer in range(layers):
        weights, bias, product = (f"{layer}/{name}" for name in ("weights", "bias", "product"))
        values = random.standard_normal((width, width), np.float32) * np.float32(width**-0.5)
        yield _const(weights, values)
        if bcq_every and layer % bcq_every == 0:
            yield from _bundle(weights, width, random)
        tensor = {"dtype": 1, "tensor_shape": _shape(width), "float_val": [0.1]}
        yield _node(bias, "Const", dtype=_FLOAT32, value={"tensor": tensor})
        yield _node(product, "MatMul", last, weights, T=_FLOAT32)
        yield _node(last := f"{layer}/sum", "BiasAdd", product, bias, T=_FLOAT32)
    yield _node("gain", "Placeholder", dtype=_FLOAT32, shape={"shape": _shape()})
    yield _node("y", "Mul", last, "gain", T=_FLOAT32)


def write(path: Path, pieces: Iterator[bytes]) -> Path:
    with path.open("wb") as file:
        file.writelines(pieces)
    return path


def _bundle(weights: str, width: int, random: np.random.Generator) -> Iterator[bytes]:
    kinds = {
        "do_w_x": np.array([False]),
        "alpha": random.random(width, np.float32),
        "packed_binary_code": random.integers(2**31, size=(width, -(-width // 32)), dtype=np.int32),
        "number_of_clusters": np.array([1], np.int32),
        "size_of_clusters": np.array([width], np.int32),
        "qbits_of_clusters": np.array([1], np.int32),
    }
    return (_const(f"{weights}/bcqinfo_{kind}", value) for kind, value in kinds.items())


def _const(name: str, value: Array) -> bytes:
    dtype, shape = dtype_for(value).enum, _shape(*value.shape)
    tensor = {"dtype": dtype, "tensor_shape": shape, "tensor_content": value.tobytes()}
    return _node(name, "Const", dtype={"type": dtype}, value={"tensor": tensor})


def _shape(*sizes: int) -> object:
    return {"dim": [{"size": size} for size in sizes]}


def _node(name: str, op: str, *inputs: str, **attrs: object) -> bytes:
    graph = message_class("GraphDef")(
        node=[{"name": name, "op": op, "input": inputs, "attr": attrs}]
    )
    return bytes(graph.SerializeToString(deterministic=True))
