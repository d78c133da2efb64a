"""Gives elements a placeholder's dtype. Floats are rounded to the nearest, and nothing else moves.

Whatever would be wrapped, truncated or guessed is a ValueError.
"""

import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from importlib import import_module
from typing import Any

import numpy as np

from graphwright.graph.dtypes import Array, DType

Element = bool | int | float | str

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = re.compile(r"[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)")
_LARGEST_EXACT_FLOAT = 2**53


def from_literals(elements: Sequence[Element], dtype: DType) -> Array:
    """A flat array, from what YAML or a command line gave."""
    if dtype.kind == "string":
        return np.array([_string(each) for each in elements], object)
    if dtype.kind == "bool":
        return np.array([_bool(each) for each in elements], bool)
    if dtype.kind == "int":
        return np.array([_integer(each, dtype) for each in elements], dtype.numpy)
    if dtype.kind == "complex":
        return _rounded(np.array([_complex(each, dtype) for each in elements], complex), dtype)
    return _rounded(np.array([_float(each, dtype) for each in elements], float), dtype)


def from_array(array: Array, dtype: DType) -> Array:
    """The same shape and values in another dtype."""
    kind = array.dtype.kind
    if dtype.kind == "string" and kind in "SU":
        return array.astype(object)
    accepted = {"string": "", "bool": "biuf", "complex": "iufc"}.get(dtype.kind, "iuf")
    if kind not in accepted:
        raise ValueError(f"an array of {array.dtype} cannot become {dtype}")
    if dtype.kind in ("float", "complex"):
        return _rounded(array, dtype)
    if kind == "f" and (broken := array[~np.isfinite(array) | (array != np.floor(array))]).size:
        raise ValueError(f"{broken[0]} is not a whole number")
    for extreme in (array.min(), array.max()) if array.size else ():
        from_literals([int(extreme)], dtype)
    return array.astype(dtype.numpy)


def _string(element: Element) -> bytes:
    if not isinstance(element, str):
        raise ValueError(f"{element} is not text; put it in quotes")
    return element.encode(errors="surrogateescape")


def _bool(element: Element) -> bool:
    text = str(element).strip().lower()
    if text in _TRUTH:
        return _TRUTH[text]
    number = _decimal(text)
    if number is None or number not in (0, 1):
        raise ValueError(f"{element!r} is not a bool: write true, false, 1 or 0")
    return bool(number)


def _decimal(text: str) -> Decimal | None:
    try:
        return Decimal(text) if _NUMBER.fullmatch(text) else None
    except InvalidOperation:  # The exponent is past even Decimal's range.
        return None


def _number(element: Element) -> Decimal:
    """Exact, where a float would lose the end of a 64-bit integer."""
    number = _decimal(str(element).strip().lower())
    if number is None:
        raise ValueError(f"{element!r} is not a number")
    return number


def _integer(element: Element, dtype: DType) -> int:
    number, limits = _number(element), _limits(dtype)
    if not number.is_finite() or number != number.to_integral_value():
        raise ValueError(f"{element} is not a whole number")
    if not int(limits.min) <= number <= int(limits.max):
        raise ValueError(f"{element} is outside {dtype}'s range, {limits.min} to {limits.max}")
    if isinstance(element, float) and abs(element) >= _LARGEST_EXACT_FLOAT:
        raise ValueError(f"{element} is too large to be exact as a float; write it as an integer")
    return int(number)


def _float(element: Element, dtype: DType) -> float:
    number = _number(element)
    nearest = float(number)
    if number.is_finite() and number and abs(nearest) in (0, np.inf):
        raise ValueError(f"{element} is outside {dtype}'s range")
    return nearest


def _complex(element: Element, dtype: DType) -> complex:
    if isinstance(element, str) and "j" in element:
        try:
            return complex(element)
        except ValueError:
            raise ValueError(f"{element!r} is not a number") from None
    return _float(element, dtype)


def _rounded(array: Array, dtype: DType) -> Array:
    if array.dtype == dtype.numpy:
        return array
    with np.errstate(all="ignore"):
        narrow = array.astype(dtype.numpy)
        back = narrow.astype(complex if dtype.kind == "complex" else float)
        lost = (np.isfinite(array) != np.isfinite(back)) | (np.isnan(array) != np.isnan(back))
        lost |= (array != 0) & (back == 0)
        # float4 has no infinity, and saturates instead.
        lost |= np.isfinite(back) & (np.abs(array.real) / 1.25 > float(_limits(dtype).max))
    if lost.any():
        raise ValueError(f"{array[lost][0]} is outside {dtype}'s range")
    return narrow


def _limits(dtype: DType) -> Any:
    # ml_dtypes is slow to load, so it is only asked about its own types.
    library = import_module("numpy" if np.issubdtype(dtype.numpy, np.number) else "ml_dtypes")
    return (library.iinfo if dtype.kind == "int" else library.finfo)(dtype.numpy)
