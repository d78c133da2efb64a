"""The inference recipe on EfficientNetB0, against a script that only freezes its variables."""

import json
import shutil
from pathlib import Path

from benchmarks.keras_fleet import RECIPES
from benchmarks.keras_models import export
from benchmarks.measure import graphwright, in_turn, python

ROUNDS = 7

_SCRIPT = """
import sys, tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
loaded = tf.saved_model.load(sys.argv[1])
frozen = convert_variables_to_constants_v2(loaded.signatures["serving_default"])
tf.io.write_graph(frozen.graph, sys.argv[2], "frozen.pb", as_text=False)
"""


def run(scratch: Path) -> None:
    source, recipe, made = scratch / "source", scratch / "recipe.yaml", scratch / "made"
    export("EfficientNetB0", source)
    recipe.write_text(json.dumps({"rewrites": RECIPES["inference"]}))
    options = ["--recipe", recipe, "--audit", made / "audit", "--json"]
    commands = {
        "graphwright": graphwright("rewrite", source, "-o", made / "model", *options),
        "the script": python("-c", _SCRIPT, source, made),
    }
    found = in_turn(commands, ROUNDS, lambda: shutil.rmtree(made))
    ours, theirs = found.values()
    for name, each in found.items():
        print(f"{name:<14}{each.seconds:7.2f} s")
    verdict = json.loads(ours.output)["verification"]
    print(f"{ours.seconds / theirs.seconds:.2f} times the script's time, and {verdict}")
