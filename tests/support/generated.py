"""Seeded random graphs with branches, loops and calls, whose shapes are partly static."""

import numpy as np
import tensorflow as tf

from support.graphs import traced, v1

_MAX_DEPTH = 2


def generated(choices, *, functional):
    """`choices` is a `random.Random`. The graph has the inputs of `feeds`, and the output y."""

    def build():
        x, flag = v1.placeholder(tf.float32, [None, 3], "x"), v1.placeholder(tf.bool, [], "flag")
        tf.identity(_Program(choices, flag).block(x, 0, steps=8), "y")

    return traced(build, functional=functional)


def feeds():
    for rows, flag in ((1, True), (2, False), (5, True)):
        yield {"x": np.random.default_rng(rows).uniform(-1, 1, (rows, 3)).astype("f"), "flag": flag}


class _Program:
    def __init__(self, choices, flag):
        self.choices, self.flag = choices, flag

    def block(self, x, depth, steps=3):
        kinds = [self.arithmetic, self.arithmetic, self.reshaping, self.reshaping]
        kinds += [self.branch, self.branch, self.loop, self.call] if depth < _MAX_DEPTH else []
        for _ in range(steps):
            x = self.choices.choice(kinds)(x, depth + 1)
        return x

    def constant(self):
        return tf.constant(self.choices.choice([0.0, 1.0, 1.0, 0.5, -2.0]))

    def scalar(self, x):
        shape, constant = tf.raw_ops.Shape(input=x), self.constant
        return self.choices.choice(
            [
                constant,
                lambda: constant() * constant() - tf.abs(constant()),
                lambda: tf.cast(tf.cast(constant(), tf.int32) + 1, tf.float32),
                lambda: tf.where(constant() > 0, constant(), constant()),
                lambda: tf.cond(constant() > 0, constant, constant),
                lambda: tf.cond(self.flag, constant, constant),
                lambda: tf.function(lambda c: tf.maximum(c, 0.75))(constant()),
                lambda: tf.cast(shape[self.choices.choice([0, 1, -1])], tf.float32),
                lambda: tf.cast(tf.raw_ops.Size(input=x), tf.float32) / 8,
            ]
        )()

    def arithmetic(self, x, depth):
        combine = self.choices.choice([tf.add, tf.subtract, tf.multiply, tf.maximum])
        operands = [x, self.choices.choice([self.scalar, self.scalar, tf.sin, tf.identity])(x)]
        return tf.tanh(combine(*operands[:: self.choices.choice([1, -1])]))

    def reshaping(self, x, depth):
        return self.choices.choice(
            [
                lambda: tf.transpose(x),
                lambda: tf.reshape(x, [-1, 1]),
                lambda: tf.reshape(x, tf.gather(tf.raw_ops.Shape(input=x), [1, 0])),
                lambda: tf.reshape(x, [tf.raw_ops.Shape(input=x)[0], -1]),
                lambda: tf.concat([x, x * 2], self.choices.choice([0, 1])),
                lambda: tf.reduce_mean(x, self.choices.choice([0, 1]), keepdims=True),
                lambda: x[:2],
                lambda: x * tf.ones([1, 1]),
            ]
        )()

    def branch(self, x, depth):
        predicate = self.choices.choice([self.flag, self.scalar(x) > 0.6, self.constant() < 0.6])
        return tf.cond(predicate, lambda: self.block(x, depth, 2), lambda: self.block(x, depth, 1))

    def loop(self, x, depth):
        def step(count, h):
            return count + 1, self.block(h, depth, 2)

        invariants = tf.TensorShape([]), tf.TensorShape([None, None])
        return tf.while_loop(lambda count, _: count < 2, step, (0, x), invariants)[1]

    def call(self, x, depth):
        def layer(h, gain, flag):
            return _Program(self.choices, flag).block(h, depth, 2) * gain

        return tf.function(layer, autograph=False)(x, self.scalar(x), self.flag)
