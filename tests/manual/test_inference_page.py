import json
from pathlib import Path

import pytest

import graphwright
from support.manual import blocks, run_commands

FLEET, CUT, FOLD, FORMAT = blocks("docs/inference.md", "yaml")


@pytest.mark.parametrize(
    ("recipe", "gone", "container"),
    [
        (FLEET, "save/RestoreV2", "saved_model"),
        (FORMAT, "save/RestoreV2", "graphdef"),
        (FOLD, None, "saved_model"),
    ],
    ids=["fleet", "format", "fold"],
)
def test_the_recipes_for_a_saved_model(folder, recipe, gone, container):
    Path("recipe.yaml").write_text(recipe)
    [printed] = run_commands("graphwright rewrite models/kws/1 -o out --recipe recipe.yaml --json")
    assert json.loads(printed)["verification"] in ("identical", "equivalent")
    before, after = map(graphwright.load_model, ("models/kws/1", "out"))
    assert after.container == container
    assert gone is None or gone in before.nodes.keys() - after.nodes.keys()


def test_the_recipe_that_cuts_a_graph(folder):
    Path("recipe.yaml").write_text(CUT)
    run_commands("graphwright rewrite model.pb -o out.pb --recipe recipe.yaml")
    nodes = graphwright.load_model("out.pb").nodes
    assert [name for name, op in nodes.items() if op == "Placeholder"] == ["scaled"]
