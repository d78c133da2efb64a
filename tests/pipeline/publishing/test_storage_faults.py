"""A store that is busy, unreachable, closed or full, and keys and assets that point elsewhere."""

import errno
import logging
import os
import resource
import shutil
import signal
from pathlib import Path

import pytest
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from graphwright.errors import StorageError, TransientError
from support.containers import graph_file, saved_model
from support.repository import Site, tree

ALWAYS = 10_000
STEPS = [r"GET \?list", "GET raw", "HEAD raw", "PUT audit/changes", "PUT ready"]
STEPS += ["PUT audit/commits", "PUT audit/results"]
ROWS = "SELECT status, count(seq) FROM results LEFT JOIN changes USING (result_id) GROUP BY 1"


@pytest.fixture
def site(s3_site, proxy):
    s3_site.upload({"m.pb": graph_file()})
    return s3_site


@pytest.mark.parametrize(
    ("steps", "fault", "times"),
    [
        (STEPS, 503, 2),
        (STEPS, "drop", 2),
        (STEPS, "lose", 1),
        (STEPS[:2], "cut", 2),
        (STEPS[3:], 409, 2),
        (["PUT ready", "PUT audit/commits"], 412, 1),
        (["PUT ready"], 503, 12),
    ],
    ids=["busy", "dropped", "answer lost", "cut short", "409", "412", "busy for longer"],
)
def test_a_passing_fault_at_every_step_is_outlasted(site, proxy, steps, fault, times):
    for step in steps:
        proxy.inject(step, fault, times)
    assert site.run().statuses == {"m.pb": "published"}
    assert all(len(proxy.seen(step)) > times for step in steps)
    assert (site.sql(ROWS), site.audit_outcomes()) == ([("published", 1)], ["replayed"])
    assert site.plan().jobs == []


@pytest.mark.parametrize("fault", [503, 409, "lose"])
def test_a_multipart_upload_outlasts_them_too(s3_site, proxy, bucket, monkeypatch, fault):
    monkeypatch.setattr("graphwright.storage.s3.PART_BYTES", 5 << 20)
    bucket.put("raw/m/assets/big", bytes(6 << 20))
    bucket.put("raw/m/saved_model.pb", graph_file())
    proxy.inject("PUT ready.*partNumber=2", fault)
    proxy.inject("POST ready.*uploadId", fault)
    assert s3_site.run().statuses == {"m": "published"}
    assert bucket.get("ready/m/assets/big") == bytes(6 << 20)
    uploads = bucket.client.list_multipart_uploads(Bucket=bucket.name, Prefix="ready/m/assets/big")
    assert not uploads.get("Uploads")


def test_a_lasting_fault_fails_the_model_and_leaves_it_to_be_tried_again(site, proxy):
    proxy.inject("PUT ready", 503, ALWAYS)
    (error,) = site.run(trigger="upload").errors
    assert error == f"m.pb: {site.root}/ready/m.pb: cannot write: S3 answered 503 SlowDown"
    assert site.sql(ROWS) == [("failed", 0)]
    proxy.mend()
    assert site.run(trigger="upload").published == ["m.pb"]


def test_a_row_that_cannot_follow_its_commit_is_written_by_the_next_run(site, proxy):
    proxy.inject("PUT audit/results", "drop", ALWAYS)
    assert site.run().published == ["m.pb"]
    proxy.mend()
    assert site.run().results == []
    assert len(site.log.store.list("results/")) == 1


@pytest.mark.parametrize(
    ("step", "status", "cause"),
    [
        ("GET raw", 403, "raw/m.pb: cannot read: access denied"),
        ("PUT ready", 403, "ready/m.pb: cannot write: access denied"),
        ("PUT ready", 507, "ready/m.pb: cannot write: the store is full"),
        ("PUT audit/changes", 403, ".parquet: cannot write: access denied"),
        ("PUT audit/commits", 403, "cannot write: access denied"),
    ],
)
def test_a_refusal_is_clear_and_is_not_retried(site, proxy, step, status, cause):
    proxy.inject(step, status, ALWAYS)
    (error,) = site.run().errors
    assert cause in error
    assert (len(proxy.seen(step)), site.outputs()) == (1, {})


