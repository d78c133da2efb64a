"""What the user gives: a recipe's `feeds`, and the arrays of its `samples` file."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from graphwright.errors import ConfigError
from graphwright.graph.dtypes import Array
from graphwright.runtime.program import Feeds
from graphwright.verify.inputs.makers import Between, Fixed, Maker
from graphwright.verify.inputs.spec import InputSpec
from graphwright.verify.options import Feed
from graphwright.verify.verdict import UnverifiedError


def with_feed(spec: InputSpec, feed: Feed) -> InputSpec:
    dims, makers = spec.dims, tuple[Maker, ...]()
    if feed.shape is not None:
        dims = feed.shape
    if feed.range is not None:
        least, greatest = feed.range
        if spec.dtype.kind in ("int", "bool"):
            least, greatest = _cast(np.array(feed.range), spec, "verify.feeds").tolist()
        elif spec.dtype.kind == "string":
            raise UnverifiedError(f"verify.feeds gives a range for {spec.name!r}, a string.")
        makers = (Between(least, greatest, spec.dtype.kind in ("int", "bool")),)
    elif feed.value is not None:
        try:
            value = _cast(np.array(feed.value), spec, "verify.feeds")
            if value.ndim and feed.shape is not None:
                value = value.reshape(feed.shape)
        except ValueError:
            raise UnverifiedError(
                f"verify.feeds gives {spec.name!r} a value that is not an array of its shape."
            ) from None
        dims, makers = value.shape if value.ndim else dims, (Fixed(value),)
    if makers:
        return replace(spec, dims=dims, makers=makers, is_setting=False)
    return replace(spec, dims=dims)


def load_samples(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {key: np.asarray(archive[key]) for key in archive.files}
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise ConfigError(f"verify.samples: not an .npz file of plain arrays: {error}") from None


def split_samples(arrays: dict[str, Array], inputs: Sequence[InputSpec]) -> list[Feeds]:
    """One set of feeds for each sample. An input that has only one value has it in them all."""
    columns = {}
    for each in inputs:
        if key := next((name for name in each.names if name in arrays), None):
            columns[each.name] = _rows(_cast(arrays[key], each, "verify.samples"), each)
    counts = {len(rows) for rows in columns.values()}
    if len(counts - {1}) > 1 or 0 in counts:
        sizes = ", ".join(f"{len(rows)} for {name!r}" for name, rows in columns.items())
        raise UnverifiedError(
            f"The arrays in verify.samples hold different numbers of samples: {sizes}."
        )
    return [
        {name: rows[index % len(rows)] for name, rows in columns.items()}
        for index in range(max(counts, default=0))
    ]


def _rows(array: Array, spec: InputSpec) -> list[Array]:
    """An array is one value, or values stacked on a new axis, or batches joined end to end."""
    dims = spec.dims

    def fits(shape: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
        return len(shape) == len(wanted) and all(
            size in (-1, found) for found, size in zip(shape, wanted, strict=True)
        )

    if dims is None or fits(array.shape, dims):
        return [array]
    if array.ndim and fits(array.shape[1:], dims):
        return [array[index, ...] for index in range(len(array))]
    if dims and fits(array.shape, (-1, *dims[1:])) and math.gcd(len(array), dims[0]) == dims[0]:
        return np.split(array, len(array) // dims[0]) if len(array) else []
    if dims and dims[0] in (-1, 1) and fits(array.shape, dims[1:]):
        return [array[np.newaxis]]
    raise UnverifiedError(
        f"verify.samples has the shape {list(array.shape)} for {spec.name!r}, "
        f"which takes {list(dims)}."
    )


def _cast(array: Array, spec: InputSpec, origin: str) -> Array:
    """Floats may round. No other value may change."""
    is_text = array.dtype.kind in "SU"
    if spec.dtype.kind == "string" and is_text:
        return (np.char.encode(array) if array.dtype.kind == "U" else array).astype(object)
    if spec.dtype.kind != "string" and array.dtype.kind in "biufc":
        with np.errstate(all="ignore"):
            cast = (array if spec.dtype.kind == "complex" else array.real).astype(spec.dtype.numpy)
        if spec.dtype.kind in ("float", "complex") or np.array_equal(cast, array):
            return cast
    raise UnverifiedError(f"{origin} has values for {spec.name!r} that are not {spec.dtype}.")
