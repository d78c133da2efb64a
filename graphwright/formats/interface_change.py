"""How a recipe changed what callers feed and fetch, for the files that name those tensors."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from graphwright.graph.attrs import Dims

Side = Literal["input", "output"]
SIDES: tuple[Side, ...] = ("input", "output")


class Fate(NamedTuple):
    """What became of one tensor: its name now, or None if it has gone, and its shape if new."""

    name: str | None
    dims: Dims = None
    is_new: bool = False


Fates = dict[tuple[Side, str], Fate]


@dataclass(frozen=True)
class InterfaceChange:
    """For each of the source's signatures, the tensors that changed, or None if it has gone.

    A graph with no signature counts as having the default one, whose keys are node names.
    """

    signatures: dict[str, Fates | None]

    def __bool__(self) -> bool:
        return any(fates != {} for fates in self.signatures.values())

    def __str__(self) -> str:
        parts = []
        for key, fates in self.signatures.items():
            parts += [f"the signature {key!r} has gone"] if fates is None else []
            for (side, name), fate in (fates or {}).items():
                what = ["is new"] if fate.is_new else []
                what += [] if fate.name == name else [f"is now {fate.name!r}"]
                what += [] if fate.dims is None else [f"has the shape {list(fate.dims)}"]
                parts.append(
                    f"the {side} {name!r} {' and '.join(what) if fate.name else 'has gone'}"
                )
        return ", ".join(dict.fromkeys(parts))


def fits(dims: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    return len(dims) == len(wanted) and all(b in (a, -1) for a, b in zip(dims, wanted, strict=True))
