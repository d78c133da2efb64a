"""Custom, unsafe and random nodes, around which two graphs are still compared."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from graphwright.config.recipe import parse_recipe
from graphwright.pipeline.one_model import rewrite_model
from support.graphs import const, graph, node, placeholder, run, traced, v1
from support.saved import call
from support.verdicts import edited, self_verdict, verdict, with_op

INFERENCE = {"rewrites": ["prune", "freeze_variables", "fold"]}
AROUND = graph(
    placeholder("x", [3]),
    const("before", 2.0),
    const("after", 3.0),
    node("scaled", "Mul", "x", "before"),
    node("own", "Proprietary", "scaled", "x", level=1),
    node("sum", "AddV2", "own", "after"),
    node("y", "Sub", "sum", "own:1"),
)


def rewrite(source, **recipe):
    return rewrite_model(str(source), f"{source}.out{source.suffix}", parse_recipe(recipe))


def test_an_unchanged_custom_op_is_named():
    output = edited(AROUND, node("scaled", "AddV2", "x", "x"), without=["before"])
    found = verdict(AROUND, output)
    assert (found.kind, found.rejection) == ("equivalent", None)
    assert "'own' (Proprietary)" in found.detail


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (const("before", 2.5), "different"),
        (const("after", 3.5), "different"),
        (node("own", "Proprietary", "x", "scaled", level=1), "different"),
        (node("y", "Sub", "sum", "own"), "different"),
        (node("own", "Proprietary", "scaled", "x", level=2), "unverified"),
        (node("own", "Another", "scaled", "x", level=1), "unverified"),
    ],
    ids=["entering", "leaving", "swapped inputs", "another port", "an attr", "the op"],
)
def test_no_fault_hides_behind_a_custom_op(fault, kind):
    found = verdict(AROUND, edited(AROUND, fault))
    assert (found.kind, bool(found.rejection)) == (kind, True)


def test_two_random_ops_may_not_become_one():
    def noisy(is_shared):
        def build():
            first, second = tf.random.normal([8], name="a"), tf.random.normal([8], name="b")
            kept = v1.placeholder(tf.float32, [8], "x") + second * 0
            tf.identity(kept + first - (first if is_shared else second), "y")

        return traced(build)

    assert self_verdict(noisy(False)).kind == "equivalent"
    assert verdict(noisy(False), noisy(True)).kind == "different"


def test_a_small_fault_in_what_enters_a_random_op_shows():
    def sampling(factor):
        return traced(
            lambda: tf.random.categorical(v1.placeholder(tf.float32, [1, 4], "x") * factor, 1)
        )

    assert verdict(sampling(1.0), sampling(1.01)).kind == "different"


@pytest.mark.parametrize("mode", ["required", "auto"])
def test_a_lossy_step_is_never_let_past_a_custom_op(tmp_path, mode):
    weights = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    nodes = placeholder("x", [1, 64]), const("w", weights), node("h", "MatMul", "x", "w")
    (source := tmp_path / "m.pb").write_bytes(
        graph(*nodes, node("y", "Proprietary", "h")).SerializeToString()
    )
    verify = {"mode": mode, "budget": {"max_error": 0.5, "allow_generated": True}}
    result = rewrite(source, rewrites=["compress"], verify=verify)
    assert (result.status, "Proprietary" in result.error) == ("rejected", True)
    assert not (tmp_path / "m.pb.out.pb").exists()


def module_with(step):
    module = tf.Module()
    module.w = tf.Variable(np.float32([[1, 2], [3, 5]]))
    inner = tf.function(lambda x: step(x @ module.w) @ module.w + tf.constant(1.0) * 2)
    module.f = tf.function(lambda x: {"y": inner(x)}, [tf.TensorSpec([None, 2], name="x")])
    return module


def test_a_custom_op_inside_a_tf2_function(tmp_path):
    def renamed(folder, old, new):
        message = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
        meta = message.meta_graphs[0]
        meta.graph_def.CopyFrom(with_op(meta.graph_def, old, new))
        (folder / "saved_model.pb").write_bytes(message.SerializeToString())

    module, source, output = module_with(tf.sin), tmp_path / "m", tmp_path / "m.out"
    tf.saved_model.save(module, str(source), module.f)
    renamed(source, "Sin", "Proprietary")
    result = rewrite(source, **INFERENCE)
    assert (result.verification, "(Proprietary)" in result.verification_detail) == (
        "equivalent",
        True,
    )
    renamed(output, "AddV2", "Sub")
    assert verdict(source, output).kind == "different"
    renamed(output, "Sub", "AddV2")
    renamed(output, "Proprietary", "Sin")  # As a runtime that has the op would run it.
    x = np.float32([[0.1, 0.2]])
    np.testing.assert_allclose(call(output, x=x)["y"], module.f(x)["y"], rtol=1e-5)


def test_a_saved_model_that_writes_a_file_is_published_and_never_run(tmp_path):
    def logged(x):
        tf.io.write_file(str(tmp_path / "written"), tf.strings.as_string(x[0, 0]))
        return x

    module = module_with(logged)
    tf.saved_model.save(module, str(tmp_path / "m"), module.f)
    result = rewrite(tmp_path / "m", **INFERENCE)
    assert (result.status, result.verification) == ("published", "equivalent")
    assert not (tmp_path / "written").exists()
    assert call(tmp_path / "m.out", x=np.float32([[1, 0]]))["y"].tolist() == [[9, 14]]
    assert (tmp_path / "written").read_text() == "1.000000"


def test_dropout_that_is_always_on_is_published_with_its_noise(tmp_path):
    def build():
        x = v1.placeholder(tf.float32, [1000], "x")
        tf.multiply(tf.nn.dropout(x, 0.5), tf.constant(2.0) + 1, "y")

    (source := tmp_path / "m.pb").write_bytes(traced(build).SerializeToString())
    assert rewrite(source, rewrites=["fold"]).verification == "equivalent"
    output = v1.GraphDef.FromString((tmp_path / "m.pb.out.pb").read_bytes())
    first, second = (run(output, "y", {"x": np.ones(1000)}) for _ in range(2))
    assert set(first) == {0, 6}
    assert (first != second).any()


@pytest.mark.parametrize("is_mutable", [False, True], ids=["an asset", "a mutable table"])
def test_a_model_that_was_loaded_and_saved_again(tmp_path, is_mutable):
    module = tf.Module()
    module.w = tf.Variable([10.0, 20.0, 30.0])
    if is_mutable:
        module.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 2)
        module.table.insert(["red", "green"], np.int64([0, 1]))
    else:
        (tmp_path / "words.txt").write_text("red\ngreen\n")
        words = tf.lookup.TextFileInitializer(
            str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1
        )
        module.table = tf.lookup.StaticHashTable(words, 2)
    serve = tf.function(lambda x: {"y": tf.gather(module.w, module.table.lookup(x))})
    signature = serve.get_concrete_function(tf.TensorSpec([None], tf.string, "x"))
    tf.saved_model.save(module, str(tmp_path / "first"), signature)
    loaded = tf.saved_model.load(str(tmp_path / "first"))
    tf.saved_model.save(loaded, str(tmp_path / "m"), loaded.signatures)

    assert rewrite(tmp_path / "m", **INFERENCE).verification == "equivalent"
    assert call(tmp_path / "m.out", x=["green", "red", "?"])["y"].tolist() == [20, 10, 30]
    if not is_mutable:
        (tmp_path / "m.out/assets/words.txt").write_text("green\nred\n")
        assert verdict(tmp_path / "m", tmp_path / "m.out").kind == "different"
