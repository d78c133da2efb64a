"""Real GraphDefs give the same outputs in TensorFlow before and after const_import."""

import numpy as np
import pytest
import tensorflow as tf

from graphwright.rewrites.const_import import ConstImport
from support.graphs import rewritten, run
from support.shared import CORPUS, corpus, needs_shared


def runs_with_no_variables(entry):
    has_variables = any("variables" in feature for feature in entry["features"])
    return entry["format"].startswith("graphdef") and entry["runs"] and not has_variables


def fed(recipe, random):
    dtype = tf.as_dtype(recipe["dtype"]).as_numpy_dtype
    if "value" in recipe:
        return np.array(recipe["value"], dtype)
    if recipe["dtype"] == "string":
        sound = random.uniform(-1, 1, (16000, 1)).astype(np.float32)
        return tf.audio.encode_wav(sound, 16000).numpy()
    scale = 2 if recipe["fill"].startswith("randint") else 1
    return np.asarray(random.uniform(0, scale, recipe["shape"])).astype(dtype)


def seeded(graph_def):
    for each in graph_def.node:
        each.device = ""
        if "seed" in each.attr:
            each.attr["seed"].i = each.attr["seed2"].i = 1
    return graph_def


@needs_shared
@pytest.mark.parametrize("entry", corpus(runs_with_no_variables))
def test_outputs_are_the_same_bit_for_bit(entry):
    path, random = CORPUS / entry["file"], np.random.default_rng(0)
    feeds = {name: fed(recipe, random) for name, recipe in entry["feed"].items()}
    before, after = (
        run(seeded(rewritten(path, *rewrites).graph_def), entry["outputs"], feeds)
        for rewrites in ([], [ConstImport()])
    )
    np.testing.assert_equal(after, before)
