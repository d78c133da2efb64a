"""The inference recipe, against scripts that only freeze or convert and check nothing."""

import json
import shutil
from pathlib import Path

from benchmarks.keras_fleet import RECIPES
from benchmarks.keras_models import export
from benchmarks.measure import graphwright, in_turn, python

ROUNDS = 5

_CONVERT = """
import os, sys, tensorflow as tf
os.makedirs(sys.argv[2])
open(sys.argv[2] + "/m.tflite", "wb").write(
    tf.lite.TFLiteConverter.from_saved_model(sys.argv[1]).convert()
)
"""
_FREEZE = """
import sys, tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
loaded = tf.saved_model.load(sys.argv[1])
frozen = convert_variables_to_constants_v2(loaded.signatures["serving_default"])
tf.io.write_graph(frozen.graph, sys.argv[2], "frozen.pb", as_text=False)
"""


def run(scratch: Path) -> None:
    _compare(scratch / "freezing", "EfficientNetB0", _FREEZE, [])
    _compare(scratch / "converting", "MobileNetV3Small", _CONVERT, ["litert"])


def _compare(folder: Path, family: str, script: str, exports: list[str]) -> None:
    source, recipe, made = folder / "source", folder / "recipe.yaml", folder / "made"
    export(family, source)
    recipe.write_text(json.dumps({"rewrites": RECIPES["inference"], "export": exports}))
    options = ["--recipe", recipe, "--audit", made / "audit", "--json"]
    commands = {
        "graphwright": graphwright("rewrite", source, "-o", made / "model", *options),
        "the script": python("-c", script, source, made),
    }
    found = in_turn(commands, ROUNDS, lambda: shutil.rmtree(made))
    checked, bare = found.values()
    print(f"{folder.name} {family}")
    for name, each in found.items():
        print(f"{name:<14}{each.seconds:7.2f} s")
    verdict = json.loads(checked.output)["verification"]
    print(f"{checked.seconds / bare.seconds:.2f} times the script's time, and {verdict}")
