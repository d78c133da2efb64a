import numpy as np
import pytest
import tensorflow as tf

from graphwright.rewrites.freeze import Freeze
from graphwright.rewrites.prune import Prune
from support.graphs import rewritten, run, traced, v1

X = np.float32([[-1, 2, 3]])


def uniform(x):
    return tf.random.uniform(tf.shape(x))


SPELLINGS = {
    "floor": lambda x, keep: x / keep * tf.floor(keep + uniform(x)),
    "cast": lambda x, keep: x * (1 / keep) * tf.cast(uniform(x) >= 1 - keep, tf.float32),
    "select": lambda x, keep: tf.nn.dropout(x, 1 - keep),
    "scaled mask": lambda x, keep: x * (tf.cast(uniform(x) < keep, tf.float32) / keep),
    "scaled last": lambda x, keep: tf.floor(uniform(x) + keep) * x / keep,
    "stateless": lambda x, keep: tf.nn.experimental.stateless_dropout(x, 1 - keep, [1, 2]),
}


def model(layer, **options):
    def build():
        x, keep = v1.placeholder(tf.float32, [1, 3], "x"), v1.placeholder(tf.float32, [], "keep")
        tf.negative(layer(x, keep), "y")

    return traced(build, **options)


def randoms(done):
    return [op for op in done.ops if "RandomUniform" in op]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_idle_dropout_becomes_its_input(spelling):
    done = rewritten(model(SPELLINGS[spelling]), Freeze(values={"keep": 1}), Prune())
    assert {name: each.input for name, each in done.nodes.items()} == {"x": [], "y": ["x"]}


@pytest.mark.parametrize("keep", [0.9, 0])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_dropout_at_any_other_value_stays(spelling, keep):
    done = rewritten(model(SPELLINGS[spelling]), Freeze(values={"keep": keep}), Prune())
    assert len(randoms(done)) == 1
    assert not [change for change in done.changes if change.rewrite == "prune"]


def looped(x, keep):
    step = lambda i, y: (i + 1, SPELLINGS["floor"](y, keep) * 2)  # noqa: E731
    return tf.while_loop(lambda i, _: i < 3, step, (0, x))[1]


@pytest.mark.parametrize("functional", [False, True])
def test_dropout_inside_a_loop_goes(functional):
    done = rewritten(
        model(looped, functional=functional), Freeze(values={"keep": 1}), Prune(), outputs=["y"]
    )
    assert not randoms(done)
    np.testing.assert_array_equal(run(done.graph_def, "y", {"x": X}), -8 * X)


def test_a_keep_probability_is_worked_out_from_a_flag():
    def build():
        keep = 1 - tf.cast(v1.placeholder(tf.bool, [], "flag"), tf.float32) * 0.75
        tf.negative(SPELLINGS["floor"](v1.placeholder(tf.float32, name="x"), keep), "y")

    assert rewritten(traced(build), Freeze(values={"flag": False}), Prune()).ops == [
        "Placeholder",
        "Neg",
    ]


def masked(dims, noise_shape):
    def build():
        x, keep = v1.placeholder(tf.float32, dims, "x"), v1.placeholder(tf.float32, [], "keep")
        h = tf.matmul(x, np.eye(3, dtype="f"))
        tf.identity(h / keep * tf.floor(keep + tf.random.uniform(noise_shape(h))), "y")

    return rewritten(traced(build), Freeze(values={"keep": 1}), Prune())


@pytest.mark.parametrize("dims", [[1, 3], [None, 3]])
def test_a_mask_that_may_broadcast_its_input_is_declined(dims):
    done = masked(dims, lambda h: [4, 3])
    np.testing.assert_array_equal(run(done.graph_def, "y", {"x": X}), np.tile(X, (4, 1)))
    assert ["broadcast" in row.reason for row in done.rows("declined")] == [True]
    assert not randoms(done)


@pytest.mark.parametrize(
    ("dims", "noise_shape"),
    [
        ([4, 3], lambda h: [4, 3]),
        ([None, 3], lambda h: [3]),
        ([None, 3], lambda h: [tf.shape(h)[0], 1]),
    ],
    ids=["static", "by feature", "by example"],
)
def test_a_mask_that_fits_its_input_goes(dims, noise_shape):
    assert masked(dims, noise_shape).ops == ["Placeholder", "Const", "MatMul", "Identity"]
