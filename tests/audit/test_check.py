"""`audit check` on logs that the real pipeline wrote."""

import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from graphwright.audit.check import check
from graphwright.audit.compact import compact
from graphwright.audit.log import AuditLog
from graphwright.audit.parquet import to_table
from graphwright.audit.rows import seal_columns
from graphwright.config.pipeline import load_pipeline
from graphwright.errors import StorageError
from graphwright.pipeline.fetch import fetch_model
from graphwright.pipeline.planning.plan import plan_repository
from graphwright.pipeline.process import Run, process
from support.audit import audit, audit_json, change, edit_rows, files, record

v1 = tf.compat.v1
MODELS = ["binary.pb", "checkpoint/m.ckpt.meta", "saved/1", "text.pbtxt"]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """One model in each container, with a tensor too large to go into a patch."""
    folder = tmp_path_factory.mktemp("sources")
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x, rate = v1.placeholder(tf.float32, [1, 160], "x"), v1.placeholder(tf.float32, [], "rate")
        weights = tf.constant(np.arange(160 * 160, dtype="f4").reshape(160, 160), name="weights")
        y = tf.multiply(x @ tf.transpose(weights), rate, name="y")
        v1.train.write_graph(graph, str(folder), "binary.pb", as_text=False)
        v1.train.write_graph(graph, str(folder), "text.pbtxt")
        z = tf.add(y, v1.get_variable("bias", initializer=[2.0]), name="z")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "checkpoint/m.ckpt"), write_state=False)
        v1.saved_model.simple_save(session, str(folder / "saved/1"), {"x": x, "r": rate}, {"z": z})
    return folder


@dataclass
class Site:
    folder: Path
    root: str

    @property
    def log(self):
        return AuditLog(f"{self.root}/audit")

    def run(self, run_id, rate=0.5, destination="ready", force=False, **recipe):
        rewrites = [{"freeze": {"values": {"rate": rate}}}, "fold"]
        places = {"source": f"{self.root}/raw", "destination": f"{self.root}/{destination}"}
        settings = {
            "audit": self.log.location,
            "recipes": {"r": {"rewrites": rewrites, "verify": {"mode": "off"}, **recipe}},
            "repositories": [{"name": "speech", "recipe": "r", **places}],
        }
        (self.folder / "pipeline.yaml").write_text(json.dumps(settings))
        pipeline = load_pipeline(self.folder / "pipeline.yaml")
        jobs = plan_repository(pipeline, pipeline.repositories[0], force=force).jobs
        results = [process(job, Run(run_id, force=force)) for job in jobs]
        assert [result.error for result in results] == [None] * len(jobs)
        return {result.model: result for result in results}

    def outcomes(self, status=0):
        return [
            (row["model"], row["outcome"]) for row in audit_json(self.log, "check", status=status)
        ]

    def fault(self):
        """The one fault that the check prints."""
        [line] = [
            each
            for each in audit(self.log, "check", status=1).stdout.splitlines()
            if ": fault: " in each
        ]
        return line


@pytest.fixture
def fleet(sources, tmp_path):
    shutil.copytree(sources, tmp_path / "raw")
    site = Site(tmp_path, str(tmp_path))
    site.results = site.run("first")
    return site


@pytest.fixture
def site(sources, tmp_path):
    """Only `binary.pb`."""
    (tmp_path / "raw").mkdir()
    shutil.copy(sources / "binary.pb", tmp_path / "raw")
    site = Site(tmp_path, str(tmp_path))
    site.result = site.run("first")["binary.pb"]
    return site


def append(path, data=b"\n"):
    path.write_bytes(path.read_bytes() + data)


def test_every_container_replays_without_its_rewrites(fleet, monkeypatch):
    monkeypatch.delattr("graphwright.rewrites.freeze.Freeze.apply")
    assert all(result.change_count > 1 for result in fleet.results.values())
    for _ in ("small files", "merged files"):
        rows = audit_json(fleet.log, "check")
        assert [(row["model"], row["outcome"]) for row in rows] == [(m, "replayed") for m in MODELS]
        assert all(fleet.results[row["model"]].output_sha256 in row["detail"] for row in rows)
        compact(fleet.log)
    assert audit(fleet.log, "check").stdout == (
        "Checked 4 results: 4 replayed, 0 not replayable, 0 not published, 0 at fault\n"
    )


def test_on_s3(sources, bucket, tmp_path):
    bucket.upload(sources, "raw")
    site = Site(tmp_path, bucket.uri())
    site.run("first")
    assert site.outcomes() == [(model, "replayed") for model in MODELS]
    bucket.put("ready/binary.pb", b"other")
    bucket.delete("raw/text.pbtxt")
    outcomes = [outcome for _, outcome in site.outcomes(status=1)]
    assert outcomes == ["fault", "replayed", "replayed", "not_replayable"]


@pytest.mark.parametrize(
    ("path", "model", "named"),
    [
        ("binary.pb", "binary.pb", "ready/binary.pb now has SHA-256"),
        ("checkpoint/m.ckpt.index", "checkpoint/m.ckpt.meta", "(see m.ckpt.index)"),
        ("saved/1/variables/variables.index", "saved/1", "(see variables/variables.index)"),
    ],
)
def test_a_changed_output_is_a_fault(fleet, path, model, named):
    append(fleet.folder / "ready" / path)
    fault = fleet.fault()
    assert fault.startswith(f"speech/{model} (run first): fault: its output was changed")
    assert named in fault


