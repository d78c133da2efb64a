"""`rewrite` with `bcq`, audited and verified, against the scripts that it replaces."""

import json
import shutil
from pathlib import Path

from benchmarks.measure import graphwright, in_turn, python
from benchmarks.models import dense_model, write

ROUNDS = 3
# Layers, their width, and how many layers there are to each BCQ bundle.
MODELS = {
    "512 MiB": (128, 1024, 1),
    "1.9 GiB": (470, 1024, 1),
    "100,000 nodes": (24_631, 4, 100),
}

_PARSE = """
import sys, tensorflow as tf
with open(sys.argv[1], "rb") as file:
    source = tf.compat.v1.GraphDef.FromString(file.read())
"""
_WRITE = """
with open(sys.argv[2], "wb") as file:
    file.write(output)
"""
_BASELINES = {
    "round trip": f"""{_PARSE}
with tf.Graph().as_default() as graph:
    tf.import_graph_def(source, name="")
output = graph.as_graph_def().SerializeToString()
{_WRITE}""",
    "Graph Transform Tool": f"""
import sys, tensorflow
from tensorflow.python.util._pywrap_transform_graph import TransformGraphWithStringInputs
with open(sys.argv[1], "rb") as file:
    output = TransformGraphWithStringInputs(file.read(), b"x", b"y", b"remove_device")
{_WRITE}""",
    "floor": f"""
import hashlib, sys
with open(sys.argv[1], "rb") as file:
    output = file.read()
hashlib.sha256(output).digest()
{_WRITE}""",
}


def run(scratch: Path) -> None:
    recipe, made = scratch / "recipe.yaml", scratch / "made"
    recipe.write_text("rewrites: [bcq]")
    output = made / "model.pb"

    def tidy() -> None:
        shutil.rmtree(made, ignore_errors=True)
        made.mkdir()

    tidy()
    for title, (layers, width, bcq_every) in MODELS.items():
        source = write(scratch / "model.pb", dense_model(layers, width, bcq_every=bcq_every))
        options = ["--recipe", recipe, "--audit", made / "audit", "--json"]
        commands = {"graphwright": graphwright("rewrite", source, "-o", output, *options)}
        commands |= {name: python("-c", code, source, output) for name, code in _BASELINES.items()}
        found = in_turn(commands, ROUNDS, tidy)
        ours = found["graphwright"]
        result = json.loads(ours.output)
        print(
            f"{title}: {result['bytes_before'] >> 20:,} MiB, {result['nodes_before']:,} nodes, "
            f"{result['change_count']:,} changes, {result['verification']}"
        )
        for name, each in found.items():
            print(f"  {name:<22}{each}{each.seconds / ours.seconds:7.1f} times graphwright's time")
