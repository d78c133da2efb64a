"""Each rewrite, audited and verified, at 20,000 nodes, at 200,000, and on a chain that deep."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.measure import graphwright, in_turn, measure
from support.bcq import bundle
from support.graphs import graph, node, placeholder, traced, v1
from support.svdf import cell, weights

SMALL, LARGE = 20_000, 200_000
WIDTH = 2

_FREEZE = {"freeze": {"values": {"is_training": False, "keep_prob": 1}}}
RECIPES = {
    "freeze": [_FREEZE],
    "freeze, training: auto": [{"freeze": {"training": "auto"}}],
    "freeze, prune": [_FREEZE, "prune"],
    "freeze_variables": ["freeze_variables"],
    "fold": ["fold"],
    "cluster": ["cluster"],
    "bcq": ["bcq"],
    "const_import": ["const_import"],
}
_INPUTS = {
    "x": (tf.float32, [1, WIDTH]),
    "is_training": (tf.bool, []),
    "keep_prob": (tf.float32, []),
}


def run(scratch: Path) -> None:
    block = traced(_block, functional=False)
    small = _write(scratch / "small.meta", block, SMALL // len(block.node))
    large = _write(scratch / "large.meta", block, LARGE // len(block.node))
    chain = _write(scratch / "chain.meta", block, 1, chain=LARGE)

    def command(title: str, model: Path) -> list[str]:
        recipe = scratch / f"{list(RECIPES).index(title)}.yaml"
        recipe.write_text(json.dumps({"outputs": ["y"], "rewrites": RECIPES[title]}))
        options = ["-o", scratch / "out/model.meta", "--audit", scratch / "audit", "--json"]
        return graphwright("rewrite", model, "--recipe", recipe, *options)

    # These are compared with each other, and a machine's speed drifts from minute to minute.
    local = in_turn({title: command(title, chain) for title in RECIPES}, rounds=5)
    print(f"{'':<24}{f'{SMALL:,}':>22}{f'{LARGE:,}':>22}{'chain':>22}  growth  chain/identical")
    for title in RECIPES:
        found = [measure(command(title, small)), measure(command(title, large)), local[title]]
        results = [json.loads(each.output) for each in found]
        assert all(result["change_count"] for result in results), f"{title} changed nothing"
        cells = (
            f"{each.seconds:9.1f} s {result['verification']:<10}"
            for each, result in zip(found, results, strict=True)
        )
        growth = found[1].seconds / found[0].seconds
        ratio = local[title].seconds / local["const_import"].seconds
        print(f"{title:<24}{''.join(cells)}{growth:8.1f}{ratio:17.2f}", flush=True)


def _block() -> None:
    """Every rewrite has work to do in it."""
    x, is_training, keep_prob = (v1.placeholder(*spec, name) for name, spec in _INPUTS.items())
    tf.import_graph_def(graph(*bundle("table")), name="")
    y, _ = cell("cell", x, weights(WIDTH, WIDTH), activation=tf.tanh)
    scale = tf.raw_ops.VariableV2(shape=[WIDTH], dtype=tf.float32, name="scale")
    y = y * tf.identity(scale) * tf.sqrt(tf.constant(0.01, shape=[WIDTH]))
    y = v1.cond(is_training, lambda: y + tf.random.normal([1, WIDTH]), lambda: y)
    y = y / keep_prob * tf.floor(keep_prob + tf.random.uniform([1, WIDTH]))
    tf.add(x, y, "y")


def _write(path: Path, block: Any, copies: int, chain: int = 0) -> Path:
    """Copies of the block in series, then a chain of unary ops, with a checkpoint."""
    whole = graph(*(placeholder(name, shape, dtype) for name, (dtype, shape) in _INPUTS.items()))
    last = "x"
    for number in range(copies):
        outer = {name: name for name in _INPUTS} | {"x": last}
        for each in (each for each in block.node if each.name not in _INPUTS):
            copy = whole.node.add()
            copy.CopyFrom(each)
            copy.name = f"{number}/{each.name}"
            copy.input[:] = [outer.get(edge) or _within(number, edge) for edge in each.input]
            copy.attr.pop("_class", None)
        last = f"{number}/y"
    for number in range(chain):
        whole.node.append(node(f"chain/{number}", "Neg", last))
        last = f"chain/{number}"
    whole.node.append(node("y", "Identity", last))

    names = [f"{number}/scale" for number in range(copies)]
    values = [np.full(WIDTH, 0.5, np.float32)] * copies
    prefix = str(path.with_suffix(""))
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=names, shape_and_slices=[""] * copies, tensors=values
    )
    with tf.Graph().as_default():
        variables = tf.import_graph_def(whole, name="", return_elements=[f"{n}:0" for n in names])
        v1.train.Saver(variables).export_meta_graph(str(path))
    return path


def _within(number: int, edge: str) -> str:
    return f"^{number}/{edge[1:]}" if edge.startswith("^") else f"{number}/{edge}"
