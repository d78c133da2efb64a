"""SIGKILL before each change to a store, and then another run."""

import random
from itertools import count
from pathlib import Path

import pytest

from support.containers import saved_model
from support.crash import run_until
from support.graphs import const, graph
from support.repository import Site

ROWS = """
    SELECT model, any_value(change_count), count(DISTINCT result_id), count(seq)
    FROM results LEFT JOIN changes USING (result_id, model) GROUP BY model ORDER BY model
"""


pytestmark = pytest.mark.usefixtures("fork_server")


def leftovers(*folders):
    return [path for folder in folders for path in Path(folder).rglob(".graphwright-*")]


def test_a_kill_at_each_step_is_mended_by_the_next_run(location, tmp_path, scratch, monkeypatch):
    monkeypatch.setattr("graphwright.storage.swap.SILENCE_SECONDS", 0)

    def new_site(name):
        site = Site(f"{location}/{name}", tmp_path)
        site.upload(saved_model(), under="m/")
        return site

    undisturbed = new_site("undisturbed")
    undisturbed.run()
    whole, rows = undisturbed.outputs(), undisturbed.sql(ROWS)
    assert rows == [("m", 3, 1, 3)]
    for step in count():
        site = new_site(step)
        if not run_until(site, step):
            break
        left = site.outputs()
        assert left.items() <= whole.items()
        assert "m/saved_model.pb" not in left or left == whole
        assert not left or site.log.store.list("changes/")
        assert leftovers(scratch)
        assert site.run().errors == []
        assert (site.outputs(), site.sql(ROWS), site.plan().jobs) == (whole, rows, [])
        assert len(site.log.store.list("results/")) == 1
        assert leftovers(tmp_path) == []
    assert step >= 4


def test_a_kill_while_an_output_is_replaced(tmp_path, scratch):
    for step in count():
        site = Site(str(tmp_path / str(step)), tmp_path)
        site.upload(saved_model() | {"assets/old": b"", "NOTES": b""}, under="m/")
        site.run()
        site.raw.delete(["m/assets/old", "m/NOTES"])
        site.upload(saved_model(7.0), under="m/")
        was_killed = run_until(site, step)
        site.run()
        assert list(site.outputs()) == [f"m/{key}" for key in saved_model()]
        assert site.audit_outcomes() == ["not_replayable", "replayed"]
        if not was_killed:
            break
    assert step >= 4


def test_a_kill_leaves_no_multipart_upload_for_good(s3_site, bucket, scratch, monkeypatch):
    def open_uploads():
        found = bucket.client.list_multipart_uploads(Bucket=bucket.name, Prefix="ready/m.pb")
        return found.get("Uploads", [])

    monkeypatch.setattr("graphwright.storage.s3.PART_BYTES", 5 << 20)
    big = graph(const("w", random.Random(0).randbytes((5 << 20) + 1))).SerializeToString()
    bucket.put("raw/m.pb", big)
    s3_site.recipe = {"rewrites": []}
    assert any(run_until(s3_site, n, part_bytes=5 << 20) and open_uploads() for n in range(6, 12))
    assert (len(open_uploads()), s3_site.outputs()) == (1, {})
    assert s3_site.run().published == ["m.pb"]
    assert (open_uploads(), bucket.get("ready/m.pb")) == ([], big)


def test_an_upload_that_no_run_will_finish_is_aborted_after_a_day(
    moto_bucket, tmp_path, monkeypatch
):
    def open_uploads():
        found = moto_bucket.client.list_multipart_uploads(Bucket=moto_bucket.name)
        return sorted(each["Key"] for each in found.get("Uploads", []))

    for key in ("raw/theirs", "ready/ours"):
        moto_bucket.client.create_multipart_upload(Bucket=moto_bucket.name, Key=key)
    site = Site(moto_bucket.uri(), tmp_path)
    for seconds, left in [(float("inf"), ["raw/theirs", "ready/ours"]), (-60, ["raw/theirs"])]:
        monkeypatch.setattr("graphwright.storage.s3._ABANDONED_SECONDS", seconds)
        site.run()
        assert open_uploads() == left
