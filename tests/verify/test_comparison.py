"""What counts as agreeing, and what a verdict says."""

import numpy as np
import pytest
import tensorflow as tf

from graphwright.verify.options import VerifyOptions
from support.graphs import const, graph, node, placeholder, traced, v1
from support.verdicts import edited, self_verdict, verdict, with_op


def scaled(factor, dtype=tf.float32):
    return graph(
        placeholder("x", [4, 8], dtype),
        const("k", factor, dtype=dtype),
        node("y", "Mul", "x", "k", T=dtype),
    )


@pytest.mark.parametrize(
    ("dtype", "within", "beyond"),
    [
        (tf.float64, 5e-11, 1e-9),
        (tf.float32, 5e-5, 3e-4),
        (tf.float16, 1e-3, 3e-2),
        (tf.bfloat16, 8e-3, 0.25),
    ],
)
def test_tolerances_are_by_dtype(dtype, within, beyond):
    close = verdict(scaled(1, dtype), scaled(1 + within, dtype))
    assert close.kind == "equivalent"
    assert 0 < close.max_abs_error < 600 * within
    assert verdict(scaled(1, dtype), scaled(1 + beyond, dtype)).kind == "different"


def test_the_recipe_can_loosen_and_tighten_them():
    loose, exact = {"float32": {"rtol": 0.1}}, {"float32": {"rtol": 0, "atol": 0}}
    assert verdict(scaled(1), scaled(1.01), tolerances=loose).kind == "equivalent"
    assert verdict(scaled(1), scaled(1 + 2e-7), tolerances=exact).kind == "different"


def test_small_outputs_are_held_to_their_own_scale():
    assert verdict(scaled(1e-12), scaled(2e-12)).kind == "different"


def test_a_mask_does_not_set_the_scale():
    def masked(bias):
        return graph(placeholder("x", [2]), const("b", [bias, -1e30]), node("y", "AddV2", "x", "b"))

    assert verdict(masked(0.0), masked(1.0)).kind == "different"


def test_integers_agree_exactly_even_past_a_floats_precision():
    source, output = (graph(const("y", 2**62 + extra, dtype=tf.int64)) for extra in (0, 1))
    found = verdict(source, output)
    assert f"is {2**62} in the source and {2**62 + 1} in the output" in found.rejection


def test_strings_and_shapes_are_compared():
    assert verdict(graph(const("y", [b"a\0"])), graph(const("y", [b"a"]))).kind == "different"
    found = verdict(graph(const("y", 1.0)), graph(const("y", [1.0])))
    assert "is float32[] in the source and float32[1] in the output" in found.detail


def test_nan_must_be_matched_by_nan():
    source = graph(placeholder("x", [64]), node("a", "Identity", "x"), node("y", "Log", "a"))
    assert self_verdict(source).kind == "equivalent"
    assert verdict(source, edited(source, node("a", "Abs", "x"))).kind == "different"


def test_outputs_that_are_all_nan_prove_nothing():
    found = verdict(scaled(np.nan), with_op(scaled(np.nan), "Mul", "AddV2"))
    assert found.kind == "unverified"
    assert "all NaN" in found.detail
    assert "verify.samples" in found.detail


def test_every_result_of_a_named_node_is_compared():
    def passing(second):
        return graph(
            placeholder("x", [3]),
            node("n", "Neg", "x"),
            node("y", "IdentityN", "x", second, T=[tf.float32] * 2),
        )

    assert "Output 'y:1' is" in verdict(passing("n"), passing("x")).detail


def classifier(weight, last, in_function=False):
    def model(x):
        return last(tf.matmul(x, [[weight, 0.0], [1.0, 0.0]]) + np.float32([1e4, 0]))

    call = tf.function(model) if in_function else model
    return traced(lambda: tf.identity(call(v1.placeholder(tf.float32, [None, 2], "x")), "y"))


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize("last", [tf.nn.softmax, tf.sigmoid, lambda x: tf.argmax(x, 1)])
def test_a_fault_behind_a_saturated_output_shows(last, in_function):
    found = verdict(classifier(1.0, last, in_function), classifier(2.0, last, in_function))
    assert found.kind == "different"
    assert "The input 0 of" in found.detail


def test_a_gap_that_rounding_explains_is_neither_a_fault_nor_a_pass():
    def chaotic(times_three):
        return traced(
            lambda: tf.sin(times_three(v1.placeholder(tf.float32, [256], "x") + 0.1) * 1e6, "y")
        )

    found = verdict(chaotic(lambda x: x * 3), chaotic(lambda x: x * 2.9 + x * 0.1))
    assert found.kind == "unverified"
    assert "rounding" in found.detail


def test_a_result_widened_from_float32_gets_float32s_tolerance():
    def widened(factor):
        return edited(scaled(factor), node("z", "Cast", "y", SrcT=tf.float32, DstT=tf.float64))

    assert verdict(widened(1), widened(1 + 2e-7)).kind == "equivalent"
    assert verdict(widened(1), widened(1.001)).kind == "different"


def test_an_output_that_fails_where_the_source_runs_is_different():
    found = verdict(scaled(1), edited(scaled(1), const("k", [1.0, 2.0, 3.0])))
    assert found.kind == "different"
    assert found.detail.startswith("The source runs and the output does not: Dimensions must be")
    found = verdict(scaled(1), edited(scaled(1), node("y", "Mul", "x")))
    assert found.detail == "The output cannot be run: node 'y' has 1 inputs, and Mul takes 2."


def test_stale_shapes_and_devices_in_the_source_are_set_aside():
    stale = node("y", "Mul", "x", "k", device="/job:w/gpu:3", _output_shapes=[tf.TensorShape([7])])
    assert self_verdict(edited(scaled(2), stale)).kind == "equivalent"


def test_stale_shapes_that_the_output_alone_has_are_a_fault():
    stale = node("y", "Mul", "x", "k", _output_shapes=[tf.TensorShape([7])])
    assert "_output_shapes" in verdict(scaled(2), edited(scaled(2), stale)).rejection


def test_weights_too_large_to_import_cheaply_are_still_compared():
    weights = np.random.default_rng(0).normal(size=(600, 500)).astype(np.float32)
    source = graph(placeholder("x", [1, 600]), const("w", weights), node("y", "MatMul", "x", "w"))
    assert self_verdict(source).kind == "equivalent"
    weights[17, 3] += 1
    assert "'w' (Const)" in verdict(source, edited(source, const("w", weights))).rejection


@pytest.mark.parametrize(
    ("mode", "is_rejected", "detail"),
    [
        ("auto", False, "NoSuchOp"),
        ("required", True, "NoSuchOp"),
        (VerifyOptions().mode, True, "NoSuchOp"),
        ("off", False, "off"),
        (False, False, "off"),
    ],
)
def test_modes(mode, is_rejected, detail):
    source, output = (edited(scaled(k), node("z", "NoSuchOp", "y", n=k)) for k in (1, 2))
    found = verdict(source, output, mode=mode)
    assert (found.kind, found.rejection is not None) == ("unverified", is_rejected)
    assert detail in found.detail


def test_a_verdict_repeats_exactly():
    assert verdict(scaled(1), scaled(2)) == verdict(scaled(1), scaled(2))
