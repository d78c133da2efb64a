"""Model Optimizer's text for frozen values: `name[2,3]{i32}->[1 2 3 4 5 6],flag->False`.

Everything here raises ValueError, with a message that quotes the text at fault.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from graphwright.errors import did_you_mean
from graphwright.graph.dtypes import DTYPES, DType

MAX_RANK = 64  # numpy's limit.
_ARROW = "->"
_TYPES = {
    "f16": "float16",
    "f32": "float32",
    "f64": "float64",
    "i8": "int8",
    "i32": "int32",
    "i64": "int64",
    "u8": "uint8",
    "u32": "uint32",
    "u64": "uint64",
    "boolean": "bool",
}
_SHAPE, _TYPE = r"\[[^][{}]*\]", r"\{[^][{}]*\}"
_TARGET = re.compile(rf"([^][{{}}]+)(?:({_SHAPE})\s*({_TYPE})?|({_TYPE})\s*({_SHAPE})?)?")
_QUOTED = r"\"[^\"]*\"|'[^']*'"
_TOKEN = re.compile(rf"{_QUOTED}|[][,]|[^][,\s]+")
_PUNCTUATION = re.compile(rf"{_QUOTED}|[][,]|{_ARROW}")


class StatedPlaceholder(NamedTuple):
    """A placeholder's name, with the shape and type stated for it, if any."""

    name: str
    shape: tuple[int, ...] | None = None
    dtype: DType | None = None


def parse_target(text: str) -> StatedPlaceholder:
    match = _TARGET.fullmatch(text.strip())
    if match is None:
        raise ValueError(f"{text!r} is not of the form name[shape]{{type}}")
    shape, dtype = match[2] or match[5], match[3] or match[4]
    return StatedPlaceholder(
        match[1].strip(),
        _parse_shape(shape) if shape else None,
        _parse_type(dtype[1:-1].strip()) if dtype else None,
    )


def _parse_shape(text: str) -> tuple[int, ...]:
    dims = parse_list(text)[0]
    if len(dims) > MAX_RANK or not all(re.fullmatch(r"[0-9]{1,18}|-1|\?", dim) for dim in dims):
        raise ValueError(f"{text!r} is not a shape: each dim is a whole number, or ? if unknown")
    return tuple(-1 if dim == "?" else int(dim) for dim in dims)


def _parse_type(text: str) -> DType:
    dtype = DTYPES.get(_TYPES.get(text, text))
    if dtype is None:
        advice = did_you_mean(text, _TYPES) or f"; use one of {', '.join(_TYPES)}"
        raise ValueError(f"{text!r} is not a type{advice}")
    return dtype


def parse_flag(text: str) -> list[tuple[str, str]]:
    """The targets and values in `NAME=VALUE`, or in Model Optimizer's list."""
    target, equals, value = text.partition("=")
    if equals and _ARROW not in target:
        return [(target.strip(), value.strip())]
    return list(_items(text))


def _items(text: str) -> Iterator[tuple[str, str]]:
    start, depth, arrows = 0, 0, []
    for mark in _PUNCTUATION.finditer(f"{text},"):
        depth += (mark[0] == "[") - (mark[0] == "]")
        if depth < 0:
            break
        if mark[0] == _ARROW:
            arrows.append(mark.start())
        elif mark[0] == "," and not depth:
            item = text[start : mark.start()].strip()
            if len(arrows) > 1:
                raise ValueError(f"{item!r} has more than one {_ARROW}")
            value = text[arrows[0] + len(_ARROW) : mark.start()].strip() if arrows else ""
            if not value:
                raise ValueError(f"{item!r} has no value: write NAME=VALUE or NAME->VALUE")
            yield text[start : arrows[0]].strip(), value
            start, arrows = mark.end(), []
    if depth:
        raise ValueError(f"the brackets of {text!r} do not pair up")


def parse_list(text: str) -> tuple[list[str], tuple[int, ...]]:
    """The elements of `[[1 2], [3 4]]` in order, and the shape of their nesting.

    Uneven nesting is flattened. Quotes keep spaces, commas and brackets in an element.
    """
    elements: list[str] = []
    counts: list[int] = []  # Of the items so far in each open bracket.
    lengths: dict[int, set[int]] = {}
    element_depths: set[int] = set()
    previous = None
    for token in _TOKEN.findall(text):
        if not counts and (previous is not None or token != "["):
            raise ValueError(f"{text!r} has something outside its brackets")
        if token == "]":
            lengths.setdefault(len(counts), set()).add(counts[-1])
            counts.pop()
        elif token != ",":
            if counts:
                counts[-1] += 1
            if token == "[":
                counts.append(0)
            else:
                elements.append(token[1:-1] if re.fullmatch(_QUOTED, token) else token)
                element_depths.add(len(counts))
        elif previous in ("[", ","):
            raise ValueError(f"{text!r} has a comma with no element before it")
        previous = token
    if counts or not lengths:
        raise ValueError(f"the brackets of {text!r} do not pair up")
    rank = len(lengths)
    if rank > MAX_RANK or element_depths - {rank} or any(len(n) > 1 for n in lengths.values()):
        return elements, (len(elements),)
    return elements, tuple(lengths[depth].pop() for depth in sorted(lengths))
