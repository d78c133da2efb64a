"""Spares a short command the 0.3 s and 50 MiB of importing pandas.

Arrow looks for pandas once, at its first array, and imports it wherever it is installed.
"""

import sys

import pyarrow as pa


class _NoPandas:
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def start_arrow_without_pandas() -> None:
    """Only for a process of graphwright's own, which gives Arrow no pandas objects."""
    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(finder)