def test_a_deleted_output_is_a_fault_unless_its_source_went_too(site):
    (site.folder / "ready/binary.pb").unlink()
    assert "ready/binary.pb is missing" in site.fault()
    (site.folder / "raw/binary.pb").unlink()
    assert site.outcomes() == [("binary.pb", "not_replayable")]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda rows: rows[1:], "rows of changes are missing: seq 0 ("),
        (lambda rows: rows[:-1], "rows of changes are missing"),
        (lambda rows: rows + rows[:1], "rows of changes are unexpected: seq 0 ("),
        (
            lambda rows: [rows[0] | {"reason": "Other."}, *rows[1:]],
            "the rows' checksum does not match",
        ),
        (lambda rows: [rows[0] | {"patch": b"\xff"}, *rows[1:]], "do not replay: row 0"),
        (
            lambda rows: [rows[0] | {"value_after": "0.25"}, *rows[1:]],
            "its value_after is '0.25', and its patch gives '0.5'",
        ),
    ],
)
@pytest.mark.parametrize("merged", [False, True])
def test_a_missing_or_altered_change_is_a_fault(site, edit, message, merged):
    if merged:
        compact(site.log)
    edit_rows(files(site.log, "changes")[0], edit)
    assert message in site.fault()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda rows: [rows[0] | {"op_after": "Relu"}, *rows[1:]], "its op_after is 'Relu'"),
        (lambda rows: rows[:-1], "and not its output's"),
    ],
)
def test_replay_catches_wrong_rows_that_were_sealed(site, edit, message):
    [path], rows = files(site.log, "changes"), []
    edit_rows(path, lambda old: rows.extend(edit(old)) or rows)
    seal = seal_columns(to_table("changes", lambda n: [row[n] for row in rows]).to_pydict().get)
    resealed = replace(site.result, changes_sha256=seal, change_count=len(rows))
    site.log.write_result(resealed)
    site.log.store.delete([resealed.commit])
    fault = site.fault()
    assert message in fault
    assert "seal" not in fault.replace(str(site.folder), "")


def test_a_lost_or_damaged_file_is_the_fault_of_its_model_alone(fleet):
    [path] = fleet.folder.rglob(f"changes/*/{fleet.results['saved/1'].result_id}.parquet")
    path.write_bytes(path.read_bytes()[:100])
    assert fleet.fault().startswith(f"speech/saved/1 (run first): fault: {path} ")
    path.unlink()
    assert fleet.fault().startswith(
        "speech/saved/1 (run first): fault: rows of changes are missing"
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda rows: [rows[0] | {"verification": "equivalent"}], "has another verification"),
        (lambda rows: [], "its row of results is missing"),
    ],
)
def test_a_missing_or_altered_result_is_a_fault(site, edit, message):
    edit_rows(files(site.log, "results")[0], edit)
    assert message in site.fault()
    audit(site.log, "check", "--repository", "other", status=2)


def test_a_result_that_a_crash_left_in_its_commit_replays(site):
    files(site.log, "results")[0].unlink()
    assert site.outcomes() == [("binary.pb", "replayed")]


def test_a_damaged_commit_record_is_named(site):
    Path(site.log.location, site.result.commit).write_text("{")
    assert f"{site.result.commit} is a damaged commit record" in site.fault()


@pytest.mark.parametrize(
    ("event", "why"),
    [
        (lambda site: (site.folder / "raw/binary.pb").unlink(), "its source has gone"),
        (lambda site: append(site.folder / "raw/binary.pb"), "has been replaced"),
        (lambda site: site.run("second", rate=1.0), "run second replaced its output"),
        (lambda site: site.run("second", force=True), "run second replaced its output"),
    ],
)
def test_what_cannot_be_replayed_is_no_fault_and_is_still_held_to_its_seal(site, event, why):
    [path] = files(site.log, "changes")
    event(site)
    line = audit(site.log, "check").stdout.splitlines()[0]
    assert line.startswith("speech/binary.pb (run first): not replayable: ")
    assert why in line
    edit_rows(path, lambda rows: [rows[0] | {"value_after": "0.25"}, *rows[1:]])
    assert site.fault().endswith("a row of changes was altered: the rows' checksum does not match")


def test_an_output_is_checked_even_if_its_source_has_gone(site):
    (site.folder / "raw/binary.pb").unlink()
    append(site.folder / "ready/binary.pb")
    assert "its output was changed" in site.fault()


@pytest.mark.parametrize("form", ["graphdef_text", "saved_model"])
def test_an_output_that_moved_leaves_no_fault_behind(site, form):
    site.run("second", destination="elsewhere", format=form)
    assert site.outcomes() == [("binary.pb", "replayed")] * 2
    shutil.rmtree(site.folder / "ready")
    assert site.outcomes() == [("binary.pb", "not_replayable"), ("binary.pb", "replayed")]


def test_failed_and_rejected_results_are_held_to_their_seals(log):
    record(log, "a", status="failed")
    record(log, "b", [change(), change()], status="rejected")
    assert [row["outcome"] for row in audit_json(log, "check")] == ["sealed", "sealed"]
    edit_rows(files(log, "changes")[0], lambda rows: rows[:1])
    assert [row["outcome"] for row in audit_json(log, "check", status=1)] == ["sealed", "fault"]


def test_a_run_and_a_compaction_during_the_check_cause_no_fault(site):
    events = [lambda: (site.run("second", rate=1.0), compact(site.log))]

    def fetch(location, into):
        if events:
            events.pop()()
        return fetch_model(location, into)

    assert [each.outcome for each in check(site.log, fetch)] == ["not_replayable", "replayed"]


def test_a_model_that_cannot_be_fetched_is_not_passed(site):
    def fetch(location, into):
        raise StorageError("access denied")

    [finding] = check(site.log, fetch)
    assert (finding.outcome, finding.detail) == ("fault", "it cannot be checked: access denied")
