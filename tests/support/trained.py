"""A small classifier that is really trained, with labelled samples that it has not seen."""

from functools import cache

import numpy as np
import tensorflow as tf

from support.graphs import traced, v1

FEATURES, CLASSES = 48, 5


def labelled(count, seed):
    """Classes that overlap, so that a good model is right about nine times in ten."""
    centres = np.random.default_rng(0).normal(size=(CLASSES, FEATURES))
    generator = np.random.default_rng(seed)
    labels = generator.integers(0, CLASSES, count)
    return np.float32(centres[labels] + generator.normal(0, 2.4, (count, FEATURES))), labels


@cache
def weights(is_trained=True):
    """A hidden layer of random features, and a last layer that is fitted by least squares."""
    generator = np.random.default_rng(1)
    first = np.float32(generator.normal(0, 0.15, (FEATURES, 256)))
    if not is_trained:
        return first, np.float32(generator.normal(0, 0.1, (256, CLASSES)))
    x, labels = labelled(4000, seed=2)
    last, *_ = np.linalg.lstsq(np.maximum(x @ first, 0), np.eye(CLASSES)[labels] * 8, rcond=None)
    return first, np.float32(last)


def logits(x, is_trained=True):
    first, last = weights(is_trained)
    return np.maximum(x @ first, 0) @ last


def classifier(is_trained=True, batch=None):
    """A GraphDef from `x` to `y`."""
    first, last = weights(is_trained)
    return traced(
        lambda: tf.nn.softmax(
            tf.nn.relu(v1.placeholder(tf.float32, [batch, FEATURES], "x") @ first) @ last, name="y"
        )
    )
