import numpy as np
import pytest
import tensorflow as tf

from graphwright.rewrites.freeze import Freeze
from support.graphs import rewritten, traced, v1

ONES = np.ones(3, "f")


def fused(x, training):
    return v1.nn.fused_batch_norm(x, ONES, ONES, ONES, ONES, is_training=training)[0]


def moments(x, axes):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, axes, keepdims=True), None, None, 1e-3)


def noisy(x):
    return x + tf.random.normal([])


def updating(x):
    with tf.control_dependencies([tf.Variable(lambda: 0.0).assign_add(1.0)]):
        return tf.identity(x)


def uniform():
    return tf.random.uniform([3])


def gumbel():
    return -tf.math.log(-tf.math.log(uniform()))


def sample(x):
    return tf.random.categorical(x[:, 0, 0], 1)[:, 0]


def best(x):
    return tf.argmax(x[:, 0, 0], 1)


def chosen(flag, rate):
    return tf.cond(flag, lambda: rate, lambda: 0.0)


def when(flag, then, otherwise=lambda x: x):
    return lambda x: tf.cond(flag, lambda: then(x), lambda: otherwise(x))


CASES = {
    "fused norm": (
        tf.bool,
        lambda p: when(p, lambda x: fused(x, True), lambda x: fused(x, False)),
        "false",
    ),
    "unfused norm": (tf.bool, lambda p: when(p, lambda x: moments(x, [0, 1, 2])), "false"),
    "inverted flag": (tf.bool, lambda p: when(tf.logical_not(p), noisy), "true"),
    "update": (tf.bool, lambda p: when(p, updating), "false"),
    "integer phase": (tf.int32, lambda p: when(tf.cast(p, tf.bool), noisy), "0"),
    "keep": (tf.float32, lambda p: lambda x: tf.nn.dropout(x, 1 - p), "1.0"),
    "rate": (tf.float32, lambda p: lambda x: tf.nn.dropout(x, p), "0.0"),
    "layer norm": (tf.bool, lambda p: when(p, lambda x: moments(x, [3])), None),
    "both ways": (tf.bool, lambda p: when(p, noisy, lambda x: fused(x, True)), None),
    "temperature": (tf.float32, lambda p: lambda x: noisy(x) / p, None),
    "scaling noise": (tf.bool, lambda p: when(p, lambda x: x * tf.random.normal([], 1.0)), "false"),
    "rate from a flag": (tf.bool, lambda p: lambda x: tf.nn.dropout(x, chosen(p, 0.5)), "false"),
    "sample or argmax": (tf.float32, lambda p: when(p > 0, lambda x: sample(x / p), best), None),
    "gumbel": (tf.bool, lambda p: when(p, lambda x: best(x + gumbel()), best), None),
    "seeded sampler": (tf.bool, lambda p: when(p, lambda x: sample(updating(x)), best), None),
    "latent sample": (tf.bool, lambda p: when(p, lambda x: x + x * tf.random.normal([3])), None),
    "exploration": (tf.float32, lambda p: lambda x: tf.where(uniform() < p, uniform(), x), None),
    "samples in inference": (tf.bool, lambda p: when(p, lambda x: best(noisy(x)), sample), "false"),
}


def model(case, functional=True):
    dtype, layer, _ = CASES[case]

    def build():
        x, p = v1.placeholder(tf.float32, [2, 1, 1, 3], "x"), v1.placeholder(dtype, [], "p")
        tf.identity(layer(p)(x), "y")

    return traced(build, functional=functional)


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_auto_goes_by_what_a_value_does(case, functional):
    (row,) = rewritten(model(case, functional), Freeze(training="auto"), outputs=["y"]).changes
    expected = CASES[case][2]
    assert (row.node, row.action) == ("p", "modified" if expected else "declined")
    assert row.value_after == expected


def test_the_row_gives_the_evidence():
    (row,) = rewritten(model("fused norm"), Freeze(training="auto"), outputs=["y"]).changes
    assert "At false the outputs no longer need 1 training-mode batch norm." in row.reason


def test_the_row_says_that_sampling_is_not_training():
    (row,) = rewritten(model("sample or argmax"), Freeze(training="auto"), outputs=["y"]).changes
    assert "whether the model samples" in row.reason


def test_stateless_noise_is_not_called_a_batch_norm():
    def build():
        x, p = v1.placeholder(tf.float32, [3], "x"), v1.placeholder(tf.bool, [], "p")
        tf.identity(when(p, lambda x: x + tf.random.stateless_normal([3], [1, 2]))(x), "y")

    (row,) = rewritten(traced(build), Freeze(training="auto"), outputs=["y"]).changes
    assert row.reason == "At false the outputs no longer need 1 dropout or noise op."


def test_a_named_value_wins():
    done = rewritten(model("keep"), Freeze(values={"p": 0.5}, training="auto"), outputs=["y"])
    assert done.value("p") == 0.5
