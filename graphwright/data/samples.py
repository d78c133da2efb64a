"""The real inputs that a user gives in an .npz file."""

import math
from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from graphwright.data.spec import InputSpec, cast
from graphwright.errors import ConfigError, UnverifiedError
from graphwright.graph.dtypes import Array
from graphwright.runtime.program import Feeds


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
            columns[each.name] = _rows(cast(arrays[key], each, "verify.samples"), each)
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
