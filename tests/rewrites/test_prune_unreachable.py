import numpy as np
import pytest
import tensorflow as tf

from graphwright.errors import ModelError
from graphwright.rewrites.prune import Prune
from support.graphs import const, graph, node, placeholder, rewritten, run, traced, v1
from support.saved import call, restore_and_run, save_checkpoint, save_v1


def test_bcq_constants_stay_and_a_colocation_with_a_removed_node_goes():
    source = graph(
        placeholder("x"),
        const("a", 1.0),
        const("w/bcqinfo_alpha", [1.0]),
        node("y", "Neg", "x", _class=[b"loc:@a", b"loc:@x"]),
    )
    done = rewritten(source, Prune(), outputs=["y"])
    assert list(done.nodes) == ["x", "w/bcqinfo_alpha", "y"]
    assert [(row.node, row.fields) for row in done.rows("modified")] == [("y", ["attr._class"])]
    assert run(done.graph_def, "y", {"x": 1.0}) == -1


def test_a_live_table_keeps_its_initialiser():
    def table(value):
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [value]), -1)

    def build():
        table(1)
        tf.identity(table(7).lookup(v1.placeholder(tf.string, name="x")), "y")
        v1.tables_initializer()

    done = rewritten(traced(build), Prune(), outputs=["y"])
    assert done.ops.count("LookupTableImportV2") == 1
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(done.graph_def, name="")
        session.run("init_all_tables")
        assert session.run("y:0", {"x:0": "a"}) == 7


def test_called_functions_stay_with_their_gradients_and_others_go():
    def build():
        inner, x = tf.function(lambda x: x * 2), v1.placeholder(tf.float32, [], "x")
        tf.identity(tf.function(lambda x: inner(x) + 1)(x), "y")
        for factor in (3, 4, 5):
            tf.function(lambda x, factor=factor: x * factor)(x)

    source = traced(build)
    inner, outer, gradient, unused, its_gradient = sorted(
        (each.signature.name for each in source.library.function),
        key=lambda name: int(name.split("_")[-1]),
    )
    source.library.gradient.add(function_name=inner, gradient_func=gradient)
    source.library.gradient.add(function_name=unused, gradient_func=its_gradient)
    output = rewritten(source, Prune(), outputs=["y"]).graph_def
    assert {each.signature.name for each in output.library.function} == {inner, outer, gradient}
    assert list(output.library.gradient) == [source.library.gradient[0]]
    assert output.versions == source.versions
    assert run(output, "y", {"x": 1.0}) == 3


def test_a_huge_compact_constant_is_never_expanded():
    huge = const("huge", 1.0)
    huge.attr["value"].tensor.tensor_shape.dim.add(size=600_000_000)
    source = graph(
        huge, node("zero", "Equal", "huge", "huge"), node("y", "SelectV2", "zero", "huge", "huge")
    )
    assert not rewritten(source, Prune()).changes


def test_inputs_cut_the_graph_at_any_port():
    def build():
        first, second = tf.unstack(v1.placeholder(tf.float32, [2], "raw"), name="pair")
        tf.subtract(first, second, "y")

    both = rewritten(traced(build), Prune(), inputs=["pair:0", "pair:1"])
    assert list(both.nodes) == ["pair_1", "pair", "y"]
    assert run(both.graph_def, "y", {"pair": 5.0, "pair_1": 2.0}) == 3
    one = rewritten(traced(build), Prune(), inputs=["pair"])
    assert run(one.graph_def, "y", {"pair_0": 5.0, "raw": [0, 1]}) == 4


def test_a_cut_changes_the_signature(tmp_path):
    def build():
        text = v1.placeholder(tf.string, [None])
        return {"text": text}, {"y": tf.strings.to_number(text, name="number") * 2}

    done = rewritten(save_v1(tmp_path / "m", build), Prune(), inputs=["number"])
    assert call(done.folder, number=[4.0])["y"].tolist() == [8]


def test_an_unknown_output_is_named_with_the_nearest():
    with pytest.raises(ModelError, match="outputs: no node or tensor 'prop'; did you mean 'prob'"):
        rewritten(graph(placeholder("prob")), Prune(), outputs=["prop"])


def training():
    x, labels = v1.placeholder(tf.float32, [None, 2], "x"), v1.placeholder(tf.int32, [None])
    logits = tf.matmul(x, tf.Variable(np.float32([[1, 2], [3, 4]])), name="logits")
    loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    v1.train.AdamOptimizer().minimize(tf.reduce_mean(loss))


def test_a_training_graph_needs_outputs_and_then_keeps_its_saver(tmp_path):
    meta, original = save_checkpoint(tmp_path, training)
    with pytest.raises(ModelError, match="needs `outputs`; candidates are 'logits'"):
        rewritten(meta, Prune())
    done = rewritten(meta, Prune(), outputs=["logits"])
    assert not [op for op in done.ops if "Apply" in op or "CrossEntropy" in op]
    assert "train_op" not in done.model.graphs[0].collections
    asked = "logits:0", {"x:0": [[1, 1]]}
    np.testing.assert_array_equal(restore_and_run(done.files.main, *asked), original(*asked))
