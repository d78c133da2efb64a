"""Which output is live, and what it takes to know."""

import subprocess
import sys

from graphwright.audit.history import History
from support.audit import answer, audit_json, files, record


def test_every_reader_goes_by_commits_and_not_by_clocks(log):
    uris = {"source_uri": f"{log.location}/gone.pb", "output_uri": f"{log.location}/m.pb"}
    record(log, "m.pb", generation=1, day=5, output_sha256="a", **uris)
    record(log, "m.pb", generation=9, day=4, output_sha256="a", **uris)
    live = record(log, "m.pb", generation=10, day=0, output_sha256="b", **uris)
    record(log, "old.pb", generation=1, day=5, source_uri=uris["source_uri"], output_uri="old.pb")
    record(log, "old.pb", generation=2, day=0, status="withdrawn", output_uri="old.pb")

    assert answer(log, "SELECT result_id FROM current") == [(live.result_id,)]
    for history in (History(log), History.recent(log)):
        assert (history.current("speech", "m.pb"), history.current("speech", "old.pb")) == (
            live,
            None,
        )
        assert history.scores("speech", "m.pb")[0].previous.published_at.day == 5
    details = [row["detail"] for row in audit_json(log, "check") if row["model"] == "m.pb"]
    assert details[1:] == ["run run-0 replaced its output"] * 2
    changed = {row["run_id"]: row["changed_outputs"] for row in audit_json(log, "runs")}
    assert changed == {"run-0": ["speech/m.pb"], "run-4": [], "run-5": []}


def test_the_output_before_is_found_across_a_withdrawal(log):
    statuses = ["published", "published", "withdrawn", "published"]
    results = [record(log, "m.pb", generation=n, status=s) for n, s in enumerate(statuses, 1)]
    [oldest] = (path for path in files(log, "results") if results[0].result_id in path.name)
    oldest.write_bytes(b"not worth reading")
    assert (
        History.recent(log).scores("speech", "m.pb")[0].previous.result_id == results[1].result_id
    )


def test_the_memory_for_recent_results_does_not_grow_with_the_log(log):
    script = f"""
import pyarrow as pa
from graphwright.audit.history import AuditLog, History, Result
log = AuditLog({log.location!r})
for count in (200, 400):
    for number in range(count):
        log.write_result(Result(run_id="r", model=f"m{{number % 10}}", status="failed"))
    assert len(History.recent(log).table) == 10
    print(pa.default_memory_pool().max_memory())
"""
    few, many = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert many < 1.1 * few
