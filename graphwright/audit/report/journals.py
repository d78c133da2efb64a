"""Each model's changes in the compact form that the page's script reads."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from graphwright.audit.change_files import ChangeFiles

# A page with this many is about 20 MiB.
MOST_CHANGES = 200_000

_COLUMNS = (
    *("rewrite", "action", "function", "node", "fields", "reason", "origins"),
    *(
        f"{name}_{side}"
        for name in ("op", "inputs", "dtype", "shape", "value")
        for side in ("before", "after")
    ),
)


@dataclass(frozen=True)
class Journal:
    """`counts` is by rewrite and action, and covers the rows that `packed` leaves out."""

    counts: dict[tuple[str, str], int]
    first_warning: str
    packed: dict[str, Any]


def read_journals(files: ChangeFiles, results: pa.Table) -> dict[str, Journal]:
    """By result id. If there are too many changes, the longest journals are the ones cut."""
    most = _fair_share([count or 0 for count in results["change_count"].to_pylist()], MOST_CHANGES)
    return {key: _digest(rows, most) for key, rows in files.journals(results, _COLUMNS)}


def _digest(rows: pa.Table, most: int) -> Journal:
    kinds = defaultdict(list)
    pairs = zip(rows["rewrite"].to_pylist(), rows["action"].to_pylist(), strict=True)
    for index, kind in enumerate(pairs):
        kinds[kind].append(index)
    counts = {kind: len(indices) for kind, indices in kinds.items()}
    warnings = [indices[0] for (_, action), indices in kinds.items() if action == "warning"]
    first = [rows[name][warnings[0]].as_py() for name in ("node", "reason")] if warnings else []
    shown = rows
    if len(rows) > most:
        # The first rows of each kind, so that a rare one is never crowded out.
        share = _fair_share(counts.values(), most)
        shown = rows.take(sorted(index for each in kinds.values() for index in each[:share]))
    packed = {"total": len(rows), "shown": len(shown), "columns": _pack(shown)}
    return Journal(counts, ": ".join(filter(None, first)), packed)


def _pack(rows: pa.Table) -> dict[str, Any]:
    """Each column as its distinct values and, for each row, an index into them."""
    columns = {}
    for name in _COLUMNS:
        if rows[name].null_count == len(rows):
            continue
        cells = rows[name].to_pylist()
        if pa.types.is_list(rows[name].type):
            cells = [cell if cell is None else tuple(cell) for cell in cells]
        distinct: dict[Any, int] = {}
        indices = [distinct.setdefault(cell, len(distinct)) for cell in cells]
        columns[name] = [list(distinct), indices]
    return columns


def _fair_share(sizes: Collection[int], budget: int) -> int:
    """The highest limit on each size that keeps their sum within the budget, and at least 1."""
    for done, size in enumerate(sorted(sizes)):
        share = budget // (len(sizes) - done)
        if size > share:
            return max(share, 1)
        budget -= size
    return max(budget, 1, *sizes)
