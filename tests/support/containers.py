"""The files of small models in each container, as TensorFlow writes them.

Each computes `y = x * scale * w + bias`. `bias` is a repeated value, which const_import changes.
"""

import tempfile
from functools import cache
from pathlib import Path

import tensorflow as tf

from support.graphs import const, graph, node, placeholder
from support.repository import tree

v1 = tf.compat.v1

TRITON_CONFIG = b"""platform: "tensorflow_graphdef"
input [
  { name: "x" data_type: TYPE_FP32 dims: [2] },
  { name: "scale" data_type: TYPE_FP32 dims: [1] }
]
output [{ name: "y" data_type: TYPE_FP32 dims: [2] label_filename: "labels.txt" }]
"""


def graph_def(w=2.0, *, scale="scale"):
    return graph(
        placeholder("x", [2]),
        placeholder(scale, []),
        const("w", [w, w + 1], dtype=tf.float32),
        node("bias", "Const", dtype=tf.float32, value=tf.make_tensor_proto(0.5, shape=[2])),
        node("scaled", "Mul", "x", scale),
        node("weighted", "Mul", "scaled", "w"),
        node("y", "AddV2", "weighted", "bias"),
    )


def graph_file(w=2.0, **options):
    return graph_def(w, **options).SerializeToString(deterministic=True)


def _build(w):
    x, scale = v1.placeholder(tf.float32, [2], "x"), v1.placeholder(tf.float32, [], "scale")
    weight = v1.get_variable("w", initializer=[w, w + 1])
    return x, scale, tf.add(x * scale * weight, tf.constant(0.5, shape=[2]), name="y")


@cache
def saved_model(w=2.0):
    with tempfile.TemporaryDirectory() as folder, tf.Graph().as_default(), v1.Session() as session:
        x, scale, y = _build(w)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, f"{folder}/m", {"x": x, "scale": scale}, {"y": y})
        return tree(Path(folder, "m"))


@cache
def checkpoint(prefix, w=2.0):
    with tempfile.TemporaryDirectory() as folder, tf.Graph().as_default(), v1.Session() as session:
        _build(w)
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, f"{folder}/{prefix}", write_state=False)
        return tree(folder)
