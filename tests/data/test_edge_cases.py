"""Faults that show only at the edges of an input's domain, and models that must not be blamed.

Each wrong twin does what some converter does, and agrees with its source on ordinary values.
"""

import numpy as np
import pytest
import tensorflow as tf

from support.graphs import traced, v1
from support.verdicts import self_verdict, verdict

FLOAT, INT, LONG = tf.float32, tf.int32, tf.int64
CORNERS = np.random.default_rng(1).uniform(0, 1, (60, 2))
BOXES = np.hstack([CORNERS, CORNERS + 0.02]).astype(np.float32)


def weights(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def real(x):
    return tf.cast(x, FLOAT)


def model(function, *inputs):
    """Each input is a shape and a dtype, and is named after the function's argument."""
    names = function.__code__.co_varnames

    def build():
        fed = (v1.placeholder(dtype, shape, names[at]) for at, (shape, dtype) in enumerate(inputs))
        tf.identity(function(*fed), "y")

    return traced(build, functional=True)


def compared(source, twin, *inputs, **options):
    return verdict(model(source, *inputs), model(twin, *inputs), outputs=["y"], **options)


def blend(condition, x, y):
    return real(condition) * x + real(~condition) * y


def pooled(select):
    def pool(ids):
        kept = real(tf.not_equal(ids, 7))
        total, count = tf.reduce_sum(tf.gather(weights(400), ids) * kept, 1), tf.reduce_sum(kept, 1)
        return select(count > 0, total / count, 0.0)

    return pool


def kept_boxes(scores, threshold=0.4):
    return tf.image.non_max_suppression(BOXES, scores, 4, 0.5, threshold)


def padded_if(test, kept):
    return tf.cond(test(tf.size(kept)), lambda: tf.pad(kept, [[0, 1]]), lambda: kept)


def counts(ids):
    return tf.scatter_nd(ids[:, None], tf.ones_like(ids), [900]) + tf.gather([0] * 900, ids[0])


def looked_up(keys, x):
    pairs = tf.lookup.KeyValueTensorInitializer(keys, tf.range(len(keys), dtype=LONG))
    return tf.lookup.StaticHashTable(pairs, -1).lookup(x)


def off_at(test, value):
    return value + tf.cast(test, value.dtype)


def shrunk(x):
    return tf.image.resize(x, (6, 6), "nearest")


def last_largest(x):
    largest = x >= tf.reduce_max(x, 1, keepdims=True)
    return tf.reduce_max(tf.where(largest, tf.range(12, dtype=LONG), 0), 1)


WORDS = [f"w{number}" for number in range(20)]
ROWS, PICTURE = ([None, 12], FLOAT), ([None, None, None, 1], FLOAT)
# The source, its wrong twin, the inputs, and what the rejection shows.
FAULTS = {
    "a quotient rounds towards zero": (
        lambda x: x // 60,
        lambda x: tf.truncatediv(x, 60),
        [([1], INT)],
        "x=[-3] (with negative integers)",
    ),
    "the same in a branch": (
        lambda x: tf.cond(tf.size(x) > 0, lambda: x // 60, lambda: x),
        lambda x: tf.truncatediv(x, 60),
        [([1], INT)],
        "negative integers",
    ),
    "the same in a loop": (
        lambda x: tf.map_fn(lambda each: each // 60, x),
        lambda x: tf.truncatediv(x, 60),
        [([1], INT)],
        "negative integers",
    ),
    "a negative divisor": (
        lambda x, by: tf.abs(x) // by,
        lambda x, by: tf.truncatediv(tf.abs(x), by),
        [([], INT), ([], INT)],
        "a negative divisor",
    ),
    "ids pass through float32": (
        lambda x: x % 97,
        lambda x: tf.cast(real(x), INT) % 97,
        [([None], INT)],
        "large integers",
    ),
    "int64 is narrowed": (
        lambda x: x % 97,
        lambda x: tf.cast(tf.cast(x, INT), LONG) % 97,
        [([None], LONG)],
        "beyond int32",
    ),
    "-1 wraps round": (
        lambda x: tf.one_hot(x, 9),
        lambda x: tf.one_hot(tf.where(x < 0, 8, x), 9),
        [([None, 3], INT)],
        "-1 for padding",
    ),
    "a repeated index counts once": (
        counts,
        lambda ids: tf.minimum(counts(ids), 1),
        [([None], INT)],
        "ids=[",
    ),
    "a NaN leaks from a row of padding": (
        pooled(tf.where),
        pooled(blend),
        [([None, 30], INT)],
        "ids [2, 30] (with a row that is all padding)",
    ),
    "the same where the ids are floats": (
        lambda ids: pooled(tf.where)(tf.cast(ids, INT)),
        lambda ids: pooled(blend)(tf.cast(ids, INT)),
        [([None, 30], FLOAT)],
        "a row that is all padding",
    ),
    "a zero vector is divided by its norm": (
        lambda x: tf.math.l2_normalize(x, 1),
        lambda x: x / tf.norm(x, axis=1, keepdims=True),
        [ROWS],
        "a row of zeros",
    ),
    "an empty selection is padded": (
        lambda x: kept_boxes(tf.sigmoid(x + 50)),
        lambda x: padded_if(lambda size: size < 1, kept_boxes(tf.sigmoid(x + 50))),
        [([60], FLOAT)],
        "one side of a threshold",
    ),
    "a quota that is not filled is padded": (
        lambda x: kept_boxes(x),
        lambda x: padded_if(lambda size: size % 4 > 0, kept_boxes(x)),
        [([60], FLOAT)],
        "few values past a threshold",
    ),
    "a score on the threshold is kept": (
        lambda x: kept_boxes(x, 0.5),
        lambda x: kept_boxes(x, 0.49999997),
        [([60], FLOAT)],
        "a score on its threshold",
    ),
    "a boundary is on the other side": (
        lambda x: x > 0.3,
        lambda x: x >= 0.3,
        [ROWS],
        "values on a boundary",
    ),
    "the same for integers": (
        lambda x: x * 2 + 6 > 5000,
        lambda x: x * 2 + 6 >= 5000,
        [([], INT)],
        "x=2497",
    ),
    "halves round up": (
        lambda x: tf.round(x * 4),
        lambda x: tf.floor(x * 4 + 0.5),
        [ROWS],
        "values on a boundary",
    ),
    "a tie goes to the last": (lambda x: tf.argmax(x, 1), last_largest, [ROWS], "repeats"),
    "a missing value is multiplied by zero": (
        lambda x: tf.where(tf.math.is_nan(x), 0.0, x),
        lambda x: blend(tf.math.is_nan(x), 0.0, x),
        [ROWS],
        "(with NaN)",
    ),
    "infinity passes for finite": (
        lambda x: tf.math.is_finite(x),
        lambda x: ~tf.math.is_nan(x),
        [ROWS],
        "infinities",
    ),
    "softplus loses its tail": (
        lambda x: tf.math.log(tf.nn.softplus(x / 50)),
        lambda x: tf.math.log(tf.math.log(1 + tf.exp(x / 50))),
        [ROWS],
        "far from zero",
    ),
    "log1p loses small values": (
        lambda x: tf.math.log1p(x),
        lambda x: tf.math.log(1 + x),
        [ROWS],
        "tiny values",
    ),
    "an integer key is lost": (
        lambda x: looked_up(np.array([1001, 70_007, 880_088]), x),
        lambda x: looked_up(np.array([1001, 70_007, 880_089]), x),
        [([None], LONG)],
        "the keys of its table",
    ),
    "the empty string is found": (
        lambda x: looked_up(WORDS, x),
        lambda x: looked_up([*WORDS, ""], x),
        [([None, 1], tf.string)],
        "''",
    ),
    "a real picture's size": (
        lambda x: shrunk(x),
        lambda x: off_at(tf.shape(x)[2] > 500, shrunk(x)),
        [PICTURE],
        "x [1, 480, 640, 1]",
    ),
    "an odd size": (
        lambda x: tf.nn.max_pool(x, 2, 2, "SAME"),
        lambda x: tf.nn.max_pool(x, 2, 2, "VALID"),
        [PICTURE],
        "x [1, 33, 37, 1]",
    ),
    "a sequence of one": (
        lambda x: tf.reduce_sum(x, 1),
        lambda x: off_at(tf.shape(x)[1] < 2, tf.reduce_sum(x, 1)),
        [([None, None], FLOAT)],
        "x=[[",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_at_an_edge_is_caught_and_its_input_shown(name):
    source, twin, inputs, shown = FAULTS[name]
    found = compared(source, twin, *inputs)
    assert found.kind == "different", found.detail
    assert shown in found.detail
    assert self_verdict(model(source, *inputs), outputs=["y"]).kind == "equivalent"


def attention(ids, bias):
    x = tf.gather(weights(50, 4), ids)
    return tf.nn.softmax(tf.matmul(x, x, transpose_b=True) + bias[:, None]) @ x


def checked(x):
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(x >= 0), [x])]):
        return x // 60


def mean_word(ids):
    kept = real(ids > 0)[..., None]
    return tf.reduce_sum(tf.gather(weights(400, 3), ids) * kept, 1) / tf.reduce_sum(kept, 1)


# Twins that differ only where no real input goes.
SOUND = {
    "the graph asserts that its input is not negative": (
        checked,
        lambda x: tf.truncatediv(x, 60),
        [([None], INT)],
    ),
    "an attention mask is 0 or 1, and hides no whole row": (
        lambda ids, seen: attention(ids, (1 - real(seen)) * -1e4),
        lambda ids, seen: attention(ids, tf.where(tf.equal(seen, 1), 0.0, -np.inf)),
        [([None, None], INT)] * 2,
    ),
    "so is one that is called a mask": (
        lambda x, word_mask: x * word_mask,
        lambda x, word_mask: tf.where(tf.equal(word_mask, 1), x, 0.0),
        [ROWS] * 2,
    ),
    "only huge logits tie": (
        lambda x: tf.argmax(tf.sigmoid(x @ weights(12, 12) / 4), 1),
        lambda x: last_largest(tf.sigmoid(x @ weights(12, 12) / 4)),
        [ROWS],
    ),
    "only huge inputs shut a gate": (
        lambda x: 3 * tf.sigmoid(-tf.reduce_mean(x, 1) / 2),
        lambda x: 1.5 * (1 - tf.tanh(tf.reduce_mean(x, 1) / 4)),
        [ROWS],
    ),
    "the source has no answer for a row of padding": (
        lambda ids: tf.argmax(mean_word(ids), 1),
        lambda ids: off_at(tf.reduce_max(ids, 1) < 1, tf.argmax(mean_word(ids), 1)),
        [([None, 30], INT)],
    ),
    "nothing shows that a count may be huge": (
        lambda x: real(x) @ weights(3, 2),
        lambda x: real(tf.cast(x, INT)) @ weights(3, 2),
        [([None, 3], LONG)],
    ),
    "a number that sets a size stays small": (
        lambda x: tf.reduce_sum(tf.range(tf.abs(x) // 2)),
        lambda x: off_at(x > 10_000, tf.reduce_sum(tf.range(tf.abs(x) // 2))),
        [([], INT)],
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_inputs_stay_plausible(name):
    source, twin, inputs = SOUND[name]
    found = compared(source, twin, *inputs)
    assert found.kind == "equivalent", found.detail


def test_a_range_keeps_edges_inside_it_and_the_verdict_says_so():
    twins = lambda x: x // 60, lambda x: tf.truncatediv(x, 60), ([None], INT)
    found = compared(*twins, feeds={"x": {"range": [0, 86_400]}})
    assert found.kind == "equivalent"
    assert "It holds for 'x' from 0 to 86400." in found.detail
    assert compared(*twins, feeds={"x": {"range": [-1, 86_400]}}).kind == "different"


@pytest.mark.parametrize("end", [-40.0, 85.0])
def test_both_ends_of_a_range_are_tried(end):
    twins = lambda x: -x, lambda x: off_at(tf.equal(x, end), -x), ([], FLOAT)
    found = compared(*twins, feeds={"x": {"range": [-40, 85]}})
    assert f"x={end:g} (with the ends of its range)" in found.rejection


def test_a_plain_network_gets_no_edge_case():
    def network(x):
        hidden = tf.nn.conv2d((x / 255 - 0.5) * 2, weights(3, 3, 1, 2), 2, "SAME")
        return tf.nn.softmax(tf.reduce_mean(tf.minimum(hidden * tf.sigmoid(hidden), 6), [1, 2]))

    found = self_verdict(model(network, ([1, 8, 8, 1], FLOAT)), outputs=["y"])
    assert " 4 " in found.detail
