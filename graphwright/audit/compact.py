"""Merges each day's small files into one, sorted by model.

The merged file appears all at once and names the files that it replaces, so readers skip those
from that moment. They are deleted afterwards, by this compaction or by the next.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa

from graphwright.audit import keys
from graphwright.audit.listing import Partition, list_table, retrying
from graphwright.audit.log import AuditLog
from graphwright.audit.parquet import (
    GROUP_ROWS,
    arrow_schema,
    conform,
    decode_in_batches,
    write_merged,
)
from graphwright.audit.queries import open_database
from graphwright.audit.schema import TABLES
from graphwright.errors import StorageError
from graphwright.storage.scratch import scratch_folder, sweep_scratch
from graphwright.storage.store import ABSENT, ConflictError, Store

_ORDER = "model, repository, finished_at, result_id"
# DuckDB spills the rest of a sort to disk.
_SORT_MEMORY = "256MiB"


@dataclass(frozen=True)
class Compacted:
    """How many Parquet files the log had, and has."""

    files_before: int
    files_after: int


def compact(log: AuditLog) -> Compacted:
    """Safe beside readers, writers and other compactions, and if killed at any point."""
    sweep_scratch()
    log.store.sweep()
    log.recover()
    before = _count_files(log.store)
    for table in TABLES:
        _compact_table(log.store, table)
    return Compacted(before, _count_files(log.store))


def _count_files(store: Store) -> int:
    return sum(each.key.endswith(".parquet") for name in TABLES for each in store.list(f"{name}/"))


def _compact_table(store: Store, table: str) -> None:
    def merge_days() -> None:
        for day in list_table(store, table):
            if day.small:
                _merge(store, table, day)

    retrying(store, merge_days)
    # Only the newest merged file says what may go, and it need not be the one just written.
    for day in retrying(store, lambda: list_table(store, table)):
        store.delete(entry.key for entry in day.replaced)


def _merge(store: Store, table: str, day: Partition) -> None:
    generation = keys.merged_generation(day.merged.key) if day.merged else 0
    absorbed = day.absorbed | {keys.name_of(entry.key) for entry in day.small}
    with scratch_folder() as scratch:
        merged = scratch / "merged.parquet"
        try:
            write_merged(table, merged, _sorted_rows(store, table, day, scratch), absorbed)
        except (OSError, duckdb.Error) as error:
            raise StorageError(f"{merged}: cannot write: {error}") from error
        # If another compaction took this generation, what it left out waits for the next.
        with suppress(ConflictError):
            store.put(keys.merged_key(day.folder, generation + 1), merged, expect=ABSENT, move=True)


def _sorted_rows(store: Store, table: str, day: Partition, scratch: Path) -> Iterator[pa.Table]:
    # DuckDB would not check the pages' checksums, or name the file at fault, so Arrow reads them.
    unsorted = scratch / "unsorted.arrows"
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(str(unsorted), arrow_schema(table), options=options) as writer:
        for rows in decode_in_batches(store, table, day.live, losslessly=True):
            writer.write_table(rows)
    order = f"{_ORDER}, seq" if table == "changes" else _ORDER
    with open_database(scratch, memory_limit=_SORT_MEMORY, threads=1) as database:
        rows = database.from_arrow(pa.ipc.open_stream(str(unsorted))).order(order)
        for batch in rows.to_arrow_reader(GROUP_ROWS):
            yield conform(table, pa.table(batch))
