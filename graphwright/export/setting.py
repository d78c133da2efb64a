"""How exactly an export stores its weights and computes, and the options that say so."""

from typing import ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, Field, model_validator

from graphwright.errors import counted
from graphwright.graph.narrowing import Narrow

Weights = Literal["float32", "float16", "int8"]
Activations = Literal["float32", "dynamic", "int8"]
Io = Literal["float32", "int8"]
Goal = Literal["smallest", "fastest"]


class Setting(NamedTuple):
    """`float_layers` are left as they are. Each is named by the source's node."""

    weights: Weights = "float32"
    activations: Activations = "float32"
    io: Io = "float32"
    float_layers: tuple[str, ...] = ()

    @property
    def is_lossy(self) -> bool:
        return self.weights != "float32"

    @property
    def can_keep_layers(self) -> bool:
        return self.weights == "int8" and self.io == "float32"

    @property
    def plain(self) -> "Setting":
        return self._replace(float_layers=())

    @property
    def severity(self) -> int:
        return SETTINGS.index(self.plain)

    def __str__(self) -> str:
        kept = len(self.float_layers)
        return SETTING_NAMES[self.plain] + f" with {counted(kept, 'layer')} in float" * bool(kept)


FLOAT = Setting()
DYNAMIC = Setting("int8", "dynamic")
INTEGER_ONLY = Setting("int8", "int8", "int8")
# The mildest comes first.
SETTING_NAMES = {
    FLOAT: "float32",
    Setting("float16"): "float16 weights",
    Setting("int8"): "int8 weights",
    DYNAMIC: "dynamic int8",
    Setting("int8", "int8"): "int8",
    INTEGER_ONLY: "integer-only int8",
}
SETTINGS = tuple(SETTING_NAMES)


class Precision(BaseModel):
    """A target's options for quantising."""

    title: ClassVar[str]
    # Each setting that the runtime has no place for, and why.
    lacked_settings: ClassVar[dict[Setting, str]] = {
        INTEGER_ONLY: "has no place for the scale of an integer input"
    }

    weights: Weights | None = Field(
        None,
        description="How weights are stored. "
        "Default: as the recipe's `compress` stores them, else float32.",
    )
    activations: Activations | None = Field(
        None,
        description="What the layers compute in. `dynamic` finds its int8 scales on each call, and "
        "`int8` takes them from the samples. Default: float32.",
    )
    io: Io = Field(
        "float32", description="With int8, inputs and outputs are integers and no float op remains."
    )
    choose: Goal | None = Field(
        None, description="Try what is left open, and publish the best that is inside the budget."
    )

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if not (fitting := self._fitting()):
            needs = "`io: int8` needs int8 activations and" if self.io == "int8" else ""
            raise ValueError(f"{needs or f'`activations: {self.activations}` needs'} int8 weights")
        if not self.settings():
            raise ValueError(f"{self.title} {self.lacked_settings[fitting[0]]}")
        return self

    @property
    def is_lossy(self) -> bool:
        return any(each.is_lossy for each in self.settings())

    def settings(self, compressed: Narrow | None = None) -> list[Setting]:
        """Those that `choose` tries, or else the one. `compressed` is the default for `weights`."""
        possible = [each for each in self._fitting() if each not in self.lacked_settings]
        if self.choose:
            return possible
        return [each for each in possible if each.weights == compressed][:1] or possible[:1]

    def _fitting(self) -> list[Setting]:
        activations = self.activations or (None if self.choose or self.io == "int8" else "float32")
        return [
            each
            for each in SETTINGS
            if self.weights in (None, each.weights) and activations in (None, each.activations)
            if self.io == each.io
        ]
