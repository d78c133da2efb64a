"""Merges each day's small files into one, sorted by model.

The merged file appears all at once and names the files that it replaces, so readers skip those
from that moment. They are deleted afterwards, by this compaction or by the next.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphwright.audit import keys
from graphwright.audit.listing import Partition, list_table, retrying
from graphwright.audit.log import AuditLog
from graphwright.audit.parquet import (
    GROUP_ROWS,
    conform,
    open_file,
    read_footer,
    reading,
    unknown_columns,
    write_merged,
)
from graphwright.audit.schema import TABLES
from graphwright.errors import StorageError
from graphwright.storage.scratch import scratch_folder, sweep_scratch
from graphwright.storage.store import ABSENT, ConflictError, Store, in_parallel

_ORDER = ["model", "repository", "finished_at", "result_id"]
_BATCH_ROWS = 8 * GROUP_ROWS
_BATCH_BYTES = 64 << 20


@dataclass(frozen=True)
class Compacted:
    """How many Parquet files the log had, and has."""

    files_before: int
    files_after: int


@dataclass(frozen=True)
class _Source:
    uri: str
    path: Path


@dataclass
class _Extent:
    """Where one result's rows are, as row groups of the sources, and how much they hold."""

    groups: list[tuple[_Source, int]]
    rows: int = 0
    size: float = 0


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
        sources = in_parallel(
            lambda entry: _Source(store.uri(entry.key), store.fetch(entry, scratch)), day.live
        )
        merged = scratch / "merged.parquet"
        try:
            write_merged(table, merged, _sorted_batches(table, sources), absorbed)
        except OSError as error:
            raise StorageError(f"{merged}: cannot write: {error}") from error
        # If another compaction took this generation, what it left out waits for the next.
        with suppress(ConflictError):
            store.put(keys.merged_key(day.folder, generation + 1), merged, expect=ABSENT, move=True)


def _sorted_batches(table: str, sources: list[_Source]) -> Iterator[pa.Table]:
    """A day's rows in order, a few results at a time, since a day need not fit in memory."""
    batch: dict[str, _Extent] = {}
    rows, size = 0, 0.0
    for result_id, extent in _locate(table, sources):
        batch[result_id] = extent
        rows, size = rows + extent.rows, size + extent.size
        if rows >= _BATCH_ROWS or size >= _BATCH_BYTES:
            yield _read_sorted(table, batch)
            batch, rows, size = {}, 0, 0.0
    if batch:
        yield _read_sorted(table, batch)


def _locate(table: str, sources: list[_Source]) -> list[tuple[str, _Extent]]:
    """Each result's extent, in the merged file's order."""
    extents: dict[str, _Extent] = defaultdict(lambda: _Extent([]))
    places: dict[str, tuple[Any, ...]] = {}
    for source in sources:
        with reading(source.uri), open_file(source.path) as file:
            _require_known_columns(table, file, source.uri)
            for index in range(file.num_row_groups):
                names = file.read_row_group(index, _ORDER, use_threads=False)
                counted = pc.value_counts(names["result_id"])
                firsts = names.take(pc.index_in(counted.field(0), names["result_id"]))
                size = file.metadata.row_group(index).total_byte_size
                for row, count in zip(
                    firsts.to_pylist(), counted.field(1).to_pylist(), strict=True
                ):
                    places[row["result_id"]] = tuple(str(row[name] or "") for name in _ORDER)
                    extent = extents[row["result_id"]]
                    extent.groups.append((source, index))
                    extent.rows += count
                    extent.size += size * count / len(names)
    return sorted(extents.items(), key=lambda item: places[item[0]])


def _require_known_columns(table: str, file: pq.ParquetFile, uri: str) -> None:
    read_footer(file.metadata, uri)
    if unknown := unknown_columns(table, file.schema_arrow):
        raise StorageError(
            f"{uri} has columns that this release would drop ({', '.join(unknown)}); "
            "upgrade graphwright to compact it"
        )


def _read_sorted(table: str, batch: dict[str, _Extent]) -> pa.Table:
    wanted = pa.array(list(batch), pa.string())
    pieces = []
    for source, index in dict.fromkeys(each for extent in batch.values() for each in extent.groups):
        with (
            reading(source.uri),
            open_file(source.path) as file,
        ):
            rows = conform(table, file.read_row_group(index, use_threads=False))
        pieces.append(rows.filter(pc.is_in(rows["result_id"], wanted)))
    order = [*_ORDER, "seq"] if table == "changes" else _ORDER
    return pa.concat_tables(pieces).sort_by([(name, "ascending") for name in order])
