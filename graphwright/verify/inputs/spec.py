"""One input of a graph, and the ways in which it might be filled."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphwright.graph.attrs import Dims
from graphwright.graph.dtypes import Array, DType
from graphwright.runtime.program import Feeds
from graphwright.verify.inputs.makers import Maker, Shape


class Form(NamedTuple):
    """A choice for one input: its shape, and which of its makers fills it."""

    shape: Shape
    maker: int = 0


@dataclass(frozen=True)
class InputSpec:
    """`names` are all that users may call it, and the first is the key of its feeds.

    The makers are alternatives, of which the first that works is used. For a setting, such as a
    flag or a rate, each is worth a trial of its own.
    """

    names: tuple[str, ...]
    dtype: DType
    dims: Dims
    makers: tuple[Maker, ...]
    is_setting: bool = False

    @property
    def name(self) -> str:
        return self.names[0]


Forms = tuple[Form, ...]


def make_feeds(inputs: Sequence[InputSpec], forms: Forms, style: int, seed: Sequence[int]) -> Feeds:
    feeds = {}
    for each, form in zip(inputs, forms, strict=True):
        generator = np.random.default_rng([*seed, zlib.crc32(each.name.encode())])
        values = each.makers[form.maker](generator, form.shape, style)
        if values is not None:
            feeds[each.name] = np.array(values).astype(each.dtype.numpy)
    return feeds


def element_count(forms: Forms) -> int:
    return sum(math.prod(form.shape) for form in forms)


def described(feeds: Feeds, limit: int = 4) -> str:
    """Such as `x [2, 3], is_training=False`."""
    parts = [f"{name}{_described(value)}" for name, value in feeds.items()]
    return ", ".join(parts[:limit] + ["..."] * (len(parts) > limit))


def _described(value: Array) -> str:
    if value.ndim or value.dtype == object:
        return f" {list(value.shape)}"
    item = value.item()
    return f"={item:.3g}" if isinstance(item, float) else f"={item}"
