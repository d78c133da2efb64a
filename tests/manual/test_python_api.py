"""The public names, which programs rely on, and the examples of docs/python.md."""

import dataclasses
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import graphwright
from support.manual import ROOT, blocks

PAGE = "docs/python.md"
ONE_MODEL, PIPELINE = blocks(PAGE, "python")
CALLS = {
    "load_model": "(location)",
    "apply_recipe": "(model, recipe, *, output, audit=None)",
    "query_audit": "(log, sql, parameters=None)",
    "read_scorecard": "(path, *, only=None)",
    "run_pipeline": "(path, *, only=None, force=False, dry_run=False)",
    "serve_pipeline": "(path)",
}
CLASSES = ["Model", "Outcome", "GraphwrightError", "ConfigError", "ModelError"]


def untyped(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def test_the_names_are_pinned_and_documented():
    assert graphwright.__all__ == sorted([*CALLS, *CLASSES])
    assert {name: untyped(getattr(graphwright, name)) for name in CALLS} == CALLS
    documented = re.findall(r"^\| `(.*?)` \|", (ROOT / PAGE).read_text(), re.M)
    assert documented == [*map("".join, CALLS.items()), *CLASSES]
    fields = {graphwright.Model: "location container nodes", graphwright.Outcome: "result changes"}
    for kind, names in fields.items():
        assert [each.name for each in dataclasses.fields(kind)] == names.split()


def test_a_script_with_no_main_guard_rewrites_a_model(folder):
    loaded = "import sys; assert not {'tensorflow', 'prefect'} & sys.modules.keys()"
    Path("script.py").write_text(ONE_MODEL + loaded)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_running_a_pipeline(folder, prefect_server):
    repository = {"name": "a", "source": "models", "destination": "ready", "recipe": "main"}
    recipes = {"main": {"rewrites": ["const_import"]}}
    body = {"audit": "audit", "recipes": recipes, "repositories": [repository]}
    Path("pipeline.yaml").write_text(json.dumps(body))
    exec(PIPELINE, names := {})
    summary = names["summary"]
    assert [each.model for each in summary.results] == ["kws/1"]
    assert names["sizes"]["output"] == summary.results[0].bytes_after
    assert all(hasattr(summary, key) for key in summary.as_json())


def test_without_an_audit_log_the_changes_are_still_returned(folder):
    Path("recipe.yaml").write_text("rewrites: [const_import]")
    outcome = graphwright.apply_recipe(Path("model.pb"), "recipe.yaml", output=Path("out.pb"))
    assert outcome.changes["node"].to_pylist() == ["bias"]
    assert outcome.result.change_count == 1
    assert outcome.result.verification == "identical"


def test_a_model_that_fails_is_a_result(folder):
    recipe = {"rewrites": [{"freeze": {"values": {"scael": 1}}}]}
    outcome = graphwright.apply_recipe("model.pb", recipe, output="out.pb")
    assert (outcome.result.status, outcome.changes.num_rows) == ("failed", 0)
    assert "did you mean 'scale'" in outcome.result.error
    assert not Path("out.pb").exists()


def test_wrong_calls_raise(folder):
    Path("empty.pb").touch()
    with pytest.raises(graphwright.ModelError, match=r"empty\.pb is empty"):
        graphwright.load_model("empty.pb")
    with pytest.raises(graphwright.ConfigError, match=r"absent\.pb"):
        graphwright.load_model("absent.pb")
    with pytest.raises(graphwright.ConfigError, match="did you mean 'prune'"):
        graphwright.apply_recipe("model.pb", {"rewrites": ["prunes"]}, output="out.pb")
    with pytest.raises(graphwright.GraphwrightError, match="nonsense"):
        graphwright.query_audit("audit", "SELECT nonsense FROM results")
