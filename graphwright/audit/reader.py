"""Reads the log's files into Arrow, with today's schema whichever release wrote them.

Call these inside `listing.retrying`, since a compaction may delete a file that was just listed.
"""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from graphwright.audit import keys
from graphwright.audit.listing import commits_without_rows, in_parallel, list_table
from graphwright.audit.log import AuditLog
from graphwright.audit.parquet import arrow_schema, conform, read_footer, reading, results_table
from graphwright.audit.rows import label
from graphwright.errors import StorageError
from graphwright.storage.store import Entry, Store

_BATCH_ROWS = 65_536
_BATCH_RESULTS = 256

_PARQUET = ds.ParquetFileFormat(
    default_fragment_scan_options=ds.ParquetFragmentScanOptions(page_checksum_verification=True)
)


def read_results(log: AuditLog) -> pa.Table:
    """Every result once, with those that a crash left only in their commit records."""
    commits = log.every_commit()
    partitions = list_table(log.store, "results")
    entries = [entry for partition in partitions for entry in partition.live]
    tables = in_parallel(lambda entry: _read_whole(log.store, entry), entries)
    unwritten = in_parallel(log.read_commit, commits_without_rows(commits, partitions))
    results = pa.concat_tables([*tables, results_table(unwritten)]).combine_chunks()
    distinct = pc.unique(results["result_id"])
    if len(distinct) == len(results):
        return results
    return results.take(pc.index_in(distinct, results["result_id"]))


def _read_whole(store: Store, entry: Entry) -> pa.Table:
    uri = store.uri(entry.key)
    content = pa.BufferReader(store.read(entry.key))
    with reading(uri):
        file = pq.ParquetFile(content, page_checksum_verification=True)
        read_footer(file.metadata, uri)
        return conform("results", file.read(use_threads=False))


class ChangeFiles:
    """The files of `changes`. List them after reading `results`, which are written later."""

    def __init__(self, store: Store, results: pa.Table) -> None:
        self._store = store
        self._filesystem, self._root = store.arrow()
        self._entries = [entry for day in list_table(store, "changes") for entry in day.live]
        self._opened: dict[Entry, ds.ParquetFileFragment] = {}
        self._scanned: list[tuple[str, ds.ParquetFileFragment]] = []
        names = map(label, results["repository"].to_pylist(), results["model"].to_pylist())
        self._owners = dict(zip(_file_names(results), names, strict=True))

    def everything(self) -> ds.Dataset:
        """All rows, those with no result among them."""
        return self._dataset(self._entries, self._open(self._entries))

    def around(self, results: pa.Table) -> ds.Dataset:
        """The files and row groups that may hold rows of these results."""
        if not len(results):
            return self._dataset([], [])
        others = self._owners.keys() - set(_file_names(results))
        days = set(map(keys.day_folder, pc.unique(results["finished_at"]).to_pylist()))
        entries = [
            entry
            for entry in self._entries
            if keys.name_of(entry.key) not in others and entry.key.split("/")[1] in days
        ]
        near = ds.scalar(True)
        for name in ("model", "finished_at"):
            bounds = pc.min_max(results[name])
            near &= (ds.field(name) >= bounds["min"]) & (ds.field(name) <= bounds["max"])
        return self._dataset(
            entries,
            [
                file.subset(near, schema=arrow_schema("changes"))
                if keys.merged_generation(entry.key)
                else file
                for entry, file in zip(entries, self._open(entries), strict=True)
            ],
        )

    def journals(self, results: pa.Table, columns: Sequence[str]) -> Iterator[tuple[str, pa.Table]]:
        """Each result's id and its rows in `seq` order, holding only a few results at a time."""
        columns = list(dict.fromkeys(["result_id", "seq", *columns]))
        for batch in in_batches(results):
            wanted = ds.field("result_id").isin(batch["result_id"])
            try:
                rows = self.around(batch).to_table(columns, wanted, fragment_readahead=2)
            except (pa.ArrowException, OSError) as error:
                raise self.damage(error) from error
            for result_id in batch["result_id"].to_pylist():
                yield result_id, rows.filter(pc.equal(rows["result_id"], result_id)).sort_by("seq")

    def damage(self, failure: Exception) -> StorageError:
        """For a scan's failure, which does not say where it failed, an error that does."""
        try:
            for name, file in self._scanned:
                with reading(name):
                    for _ in file.to_batches(arrow_schema("changes"), batch_readahead=1):
                        pass
        except StorageError as error:
            return error
        return StorageError(f"{self._store.uri('changes')}: cannot read: {failure}")

    def _open(self, entries: list[Entry]) -> list[ds.ParquetFileFragment]:
        unopened = [entry for entry in entries if entry not in self._opened]
        self._opened.update(zip(unopened, in_parallel(self._open_one, unopened), strict=True))
        return [self._opened[entry] for entry in entries]

    def _open_one(self, entry: Entry) -> ds.ParquetFileFragment:
        name = self._describe(entry)
        with reading(name):
            path = f"{self._root}/{entry.key}"
            file = _PARQUET.make_fragment(path, self._filesystem, file_size=entry.size)
            read_footer(file.metadata, name)
            return file

    def _describe(self, entry: Entry) -> str:
        owner = self._owners.get(keys.name_of(entry.key))
        return self._store.uri(entry.key) + (f" (the changes of {owner})" if owner else "")

    def _dataset(self, entries: list[Entry], files: list[ds.ParquetFileFragment]) -> ds.Dataset:
        self._scanned = list(zip(map(self._describe, entries), files, strict=True))
        return ds.FileSystemDataset(files, arrow_schema("changes"), _PARQUET, self._filesystem)


def in_batches(results: pa.Table) -> Iterator[pa.Table]:
    """Groups of results whose changes lie together in a merged file, and fit in memory."""
    days = pc.floor_temporal(results["finished_at"], unit="day")
    order = pa.table({"day": days, "model": results["model"]})
    results = results.take(pc.sort_indices(order, [("day", "ascending"), ("model", "ascending")]))
    start = rows = 0
    for end, count in enumerate(results["change_count"].to_pylist(), 1):
        rows += count or 0
        if rows >= _BATCH_ROWS or end - start == _BATCH_RESULTS or end == len(results):
            yield results[start:end]
            start, rows = end, 0


def _file_names(results: pa.Table) -> list[str]:
    return [f"{result_id}.parquet" for result_id in results["result_id"].to_pylist()]
