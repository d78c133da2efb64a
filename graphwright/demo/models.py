"""Builds the demo's models with TensorFlow, as a training script would leave them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
_random = np.random.default_rng(0)

_SEGMENTS: dict[str, Any] = {
    "a": np.s_[0, :],
    "b": np.s_[:5, 4],
    "c": np.s_[4:, 4],
    "d": np.s_[8, :],
    "e": np.s_[4:, 0],
    "f": np.s_[:5, 0],
    "g": np.s_[4, :],
}
_DIGITS = ("abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg")


def write_models(folder: Path) -> None:
    _write_ranker(folder / "servers/ranker/1")
    _write_digits(folder / "devices/digits.keras")
    v1.disable_control_flow_v2()
    _write_graph(folder / "servers/classifier.pb", _classifier)
    _write_graph(folder / "servers/tagger.pb", _tagger)
    _write_graph(folder / "devices/wake_word.pb", _wake_word)
    _write_graph(folder / "devices/intent.pb", _intent)


def _write_graph(path: Path, build: Callable[[], None]) -> None:
    with tf.Graph().as_default() as graph:
        build()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(graph.as_graph_def().SerializeToString(deterministic=True))


def _weights(name: str, *shape: int) -> Any:
    return tf.constant(_random.normal(0, 0.3, shape), tf.float32, name=name)


def _classifier() -> None:
    """A convolution whose device, checks, batch norm and dropout are still those of training."""
    image = v1.placeholder(tf.float32, [None, 8, 8, 3], "image")
    is_training = v1.placeholder(tf.bool, [], "is_training")
    keep_prob = v1.placeholder(tf.float32, [], "keep_prob")
    with tf.device("/job:worker/device:GPU:0"):
        checked = tf.debugging.check_numerics(image, "the image", name="check")
    features = tf.nn.conv2d(checked, _weights("conv/kernel", 3, 3, 3, 4), 2, "SAME", name="conv")
    scale, offset, mean = (_weights(f"norm/{name}", 4) for name in ("scale", "offset", "mean"))
    variance = tf.constant(0.9, shape=[4], name="norm/variance")
    norm = partial(v1.nn.fused_batch_norm, features, scale, offset)
    normalised = v1.cond(
        is_training,
        lambda: norm()[0],
        lambda: norm(mean, variance, is_training=False)[0],
        name="norm/cond",
    )
    hidden = tf.reshape(tf.nn.relu(normalised), [-1, 64])
    with tf.name_scope("dropout"):
        hidden = hidden / keep_prob * tf.floor(keep_prob + tf.random.uniform(tf.shape(hidden)))
    logits = tf.matmul(hidden, _weights("dense/kernel", 64, 10))
    tf.nn.softmax(logits + tf.constant(0.1, shape=[10], name="dense/bias"), name="probabilities")


def _tagger() -> None:
    """Saved with its dropout switched on for good, so no recipe can make it fit to serve."""
    words = v1.placeholder(tf.float32, [None, 6], "words")
    hidden = tf.nn.dropout(tf.matmul(words, _weights("kernel", 6, 4)), 0.5, name="dropout")
    tf.nn.softmax(hidden, name="tags")


def _write_ranker(folder: Path) -> None:
    """A TF2 SavedModel with variables, whose signature takes a training flag."""
    module = tf.Module()
    module.hidden = tf.Variable(_weights("hidden", 6, 8), name="hidden")
    module.score = tf.Variable(_weights("score", 8, 1), name="score")

    def rank(features: Any, training: Any) -> dict[str, Any]:
        hidden = tf.nn.relu(features @ module.hidden)
        hidden = tf.cond(training, lambda: tf.nn.dropout(hidden, 0.2), lambda: hidden)
        return {"score": hidden @ module.score}

    inputs = tf.TensorSpec([None, 6], name="features"), tf.TensorSpec([], tf.bool, "training")
    module.rank = tf.function(rank, input_signature=inputs, autograph=False)
    tf.saved_model.save(module, str(folder), signatures=module.rank)


def _write_digits(path: Path) -> None:
    """A Keras 3 classifier, trained here, with a batch norm to fold and held-out samples."""
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((12, 12, 1), name="pixels"),
            keras.layers.Conv2D(16, 5, use_bias=False),
            keras.layers.BatchNormalization(momentum=0.9),
            keras.layers.ReLU(),
            keras.layers.MaxPool2D(),
            keras.layers.Flatten(),
            keras.layers.Dropout(0.2),
            keras.layers.Dense(10, "softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(*_draw_digits(12_000), batch_size=100, verbose=0)
    path.parent.mkdir(parents=True, exist_ok=True)
    model.save(path)
    pixels, labels = _draw_digits(500)
    np.savez(path.with_suffix(".npz"), pixels=pixels, labels=labels)


def _draw_digits(count: int) -> tuple[Any, Any]:
    """Seven-segment digits, each in a random place and under noise, with their labels."""
    random = np.random.default_rng(count)
    labels = random.integers(0, 10, count)
    pixels = random.normal(0, 0.35, (count, 12, 12, 1)).astype(np.float32)
    for image, label in zip(pixels, labels, strict=True):
        glyph = np.zeros((9, 5, 1), np.float32)
        for segment in _DIGITS[label]:
            glyph[_SEGMENTS[segment]] = 1
        top, left = random.integers(0, 4), random.integers(2, 6)
        image[top : top + 9, left : left + 5] += glyph
    return pixels, labels


def _wake_word() -> None:
    """Two SVDF cells, each spelt out in twenty-odd primitive ops."""
    frame = v1.placeholder(tf.float32, [1, 16], "frame")
    hidden = _svdf("svdf_2", _svdf("svdf_1", frame, units=8), units=2)
    tf.nn.softmax(hidden, name="scores")


def _svdf(scope: str, x: Any, units: int, rank: int = 2, memory: int = 4) -> Any:
    inputs, filters = x.shape[1], units * rank
    with tf.name_scope(scope):
        feature = _weights("SVDF_weights_feature", inputs, filters)
        time = _weights("SVDF_weights_time", filters, memory)
        state = tf.reshape(tf.zeros([1, filters * (memory - 1)]), [-1, filters, memory - 1])
        filtered = tf.nn.conv1d(tf.expand_dims(x, 2), tf.expand_dims(feature, 1), inputs, "VALID")
        held = tf.concat([tf.transpose(state, [1, 0, 2]), tf.transpose(filtered, [2, 0, 1])], 2)
        by_rank = tf.reshape(tf.matmul(held, tf.expand_dims(time, 2)), [units, rank, -1])
        summed = tf.transpose(tf.reduce_sum(by_rank, 1))
        return tf.nn.relu(tf.nn.bias_add(summed, _weights("SVDF_bias", units)))


def _intent() -> None:
    """A dense layer with binary-coding quantisation data beside its weight."""
    rows, bits = 4, 2
    alpha = _random.uniform(0.1, 1, rows * bits).astype(np.float32)
    codes = _random.integers(-(2**31), 2**31, (rows * bits, 1), np.int32)
    signs = (codes >> np.arange(32) & 1) * 2 - 1
    weight = (alpha[:, None] * signs).reshape(rows, bits, 32).sum(1).T
    bundle = {
        "do_w_x": [False],
        "alpha": alpha,
        "packed_binary_code": codes,
        "number_of_clusters": [1],
        "size_of_clusters": [rows],
        "qbits_of_clusters": [bits],
    }
    embedding = v1.placeholder(tf.float32, [1, 32], "embedding")
    logits = tf.matmul(embedding, tf.constant(weight, tf.float32, name="dense/kernel"))
    for kind, value in bundle.items():
        tf.constant(value, name=f"dense/kernel/bcqinfo_{kind}")
    tf.nn.bias_add(logits, tf.constant(0.5, shape=[rows], name="dense/bias"), name="logits")
