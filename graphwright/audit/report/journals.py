"""Each model's changes in the compact form that the page's script reads."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import pyarrow as pa

from graphwright.audit.reader import ChangeFiles

# A page with this many is about 25 MB, which a browser still opens at once.
MOST_CHANGES = 200_000

_COLUMNS = (
    *("rewrite", "action", "function", "node", "fields", "reason", "origins"),
    *(
        f"{name}_{side}"
        for name in ("op", "inputs", "dtype", "shape", "value")
        for side in ("before", "after")
    ),
)


def pack_journals(files: ChangeFiles, results: pa.Table) -> dict[str, dict[str, Any]]:
    """By result id. If there are too many changes, the longest journals are the ones cut."""
    most = _fair_share([count or 0 for count in results["change_count"].to_pylist()], MOST_CHANGES)
    return {
        result_id: _pack(journal, most) for result_id, journal in files.journals(results, _COLUMNS)
    }


def _pack(journal: pa.Table, most: int) -> dict[str, Any]:
    """Each column as its distinct values and, for each row, an index into them."""
    shown = journal if len(journal) <= most else _sample(journal, most)
    columns = {}
    for name in _COLUMNS:
        if shown[name].null_count == len(shown):
            continue
        cells = shown[name].to_pylist()
        if pa.types.is_list(shown[name].type):
            cells = [cell if cell is None else tuple(cell) for cell in cells]
        distinct: dict[Any, int] = {}
        indices = [distinct.setdefault(cell, len(distinct)) for cell in cells]
        columns[name] = [list(distinct), indices]
    return {"total": len(journal), "shown": len(shown), "columns": columns}


def _sample(journal: pa.Table, most: int) -> pa.Table:
    """The first rows of each rewrite and action, so that a rare one is never crowded out."""
    groups = defaultdict(list)
    kinds = zip(journal["rewrite"].to_pylist(), journal["action"].to_pylist(), strict=True)
    for index, kind in enumerate(kinds):
        groups[kind].append(index)
    share = _fair_share(list(map(len, groups.values())), most)
    return journal.take(sorted(index for group in groups.values() for index in group[:share]))


def _fair_share(sizes: Collection[int], budget: int) -> int:
    """The highest limit on each size that keeps their sum within the budget, and at least 1."""
    for done, size in enumerate(sorted(sizes)):
        share = budget // (len(sizes) - done)
        if size > share:
            return max(share, 1)
        budget -= size
    return max(budget, 1, *sizes)
