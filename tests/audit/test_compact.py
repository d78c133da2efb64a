import itertools
import random
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow.parquet as pq
import pytest

from graphwright.audit.change_files import ChangeFiles
from graphwright.audit.compact import Compacted, compact
from graphwright.audit.history import read_results
from graphwright.audit.log import AuditLog
from graphwright.audit.parquet import GROUP_ROWS, is_as_merged
from graphwright.audit.queries import ask
from support.audit import answer, audit_json, change, files, record

EVERYTHING = "FROM results LEFT JOIN changes USING (result_id) ORDER BY result_id, seq"


def fill(log):
    """One day that has a merged file and small files, and one that has only small files."""
    record(log, "b", [change("b0"), change("b1")])
    compact(log)
    record(log, "c", [change("c0")])
    record(log, "a", status="failed")
    record(log, "a", [change("a0")], day=1)
    return answer(log, EVERYTHING)


def names(log):
    return [entry.key for table in ("changes/", "results/") for entry in log.store.list(table)]


def interrupt(log, methods, step, event):
    """Make `event` happen ahead of the store's call number `step`. Says later whether it did."""
    calls, happened = itertools.count(), []

    def wrap(method):
        def call(*arguments, **options):
            if next(calls) == step:
                happened.append(True)
                event()
            return method(*arguments, **options)

        return call

    for name in methods:
        setattr(log.store, name, wrap(getattr(log.store, name)))
    return happened


def test_each_day_ends_as_one_file_with_the_same_rows(any_log):
    before = fill(any_log)
    assert audit_json(any_log, "compact") == {"files_before": 7, "files_after": 4}
    assert names(any_log) == [
        f"{table}/date=2026-03-0{day}/z-merged-0000000{generation}.parquet"
        for table in ("changes", "results")
        for day, generation in ((1, 2), (2, 1))
    ]
    assert answer(any_log, EVERYTHING) == before
    entries = any_log.store.list()
    assert compact(any_log) == Compacted(4, 4)
    assert any_log.store.list() == entries


def test_rows_are_sorted_however_they_are_batched(log, monkeypatch):
    monkeypatch.setattr("graphwright.audit.parquet._BATCH_ROWS", 5)
    monkeypatch.setattr("graphwright.audit.compact._PART_BYTES", 4000)
    monkeypatch.setattr("graphwright.audit.parquet._FILES_AT_ONCE", 3)
    shuffle, expected = random.Random(7), []
    for number in shuffle.sample(range(24), 24):
        size = shuffle.randrange(1, 9)
        record(log, f"m{number:02d}", [change()] * size)
        expected += [(f"m{number:02d}", seq) for seq in range(size)]
        if number % 8 == 0:
            compact(log)
    compact(log)
    [path] = files(log, "changes")
    rows = pq.ParquetFile(path).read(["model", "seq"]).to_pylist()
    assert [(row["model"], row["seq"]) for row in rows] == sorted(expected)


def test_one_models_rows_lie_in_few_row_groups(log):
    for model in "dbca":
        record(log, model, [change()] * GROUP_ROWS)
    compact(log)
    results = read_results(log)
    pieces = ChangeFiles(log.store, results).pieces(results.take([1, 3]))
    assert [group for _, group in pieces] == [1, 3]


def test_the_checksum_of_a_merged_file_reaches_its_footer(log):
    fill(log)
    compact(log)
    path = files(log, "changes")[0]
    footer, content = pq.read_metadata(path), bytearray(path.read_bytes())
    assert is_as_merged(path, footer)
    content[-footer.serialized_size - 9] ^= 1
    path.write_bytes(content)
    assert not is_as_merged(path, footer)


class Killed(BaseException):
    pass


def die():
    raise Killed


def test_stopped_after_every_single_write_it_loses_and_repeats_nothing(any_log):
    before, stops = fill(any_log), 0
    while True:
        doomed = AuditLog(any_log.location)
        doomed.store.delete_one = lambda key: any_log.store.delete([key])
        doomed.store.delete = lambda keys, store=doomed.store: list(map(store.delete_one, keys))
        interrupt(doomed, ["put", "delete_one"], 1, die)
        with suppress(Killed):
            assert compact(doomed).files_after == 4
            break
        stops += 1
        assert answer(any_log, EVERYTHING) == before
    assert answer(any_log, EVERYTHING) == before
    # Four files are written and seven deleted.
    assert stops == 10


def test_sigkill_leaves_no_file_for_good(log, tmp_path, monkeypatch):
    before = fill(log)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    script = f"""
import os, tempfile
from graphwright.audit.change_files import ChangeFiles
from graphwright.audit.compact import AuditLog, compact
tempfile.tempdir, log = {str(scratch)!r}, AuditLog({log.location!r})
log.store.put = lambda *arguments, **options: os.kill(os.getpid(), 9)
compact(log)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert list(scratch.rglob("*.parquet"))
    assert answer(log, EVERYTHING) == before
    assert compact(log).files_after == 4
    assert not list(scratch.iterdir())


def test_a_reader_is_right_wherever_a_compaction_cuts_in(tmp_path):
    before = fill(AuditLog(str(tmp_path / "filled")))
    for step in itertools.count():
        log = AuditLog(str(shutil.copytree(tmp_path / "filled", tmp_path / str(step))))
        reader = AuditLog(log.location)
        happened = interrupt(reader, ["list", "read", "arrow"], step, lambda log=log: compact(log))
        assert answer(reader, EVERYTHING) == before
        if not happened:
            break
    assert step > 10


def test_a_scan_whose_files_go_is_started_again(log):
    before = fill(log)
    compactions = []

    def question(snapshot):
        snapshot.open_changes()
        compactions.append(compact(log))
        return [tuple(row.values()) for row in snapshot.rows(EVERYTHING)]

    assert ask(log, question) == before
    assert compactions == [Compacted(7, 4), Compacted(4, 4)]


@pytest.mark.parametrize(
    ("location", "method", "rivals"),
    [*itertools.product(["local"], ["read", "put", "delete"], [1, 2]), ("s3", "put", 1)],
    indirect=["location"],
)
def test_a_slow_compaction_that_others_overtake_loses_nothing(any_log, method, rivals):
    fill(any_log)
    expected = []

    def overtake():
        for number in range(rivals):
            record(any_log, f"late-{number}", [change()])
            compact(any_log)
        record(any_log, "last", [change()])
        expected.extend(answer(any_log, EVERYTHING))

    slow = AuditLog(any_log.location)
    interrupt(slow, [method], 0, overtake)
    compact(slow)
    assert len(expected) == 6 + rivals
    assert answer(any_log, EVERYTHING) == expected
    assert compact(any_log).files_after == 4
    assert answer(any_log, EVERYTHING) == expected


def test_writers_readers_and_compactions_at_once(log):
    done, written = threading.Event(), []
    counts = """SELECT count(DISTINCT result_id), count(seq)
        FROM results LEFT JOIN changes USING (result_id)"""

    def write():
        try:
            for number in range(12):
                written.append(record(log, f"m{number}", [change()] * 3))
                if number % 2:
                    compact(log)
        finally:
            done.set()

    def merge():
        while not done.wait(0.01):
            compact(log)

    with ThreadPoolExecutor() as pool:
        others = [pool.submit(write), pool.submit(merge)]
        while not done.is_set():
            at_least = len(written)
            [(results, changes)] = answer(log, counts)
            assert results >= at_least
            assert changes == 3 * results
        for other in others:
            other.result()
    assert answer(log, counts) == [(12, 36)]
