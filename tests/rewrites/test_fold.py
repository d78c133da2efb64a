import numpy as np
import pytest
import tensorflow as tf

from graphwright.rewrites.fold.rewrite import Fold
from support.graphs import const, graph, node, placeholder, rewritten, run, traced, v1

RANDOM = np.random.default_rng(0)


def numbers(*shape):
    return RANDOM.uniform(0.5, 1.5, shape).astype(np.float32)


def inputs_of(done):
    return {name: list(each.input) for name, each in done.nodes.items()}


def test_an_expression_becomes_one_constant_with_its_name():
    def build():
        first, second = tf.split(
            tf.transpose(tf.constant([[1.0, 2.0], [3.0, 4.0]])), 2, name="split"
        )
        x = v1.placeholder(tf.float32, name="x")
        tf.add(x * first, x * second * tf.add(tf.constant(1.0), 1.0, "two"), "y")

    done = rewritten(traced(build), Fold())
    assert [name for name, each in done.nodes.items() if each.op == "Const"] == [
        "split/output_1",
        "split",
        "two",
    ]
    assert run(done.graph_def, "y", {"x": 1.0}).tolist() == [[5, 11]]


def test_strings_fold():
    source = traced(lambda: tf.strings.join([tf.constant(b"a\0"), "é"], name="y"))
    assert rewritten(source, Fold()).value("y").item() == "a\0é".encode()


def test_growth_is_capped():
    source = traced(lambda: tf.fill(tf.constant([300_000_000]) * 2, 1.0, name="y"))
    done = rewritten(source, Fold())
    assert done.ops == ["Const", "Const", "Fill"]
    assert "max_growth_bytes" in done.rows("declined")[0].reason
    small = traced(lambda: tf.range(tf.constant(1000), name="y"))
    assert rewritten(small, Fold()).ops == ["Const"]
    assert "Range" in rewritten(small, Fold(max_growth_bytes=100)).ops


def test_what_tensorflow_cannot_compute_is_declined_and_the_rest_folds():
    source = graph(
        const("one", 1),
        node("zero", "Sub", "one", "one", T=tf.int32),
        node("y", "FloorDiv", "one", "zero", T=tf.int32),
    )
    done = rewritten(source, Fold())
    assert done.ops == ["Const", "Const", "FloorDiv"]
    assert [row.node for row in done.rows("declined")] == ["y"]


def test_ops_with_effects_and_random_ops_never_run(tmp_path):
    (tmp_path / "secret").write_text("hidden")

    def build():
        tf.io.read_file(str(tmp_path / "secret"))
        tf.io.write_file(str(tmp_path / "made"), "text")
        tf.raw_ops.RandomUniform(shape=[2], dtype=tf.float32)
        v1.placeholder_with_default(1.0, []) * 2

    assert not rewritten(traced(build), Fold()).changes
    assert not (tmp_path / "made").exists()


def switched(*more):
    return graph(
        placeholder("x"), placeholder("p", [], tf.bool), node("switch", "Switch", "x", "p"), *more
    )


def test_a_bypassed_identity_keeps_its_port():
    source = switched(node("pass", "Identity", "switch:1"), node("y", "Neg", "pass"))
    assert inputs_of(rewritten(source, Fold()))["y"] == ["switch:1"]


def test_a_pivot_stays_and_what_is_folded_stays_in_its_branch():
    source = switched(
        node("pivot", "Identity", "switch:1"), const("c", 2.0, "^pivot"), node("y", "Neg", "c")
    )
    assert (
        inputs_of(rewritten(source, Fold())).items()
        >= {"pivot": ["switch:1"], "y": ["^pivot"]}.items()
    )


def test_control_inputs_stay_control_inputs_and_come_last():
    source = graph(
        placeholder("x"),
        node("a", "Neg", "x"),
        node("b", "Abs", "x"),
        node("pivot", "Identity", "b"),
        node("y", "Neg", "x", "^a", "^pivot"),
    )
    assert inputs_of(rewritten(source, Fold()))["y"] == ["x", "^a", "^b"]


def test_an_output_keeps_its_name():
    source = graph(
        placeholder("x"),
        node("relu", "Relu", "x"),
        node("a", "Identity", "relu"),
        node("output", "Identity", "a"),
    )
    assert inputs_of(rewritten(source, Fold())) == {"x": [], "relu": ["x"], "output": ["relu"]}


def fused(y, training=False):
    return v1.nn.fused_batch_norm(
        y, *(numbers(y.shape[-1]) for _ in range(4)), is_training=training
    )[0]


def unfused(y):
    return tf.nn.batch_normalization(
        y, *(tf.constant(numbers(y.shape[-1])) for _ in range(4)), 1e-3
    )


def conv(x, weights=None):
    return tf.nn.conv2d(
        x, tf.constant(numbers(2, 2, 3, 4), name="w") if weights is None else weights, 1, "SAME"
    )


LAYERS = {
    "conv": lambda x: fused(conv(x)),
    "conv and bias": lambda x: fused(tf.nn.bias_add(conv(x), numbers(4))),
    "depthwise": lambda x: fused(tf.nn.depthwise_conv2d(x, numbers(2, 2, 3, 2), [1] * 4, "SAME")),
    "unfused": lambda x: unfused(conv(x)),
    "matmul": lambda x: unfused(tf.matmul(x[0, 0], numbers(3, 5))),
    "transposed matmul": lambda x: unfused(tf.matmul(x[0, 0], numbers(5, 3), transpose_b=True)),
    "in a call": lambda x: tf.function(lambda x, w: fused(conv(x, w)))(
        x, tf.constant(numbers(2, 2, 3, 4))
    ),
}


def model(layer):
    return traced(lambda: tf.identity(layer(v1.placeholder(tf.float32, [1, 3, 3, 3], "x")), "y"))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_batch_norm_folds_into_the_weights(layer):
    source, feeds = model(LAYERS[layer]), {"x": numbers(1, 3, 3, 3)}
    done = rewritten(source, Fold())
    assert done.ops.count("BiasAdd") == 1
    assert not {"FusedBatchNormV3", "Mul", "AddV2", "PartitionedCall"} & set(done.ops)
    np.testing.assert_allclose(run(done.graph_def, "y", feeds), run(source, "y", feeds), 1e-5, 1e-6)


def with_bundle(x):
    tf.constant([1.0], name="w/bcqinfo_alpha")
    return fused(conv(x))


def shared(x):
    weights = tf.constant(numbers(2, 2, 3, 4), name="w")
    return fused(conv(x, weights)) + conv(x, weights)


def fake_quantised(x):
    weights = tf.constant(numbers(2, 2, 3, 4), name="w")
    return fused(conv(x, tf.quantization.fake_quant_with_min_max_args(weights)))


@pytest.mark.parametrize("layer", [with_bundle, shared, fake_quantised])
def test_weights_that_others_rely_on_are_left(layer):
    assert [row.action for row in rewritten(model(layer), Fold()).changes] == ["declined"]


@pytest.mark.parametrize(
    "layer",
    [lambda x: fused(conv(x), training=True), lambda x: conv(x) * numbers(3, 1) + numbers(4)],
    ids=["training", "not by channel"],
)
def test_what_is_no_inference_batch_norm_is_left(layer):
    assert not rewritten(model(layer), Fold()).changes
