"""The examples of docs/rewrites.md."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from ruamel.yaml import YAML

from graphwright.cli import main
from graphwright.config.recipe import load_recipe, parse_recipe
from graphwright.errors import ModelError
from graphwright.extend import Edge, Match, Pattern, Refusal
from graphwright.rewrites.cluster.rewrite import Cluster
from graphwright.rewrites.freeze import Freeze
from graphwright.rewrites.registry import rewrite_class
from support.graphs import graph, node, placeholder, rewritten, run, traced
from support.manual import ROOT, blocks
from support.workload import FEEDS, build

PAGE = "docs/rewrites.md"
TEXT = (ROOT / PAGE).read_text(encoding="utf-8")
RECIPES = blocks(PAGE, "yaml")


@pytest.fixture(scope="module")
def source():
    return traced(build)


@pytest.fixture
def folder(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    Path("model.pb").write_bytes(source.SerializeToString())
    np.save("mask.npy", FEEDS["mask"])
    return tmp_path


@pytest.mark.parametrize("script", blocks(PAGE, "sh"))
def test_the_commands_run(folder, script):
    for line in script.splitlines():
        command, _, target = line.partition(" > ")
        done = CliRunner().invoke(main, shlex.split(command)[1:], catch_exceptions=False)
        assert done.exit_code == (1 if " diff " in line else 0), done.output
        assert done.stdout
        if target:
            Path(target).write_text(done.stdout)


@pytest.mark.parametrize("text", RECIPES)
def test_the_recipes_change_the_model_and_keep_its_numbers(folder, source, text):
    Path("recipe.yaml").write_text(text)
    recipe = load_recipe("recipe.yaml")
    outcome = rewritten(source, *recipe.rewrites, outputs=recipe.outputs)
    assert any(row.patch for row in outcome.changes)
    feeds = {name: value for name, value in FEEDS.items() if outcome.nodes[name].op != "Const"}
    np.testing.assert_allclose(
        run(outcome.graph_def, "y", feeds), run(source, "y", FEEDS), 1e-5, 1e-6
    )


def test_each_upstream_command_has_a_valid_form():
    table = TEXT.split("## Coming from another tool")[1].split("##")[0]
    forms = re.findall(r"\| `(--freeze .*?|\w+: \{.*?\})`", table)
    assert len(forms) == 8
    for form in forms:
        if form.startswith("--freeze"):
            assert Freeze.from_flags(shlex.split(form)[1:]).values
        else:
            assert parse_recipe({"rewrites": [YAML(typ="safe").load(form)]}).rewrites


@pytest.mark.parametrize("name", ["freeze", "bcq", "cluster", "const_import"])
def test_every_option_is_documented(name):
    section = TEXT.split(f"\n## {name}\n")[1].split("| Option |")[1].split("\n\n")[0]
    assert set(re.findall(r"^\| `(\w+)`", section, re.M)) == set(rewrite_class(name).model_fields)


def clustered(*found, form="bare"):
    class Given(Pattern):
        name = "given"

        def find(self, body):
            return found

    source = graph(
        placeholder("a", [1]),
        placeholder("b", [1]),
        node("gap", "Sub", "a", "b"),
        node("y", "Neg", "gap"),
        node("other", "Neg", "gap"),
    )
    return rewritten(source, Cluster(patterns=[Given()], form=form))


def test_a_match_sets_attrs_and_the_order_of_inputs():
    attrs = {"gain": 0.5, "axes": [1, 2], "mode": "fast", "exact": True}
    match = Match("y", "Gap", ["gap", "y"], attrs=attrs, inputs=[Edge("b")])
    assert clustered(match).nodes["y"] == node("y", "Gap", "b", "a", **attrs)
    function = clustered(match, form="function").graph_def
    assert run(function, ["y", "other"], {"a": [1], "b": [3]}) == [[2], [2]]


@pytest.mark.parametrize(
    ("found", "reason"),
    [
        (Refusal("y", "It is odd."), "It is odd."),
        (Match("y", "Gap", ["gap", "y"], outputs=[Edge("y")]), "hide 'gap', which 'other' reads"),
        (Match("y", "Gap", ["y"], outputs=[Edge("gap")]), "does not come from one of its members"),
        (Match("y", "Gap", ["gap", "y"], inputs=[Edge("gap")]), "is one of its own members"),
        (Match("y", "Gap", ["a"]), "only inputs, variables and constants"),
    ],
)
def test_a_refusal_or_an_unfit_match_gets_a_row(found, reason):
    [row] = clustered(found).changes
    assert (row.action, row.node) == ("declined", "y")
    assert reason in row.reason


def test_a_match_of_a_node_that_does_not_exist_names_the_pattern():
    with pytest.raises(ModelError, match="pattern given matched 'absent'"):
        clustered(Match("y", "Gap", ["absent"]))
