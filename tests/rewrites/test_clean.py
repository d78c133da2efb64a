import numpy as np
import pytest
import tensorflow as tf

from graphwright import apply_recipe
from graphwright.rewrites.clean import Clean
from support.graphs import files_of, rewritten, run, traced, v1
from support.saved import call, save_v2

NOISE = {"Assert", "CheckNumerics", "CheckNumericsV2", "Print", "PrintV2", "StringFormat"}
BAD = np.float32([-1, np.inf])


def checked(x):
    with tf.control_dependencies([v1.assert_positive(x), tf.print("x is", x)]):
        x = tf.debugging.check_numerics(v1.Print(x, [tf.reduce_max(x)]), "x")
        return x * tf.constant(2.0)


def plain():
    with tf.device("/job:worker/device:GPU:1"):
        tf.identity(checked(v1.placeholder(tf.float32, [None], "x")), "y")


@pytest.mark.parametrize("functional", [True, False])
def test_only_the_computation_is_left(functional):
    done = rewritten(traced(plain, functional=functional), Clean(), outputs=["y"])
    assert sorted(op for op in done.ops if op != "Const") == ["Identity", "Mul", "Placeholder"]
    assert done.nodes["mul"].input == ["x", "Const_1"]
    assert not any(node.device for node in done.nodes.values())
    assert run(done.graph_def, "y", {"x": BAD}).tolist() == [-2, np.inf]


@pytest.mark.parametrize(
    ("option", "left"),
    [("devices", set()), ("asserts", {"Assert"}), ("debug", NOISE - {"Assert", "CheckNumericsV2"})],
)
def test_each_kind_can_be_kept(option, left):
    done = rewritten(traced(plain), Clean(**{option: False}), outputs=["y"])
    assert NOISE.intersection(done.ops) == left
    assert any(node.device for node in done.nodes.values()) == (option == "devices")


@pytest.mark.parametrize("functional", [True, False])
def test_branches_and_loops_still_decide(functional):
    def constant_after_check(x):
        with tf.control_dependencies([v1.assert_positive(x)]):
            return tf.constant([7.0, 7.0])

    def build():
        x, flag = v1.placeholder(tf.float32, [2], "x"), v1.placeholder(tf.bool, [], "flag")
        chosen = v1.cond(flag, lambda: constant_after_check(x), lambda: checked(-x))
        step = lambda at, y: (at + 1, checked(y) + constant_after_check(y))  # noqa: E731
        tf.identity(v1.while_loop(lambda at, _: at < 2, step, (0, chosen))[1], "y")

    source = traced(build, functional=functional)
    done = rewritten(source, Clean(), outputs=["y"])
    assert NOISE.isdisjoint(done.ops)
    for feeds in ({"x": [1, 2], "flag": True}, {"x": [-1, -2], "flag": False}):
        assert run(done.graph_def, "y", feeds).tolist() == run(source, "y", feeds).tolist()
    assert run(done.graph_def, "y", {"x": [1, 2], "flag": False}).tolist() == [13, 5]


def test_a_write_that_an_assertion_ordered_still_comes_first():
    def build():
        count = v1.get_variable("count", initializer=0, use_resource=False)
        with tf.control_dependencies([count.initializer]):
            bumped = v1.assign_add(count, 5)
        with tf.control_dependencies([tf.raw_ops.Assert(condition=bumped > 0, data=[bumped])]):
            tf.identity(count.read_value(), "y")

    done = rewritten(traced(build), Clean(), outputs=["y"])
    assert ("Greater" in done.ops, run(done.graph_def, "y")) == (False, 5)


def test_fetched_nodes_keep_their_names():
    def build():
        x = v1.placeholder(tf.float32, [2], "x")
        tf.debugging.check_numerics(x, "x", name="y")
        tf.raw_ops.Assert(condition=x[0] > 0, data=[x], name="check")

    done = rewritten(traced(build), Clean())
    assert {name: node.op for name, node in done.nodes.items()} == {
        "x": "Placeholder",
        "y": "Identity",
        "check": "NoOp",
    }


def test_a_saved_model_is_cleaned_inside_its_functions(tmp_path):
    module = tf.Module()
    module.w = tf.Variable(3.0)
    serve = lambda x: {"y": checked(x) * module.w}  # noqa: E731
    source = save_v2(tmp_path / "m", module, serve, x=tf.TensorSpec([None]))
    done = rewritten(source, Clean())
    assert (NOISE | {"If", "Less"}).isdisjoint(done.ops)
    assert call(done.folder, x=BAD)["y"].tolist() == [-6, np.inf]


def test_a_source_that_prints_is_published_without_its_checks(tmp_path):
    recipe = {"outputs": ["y"], "rewrites": ["clean"]}
    apply_recipe(files_of(traced(plain)).main, recipe, output=tmp_path / "m.pb")
    written = v1.GraphDef.FromString((tmp_path / "m.pb").read_bytes())
    assert NOISE.isdisjoint(node.op for node in written.node)
    assert run(written, "y", {"x": [3, *BAD]}).tolist() == [6, -2, np.inf]
