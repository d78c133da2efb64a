"""`different` names the first node that diverges."""

import pytest
import tensorflow as tf

from support.graphs import const, graph, node, placeholder, traced, v1
from support.verdicts import edited, verdict, with_op

CHAIN = graph(
    placeholder("x", [16]),
    const("w", 2.0),
    node("w/read", "Identity", "w"),
    node("scaled", "Mul", "x", "w/read"),
    const("half", 0.5),
    node("halved", "Mul", "scaled", "half"),
    node("active", "Relu", "halved"),
    node("y", "Neg", "active"),
)


def first_node(source, output):
    found = verdict(source, output, outputs=["y"])
    assert found.kind == "different", found.detail
    assert found.rejection == f"different: {found.detail}"
    return found.detail.removeprefix("The first node that diverges is ").partition(". ")[0]


def test_an_op():
    assert first_node(CHAIN, with_op(CHAIN, "Relu", "Relu6")) == "'active' (Relu6)"


def test_a_weight_and_what_reads_it():
    assert (
        first_node(CHAIN, edited(CHAIN, const("w", 3.0)))
        == "'w' (Const), which 'scaled' (Mul) reads"
    )


def test_not_a_value_that_a_sound_rewrite_changed():
    folded = edited(CHAIN, const("w", 1.0), node("halved", "Identity", "scaled"))
    assert verdict(CHAIN, folded, outputs=["y"]).kind == "equivalent"
    assert first_node(CHAIN, with_op(folded, "Neg", "Abs")) == "'y' (Abs)"


def test_inside_nested_calls():
    inner = tf.function(lambda x: tf.nn.relu(x, "active") * 2)
    outer = tf.function(lambda x: inner(x - 0.5) + 1)
    source = traced(lambda: tf.identity(outer(v1.placeholder(tf.float32, [8], "x")), "y"))
    named = first_node(source, with_op(source, "Relu", "Elu"))
    assert named == "'PartitionedCall/PartitionedCall/active' (Elu)"


def test_in_a_branch_while_the_other_is_dead():
    def build():
        x, flag = v1.placeholder(tf.float32, [8], "x"), v1.placeholder(tf.bool, [], "flag")
        tf.identity(tf.cond(flag, lambda: tf.sin(x) * 2, lambda: tf.exp(x) * 2), "y")

    source = traced(build, functional=False)
    assert first_node(source, with_op(source, "Sin", "Cos")) == "'cond/Sin' (Cos)"
    assert first_node(source, with_op(source, "Exp", "Cos")) == "'cond/Exp' (Cos)"


@pytest.mark.parametrize("functional", [False, True])
def test_in_a_loop(functional):
    def build():
        start = 0, v1.placeholder(tf.float32, [8], "x")
        tf.identity(
            tf.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, tf.sin(x)), start)[1], "y"
        )

    source = traced(build, functional=functional)
    named = first_node(source, with_op(source, "Sin", "Cos"))
    assert named.startswith("'while")
    inner = "Sin" if functional else "while/Sin"
    assert named.endswith(f"and inside it '{inner}' (Cos) is not as it was")
