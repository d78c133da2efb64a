"""Sources that do not agree with themselves, and training ops that are still live."""

import numpy as np
import pytest
import tensorflow as tf

from graphwright.analysis.training import live_training
from graphwright.formats.read import read_model
from graphwright.graph.interface import Interface
from support.graphs import const, files_of, graph, node, placeholder, traced, v1
from support.verdicts import edited, self_verdict, verdict, with_op


def x():
    return v1.placeholder(tf.float32, [4, 8], "x")


def dropout(rate):
    return traced(lambda: tf.sin(tf.nn.dropout(x(), rate()), "y"))


def conditional(functional):
    def build():
        data, flag = x(), v1.placeholder(tf.bool, [], "flag")
        tf.sin(tf.cond(flag, lambda: tf.nn.dropout(data, 0.5), lambda: data), "y")

    return traced(build, functional=functional)


@pytest.mark.parametrize(
    "build",
    [
        lambda: tf.nn.dropout(x(), 0.5),
        lambda: tf.nn.dropout(x(), 0.5, seed=7),
        lambda: tf.nn.dropout(v1.placeholder(tf.float32), 0.5),
        lambda: v1.placeholder(tf.float32, []) * tf.random.uniform([]),
        lambda: x() + tf.random.uniform([4, 8], 0, 1e-3),
        lambda: tf.argmax(x() + tf.random.uniform([4, 8]) + np.eye(4, 8) * 1e3, 1),
    ],
    ids=["dropout", "seeded", "unknown rank", "a scalar", "faint", "behind an argmax"],
)
def test_a_random_op_is_proved_around_only_where_it_is_unchanged(build):
    source = traced(lambda: tf.sin(tf.cast(build(), tf.float32), "y"))
    found = self_verdict(source, outputs=["y"])
    assert (found.kind, "(RandomUniform)" in found.detail) == ("equivalent", True)
    assert verdict(source, with_op(source, "Sin", "Cos"), outputs=["y"]).kind == "different"
    found = verdict(source, with_op(source, "RandomUniform", "TruncatedNormal"), outputs=["y"])
    assert found.kind == "unverified"
    assert found.detail.startswith("The source is random: two runs on one input differ at 'y'.")


@pytest.mark.parametrize(
    "source",
    [
        dropout(lambda: v1.placeholder(tf.float32, [], "rate")),
        dropout(lambda: 1 - v1.placeholder(tf.float32, None, "keep")),
        dropout(lambda: v1.placeholder_with_default(0.5, [], "rate")),
        conditional(True),
        conditional(False),
    ],
    ids=["rate", "keep", "default", "If", "Switch"],
)
def test_a_flag_that_is_still_an_input_is_set_so_that_the_source_repeats(source):
    found = self_verdict(source, outputs=["y"])
    assert found.kind == "equivalent"
    assert "Inputs on which the source is random were left out." in found.detail
    assert verdict(source, with_op(source, "Sin", "Cos"), outputs=["y"]).kind == "different"


def test_dropout_may_go_only_with_its_flag_frozen():
    source, output = conditional(False), traced(lambda: tf.sin(x(), "y"))
    assert verdict(source, output, outputs=["y"], frozen={"flag": False}).kind == "equivalent"
    assert "the output has no random op" in verdict(source, output, outputs=["y"]).rejection


def test_an_output_that_became_random_is_different():
    source = conditional(True)
    output = edited(source, const("flag", True))
    assert verdict(source, output, outputs=["y"], frozen={"flag": False}).kind == "different"


def live_ops(graph_def):
    found = live_training(read_model(files_of(graph_def)).graphs[0], Interface(("y",)))
    return [(body.name is not None, each.op) for body, each in found]


@pytest.mark.parametrize("functional", [False, True])
def test_only_a_branch_that_can_run_is_live(functional):
    source = conditional(functional)
    assert live_ops(source) == [(functional, "RandomUniform")]
    assert live_ops(edited(source, const("flag", True))) == [(functional, "RandomUniform")]
    assert live_ops(edited(source, const("flag", False))) == []


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize(("mode", "count"), [(0, 0), (1, 1)])
def test_a_predicate_that_is_worked_out_from_constants_turns_a_branch_off(functional, mode, count):
    def build():
        data, is_on = x(), tf.equal(tf.constant(mode) * 2, 2)
        tf.identity(tf.cond(is_on, lambda: data + tf.random.normal([8]), lambda: -data), "y")

    assert len(live_ops(traced(build, functional=functional))) == count


