"""Proves the log whole: rows against their seal, results against their commits, then replay."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from graphwright.audit.listing import in_parallel, retrying
from graphwright.audit.log import AuditLog, Commit
from graphwright.audit.parquet import results_table
from graphwright.audit.reader import ChangeFiles, in_batches, read_results
from graphwright.audit.reproduce import OUTPUT_CHANGED, Fetch, Outcome, reproduce
from graphwright.audit.rows import Result, label, seal_columns
from graphwright.audit.schema import SEALED, SHARED
from graphwright.audit.scope import WHOLE_LOG, Scope
from graphwright.errors import StorageError
from graphwright.graph.change import Change

_MOST_NAMED = 5


@dataclass(frozen=True)
class Finding:
    """What the check found out about one result."""

    result: Result
    outcome: Outcome
    detail: str

    @property
    def label(self) -> str:
        return label(self.result.repository, self.result.model)


class _UnreadError(StorageError):
    """Some results' rows could not be read, which a compaction may explain."""


def check(
    log: AuditLog,
    fetch: Fetch,
    scope: Scope = WHOLE_LOG,
    progress: Callable[[int, int], None] | None = None,
) -> list[Finding]:
    """One finding for each result in scope. `progress` is told how many are done, out of all."""
    findings: dict[str, Finding] = {}
    unread: dict[str, Finding] = {}

    def examine_the_rest() -> None:
        unread.clear()
        commits = {commit.key: commit for commit in log.every_commit()}
        history = read_results(log)
        results, files = scope.select(history), ChangeFiles(log.store, history)
        newest = _newest_at_each_output(history)
        for result in _without_rows(log, commits, history, scope):
            detail = f"its row of results is missing, though {result.commit} commits it"
            findings[result.result_id] = Finding(result, "fault", detail)
        undone = [each not in findings for each in results["result_id"].to_pylist()]
        for batch in in_batches(results.filter(pa.array(undone, pa.bool_()))):
            rows = {row["result_id"]: Result.from_row(row) for row in batch.to_pylist()}
            records = in_parallel(lambda each: _commit_fault(log, commits, each), rows.values())
            commit_faults = dict(zip(rows, records, strict=True))
            for result_id, journal in _journals(files, batch):
                result = rows[result_id]
                if isinstance(journal, StorageError):
                    unread[result_id] = Finding(result, "fault", str(journal))
                elif fault := commit_faults[result_id]:
                    findings[result_id] = Finding(result, "fault", fault)
                else:
                    findings[result_id] = _examine(result, journal, newest, fetch)
                if progress:
                    progress(len(findings), len(results))
        if unread:
            raise _UnreadError

    with suppress(_UnreadError):
        retrying(log.store, examine_the_rest)
    found = _excuse_overtaken(log, list(findings.values())) + list(unread.values())
    return sorted(found, key=lambda finding: (finding.label, finding.result.finished_at))


def _journals(files: ChangeFiles, batch: pa.Table) -> Iterator[tuple[str, pa.Table | StorageError]]:
    """A damaged file is the fault of the results that need it, and of no other."""
    try:
        yield from list(files.journals(batch, list(SEALED)))
    except StorageError as error:
        if len(batch) == 1:
            yield batch["result_id"][0].as_py(), error
            return
        yield from _journals(files, batch[: len(batch) // 2])
        yield from _journals(files, batch[len(batch) // 2 :])


def _examine(result: Result, journal: pa.Table, newest: dict[str, Result], fetch: Fetch) -> Finding:
    columns = journal.to_pydict()
    if fault := _numbering_fault(result, columns["seq"]):
        return Finding(result, "fault", fault)
    is_whole = result.changes_sha256 == seal_columns(columns.__getitem__) or (
        result.changes_sha256 is None and not result.change_count
    )
    outcome: Outcome
    if result.status != "published":
        outcome, detail = "sealed", f"{result.status}, so there is no output to replay"
    elif (latest := newest.get(result.output_uri or "", result)).result_id != result.result_id:
        outcome, detail = "not_replayable", _replaced_by(latest)
    else:
        names = [name for name in SEALED if name not in (*SHARED, "seq")]
        rows = zip(*(columns[name] for name in names), strict=True)
        changes = [Change(**dict(zip(names, row, strict=True))) for row in rows]
        outcome, detail = reproduce(result, changes, fetch)
    if is_whole:
        return Finding(result, outcome, detail)
    # The seal cannot say which row it was, and replay often can.
    clue = f"; {detail}" if outcome == "fault" else ""
    return Finding(result, "fault", f"a row of changes was altered: the seal does not match{clue}")


def _numbering_fault(result: Result, numbers: list[int]) -> str | None:
    expected, found = Counter(range(result.change_count or 0)), Counter(numbers)
    for problem, odd in (("missing", expected - found), ("unexpected", found - expected)):
        if odd:
            named = ", ".join(map(str, list(odd)[:_MOST_NAMED]))
            more = ", ..." if len(odd) > _MOST_NAMED else ""
            return (
                f"changes has {len(numbers)} rows where {result.change_count} were sealed; "
                f"{problem}: seq {named}{more}"
            )
    return None


def _commit_fault(log: AuditLog, commits: dict[str, Commit], result: Result) -> str | None:
    if result.commit not in commits:
        return None
    try:
        committed = log.read_commit(commits[result.commit]).as_json()
    except StorageError as error:
        return str(error)
    altered = [name for name, value in result.as_json().items() if committed[name] != value]
    if not altered:
        return None
    return f"its row of results was altered: its commit record has another {', '.join(altered)}"


def _without_rows(
    log: AuditLog, commits: dict[str, Commit], history: pa.Table, scope: Scope
) -> list[Result]:
    """Committed results that have been taken out of a file of `results`."""
    keys = sorted(commits.keys() - set(history["commit"].to_pylist()))
    lost = [log.read_commit(commits[key]) for key in keys]
    in_scope = scope.select(pa.concat_tables([history, results_table(lost)]))
    wanted = set(in_scope["result_id"].to_pylist())
    return [result for result in lost if result.result_id in wanted]


def _newest_at_each_output(history: pa.Table) -> dict[str, Result]:
    names = ["result_id", "run_id", "finished_at", "model", "status", "output_uri"]
    rows = history.select(names).sort_by([("finished_at", "ascending"), ("result_id", "ascending")])
    return {
        row["output_uri"]: Result.from_row(row)
        for row in rows.to_pylist()
        if row["status"] == "published" and row["output_uri"]
    }


def _replaced_by(later: Result) -> str:
    return f"run {later.run_id} replaced its output"


def _excuse_overtaken(log: AuditLog, findings: list[Finding]) -> list[Finding]:
    """A run that published while the check went on has changed outputs with every right."""
    if not any(finding.detail.startswith(OUTPUT_CHANGED) for finding in findings):
        return findings
    newest = _newest_at_each_output(retrying(log.store, lambda: read_results(log)))

    def excused(finding: Finding) -> Finding:
        latest = newest.get(finding.result.output_uri or "", finding.result)
        if (
            finding.detail.startswith(OUTPUT_CHANGED)
            and latest.result_id != finding.result.result_id
        ):
            return Finding(finding.result, "not_replayable", _replaced_by(latest))
        return finding

    return list(map(excused, findings))
