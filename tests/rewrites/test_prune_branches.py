import random

import numpy as np
import pytest
import tensorflow as tf

from graphwright.errors import ModelError
from graphwright.rewrites.fold.rewrite import Fold
from graphwright.rewrites.freeze import Freeze
from graphwright.rewrites.prune import Prune
from support.graphs import const, graph, node, placeholder, rewritten, run, traced, v1

X = np.float32([-1, 2])
CONDITIONALS = {"Switch", "Merge", "If", "StatelessIf", "Case", "StatelessCase"}


def forked(flag, *more):
    return graph(
        placeholder("x"),
        const("flag", flag),
        node("read", "Identity", "flag", T=tf.bool),
        node("switch", "Switch", "x", "read"),
        node("neg", "Neg", "switch"),
        node("relu", "Relu", "switch:1"),
        node("merge", "Merge", "neg", "relu", N=2),
        *more,
    )


def wiring(done):
    return {name: (each.op, *each.input) for name, each in done.nodes.items()}


def test_a_merge_that_is_an_output_keeps_its_name():
    assert wiring(rewritten(forked(False), Prune())) == {
        "x": ("Placeholder",),
        "neg": ("Neg", "x"),
        "merge": ("Identity", "neg"),
    }


def test_the_log_says_why_a_node_went():
    reasons = {row.node: row.reason for row in rewritten(forked(True), Prune()).rows("removed")}
    assert reasons["neg"] == "It never runs, because the predicate of 'switch' is always true."


@pytest.mark.parametrize("outputs", [["index"], ["merge", "merge:1"]])
def test_a_merges_index_becomes_a_constant(outputs):
    source = forked(True, node("index", "Identity", "merge:1", T=tf.int32))
    done = rewritten(source, Prune(), outputs=outputs)
    assert "Merge" not in done.ops
    assert run(done.graph_def, outputs[-1], {"x": X}) == 1


def test_a_merge_that_loses_one_of_three_inputs_counts_as_before():
    source = forked(
        True,
        placeholder("p", [], tf.bool),
        node("live", "Switch", "relu", "p"),
        node("three", "Merge", "neg", "live", "live:1", N=3),
        node("index", "Identity", "three:1", T=tf.int32),
    )
    done = rewritten(source, Prune(), outputs=["index"])
    assert [run(done.graph_def, "index", {"x": X, "p": p}) for p in (False, True)] == [1, 2]


@pytest.mark.parametrize("output", ["relu", "switch:1"])
def test_a_dead_output_is_an_error(output):
    with pytest.raises(
        ModelError, match=f"prune: output '{output}' is dead, .*'switch' is always false"
    ):
        rewritten(forked(False), Prune(), outputs=[output])


def test_the_writers_in_a_badly_frozen_graph_go():
    source = graph(
        placeholder("x"),
        const("flag", False),
        const("mean", 2.0),
        node("ref", "RefSwitch", "mean", "flag"),
        node("update", "AssignSub", "ref:1", "x"),
        node("switch", "Switch", "x", "flag"),
        node("train", "Identity", "switch:1", "^update"),
        node("infer", "Sub", "switch", "mean"),
        node("y", "Merge", "infer", "train", N=2),
    )
    with pytest.raises(ValueError, match="ref"):
        run(source, "y", {"x": X})
    assert run(rewritten(source, Prune()).graph_def, "y", {"x": X}).tolist() == [-3, 0]


def test_a_fed_constant_decides_nothing():
    done = rewritten(forked(False), Prune(), inputs=["read"])
    assert run(done.graph_def, "merge", {"x": X, "read": True}).tolist() == [0, 2]


