"""Seeded numbers and booleans. The style is a trial's number, and varies the range."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.random import Generator

from graphwright.graph.dtypes import Array, DType

Shape = tuple[int, ...]
STYLES = 4
# From this style on, floats are large enough that a sound model may overflow.
FIRST_WIDE_STYLE = 2
_FEW = 8


class Maker(Protocol):
    def __call__(self, generator: Generator, shape: Shape, style: int) -> Array | None:
        """The elements, in any numpy type that holds them. None leaves a default in force."""


@dataclass(frozen=True)
class Default:
    def __call__(self, generator: Generator, shape: Shape, style: int) -> None:
        return None


@dataclass(frozen=True, eq=False)
class Fixed:
    value: Array

    def __call__(self, generator: Generator, shape: Shape, style: int) -> Array:
        return np.broadcast_to(self.value, shape)


@dataclass(frozen=True)
class Between:
    """Uniform, with both ends included for whole numbers."""

    least: float
    greatest: float
    is_whole: bool

    def __call__(self, generator: Generator, shape: Shape, style: int) -> Array:
        if self.is_whole:
            return generator.integers(int(self.least), int(self.greatest), shape, endpoint=True)
        return generator.uniform(self.least, self.greatest, shape)


@dataclass(frozen=True)
class Floats:
    """Unit, normal, pixel and wide values. A few lone numbers are likelier to be a threshold or a
    scale, so they stay small, and inside 0 to 1 where a loop might depend on them."""

    dtype: DType
    near_loops: bool

    def __call__(self, generator: Generator, shape: Shape, style: int) -> Array:
        values = self._real(generator, shape, style)
        if self.dtype.kind == "complex":
            return values + 1j * self._real(generator, shape, style)
        return values

    def _real(self, generator: Generator, shape: Shape, style: int) -> Array:
        size, wide = np.prod(shape), 255 if self.dtype.numpy.itemsize > 2 else 16
        if size <= 4 and self.near_loops:
            return generator.uniform(0.4, 0.8, shape) / (8 if size > 1 and style == 1 else 1)
        if size == 1:
            least, greatest = ((0.3, 0.9), (-2, -0.1), (6, 9), (1, 3))[style]
            return generator.uniform(least, greatest, shape)
        if style % 2:
            return generator.normal(0, 1 if style == 1 else wide / 25, shape)
        return generator.uniform(0, 1 if style == 0 else wide, shape)


@dataclass(frozen=True)
class Integers:
    """Bits first, which suit masks and any index. A few numbers may be sizes, so stay small."""

    dtype: DType

    def __call__(self, generator: Generator, shape: Shape, style: int) -> Array:
        size = np.prod(shape)
        if size == 1:
            return np.full(shape, (1, 2, 3, 0)[style])
        if self.dtype.name == "uint8" and size > _FEW and style != STYLES - 1:
            return generator.integers(0, 256, shape)
        least = -8 if self.dtype.numpy.kind == "i" else 0
        ranges = ((0, 1), (1, 8), (least, 8), (0, 127 if size > _FEW else 4))
        return generator.integers(*ranges[style], shape, endpoint=True)


@dataclass(frozen=True)
class Indices:
    """Rows of a table. Those in `favoured`, such as rows that differ in the output, come first."""

    limit: int
    favoured: tuple[int, ...] = ()

    def __call__(self, generator: Generator, shape: Shape, style: int) -> Array:
        size = int(np.prod(shape))
        values = generator.choice(self.limit, size, replace=size > self.limit)
        if self.favoured and style % 2 == 0:
            values = np.where(np.arange(size) % 2, values, generator.choice(self.favoured, size))
        return values.reshape(shape)


@dataclass(frozen=True)
class Booleans:
    """A flag has this value. A mask has both, and each element flips with it."""

    flag: bool

    def __call__(self, generator: Generator, shape: Shape, style: int) -> Array:
        if np.prod(shape) == 1:
            return np.full(shape, self.flag)
        return np.asarray((generator.random(shape) < 0.5) ^ self.flag)
