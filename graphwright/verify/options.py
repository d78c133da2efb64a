"""A recipe's `verify` section."""

from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from graphwright.data.budget import Budget
from graphwright.data.spec import Feed, Finite

FloatName = Literal["float16", "bfloat16", "float32", "float64"]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Tolerance(_Section):
    """Two elements agree within `rtol * |source's| + atol * (its tensor's largest magnitude)`."""

    rtol: Finite | None = Field(None, ge=0, description="Relative to the element.")
    atol: Finite | None = Field(None, ge=0, description="Relative to the tensor's largest element.")


class VerifyOptions(_Section):
    """How an output is checked against its source."""

    # Raise it when verification gets stricter, so that the next run checks every output again.
    version: ClassVar[str] = "2"

    mode: Literal["auto", "required", "off"] = Field(
        "required", description="`auto` also publishes an exact output that cannot be checked."
    )
    reject_live_training: bool = Field(
        False, description="Reject an output that still runs a random op or a training batch norm."
    )
    feeds: dict[str, Feed] = Field({}, description="By node name, tensor name or signature key.")
    samples: str | None = Field(
        None, description="An .npz file of real inputs, and perhaps their labels."
    )
    tolerances: dict[FloatName, Tolerance] = Field({}, description="In place of the defaults.")
    budget: Budget | None = Field(
        None, description="How much accuracy a lossy step, such as compress, may cost."
    )
    min_accuracy: Finite | None = Field(
        None, gt=0, le=1, description="The least accuracy on the labelled samples."
    )
    max_regression: Finite = Field(
        0.05, ge=0, le=1, description="How far accuracy may fall below the live output's."
    )
    timeout_seconds: Finite = Field(
        120, gt=0, description="For loading a model, or for running it on one batch."
    )
    memory_mib: int | None = Field(
        None, gt=0, description="For the process that runs a graph. By default it follows the size."
    )

    @field_validator("mode", mode="before")
    @classmethod
    def _off_is_a_word(cls, mode: Any) -> Any:
        return "off" if mode is False else mode  # YAML 1.1 reads a bare `off` as false.
