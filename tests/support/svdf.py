"""Builds unfused SVDF cells with TensorFlow's own ops, and states the fused op's arithmetic."""

import numpy as np
import tensorflow as tf

from support.graphs import traced, v1

ACTIVATIONS = {
    "None": lambda y: y,
    "Relu": lambda y: np.maximum(y, 0),
    "Relu6": lambda y: np.clip(y, 0, 6),
    "Tanh": np.tanh,
}


def weights(inputs=3, units=2, rank=2, memory=4, *, seed=0, bias=True):
    """Feature [I,F], time [F,M] and bias [U], as a checkpoint holds them."""
    shapes = [(inputs, units * rank), (units * rank, memory), *[(units,)] * bias]
    random = np.random.default_rng(seed)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


def whole(name, value):
    return tf.identity(tf.constant(value, name=name), name=f"{name}/read")


def partitioned(axis):
    """As a frozen partitioned variable, with the last part first in the file."""

    def build(name, value):
        along = min(axis, value.ndim - 1)
        parts = list(enumerate(np.array_split(value, 2, along)))
        reads = {at: whole(f"{name}/part_{at}", part) for at, part in reversed(parts)}
        joined = tf.concat([reads[0], reads[1]], along, name=f"{name}/ConcatPartitions/concat")
        return tf.identity(joined, name=name)

    return build


def cell(
    scope, x, values, state=None, *, rank=2, activation=tf.nn.relu, store=whole, turn=tf.transpose
):
    """One step. Returns the output and the next state. `values` may be tensors already."""
    with tf.name_scope(scope):
        names = ("SVDF_weights_feature", "SVDF_weights_time", "SVDF_bias")
        feature, time, *bias = (
            store(name, value) if isinstance(value, np.ndarray) else value
            for name, value in zip(names, values, strict=False)
        )
        (inputs, filters), memory = feature.shape, time.shape[1]
        width = filters * (memory - 1)
        if state is None:
            state = tf.zeros([x.shape[0] or tf.shape(x)[0], width], x.dtype)
        past = tf.transpose(tf.reshape(state, [-1, filters, memory - 1]), [1, 0, 2])
        filtered = tf.nn.conv1d(tf.expand_dims(x, 2), tf.expand_dims(feature, 1), inputs, "VALID")
        held = tf.concat([past, tf.transpose(filtered, [2, 0, 1])], 2)
        by_rank = tf.reshape(tf.matmul(held, tf.expand_dims(time, 2)), [filters // rank, rank, -1])
        y = turn(tf.reduce_sum(by_rank, 1))
        y = tf.nn.bias_add(y, bias[0]) if bias else y
        y = activation(y) if activation else y
        return y, tf.reshape(tf.transpose(held[:, :, 1:], [1, 0, 2]), [-1, width], name="next")


def one_cell(values=None, *, scope="cell", streaming=False, batch=2, **options):
    """x > cell > y, and where it streams, state_in > cell > state_out."""
    values = weights() if values is None else values

    def build():
        x = v1.placeholder(tf.float32, [batch, len(values[0])], "x")
        width = values[1].size - len(values[1])
        state = v1.placeholder(tf.float32, [batch, width], "state_in") if streaming else None
        y, following = cell(scope, x, values, state, **options)
        tf.identity(y, "y")
        if streaming:
            tf.identity(following, "state_out")

    return traced(build)


def fused_steps(outcome, name, steps):
    """What a kernel would give for each input in turn, from a bare node's attrs and weights."""
    fused = outcome.nodes[name]
    feature, time, *bias = map(outcome.value, fused.input[1:])
    activation = ACTIVATIONS[fused.attr["ActivationFunction"].s.decode()]
    state, outputs = np.zeros((len(steps[0]), *time.shape)), []
    for x in steps:
        state = np.dstack([state[:, :, 1:], x @ feature.T])
        by_filter = (state * time).sum(2).reshape(len(x), -1, fused.attr["Rank"].i)
        outputs.append(activation(by_filter.sum(2) + sum(bias)))
    return np.array(outputs)