def test_a_flag_is_followed_into_calls():
    def calling(flag):
        @tf.function
        def model(data, training):
            return tf.cond(training, lambda: tf.nn.dropout(data, 0.5), lambda: data)

        return traced(lambda: tf.identity(model(x(), tf.constant(flag)), "y"))

    assert live_ops(calling(True)) == [(True, "RandomUniform")]
    assert live_ops(calling(False)) == []


def test_a_stateless_dropout_is_live_and_an_initialiser_is_not():
    def build():
        weight = v1.Variable(tf.random.normal([8]))
        tf.multiply(tf.nn.experimental.stateless_dropout(x(), 0.5, [1, 2]), weight, "y")

    assert live_ops(traced(build)) == [(False, "StatelessRandomUniformV2")]


@pytest.mark.parametrize("is_training", [False, True])
def test_a_training_batch_norm_is_rejected_on_request(is_training):
    source = graph(
        placeholder("x", [2, 2, 2, 1]),
        const("one", [1.0]),
        node("y", "FusedBatchNorm", "x", *["one"] * 4, is_training=is_training),
    )
    assert verdict(source, source).rejection is None
    found = verdict(source, source, reject_live_training=True)
    assert found.kind == "identical"
    assert found.rejection == ("still runs as in training: 'y'" if is_training else None)


BADLY_FROZEN = graph(
    placeholder("x", [2]),
    placeholder("flag", [], tf.bool),
    const("mean", [1.0, 2.0]),
    node("ref", "RefSwitch", "mean", "flag"),
    node("data", "Switch", "x", "flag"),
    node("update", "AssignSub", "ref:1", "data:1"),
    node("trained", "Identity", "data:1", "^update"),
    node("centred", "Sub", "data", "mean"),
    node("y", "Merge", "centred", "trained", N=2),
)


def test_a_source_that_assigns_to_constants_runs_while_that_branch_is_dead():
    output = graph(*BADLY_FROZEN.node[:1], const("mean", [1.0, 2.0]), node("y", "Sub", "x", "mean"))
    off, on = {"flag": False}, {"flag": True}
    assert verdict(BADLY_FROZEN, output, frozen=off).kind == "equivalent"
    assert verdict(BADLY_FROZEN, with_op(output, "Sub", "AddV2"), frozen=off).kind == "different"
    reached = verdict(BADLY_FROZEN, output, frozen=on)
    assert reached.kind == "unverified"
    assert "update/assigns_to_a_constant" in reached.detail


def test_an_output_that_still_does_is_no_pass():
    found = verdict(
        BADLY_FROZEN, edited(BADLY_FROZEN, const("flag", False)), frozen={"flag": False}
    )
    assert found.kind == "unverified"
    assert found.detail.endswith("Freeze the training flag, and prune.")


@pytest.mark.parametrize(("axes", "is_live"), [([0], True), ([1], False)], ids=["batch", "layer"])
def test_an_unfused_norm_is_live_only_if_it_averages_over_the_batch(axes, is_live):
    def build():
        mean, variance = tf.nn.moments(data := x(), axes, keepdims=True)
        tf.identity(tf.nn.batch_normalization(data, mean, variance, None, None, 1e-3), "y")

    found = self_verdict(traced(build), outputs=["y"], reject_live_training=True)
    assert found.rejection == ("still runs as in training: 'moments/Mean_1'" if is_live else None)


@pytest.mark.parametrize("is_packed", [False, True], ids=["constant shape", "computed shape"])
@pytest.mark.parametrize(
    ("first", "layout", "is_live"), [(1, "NCHW", False), (2, "NCHW", True), (1, "NHWC", True)]
)
def test_a_fused_layer_norm_is_not_training(is_packed, first, layout, is_live):
    def build():
        data = v1.placeholder(tf.float32, [4, 4], "x")
        rows = tf.shape(data, name="dims")[0] + 0 if is_packed else 4
        shaped = tf.reshape(data, [first, rows, 4 // first, 1])
        ones = tf.ones([4 if layout == "NCHW" else 1])
        tf.identity(v1.nn.fused_batch_norm(shaped, ones, ones, data_format=layout)[0], "y")

    assert live_ops(traced(build)) == [(False, "FusedBatchNormV3")] * is_live
