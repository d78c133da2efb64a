"""What freezing does to the graph and to what surrounds it."""

import numpy as np
import pytest
import tensorflow as tf

from graphwright.errors import ModelError
from graphwright.graph.node import Edge
from graphwright.rewrites.freeze import Freeze
from support.graphs import const, graph, node, placeholder, rewritten, run, v1


def scaled(*nodes):
    return graph(placeholder("x", [2]), *nodes, node("y", "Mul", "x", "scale"))


def test_the_const_keeps_the_name_the_device_and_the_control_inputs():
    scale = placeholder("scale", [], default="fallback", device="/cpu:0")
    scale.input.append("^x")
    source = scaled(const("fallback", 1.0), scale)
    outcome = rewritten(source, Freeze(values={"scale:0": 3}))
    constant = outcome.nodes["scale"]
    assert (constant.op, constant.input, constant.device) == ("Const", ["^x"], "/cpu:0")
    assert set(constant.attr) == {"dtype", "value"}
    assert run(outcome.graph_def, "y", {"x": [1, 2]}).tolist() == [3, 6]
    [row] = outcome.changes
    assert (row.op_before, row.op_after, row.value_after) == (
        "PlaceholderWithDefault",
        "Const",
        "3.0",
    )
    assert outcome.claims[0].intent.frozen["scale"].array() == 3


def test_a_default_that_is_not_named_is_left_alone():
    source = scaled(const("fallback", 1.0), placeholder("scale", [], default="fallback"))
    outcome = rewritten(source, Freeze(values={"x": [1, 2]}))
    assert outcome.nodes["scale"] == source.node[2]


def test_with_a_suffix_edges_and_colocations_follow():
    source = scaled(
        placeholder("scale", []),
        placeholder("scale_2", []),
        node("after", "Neg", "scale:0", "^scale", _class=["loc:@scale", "loc:@scale_2"]),
    )
    freeze = Freeze(values={"scale": 3}, suffix="/const_placeholder")
    outcome = rewritten(source, freeze, outputs=["y", "scale"])
    new = "scale/const_placeholder"
    assert list(outcome.nodes) == ["x", new, "scale_2", "after", "y"]
    assert outcome.nodes["after"].input == [new, f"^{new}"]
    assert outcome.nodes["after"].attr["_class"].list.s == [f"loc:@{new}".encode(), b"loc:@scale_2"]
    assert run(outcome.graph_def, "y", {"x": [1, 2]}).tolist() == [3, 6]
    assert outcome.claims[0].intent.renames.tensors == {Edge("scale"): Edge(new)}
    assert list(outcome.claims[0].intent.frozen) == ["scale"]
    assert rewritten(outcome.files, freeze).changes == []


def test_a_suffix_that_makes_a_taken_name_is_an_error():
    source = scaled(placeholder("scale", []), const("scale_c", 1.0))
    with pytest.raises(ModelError, match="'scale_c': the name is taken"):
        rewritten(source, Freeze(values={"scale": 3}, suffix="_c"))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("scael", "no placeholder 'scael'; did you mean 'scale'?"),
        ("scal", "no placeholder 'scal'; did you mean 'scale'?"),
        ("scale:1", "no placeholder 'scale:1'; did you mean 'scale'?"),
        ("y", "no placeholder 'y' (the op of node 'y' is Mul); the model has 'x', 'scale'"),
    ],
)
def test_a_name_must_be_exactly_a_placeholders(name, message):
    with pytest.raises(ModelError) as raised:
        rewritten(scaled(placeholder("scale", [])), Freeze(values={name: 1}))
    assert str(raised.value) == f"freeze: {message}"


def test_a_missing_name_can_be_skipped_with_a_row():
    freeze = Freeze(values={"absent": 1, "scale": 2}, missing="skip")
    outcome = rewritten(scaled(placeholder("scale", [])), freeze)
    assert [(row.action, row.node) for row in outcome.changes] == [
        ("declined", "absent"),
        ("modified", "scale"),
    ]


def test_a_const_must_already_have_the_value():
    source = scaled(const("scale", 2.0))
    assert rewritten(source, Freeze(values={"scale": "2"})).changes == []
    with pytest.raises(ModelError, match="'scale' is already a Const, of another value"):
        rewritten(source, Freeze(values={"scale": 3}, missing="skip"))


def test_an_input_of_the_recipe_cannot_be_frozen():
    with pytest.raises(ModelError, match="'x' cannot be frozen: the recipe's `inputs`"):
        rewritten(scaled(const("scale", 2.0)), Freeze(values={"x": [1, 2]}), inputs=["x"])


def test_recorded_shapes_are_mended_or_dropped_so_that_the_graph_imports():
    stale = {"_output_shapes": [tf.TensorShape([3])]}
    source = graph(
        placeholder("p", [None], **stale),
        node("minus", "Neg", "p", **stale),
        node("y", "Neg", "minus", **stale),
        const("apart", [1.0, 2, 3], **stale),
    )
    outcome = rewritten(source, Freeze(values={"p": [1, 2]}))
    assert run(outcome.graph_def, "y").tolist() == [1, 2]
    recorded = [name for name, each in outcome.nodes.items() if "_output_shapes" in each.attr]
    assert recorded == ["p", "apart"]


