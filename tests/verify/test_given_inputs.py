"""A recipe's `feeds` and `samples`."""

import numpy as np
import pytest
import tensorflow as tf
from pydantic import ValidationError

from graphwright.errors import ConfigError
from graphwright.verify.options import VerifyOptions
from support.graphs import const, graph, node, placeholder, traced, v1
from support.saved import save_v1
from support.verdicts import edited, self_verdict, verdict


def guarded(condition, shape=None, dtype=tf.float32):
    def build():
        x = v1.placeholder(dtype, shape, "x")
        with tf.control_dependencies([tf.raw_ops.Assert(condition=condition(x), data=["no"])]):
            tf.identity(x, "y")

    return traced(build)


@pytest.mark.parametrize(
    ("source", "feed"),
    [
        (guarded(lambda x: tf.equal(tf.size(x), 1001), [None]), {"shape": [1001]}),
        (guarded(lambda x: tf.reduce_min(x) >= 1000, [3]), {"range": [1000, 2000]}),
        (guarded(lambda x: tf.reduce_min(x) >= 500, [3], tf.int32), {"range": [500, 501]}),
        (guarded(lambda x: tf.equal(tf.reduce_sum(x), 1234), [2]), {"value": 617}),
        (guarded(lambda x: tf.equal(tf.reduce_sum(x), 1234), [2]), {"value": [1230, 4]}),
        (guarded(lambda x: tf.equal(x, "sésame"), [], tf.string), {"value": "sésame"}),
    ],
)
def test_feeds_make_a_graph_run_that_otherwise_says_what_to_supply(source, feed):
    unaided = self_verdict(source)
    assert unaided.kind == "unverified"
    assert unaided.detail.endswith("Give 'x' in `verify.feeds` or `verify.samples`.")
    assert self_verdict(source, feeds={"x": feed}).kind == "equivalent"


def test_a_key_wins_over_another_inputs_node_name(tmp_path):
    def build():
        a, b = (v1.placeholder(tf.float32, [], name) for name in "ab")
        with tf.control_dependencies([tf.debugging.assert_equal(a, 1234.0)]):
            return {"b": a, "a": b}, {"y": a + b}

    source = save_v1(tmp_path / "m", build)
    assert self_verdict(source, feeds={"b": {"value": 1234}}).kind == "equivalent"
    assert self_verdict(source, feeds={"a:0": {"value": 1234}}).kind == "equivalent"
    assert (
        self_verdict(source, feeds={"a": {"value": 1234}, "b": {"value": 1}}).kind == "unverified"
    )


def test_a_feed_that_cannot_be_used_is_named():
    source = graph(placeholder("ids", [2], tf.uint8), node("y", "Identity", "ids", T=tf.uint8))
    assert "did you mean 'ids'" in self_verdict(source, feeds={"idz": {"shape": [2]}}).detail
    found = self_verdict(source, feeds={"ids:0": {"value": 300}})
    assert (found.kind, found.detail) == (
        "unverified",
        "verify.feeds has values for 'ids' that are not uint8.",
    )


@pytest.mark.parametrize(
    "options",
    [
        {"feeds": {"x": {"shape": [-1]}}},
        {"feeds": {"x": {"range": [2, 1]}}},
        {"feeds": {"x": {"range": [0, 1], "value": 0}}},
        {"tolerances": {"int32": {"atol": 1}}},
        {"tolerances": {"float32": {"rtol": "nan"}}},
        {"mode": True},
    ],
)
def test_options_that_make_no_sense_are_refused(options):
    with pytest.raises(ValidationError):
        VerifyOptions(**options)


CLIPPED = graph(
    placeholder("x", [1, 2]),
    const("top", 1e12),
    node("area", "Square", "x"),
    node("y", "Minimum", "area", "top"),
)


def saved(tmp_path, **arrays):
    np.savez(tmp_path / "samples.npz", **arrays)
    return tmp_path / "samples.npz"


@pytest.mark.parametrize(
    ("values", "count"),
    [
        ([[1, 9e5]], 1),
        ([1, 9e5], 1),
        ([[1, 2], [3, 9e5]], 2),
        ([[[1, 2]], [[3, 4]], [[5, 9e5]]], 3),
    ],
    ids=["one batch", "no batch axis", "rows", "stacked batches"],
)
def test_samples_reach_what_made_inputs_do_not(tmp_path, values, count):
    samples, output = saved(tmp_path, x=values), edited(CLIPPED, const("top", 5e11))
    assert verdict(CLIPPED, output).kind == "equivalent"
    assert (
        f"on row {count - 1} of the samples" in verdict(CLIPPED, output, samples=samples).rejection
    )
    assert f"{count} of them on samples" in self_verdict(CLIPPED, samples=samples).detail


def test_samples_are_enough_where_nothing_else_runs(tmp_path):
    source = guarded(lambda x: tf.equal(x, "open"), [], tf.string)
    assert self_verdict(source, samples=saved(tmp_path, x=["open", "open"])).kind == "equivalent"
    found = self_verdict(source, samples=saved(tmp_path, x=["open", "shut"]))
    assert found.kind == "unverified"
    assert found.detail.startswith("The source fails on row 1 of the samples: assertion failed")


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": [[1, 2]], "label": [0]}, "have 'label', and no input has such a name"),
        ({"x": [[1, 2, 3]]}, "'x' has the shape [1, 3], which does not fit"),
        ({"x": [["a", "b"]]}, "'x' has values that are not float32"),
    ],
)
@pytest.mark.parametrize("force", [False, True], ids=["identical", "run"])
def test_samples_that_do_not_fit_are_an_error_that_lists_the_inputs(tmp_path, arrays, cause, force):
    with pytest.raises(ConfigError, match=r"The inputs are 'x.*float32 \[1, 2\]") as caught:
        verdict(CLIPPED, CLIPPED, samples=saved(tmp_path, **arrays), force=force)
    assert cause in str(caught.value)


def test_samples_are_never_unpickled(tmp_path):
    with pytest.raises(ConfigError, match=r"not an \.npz file of plain arrays"):
        self_verdict(CLIPPED, samples=saved(tmp_path, x=np.array([{}], object)))
