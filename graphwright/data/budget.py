"""How much a lossy step may cost on the samples. A recipe has a budget, and so may each export."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from graphwright.data.spec import Finite


class Budget(BaseModel):
    """How far a lossy step may move each output."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    max_error: Finite | None = Field(
        None, ge=0, description="The largest error, relative to the output's range."
    )
    agreement: Finite | None = Field(
        None, gt=0, le=1, description="The least share of argmaxes that must stay the same."
    )

    cosine: Finite | None = Field(
        None, gt=0, le=1, description="The least cosine similarity of any row, for embeddings."
    )
    accuracy_drop: Finite | None = Field(
        None, ge=0, lt=1, description="The most accuracy that may be lost on labelled samples."
    )
    allow_generated: bool = Field(
        False, description="With no samples, measure on generated inputs, which says little."
    )

    def limits(self) -> dict[str, float]:
        """By metric."""
        return self.model_dump(exclude={"allow_generated"}, exclude_none=True)

    @model_validator(mode="after")
    def _sets_a_limit(self) -> Self:
        if not self.limits():
            raise ValueError("give at least one of accuracy_drop, cosine, max_error and agreement")
        return self
