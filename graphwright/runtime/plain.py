"""How the sandbox answers: with values alone, so that a model that takes it over gets no further.

The bytes are a pickle that names no class or function. Arrays, errors and graphwright's own
records travel as their fields, and are put together here.
"""

import io
import pickle
import sys
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from graphwright.errors import GraphwrightError


def dumps(value: object) -> bytes:
    buffer = io.BytesIO()
    _Writer(buffer, protocol=5).dump(value)
    return buffer.getvalue()


def loads(data: bytes) -> Any:
    try:
        return _Reader(io.BytesIO(data)).load()
    except Exception as error:
        raise GraphwrightError(f"the sandbox's answer is not plain data: {error}") from None


def _is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "graphwright"


def _is_error(kind: type) -> bool:
    return issubclass(kind, Exception) and (_is_ours(kind) or kind.__module__ == "builtins")


class _Writer(pickle.Pickler):
    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        kind = type(value)
        if isinstance(value, np.ndarray | np.generic):
            array: Any = np.asarray(value)
            # A quantised type comes from TensorFlow as a record with one field.
            array = array[array.dtype.names[0]] if array.dtype.names else array
            dtype = array.dtype.str if array.dtype.kind in "SU" else array.dtype.name
            data = array.ravel().tolist() if dtype == "object" else bytearray(array.tobytes())
            return "array", dtype, array.shape, data, isinstance(value, np.generic)
        if _is_error(kind):
            return "error", kind.__module__, kind.__name__, value.args
        if _is_ours(kind) and isinstance(value, tuple):
            return "tuple", kind.__module__, kind.__name__, tuple(value)
        if _is_ours(kind) and is_dataclass(kind):
            values = tuple(getattr(value, each.name) for each in fields(kind))
            return "record", kind.__module__, kind.__name__, values
        return None


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"it names {module}.{name}")

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] == "array":
            _, dtype, shape, data, is_scalar = saved
            if dtype.isidentifier() and dtype not in np.sctypeDict:
                import ml_dtypes  # noqa: F401  Teaches NumPy these names, and is slow to load.
            array = np.array(data, object) if dtype == "object" else np.frombuffer(data, dtype)
            return array.reshape(shape)[()] if is_scalar else array.reshape(shape)
        form, module, name, values = saved
        kind = vars(sys.modules[module])[name]
        if form == "error" and _is_error(kind):
            return kind(*values)
        if form == "tuple" and _is_ours(kind):
            return tuple.__new__(kind, values)
        if form == "record" and _is_ours(kind):
            record = object.__new__(kind)
            for each, value in zip(fields(kind), values, strict=True):
                object.__setattr__(record, each.name, value)
            return record
        return self.find_class(module, name)