def test_with_the_whole_log_closed_nothing_is_published(site, proxy):
    site.recipe = {"rewrites": []}
    proxy.inject("PUT audit", 403, ALWAYS)
    (error,) = site.run().errors
    assert error.endswith("cannot write: access denied (AccessDenied) (not in the audit log)")
    assert site.outputs() == {}


def test_a_store_that_cannot_be_listed(site, proxy):
    site.settings = {"destination": "s3://test-no-such-bucket/ready"}
    with pytest.raises(
        StorageError, match="no-such-bucket/ready: cannot list: the bucket does not"
    ):
        site.plan()
    proxy.inject("GET", "drop", ALWAYS)
    with pytest.raises(TransientError, match="cannot list: the connection to S3 failed"):
        site.plan()


def test_credentials_reach_neither_logs_nor_the_audit(site, proxy, bucket, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "graphwright")
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint.replace("//", "//user:hunter2@"))
    with pytest.raises((StorageError, TransientError)) as raised:
        site.raw.read("none")
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
    said = [str(raised.value)]
    for status in (403, 503):
        proxy.inject("PUT ready", status, ALWAYS)
        said += site.run(force=True).errors
        proxy.mend()
    site.run()
    said += [caplog.text, repr(site.sql("SELECT * FROM results"))]
    said += [bucket.get(key).decode() for key in bucket.keys("audit/commits")]
    assert len(said) >= 6
    for secret in ("hunter2", os.environ["AWS_ACCESS_KEY_ID"], "Signature="):
        assert secret not in "".join(said)


def test_a_full_destination_keeps_the_last_output_and_no_partial_file(local_site, monkeypatch):
    site = local_site
    site.upload(saved_model(), under="old/")
    site.run()
    before = tree(site.ready.uri())
    site.upload(saved_model(7.0), under="old/")
    site.upload(saved_model(), under="new/")

    def run_out(source, target, copy=shutil.copyfile, **options):
        if "/site/" not in str(target):
            return copy(source, target, **options)
        Path(target).write_bytes(b"part")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("shutil.copyfile", run_out)
    errors = site.run().errors
    assert [error.partition(": cannot ")[2] for error in errors] == [
        "write: No space left on device"
    ] * 2
    assert tree(site.ready.uri()) == before


@pytest.mark.parametrize("kind", ["local_site", "s3_site"])
def test_scratch_space_that_runs_out(request, kind, scratch):
    """The kernel refuses the write, through the limit on a file's size."""
    site = request.getfixturevalue(kind)
    site.upload({"m.pb": graph_file()})
    plan, limits = site.plan(), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        (error,) = site.run(plan, dry_run=True).errors
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert error.endswith("File too large")
    assert str(scratch) in error
    assert list(scratch.iterdir()) == []


def test_a_key_with_dots_reads_and_writes_nothing(moto_bucket, tmp_path, scratch):
    """MinIO refuses such keys, and AWS takes them."""
    for key in ("../up.pb", "m/saved_model.pb", "m/assets/../../../../../up", "good.pb"):
        moto_bucket.put(f"raw/{key}", graph_file())
    site = Site(str(tmp_path / "a/b"), tmp_path, settings={"source": moto_bucket.uri("raw")})
    done = site.run()
    assert done.statuses == {"../up.pb": "failed", "good.pb": "published", "m": "failed"}
    assert all("has an empty, '.' or '..' part" in error for error in done.errors)
    written = {key for key in tree(tmp_path) if not key.startswith(("a/b/audit/", "pipeline-"))}
    assert written == {"a/b/ready/good.pb"}
    assert site.run(models=["../up.pb"], retry=True).statuses == {"../up.pb": "failed"}


def test_an_asset_outside_its_model_is_refused(local_site):
    model = SavedModel.FromString(saved_model()["saved_model.pb"])
    asset = model.meta_graphs[0].asset_file_def.add(filename="../../private.txt")
    asset.tensor_info.name = "save/filename:0"
    local_site.upload({"private.txt": b"private"})
    local_site.upload(saved_model() | {"saved_model.pb": model.SerializeToString()}, under="m/")
    (error,) = local_site.run().errors
    assert "'../../private.txt', outside its own folder" in error
    assert local_site.outputs() == {}
