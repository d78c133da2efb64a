"""Reads `results` into Arrow, with today's schema whichever release wrote the files.

Call it inside `listing.retrying`, since a compaction may delete a file that was just listed.
"""

from collections.abc import Collection
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from graphwright.audit.listing import Partition, commits_without_rows, list_table
from graphwright.audit.log import AuditLog
from graphwright.audit.parquet import decode, results_table
from graphwright.audit.rows import storable
from graphwright.storage.store import Store, in_parallel


def read_results(log: AuditLog, models: Collection[str] | None = None) -> pa.Table:
    """Every result once, with those that a crash left only in their commit records.

    `models` is for a run that has recovered the log already. It spares listing the commits, and
    holding the results of other models.
    """
    where = None if models is None else pc.field("model").isin(list(map(storable, models)))
    commits = log.every_commit() if models is None else []
    partitions = list_table(log.store, "results")
    unwritten = in_parallel(log.read_commit, commits_without_rows(commits, partitions))
    return _distinct([*_decoded(log.store, partitions, where), results_table(unwritten)])


def read_written_results(log: AuditLog) -> pa.Table:
    """The same from the Parquet files alone."""
    return _distinct([*_decoded(log.store, list_table(log.store, "results")), results_table([])])


def _decoded(store: Store, partitions: list[Partition], where: Any = None) -> list[pa.Table]:
    keys = [entry.key for partition in partitions for entry in partition.live]
    return in_parallel(
        lambda key: decode("results", store.read(key), store.uri(key), where=where), keys
    )


def _distinct(tables: list[pa.Table]) -> pa.Table:
    results = pa.concat_tables(tables).combine_chunks()
    distinct = pc.unique(results["result_id"])
    if len(distinct) == len(results):
        return results
    return results.take(pc.index_in(distinct, results["result_id"]))
