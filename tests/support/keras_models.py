"""Small Keras 3 and tf.Module models with seeded weights, and what a consumer does with them."""

import keras
import numpy as np
import tensorflow as tf

from graphwright.rewrites.fold.rewrite import Fold
from graphwright.rewrites.freeze import Freeze
from graphwright.rewrites.freeze_variables import FreezeVariables
from graphwright.rewrites.prune import Prune
from support.graphs import v1

INFERENCE = (Freeze(training="auto"), Prune(), FreezeVariables(), Fold())


def drawn(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.25, 1.25, shape).astype(np.float32)


def seeded(model):
    for seed, weight in enumerate(model.weights):
        if "float" in str(weight.dtype):
            weight.assign(drawn(*weight.shape, seed=seed) - 0.7 * (len(weight.shape) > 1))
    return model


def exported(folder, shape, *layers, dtype="float32"):
    model = keras.Sequential([keras.Input(shape, name="x", dtype=dtype), *layers])
    seeded(model).export(str(folder), verbose=False)
    return folder


def in_session(folder, key="serving_default", **inputs):
    """A signature's outputs, through the loader that TF Serving mirrors."""
    with tf.Graph().as_default(), v1.Session() as session:
        signature = v1.saved_model.load(session, ["serve"], str(folder)).signature_def[key]
        feeds = {signature.inputs[name].name: value for name, value in inputs.items()}
        return session.run({name: info.name for name, info in signature.outputs.items()}, feeds)


def as_object(folder, key="serving_default", **inputs):
    loaded = tf.saved_model.load(str(folder))
    return loaded.signatures[key](**{name: tf.constant(value) for name, value in inputs.items()})


def assert_close(actual, expected):
    """In the same structure, too."""
    tf.nest.map_structure(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), actual, expected
    )


def assert_serves(folder, expected, key="serving_default", **inputs):
    for load in (in_session, as_object):
        assert_close(dict(load(folder, key, **inputs)), dict(expected))
