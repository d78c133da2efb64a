"""One entry of the journal, which is one row of the audit log's `changes` table."""

from dataclasses import dataclass
from typing import Literal

Action = Literal["added", "removed", "modified", "declined", "warning"]


@dataclass(slots=True, kw_only=True)
class Change:
    """What a rewrite did, declined to do, or warns of. Fields are the log's columns."""

    rewrite: str
    rewrite_version: str
    action: Action
    function: str | None = None
    node: str | None = None
    op_before: str | None = None
    op_after: str | None = None
    fields: list[str] | None = None
    inputs_before: list[str] | None = None
    inputs_after: list[str] | None = None
    dtype_before: str | None = None
    dtype_after: str | None = None
    shape_before: list[int] | None = None
    shape_after: list[int] | None = None
    value_before: str | None = None
    value_after: str | None = None
    tensor_sha256_before: str | None = None
    tensor_sha256_after: str | None = None
    min_before: float | None = None
    min_after: float | None = None
    max_before: float | None = None
    max_after: float | None = None
    mean_before: float | None = None
    mean_after: float | None = None
    reason: str
    origins: list[str] | None = None
    patch: bytes | None = None
