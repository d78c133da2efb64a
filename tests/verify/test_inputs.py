"""Made inputs must let a graph run, and must reach far enough to show a fault in it."""

import numpy as np
import pytest
import tensorflow as tf

from support.graphs import const, graph, node, placeholder, traced, v1
from support.verdicts import edited, self_verdict, verdict, with_op


def fed(shape, dtype=tf.float32, name="x"):
    return v1.placeholder(dtype, shape, name)


def weights(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def convolved(x, channels):
    return tf.nn.conv2d(x, weights(3, 3, channels, 2), 1, "VALID")


def flattened():
    maps = tf.nn.conv2d(fed([None, None, None, 1]), weights(3, 3, 1, 2), 1, "SAME")
    return tf.matmul(tf.reshape(maps, [tf.shape(maps)[0], -1]), weights(20 * 20 * 2, 3))


def upsampled():
    small = fed([None, None, None, 9])
    return tf.nn.depth_to_space(small, 3) + fed([None, None, None, 1], name="large")


def masked_tokens():
    ids, mask, kinds = (fed([None, None], tf.int32, name) for name in ("ids", "mask", "kinds"))
    embedded = tf.gather(weights(500, 4), ids) + tf.gather(weights(2, 4), kinds)
    return embedded * tf.cast(mask, tf.float32)[..., None]


def example():
    features = {
        "dense": tf.io.FixedLenFeature([2, 3], tf.float32),
        "id": tf.io.FixedLenFeature([], tf.int64),
        "tags": tf.io.VarLenFeature(tf.int64),
        "photo": tf.io.FixedLenFeature([], tf.string),
    }
    parsed = tf.io.parse_example(fed([None], tf.string), features)
    pixels = tf.cast(tf.io.decode_jpeg(parsed["photo"][0]), tf.float32)
    total = tf.reduce_sum(parsed["dense"]) + tf.reduce_sum(tf.gather(weights(3), parsed["id"]))
    return tf.cast(parsed["tags"].values, tf.float32) + total + tf.reduce_mean(pixels)


def sequence_example():
    steps = {"steps": tf.io.FixedLenSequenceFeature([2], tf.float32)}
    context = {"gain": tf.io.FixedLenFeature([], tf.float32)}
    context, lists = tf.io.parse_single_sequence_example(fed([], tf.string), context, steps)
    return lists["steps"] * context["gain"]


def images(decode):
    def build():
        def one(text):
            return tf.cast(tf.reshape(decode(text, channels=3), [64, 64, 3]), tf.float32)

        return tf.map_fn(one, fed([None], tf.string), fn_output_signature=tf.float32)

    return build


def vocabulary():
    keys = tf.lookup.KeyValueTensorInitializer(["alpha", "beta"], [1.0, 2.0])
    return tf.lookup.StaticHashTable(keys, 0.0).lookup(fed([None], tf.string))


def sparse():
    return tf.sparse.sparse_dense_matmul(v1.sparse_placeholder(tf.float32, name="x"), weights(5, 2))


MODELS = {
    "unknown rank into a convolution": lambda: convolved(fed(None), 5),
    "unknown rank into a reshape": lambda: convolved(tf.reshape(fed(None), [-1, 28, 28, 1]), 1),
    "unknown width into a dense layer": lambda: tf.matmul(fed([None, None]), weights(37, 2)),
    "one size fits the dense layer": flattened,
    "one input three times another": upsampled,
    "a batch of one": lambda: tf.squeeze(fed([None, 4]), 0),
    "an image with no batch": lambda: convolved(fed([None, None, 3])[None], 3),
    "tokens, kinds and a mask": masked_tokens,
    "float ids": lambda: tf.gather(weights(7, 2), tf.cast(fed([None, 50]), tf.int32)),
    "a size as an input": lambda: tf.image.resize(fed([1, 8, 8, 1]), fed([2], tf.int32, "size")),
    "sparse": sparse,
    "sparse made dense": lambda: tf.sparse.to_dense(v1.sparse_placeholder(tf.float32, name="x")),
    "sparse ids": lambda: tf.nn.safe_embedding_lookup_sparse(
        tf.constant(weights(9, 2)), v1.sparse_placeholder(tf.int64, [None, None], "x")
    ),
    "complex": lambda: tf.abs(tf.signal.fft(fed([8], tf.complex64))),
    "wav": lambda: tf.audio.decode_wav(fed([], tf.string), 1, 800).audio,
    "jpeg": images(tf.io.decode_jpeg),
    "png": images(tf.io.decode_png),
    "bmp": images(tf.io.decode_bmp),
    "any image": images(tf.io.decode_image),
    "base64 jpeg": images(lambda text, channels: tf.io.decode_jpeg(tf.io.decode_base64(text))),
    "raw bytes": lambda: tf.reshape(tf.io.decode_raw(fed([], tf.string), tf.float32), [5, 7]),
    "csv": lambda: tf.stack(tf.io.decode_csv(fed([None], tf.string), [[0.0]] * 3, ";")),
    "numbers as text": lambda: tf.strings.to_number(fed([None, 4], tf.string)),
    "words in a table": vocabulary,
    "tf.Example": example,
    "tf.SequenceExample": sequence_example,
}


@pytest.mark.parametrize("name", MODELS)
def test_it_runs_unaided_and_a_fault_shows(name):
    source = traced(lambda: tf.math.asinh(MODELS[name](), "y"), functional=name != "jpeg")
    found = self_verdict(source, outputs=["y"])
    assert found.kind == "equivalent", found.detail
    assert verdict(source, with_op(source, "Asinh", "Atan"), outputs=["y"]).kind == "different"


@pytest.mark.parametrize("wrong", ["on_on", "on_off", "off_on", "off_off"])
def test_booleans_go_every_way(wrong):
    values = ("on_on", "on_off", "off_on", "off_off")
    source = graph(
        *(placeholder(flag, [], tf.bool) for flag in "ab"),
        *(const(name, 1.0) for name in values),
        node("on", "Select", "b", "on_on", "on_off"),
        node("off", "Select", "b", "off_on", "off_off"),
        node("y", "Select", "a", "on", "off"),
    )
    assert verdict(source, edited(source, const(wrong, 2.0))).kind == "different"


def test_one_wrong_row_of_a_large_table_is_looked_up():
    table = weights(50_000, 2)
    source = traced(lambda: tf.gather(tf.constant(table, name="t"), fed([4], tf.int64), name="y"))
    table[31_415] += 1
    assert verdict(source, edited(source, const("t", table))).kind == "different"


def test_a_batch_size_that_was_built_in_shows():
    source = traced(lambda: tf.reshape(fed([None, 4]), tf.constant([-1, 2, 2], name="s"), "y"))
    assert verdict(source, edited(source, const("s", [2, 2, 2]))).kind == "different"


def test_a_default_is_compared_both_fed_and_not():
    source = graph(const("d", 2.0), placeholder("k", [], default="d"), node("y", "Neg", "k"))
    assert verdict(source, edited(source, const("d", 3.0))).kind == "different"
    assert verdict(source, edited(source, node("k", "Identity", "d"))).kind == "different"
    assert (
        verdict(source, edited(source, const("k", 3.0)), frozen={"k": np.float32(3)}).kind
        == "equivalent"
    )


def test_a_wrong_frozen_value_is_different():
    source = graph(placeholder("x", [4]), placeholder("k", []), node("y", "Mul", "x", "k"))
    output = edited(source, const("k", 2.0))
    assert verdict(source, output, frozen={"k": np.float32(2)}).kind == "equivalent"
    assert "'k' (Const)" in verdict(source, output, frozen={"k": np.float32(3)}).rejection
    assert verdict(source, output).kind == "different"


def test_the_source_is_cut_at_the_recipes_inputs():
    def build():
        batches = tf.data.Dataset.from_tensors(tf.ones([2, 3]))
        tf.negative(v1.data.make_one_shot_iterator(batches).get_next(name="x"), "y")

    source, output = traced(build), graph(placeholder("x", [2, 3]), node("y", "Neg", "x"))
    assert verdict(source, output, outputs=["y"], inputs=["x"]).kind == "equivalent"
    assert "'x' (IteratorGetNext)" in self_verdict(source, outputs=["y"]).detail
