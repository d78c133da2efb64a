"""`compress`, with TensorFlow running what it writes, and the budget that it needs."""

import numpy as np
import pytest
import tensorflow as tf

from graphwright.config.recipe import parse_recipe
from graphwright.errors import ConfigError
from graphwright.pipeline.one_model import rewrite_model
from graphwright.rewrites.compress import Compress
from support.bcq import two_dense_layers
from support.graphs import const, graph, node, placeholder, rewritten, run, traced, v1
from support.verdicts import verdict_on

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(4, 128)).astype(np.float32)
# Channels of very different sizes, which one scale for the whole tensor would ruin.
W = (RANDOM.normal(size=(128, 64)) * np.logspace(-4, 0, 64)).astype(np.float32)


def dense(weights=W, **attrs):
    return graph(
        placeholder("x", [None, 128]), const("w", weights), node("y", "MatMul", "x", "w", **attrs)
    )


def assert_each_channel_is_close(actual, expected, share):
    channels = tuple(range(expected.ndim - 1))
    assert (abs(actual - expected).max(channels) < share * abs(expected).max(channels)).all()


@pytest.mark.parametrize(
    ("weights", "size", "error"), [("float16", 0.51, 2e-3), ("int8", 0.27, 0.04)]
)
def test_the_file_shrinks_and_tensorflow_gives_nearly_the_same(weights, size, error):
    outcome = rewritten(dense(), Compress(weights=weights))
    assert outcome.files.main.stat().st_size < size * dense().ByteSize()
    actual, expected = (run(each, "y", {"x": X}) for each in (outcome.graph_def, dense()))
    assert_each_channel_is_close(actual, expected, error)
    assert not np.array_equal(actual, expected)


def depthwise(x):
    kernel = tf.constant(W[:9].reshape(3, 3, 64, 1))
    return tf.nn.depthwise_conv2d(tf.reshape(x, [1, 2, 4, 64]), kernel, [1] * 4, "SAME")


def transposed_through_a_call(x):
    return tf.function(lambda a, b: tf.matmul(a, b, transpose_b=True))(x, tf.constant(W.T))


def inside_a_function(x):
    return tf.function(lambda a: a @ tf.constant(W))(x)


def einsum_with_channels_first(x):
    return tf.einsum("bi,oi->bo", x, tf.constant(W.T))


@pytest.mark.parametrize(
    "layer", [depthwise, transposed_through_a_call, inside_a_function, einsum_with_channels_first]
)
def test_int8_scales_follow_the_output_channels(layer):
    source = traced(lambda: tf.identity(layer(v1.placeholder(tf.float32, [4, 128], "x")), "y"))
    outcome = rewritten(source, Compress(weights="int8", min_elements=100))
    assert "Cast" in outcome.ops
    actual, expected = (run(each, "y", {"x": X}) for each in (outcome.graph_def, source))
    assert_each_channel_is_close(actual, expected, 0.04)


@pytest.mark.parametrize(
    ("source", "weights", "reason"),
    [
        (dense(W * 1e6), "float16", "outside the range of float16"),
        (dense(np.where(W > 2, np.inf, W)), "int8", "NaN or an infinity"),
        (two_dense_layers(), "int8", "BCQ data"),
    ],
)
def test_weights_that_must_stay_exact_are_declined(source, weights, reason):
    outcome = rewritten(source, Compress(weights=weights))
    assert not any(row.patch for row in outcome.changes)
    assert reason in outcome.rows("declined")[0].reason
    assert verdict_on(outcome, budget={"max_error": 0.1}).kind == "identical"


def published(tmp_path, source, **verify):
    (tmp_path / "m.pb").write_bytes(source.SerializeToString())
    recipe = parse_recipe({"rewrites": [{"compress": {"weights": "int8"}}], "verify": verify})
    return rewrite_model(str(tmp_path / "m.pb"), str(tmp_path / "out.pb"), recipe)


def test_the_verdict_gives_the_figures_that_tensorflow_gives_on_the_samples(tmp_path):
    weights = RANDOM.normal(size=(128, 64)).astype(np.float32)
    samples = RANDOM.normal(size=(2000, 128)).astype(np.float32)
    np.savez(tmp_path / "samples.npz", x=samples)
    options = {"samples": str(tmp_path / "samples.npz")}
    result = published(tmp_path, dense(weights), budget={"max_error": 0.02}, **options)
    assert (result.status, result.verification) == ("published", "approximate")
    expected = samples @ weights
    actual = run(v1.GraphDef.FromString((tmp_path / "out.pb").read_bytes()), "y", {"x": samples})
    error = abs(actual - expected).max() / np.ptp(expected)
    kept = (actual.argmax(1) == expected.argmax(1)).sum()
    assert kept < 1990
    assert f"max_error is {error:.3g} " in result.verification_detail
    assert f"({kept} of 2000), on real samples" in result.verification_detail

    for budget in ({"max_error": error * 0.99}, {"agreement": (kept + 0.5) / 2000}):
        (tmp_path / "out.pb").unlink(missing_ok=True)
        result = published(tmp_path, dense(weights), budget=budget, **options)
        assert result.status == "rejected"
        assert f"outside the budget ({next(iter(budget))}" in result.error
        assert not (tmp_path / "out.pb").exists()


def test_generated_inputs_are_used_only_on_request(tmp_path):
    budget = {"max_error": 0.02, "agreement": 0.9}
    for mode in ("required", "auto"):
        result = published(tmp_path, dense(), budget=budget, mode=mode)
        assert (result.status, "`verify.samples`" in result.error) == ("rejected", True)
        assert not (tmp_path / "out.pb").exists()
    result = published(tmp_path, dense(), budget=budget | {"allow_generated": True})
    assert result.verification == "approximate"
    assert "on generated inputs" in result.verification_detail


def test_rounding_in_an_all_but_uniform_output_is_within_any_budget(tmp_path):
    source = dense(RANDOM.normal(0, 1e-8, (128, 64)).astype(np.float32))
    source.node.append(node("scores", "Softmax", "y"))
    budget = {"max_error": 0.02, "agreement": 0.99, "allow_generated": True}
    result = published(tmp_path, source, budget=budget)
    assert result.verification == "approximate"
    assert result.max_abs_error > 0


def test_a_budget_excuses_nothing_where_no_step_is_lossy():
    outcome = rewritten(dense(), Compress(weights="int8"))
    outcome.claims[0].intent.is_lossy = False
    assert verdict_on(outcome, budget={"max_error": 0.5}).kind == "different"


def test_a_lossy_step_needs_a_budget():
    with pytest.raises(ConfigError, match="compress gives up precision"):
        parse_recipe({"rewrites": ["compress"]})
    with pytest.raises(ConfigError, match="give at least one of accuracy_drop"):
        parse_recipe({"rewrites": ["compress"], "verify": {"budget": {}}})
