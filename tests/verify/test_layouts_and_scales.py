"""Graphs that put channels first, and outputs whose columns differ in scale."""

import numpy as np
import pytest
import tensorflow as tf

from graphwright.formats.read import read_model
from graphwright.formats.write import graphdef_pieces
from graphwright.graph.blob import join
from graphwright.programs.rewiring import put_channels_last
from support.graphs import files_of, run, traced, v1
from support.keras_models import drawn
from support.verdicts import self_verdict, verdict

PADDING = {"NHWC": [[0, 0], [1, 0], [2, 1], [0, 0]], "NCHW": [[0, 0], [0, 0], [1, 0], [2, 1]]}
SIZES = {"NHWC": [1, 12, 8, 3], "NCHW": [1, 3, 12, 8]}
LAYERS = {
    "conv": lambda x, f: tf.nn.conv2d(x, drawn(2, 3, 4, 5), [2, 1], PADDING[f], f),
    "depthwise": lambda x, f: tf.nn.depthwise_conv2d(x, drawn(2, 3, 4, 2), [1] * 4, "SAME", f),
    "transposed": lambda x, f: tf.nn.conv2d_transpose(
        x, drawn(2, 3, 3, 4), SIZES[f], [2, 1], "SAME", f
    ),
    "pool": lambda x, f: tf.nn.max_pool2d(x, [2, 3], [2, 1], "VALID", f),
    "shuffle": lambda x, f: tf.nn.depth_to_space(x, 2, data_format=f),
}


def built(layer, layout):
    def build():
        x = v1.placeholder(tf.float32, [1, 4, 6, 8] if layout == "NCHW" else [1, 6, 8, 4], "x")
        tf.identity(tf.function(lambda each: layer(each, layout))(x), "y")

    return traced(build)


@pytest.mark.parametrize("name", LAYERS)
def test_channels_first_is_run_as_the_same_arithmetic(name):
    source, x = built(LAYERS[name], "NCHW"), drawn(1, 6, 8, 4)
    graph = read_model(files_of(source)).graphs[0]
    put_channels_last(graph)
    y = run(
        v1.GraphDef.FromString(join(graphdef_pieces(graph))), "y", {"x": x.transpose(0, 3, 1, 2)}
    )
    expected = run(built(LAYERS[name], "NHWC"), "y", {"x": x})
    np.testing.assert_allclose(y.transpose(0, 2, 3, 1), expected, rtol=1e-5)
    assert self_verdict(source).kind == "equivalent"
    assert verdict(source, built(lambda *a: LAYERS[name](*a) * 2, "NCHW")).kind == "different"


def test_feeds_are_advised_only_where_an_input_is_the_cause():
    def build():
        x = v1.placeholder(tf.float32, [2], "x")
        tf.add(x, tf.strings.to_number("no number"), "fixed")
        tf.identity(
            tf.linalg.cholesky(
                tf.ensure_shape(tf.reshape(x, tf.cast(x, tf.int32) * 0 + 7), [7, 7])
            ),
            "fed",
        )

    fixed, fed = (self_verdict(traced(build), outputs=[name]) for name in ("fixed", "fed"))
    assert (fixed.kind, fed.kind) == ("unverified", "unverified")
    assert ("feeds" in fixed.detail, "feeds" in fed.detail) == (False, True)


def scored(offset, rows, transposed=False):
    def build():
        y = tf.sigmoid(v1.placeholder(tf.float32, [rows, 3], "x")) * [3e5, 5e5, 1] + [0, 0, offset]
        tf.identity(tf.transpose(y) if transposed else y, "y")

    return traced(build)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("rows", [1, 5])
def test_a_large_column_does_not_hide_an_error_in_a_small_one(rows, transposed):
    source = scored(0.0, rows, transposed)
    found = verdict(source, scored(0.05, rows, transposed))
    assert found.kind == "different"
    assert f"at index 2 of axis {int(not transposed)}" in found.detail
    assert verdict(source, scored(1e-7, rows, transposed)).kind == "equivalent"
