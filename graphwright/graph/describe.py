"""The readable side of a change, derived from the bytes before and after it."""

import json
import math
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from graphwright.errors import ModelError
from graphwright.graph.change import Action
from graphwright.graph.dtypes import Array
from graphwright.graph.model import GRADIENTS_PART, Model
from graphwright.graph.node import Node
from graphwright.graph.patch import Patch
from graphwright.graph.schema import serialise
from graphwright.graph.tensor import MAX_TENSOR_BYTES, TINY_BYTES, TINY_TENSORS_KEPT, Tensor

Columns = dict[str, Any]
_MAX_LISTED_ELEMENTS = 64
_MAX_LISTED_BYTES = 1 << 16
_MAX_HASHED_REPEATS = 1 << 20


def apply_and_describe(model: Model, patch: Patch) -> Columns:
    """Apply a patch, and return the columns of `Change` that follow from it."""
    graph = model.graphs[patch.graph]
    if patch.kind == "node":
        nodes = graph.body(patch.function).nodes
        before = nodes.get(patch.key)
        patch.apply(model)
        columns = describe_nodes(before, nodes.get(patch.key))
        return {"function": patch.function, "node": patch.key, **columns}
    if patch.kind == "function":
        existed, part = patch.key in graph.functions, "library.function"
    elif patch.kind == "file":
        existed, part = patch.key in model.files, f"file/{patch.key}"
    elif patch.kind == "part":
        existed, part = patch.key in graph.parts or patch.key == GRADIENTS_PART, patch.key
    else:
        existed, part = True, "format"
    patch.apply(model)
    return {
        "action": _action(existed, patch.data is not None),
        "function": patch.key if patch.kind == "function" else None,
        "fields": [part],
    }


def _action(existed: bool, exists: bool) -> Action:
    return "added" if not existed else "modified" if exists else "removed"


def describe_nodes(before: Node | None, after: Node | None) -> Columns:
    fields = differing_fields(before, after) if before and after else None
    columns: Columns = {"action": _action(bool(before), bool(after)), "fields": fields}
    for side, node in (("before", before), ("after", after)):
        if node is None:
            continue
        columns[f"op_{side}"], columns[f"inputs_{side}"] = node.op, node.inputs
        if node.op == "Const":
            # A tensor that cannot be decoded is still recorded, by its patch alone.
            with suppress(ModelError):
                for key, value in describe_tensor(node, fields is None or "attr.value" in fields):
                    columns[f"{key}_{side}"] = value
    return columns


def differing_fields(before: Node, after: Node) -> list[str]:
    """Such as `["op", "attr.value"]`."""
    old, new = before.message(), after.message()
    fields = [key for key in ("op", "input", "device") if getattr(old, key) != getattr(new, key)]
    for key in sorted({*old.attr, *new.attr}):
        if (
            (key in old.attr) != (key in new.attr)
            or serialise(old.attr[key]) != serialise(new.attr[key])
            or (key == "value" and not before.same_payload(after))
        ):
            fields.append(f"attr.{key}")
    others = ("experimental_debug_info", "experimental_type")
    return fields + [key for key in others if getattr(old, key) != getattr(new, key)]


def describe_tensor(node: Node, with_values: bool) -> list[tuple[str, object]]:
    tensor = node.get_tensor()
    columns: list[tuple[str, object]] = [("dtype", tensor.dtype.name), ("shape", [*tensor.shape])]
    if not with_values or tensor.dtype.kind == "opaque":
        return columns
    if node.payload is not None and node.payload.is_absent:
        return [*columns, ("tensor_sha256", tensor.sha256())]
    many_strings = tensor.dtype.kind == "string" and tensor.size > _MAX_HASHED_REPEATS
    if tensor.nbytes > MAX_TENSOR_BYTES or many_strings:
        return columns
    is_tiny = node.payload is None and tensor.nbytes <= TINY_BYTES
    return columns + (_tiny_value_columns if is_tiny else _value_columns)(tensor)


def _value_columns(tensor: Tensor) -> list[tuple[str, object]]:
    columns: list[tuple[str, object]] = [
        ("value", value_json(tensor)),
        ("tensor_sha256", tensor.sha256()),
    ]
    if tensor.size and tensor.dtype.kind in ("bool", "int", "float"):
        columns += zip(("min", "max", "mean"), _range_and_mean(tensor), strict=True)
    return columns


_tiny_value_columns = lru_cache(TINY_TENSORS_KEPT)(_value_columns)


def _range_and_mean(tensor: Tensor) -> tuple[float, float, float]:
    low, high, total = math.inf, -math.inf, 0.0
    with np.errstate(all="ignore"):
        for block in tensor.blocks():
            wide = block.astype(np.float64)
            low, high = np.minimum(low, wide.min()), np.maximum(high, wide.max())
            total += wide.sum()
    return float(low), float(high), float(total / tensor.size)


def value_json(tensor: Tensor) -> str | None:
    """JSON text for a small tensor. JSON has no NaN or infinity, so those are strings."""
    too_many = math.prod(max(size, 1) for size in tensor.shape) > _MAX_LISTED_ELEMENTS
    if too_many or tensor.nbytes > _MAX_LISTED_BYTES or tensor.dtype.kind == "opaque":
        return "[]" if tensor.size == 0 else None
    return json.dumps(_plain(tensor.array(), tensor.dtype.kind), ensure_ascii=False)


def _plain(value: Array | Any, kind: str) -> object:
    if isinstance(value, np.ndarray):
        return [_plain(item, kind) for item in value] if value.ndim else _plain(value[()], kind)
    if kind == "string":
        return value.decode(errors="backslashreplace")
    if kind == "complex":
        return [_plain(value.real, "float"), _plain(value.imag, "float")]
    if kind == "float":
        # numpy prints the shortest text that gives the same float32 back.
        number = float(str(value)) if isinstance(value, np.floating) else float(value)
        return number if math.isfinite(number) else json.dumps(number)
    return bool(value) if kind == "bool" else int(value)