def test_recorded_shapes_stay_where_no_shape_changes():
    known = {"_output_shapes": [tf.TensorShape([2])]}
    source = graph(placeholder("p", [2], **known), node("y", "Neg", "p", **known))
    assert [row.node for row in rewritten(source, Freeze(values={"p": [1, 2]})).changes] == ["p"]


def save(folder, *meta_graphs):
    """Each MetaGraph is its tag, and for each signature, the placeholder that each key means."""
    builder = v1.saved_model.Builder(str(folder))
    for index, (tag, signatures) in enumerate(meta_graphs):
        with tf.Graph().as_default(), v1.Session() as session:
            names = sorted({name for keys in signatures.values() for name in keys.values()})
            fed = {name: v1.placeholder(tf.float32, [], name) for name in names}
            definitions = {}
            for signature, keys in signatures.items():
                inputs = {key: fed[name] for key, name in keys.items()}
                outputs = {"sum": tf.add_n(list(inputs.values())), **inputs}
                definitions[signature] = v1.saved_model.predict_signature_def(inputs, outputs)
            if index:
                builder.add_meta_graph([tag], definitions)
            else:
                builder.add_meta_graph_and_variables(session, [tag], definitions)
    builder.save()
    return folder


@pytest.mark.parametrize("suffix", ["", "/const_placeholder"])
def test_a_key_is_frozen_in_every_signature_and_leaves_them(tmp_path, suffix):
    signatures = {"one": {"x": "a", "rate": "b"}, "two": {"x": "a", "rate": "c"}}
    source = save(tmp_path / "m", ("serve", signatures))
    outcome = rewritten(source, Freeze(values={"rate": 10}, suffix=suffix))
    loaded = tf.saved_model.load(str(outcome.folder))
    for signature in signatures:
        results = loaded.signatures[signature](x=tf.constant(1.0))
        assert {key: float(each) for key, each in results.items()} == {
            "sum": 11,
            "x": 1,
            "rate": 10,
        }
    assert set(outcome.claims[0].intent.frozen) == {"b", "c"}


def test_a_name_that_only_another_metagraph_has_is_no_error(tmp_path):
    graphs = ("serve", {"s": {"x": "a"}}), ("train", {"s": {"x": "a", "rate": "b"}})
    outcome = rewritten(save(tmp_path / "m", *graphs), Freeze(values={"rate": 1}))
    assert [list(each.signatures["s"].inputs) for each in outcome.model.graphs] == [["x"], ["x"]]
    assert outcome.rows("declined") == []


def test_a_key_and_a_node_name_must_agree_unless_one_is_a_flag(tmp_path):
    source = save(tmp_path / "m", ("serve", {"s": {"x": "a", "rate": "b"}}))
    with pytest.raises(ModelError, match="'b' and 'rate' give placeholder 'b' different values"):
        rewritten(source, Freeze(values={"rate": 1, "b": 2}))
    for in_recipe, in_flag in (("rate", "b"), ("b", "rate")):
        merged = Freeze(values={in_recipe: 1}).merged(Freeze.from_flags([f"{in_flag}=2"]))
        assert rewritten(source, merged).value("b") == 2


def test_a_name_that_means_two_placeholders_is_not_guessed(tmp_path):
    source = save(tmp_path / "m", ("serve", {"s": {"a": "b", "b": "a"}}))
    with pytest.raises(ModelError, match="write 'a:0' or 'b:0'"):
        rewritten(source, Freeze(values={"a": 1}))
    assert rewritten(source, Freeze(values={"a:0": 1})).nodes["a"].op == "Const"


def test_a_recipes_inputs_read_a_name_as_freeze_does(tmp_path):
    source = save(tmp_path / "m", ("serve", {"s": {"a": "b", "b": "a"}}))
    with pytest.raises(ModelError, match="write 'a:0' or 'b:0'"):
        rewritten(source, inputs=["a"])
    assert rewritten(source, inputs=["a:0"]).claims[0].interface.inputs == ("a",)


def test_a_tf2_model_loads_without_its_frozen_input(tmp_path):
    module = tf.Module()
    module.w = tf.Variable(2.0)
    specs = [tf.TensorSpec([None], name="x"), tf.TensorSpec([], name="scale")]
    serve = tf.function(lambda x, scale: {"y": x * scale * module.w}, input_signature=specs)
    tf.saved_model.save(module, str(tmp_path), serve)
    outcome = rewritten(tmp_path, Freeze(values={"scale": 3}))
    loaded = tf.saved_model.load(str(outcome.folder))
    np.testing.assert_array_equal(loaded.signatures["serving_default"](x=tf.ones(2))["y"], [6, 6])
    with pytest.raises(ModelError, match="the loader feeds it"):
        rewritten(tmp_path, Freeze(values={"saver_filename": "elsewhere"}))
