"""Buckets that earlier releases wrote, each with that release's own reading of the log there.

Never write them again. `released/` has merged and small files, failures, and a result that is only
in its commit record. `operated/` has exports, kept outputs, a rollback, a withdrawal, a Keras file
and an archive.
"""

import json
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from graphwright.audit.compact import compact
from graphwright.cli import main
from support.audit import audit_json
from support.repository import Site
from support.s3 import Bucket

HERE = Path(__file__).parent
ORDERS = {
    "results": "result_id",
    "changes": "result_id, seq",
    "current": "result_id",
    "exports": "result_id, target",
}


@contextmanager
def uploaded(name, server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
    bucket = Bucket(server, name)
    bucket.client.create_bucket(Bucket=name)
    for area in ("raw", "ready", "audit"):
        bucket.upload(HERE / name / "bucket" / area, area)
    yield bucket.uri()
    for key in bucket.keys(""):
        bucket.delete(key)
    bucket.client.delete_bucket(Bucket=name)


@pytest.fixture
def released(s3_server, monkeypatch, tmp_path):
    recipe = {"rewrites": [{"freeze": {"values": {"scale": 1}}}, "const_import"]}
    with uploaded("released", s3_server, monkeypatch) as uri:
        yield Site(uri, tmp_path, recipe, keep=1)


@pytest.fixture
def operated(s3_server, monkeypatch, tmp_path):
    recipe = {"rewrites": ["fold"], "export": ["litert", "onnx", "openvino"]}
    with uploaded("operated", s3_server, monkeypatch) as uri:
        yield Site(uri, tmp_path, recipe, {"formats": ["keras", "archive"]}, keep=2)


def run(site, command, *flags):
    done = CliRunner().invoke(main, [command, str(site.file()), *flags])
    assert done.exit_code == 0, done.output


def as_far_as(expected, found):
    """`found`, less the columns that were added after `expected` was written."""
    if isinstance(expected, dict):
        return {name: as_far_as(value, found[name]) for name, value in expected.items()}
    if isinstance(expected, list):
        return [as_far_as(*pair) for pair in zip(expected, found, strict=True)]
    return found


@pytest.mark.parametrize("name", ["released", "operated"])
def test_every_value_reads_as_that_release_read_it(request, name):
    log = request.getfixturevalue(name).log
    for _ in ("as written", "compacted by this release"):
        for path in (HERE / name).glob("*.json"):
            expected = json.loads(path.read_text())
            rows = audit_json(log, "sql", f"FROM {path.stem} ORDER BY {ORDERS[path.stem]}")
            assert as_far_as(expected, rows) == expected
            if path.stem != "exports":
                assert not any(row[new] for row in rows for new in row.keys() - expected[0].keys())
        assert audit_json(log, "sql", "FROM exports WHERE name IS DISTINCT FROM target") == []
        assert audit_json(log, "sql", "FROM measurements") == []
        assert audit_json(log, "repair")["set_aside"] == []
        compact(log)


def test_its_models_can_be_withdrawn_restored_and_held(released):
    outcomes = ["replayed", "sealed", "sealed", "replayed", "not_replayable", "replayed"]
    assert released.audit_outcomes() == outcomes
    compact(released.log)
    assert released.audit_outcomes() == outcomes
    published = released.outputs()
    run(released, "withdraw", "--only", "**")
    assert (released.outputs(), released.sql("FROM current")) == ({}, [])
    run(released, "rollback", "--run", "last")
    assert released.outputs() == published
    assert released.plan().held == ["b 100%.pb", "kws/1", "vad.pb"]
    assert released.audit_outcomes().count("replayed") == 3
    assert "fault" not in released.audit_outcomes()


def test_results_with_exports_are_checked_whole(operated):
    findings = audit_json(operated.log, "check")
    outcomes = [(each["model"], each["outcome"]) for each in findings]
    assert outcomes[:-1] == [
        ("gain.pb", "not_replayable"),
        ("gain.pb", "replayed"),
        ("old.pb", "not_replayable"),
        ("old.pb", "sealed"),
        *[("pack.tar.gz", "not_replayable")] * 3,
    ]
    # Another Keras may export the same file as another graph.
    assert outcomes[-1] == ("tagger.keras", "replayed") or "exported it" in findings[-1]["detail"]
    assert sum("kept copy is intact" in each["detail"] for each in findings) == 4

    operated.ready.put("gain.onnx", b"another file")
    [fault] = [
        each["detail"]
        for each in audit_json(operated.log, "check", "--only", "gain.pb", status=1)
        if each["outcome"] == "fault"
    ]
    assert "its onnx export s3://operated/ready/gain.onnx was changed" in fault


def test_kept_outputs_come_back_with_their_exports(operated):
    import onnxruntime

    def gain(key):
        session = onnxruntime.InferenceSession(operated.ready.read(key))
        return session.run(None, {"x:0": np.ones((1, 2), np.float32)})[0][0, 0]

    def restore(model, nth):
        published = f"model = '{model}' AND status = 'published' ORDER BY finished_at"
        run(operated, "rollback", "--to", operated.sql(f"FROM results WHERE {published}")[nth][0])

    assert (gain("gain.onnx"), gain("pack.onnx")) == (3, 7)
    assert "old.onnx" not in operated.outputs()
    restore("gain.pb", 0)
    restore("old.pb", 0)
    restore("pack.tar.gz", 1)
    assert (gain("gain.onnx"), gain("old.onnx"), gain("pack.onnx")) == (2, 5, 8)
    findings = audit_json(operated.log, "check", "--run", "last")
    assert [(each["model"], each["outcome"]) for each in findings] == [("pack.tar.gz", "replayed")]
