"""Turns a value as the user wrote it into a tensor of a placeholder's dtype and shape."""

import math
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from graphwright.graph.attrs import Dims
from graphwright.graph.dtypes import Array, DType
from graphwright.graph.tensor import MAX_TENSOR_BYTES, Tensor
from graphwright.rewrites.freeze.elements import Element, from_array, from_literals
from graphwright.rewrites.freeze.text import MAX_RANK, StatedPlaceholder, parse_list

GivenValue = Element | list[Any]


def array_file(value: GivenValue) -> Path | None:
    return Path(value) if isinstance(value, str) and value.endswith(".npy") else None


def plain_value(value: object, depth: int = 0) -> GivenValue:
    """The value in built-in types that JSON can hold. It has no NaN, so that becomes text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple) and depth < MAX_RANK:
        return [plain_value(item, depth + 1) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    for kind in (bool, int, str):
        if isinstance(value, kind):
            return kind(value)
    raise ValueError(f"{value!r} is not a bool, a number, text, a list or a .npy file")


def tensor_for(
    value: GivenValue, target: StatedPlaceholder, dtype: DType, dims: Dims, *, fill: bool
) -> Tensor:
    """Raises ValueError unless the value suits a placeholder of this dtype and shape."""
    if dtype.kind == "opaque":
        raise ValueError(f"a {dtype} tensor cannot be given a value")
    if target.dtype not in (None, dtype):
        raise ValueError(f"the stated type is {target.dtype}")
    if target.shape is not None:
        if not _fits(target.shape, dims):
            raise ValueError(f"the stated shape is {shape_text(target.shape)}")
        dims = tuple(map(max, target.shape, dims or target.shape))
    array = _array(value, dtype, dims)
    if _fits(array.shape, dims) or dims is None:
        return Tensor.of(array, dtype)
    if fill and array.ndim == 0 and -1 not in dims:
        return _filled(array, dtype, dims)
    # Model Optimizer flattens nested brackets. A list or a file says what shape it means.
    if array.ndim > 1 and (isinstance(value, list) or array_file(value)):
        raise ValueError(f"the value has shape {shape_text(array.shape)}")
    return Tensor.of(array.reshape(_solved(dims, array)), dtype)


def shape_text(dims: Dims) -> str:
    if dims is None:
        return "[...]"
    return f"[{','.join('?' if dim < 0 else str(dim) for dim in dims)}]"


def _fits(shape: tuple[int, ...], dims: Dims) -> bool:
    return dims is None or (
        len(shape) == len(dims)
        and all(a == b or -1 in (a, b) for a, b in zip(shape, dims, strict=True))
    )


def _array(value: GivenValue, dtype: DType, dims: Dims) -> Array:
    if path := array_file(value):
        try:
            with path.open("rb") as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
        except (OSError, ValueError, MemoryError, TokenError) as error:
            raise ValueError(f"cannot read {path}: {error}") from None
        return from_array(array, dtype)
    if isinstance(value, list):
        nested = np.array(value, object)
        elements = nested.reshape(-1).tolist()
        if any(isinstance(item, list) for item in elements):
            raise ValueError("the value's nested lists differ in length")
        return from_literals(elements, dtype).reshape(nested.shape)
    is_one_string = dtype.kind == "string" and dims == ()
    if isinstance(value, str) and value.lstrip().startswith("[") and not is_one_string:
        words, shape = parse_list(value)
        return from_literals(words, dtype).reshape(shape)
    return from_literals([value], dtype).reshape(())


def _filled(scalar: Array, dtype: DType, dims: tuple[int, ...]) -> Tensor:
    tensor = Tensor(dtype, dims, Tensor.of(scalar, dtype).array().reshape(1)[: math.prod(dims)])
    if tensor.nbytes >= MAX_TENSOR_BYTES:
        raise ValueError("filling it would pass the limit of 2 GiB")
    return tensor


def _solved(dims: tuple[int, ...], array: Array) -> tuple[int, ...]:
    unknown, known = dims.count(-1), math.prod(dim for dim in dims if dim != -1)
    if unknown > 1 or (unknown and not known):
        raise ValueError(
            "its unknown dims do not follow from the value; state the shape, as in name[2,3]"
        )
    if array.size % known if unknown else array.size != known:
        needed = f"a multiple of {known}" if unknown else known
        stated = " and a stated shape" if unknown else ""
        advice = "" if array.ndim else f"; `fill: true`{stated} would repeat it"
        raise ValueError(f"it needs {needed} values, not {array.size}{advice}")
    return tuple(array.size // known if dim == -1 else dim for dim in dims)
