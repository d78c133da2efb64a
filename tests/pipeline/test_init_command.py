"""`graphwright init` writes a file that runs as it stands."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from graphwright.cli import main
from graphwright.config.pipeline import load_pipeline
from support.containers import checkpoint, graph_file, saved_model
from support.repository import run_file, write_tree


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def init(*arguments, status=0):
    done = CliRunner().invoke(main, ["init", *arguments], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def test_the_file_runs_as_it_stands(site):
    site.upload({"m.pb": graph_file(), **checkpoint("m.ckpt")})
    site.upload(saved_model(), under="kws/1/")
    odd = {'#[m] "*é\\.pb': b"", "labels.pbtxt": b"item { id: 1 }", "half /saved_model.pb": b""}
    site.upload(odd)
    done = init(f"{site.root}/raw/")
    assert done.stdout.splitlines() == [
        "Found 3 graph files, 2 SavedModels, 1 checkpoint.",
        "1 overridden and 3 excluded: the file says why.",
        "Wrote pipeline.yaml. Next: graphwright run pipeline.yaml",
    ]
    (first,) = run_file("pipeline.yaml")
    assert (first.published, first.errors) == (["kws/1", "m.ckpt.meta", "m.pb"], [])
    assert first.plan.warnings == []
    assert first.results[0].output_uri == f"{site.root}/raw-ready/kws/1"
    assert re.search(r"# prune: .*\n.*m.ckpt.meta", Path("pipeline.yaml").read_text())


def test_the_file_publishes_only_what_is_verified(tmp_path):
    write_tree(tmp_path, {"models/m.pb": graph_file()})
    init("models")
    assert load_pipeline("pipeline.yaml").recipes["inference"].verify.mode == "required"


def test_the_lines_that_are_commented_out_are_valid(tmp_path):
    write_tree(tmp_path, {"models/m.pb": graph_file()})
    init("models", "-o", "conf/p.yaml")
    text = Path("conf/p.yaml").read_text()
    assert 'source: "../models"' in text
    Path("conf/p.yaml").write_text(re.sub(r"(?m)^( *)# (- |[a-z]+: )", r"\1\2", text))
    pipeline = load_pipeline("conf/p.yaml")
    assert (len(pipeline.recipes["inference"].rewrites), pipeline.workers.count) == (8, 2)
    assert pipeline.recipes["inference"].signatures == ("serving_default",)
    assert pipeline.nightly and pipeline.uploads


def test_a_whole_bucket_and_a_folder_that_is_one_model(bucket, tmp_path):
    bucket.put("m.pb", graph_file())
    init(bucket.uri())
    assert run_file("pipeline.yaml")[0].results[0].output_uri == str(tmp_path / "ready/m.pb")
    write_tree(tmp_path, {"one/saved_model.pb": b"", "one/m.pb": graph_file()})
    init("one", "-o", "one.yaml")
    assert run_file("one.yaml")[0].statuses == {"m.pb": "published"}


def test_a_large_repository_is_sampled(tmp_path, monkeypatch):
    monkeypatch.setattr("graphwright.pipeline.init.MOST_MODELS_TRIED", 1)
    write_tree(tmp_path, {"models/a.pb": graph_file(), "models/b.pb": graph_file()})
    assert init("models").stdout.startswith("Found 2 graph files; tried the 1 smallest.")


def test_wrong_calls(tmp_path):
    write_tree(tmp_path, {"models/m.pb": graph_file(), "mine.yaml": b"mine"})
    assert "mine.yaml exists" in init("models", "-o", "mine.yaml", status=2).stderr
    assert "is not a folder" in init("modles", status=2).stderr
    assert "is a file; name its folder" in init("models/m.pb", status=2).stderr
    assert (Path("mine.yaml").read_text(), Path("pipeline.yaml").exists()) == ("mine", False)