def random_program(chance, x, flags, depth):
    """Nested conds, cases, loops and calls, with constants that only a pivot ties to a branch."""
    kind = chance.choice(["cond", "cond", "case", "loop", "call"]) if depth else "leaf"
    flag, number, seeds = (
        chance.choice(flags),
        chance.randint(1, 9),
        [chance.random() for _ in "abc"],
    )

    def part(at, value=x, flags=flags):
        return random_program(random.Random(seeds[at]), value, flags, depth - 1)

    if kind == "cond":
        return (
            tf.cond(
                chance.choice([tf.identity, tf.logical_not])(flag), lambda: part(0), lambda: part(1)
            )
            + 1
        )
    if kind == "case":
        index = tf.cast(flag, tf.int32) * number - 1
        return tf.switch_case(index, [lambda: part(0), lambda: part(1), lambda: part(2)])
    if kind == "loop":
        return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, part(0, y)), (0, x))[1]
    if kind == "call" and v1.control_flow_v2_enabled():
        function = tf.function(lambda value, *flags: part(0, value, flags), autograph=False)
        return function(x, *flags) - function(x, *flags[::-1])
    return x * number if number % 2 else tf.constant([number, 0.5])


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_random_programs_agree_with_tensorflow(functional, seed):
    def build():
        flags = [v1.placeholder(tf.bool, [], name) for name in "abc"]
        x = v1.placeholder(tf.float32, [2], "x")
        tf.identity(random_program(random.Random(seed), x, flags, 3), "y")

    source = traced(build, functional=functional)
    frozen = {"a": bool(seed & 1), "b": bool(seed & 2)}
    partly = rewritten(source, Freeze(values=frozen), Prune(), Fold(), outputs=["y"])
    for c in (False, True):
        expected = run(source, "y", {"x": X, "c": c, **frozen})
        feeds = {name: value for name, value in {"x": X, "c": c}.items() if name in partly.nodes}
        np.testing.assert_array_equal(run(partly.graph_def, "y", feeds), expected)
    wholly = rewritten(source, Freeze(values={**frozen, "c": True}), Prune(), outputs=["y"])
    feeds = {"x": X} if "x" in wholly.nodes else {}
    np.testing.assert_array_equal(run(wholly.graph_def, "y", feeds), expected)
    assert not (CONDITIONALS - {"Switch", "Merge"}) & set(wholly.ops)
    assert wholly.ops.count("Switch") == wholly.ops.count("NextIteration")
    assert not rewritten(wholly.files, Prune(), outputs=["y"]).changes


def test_a_function_that_is_also_called_with_another_flag_is_specialised():
    def build():
        x, flag = v1.placeholder(tf.float32, [2], "x"), v1.placeholder(tf.bool, [], "flag")
        inner = tf.function(lambda x, flag: tf.cond(flag, lambda: x * 2, lambda: -x))
        outer = tf.function(lambda x, flag: inner(x, flag) + 1)
        tf.stack([outer(x, tf.constant(False)), outer(x, flag)], name="y")

    done = rewritten(traced(build), Prune())
    assert done.ops.count("StatelessIf") == 1
    assert run(done.graph_def, "y", {"x": X, "flag": True}).tolist() == [[2, -1], [-1, 5]]


def test_the_effects_of_an_inlined_branch_still_happen():
    def build():
        count = tf.Variable(0, name="count")
        with tf.control_dependencies([count.initializer]):

            def branch():
                count.assign_add(5)
                return 1

            done = tf.function(
                lambda: tf.cond(tf.constant(True), branch, lambda: 0), autograph=False
            )()
        with tf.control_dependencies([done]):
            tf.identity(count.read_value(), "y")

    done = rewritten(traced(build), Prune(), outputs=["y"])
    assert "If" not in done.ops
    assert run(done.graph_def, "y") == 5


@pytest.mark.parametrize("op", ["Select", "SelectV2"])
def test_a_select_becomes_its_branch(op):
    source = graph(
        placeholder("x"),
        const("flag", False),
        node("neg", "Neg", "x"),
        node("y", op, "flag", "x", "neg"),
    )
    assert wiring(rewritten(source, Prune()))["y"] == ("Identity", "neg")


def test_a_select_that_may_broadcast_is_declined():
    source = graph(
        placeholder("x", []),
        placeholder("z", [3]),
        const("flag", True),
        node("y", "SelectV2", "flag", "x", "z"),
    )
    (row,) = rewritten(source, Prune()).changes
    assert (row.action, row.node) == ("declined", "y")
