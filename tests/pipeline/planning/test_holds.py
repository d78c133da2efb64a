"""A hold that release 0.1 made outlasts the upgrade. The digests are that release's own."""

from dataclasses import replace

import pytest

from graphwright.config.recipe import parse_recipe
from graphwright.formats.native import GraphFile
from graphwright.pipeline.planning.fingerprint import ResolvedRecipe
from graphwright.pipeline.planning.holds import Hold
from graphwright.pipeline.planning.sources import ListedModel
from graphwright.storage.store import Entry

RECIPES = {
    "1a577b38fda03c5f3776b221691b6965": {},
    "8c853c2f7d747f30a53ff72bf43987ff": {
        "rewrites": [{"freeze": {"training": "auto"}}, "prune", "const_import"],
        "verify": {"mode": "auto"},
    },
    "08c440d228d30599b3ecad9a04e7d3ca": {
        "rewrites": ["clean", "freeze_variables", "fold", "cluster", "bcq"],
        "verify": "required",
    },
    "5cf1bbd92fe1fd04612c6e18101586d3": {
        "export": [{"litert": {"weights": "int8"}}, "onnx"],
        "rewrites": [{"compress": {"weights": "int8"}}],
        "verify": {"budget": {"max_error": 0.1, "allow_generated": True}},
    },
    "d45cda9ae6085660ee2dfac8706c50b6": {"verify": "off", "outputs": ["y"]},
}


@pytest.mark.parametrize("digest", RECIPES)
def test_it_ends_only_with_another_recipe_or_source(digest):
    def listed(token):
        return ListedModel(GraphFile("m.pb"), (Entry("m.pb", 1, token, 0),))

    recipe = ResolvedRecipe.of(parse_recipe(RECIPES[digest]))
    hold = Hold("/in", listed("token"), recipe, "/out", "m.pb")
    assert [each for each in RECIPES if hold.is_among([f"held-{each}"])] == [digest]
    assert not replace(hold, found=listed("other")).is_among([f"held-{digest}"])
