"""Reads `results` into Arrow, with today's schema whichever release wrote the files.

Call it inside `listing.retrying`, since a compaction may delete a file that was just listed.
"""

import pyarrow as pa
import pyarrow.compute as pc

from graphwright.audit.listing import commits_without_rows, in_parallel, list_table
from graphwright.audit.log import AuditLog
from graphwright.audit.parquet import decode, results_table


def read_results(log: AuditLog) -> pa.Table:
    """Every result once, with those that a crash left only in their commit records."""
    store, commits = log.store, log.every_commit()
    partitions = list_table(store, "results")
    keys = [entry.key for partition in partitions for entry in partition.live]
    tables = in_parallel(lambda key: decode("results", store.read(key), store.uri(key)), keys)
    unwritten = in_parallel(log.read_commit, commits_without_rows(commits, partitions))
    results = pa.concat_tables([*tables, results_table(unwritten)]).combine_chunks()
    distinct = pc.unique(results["result_id"])
    if len(distinct) == len(results):
        return results
    return results.take(pc.index_in(distinct, results["result_id"]))
