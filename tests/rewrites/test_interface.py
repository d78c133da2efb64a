import keras
import numpy as np
import pytest
import tensorflow as tf

from graphwright import apply_recipe
from graphwright.errors import ModelError
from graphwright.rewrites.freeze import Freeze
from graphwright.rewrites.interface import SetInterface
from support.graphs import files_of, rewritten, run, traced, v1
from support.saved import call, save_v1, save_v2
from support.warmup import WARMUP, predict, replay_warmup, warmup_file

X = np.float32([[1, 2, 3]])
W = np.float32([[1, 0], [0, 1], [1, 1]])


def build():
    x, shift = v1.placeholder(tf.float32, [None, None], "x"), v1.placeholder(tf.float32, None, "s")
    y = tf.add(x @ W, shift, "y")
    return {"x": x, "s": shift}, {"y": y, "top": tf.math.top_k(y, name="top").indices}


def applied(source, output, *steps, **recipe):
    """The output, once the whole pipeline has accepted it."""
    result = apply_recipe(source, {"rewrites": list(steps), **recipe}, output=output).result
    assert (result.error, result.verification) == (None, "equivalent"), result.verification_detail
    return output


def test_a_graphdef(tmp_path):
    options = {"shapes": {"x": [1, None], "s": []}, "rename": {"x": "in", "y": "out", "top:1": "i"}}
    source, step = files_of(traced(build)).main, {"interface": options}
    output = applied(source, tmp_path / "m.pb", step, "prune", outputs=["y", "top:1"])
    graph = v1.GraphDef.FromString(output.read_bytes())
    assert {"x", "y"}.isdisjoint(node.name for node in graph.node)
    found = run(graph, ["out", "i"], {"in": X, "s": 1})
    assert [each.tolist() for each in found] == [[[5, 6]], [[1]]]
    with pytest.raises(ValueError, match=r"Cannot feed value of shape \(2, 3\)"):
        run(graph, "out", {"in": [*X, *X], "s": 1})


def test_names_can_be_swapped_and_a_second_run_changes_nothing():
    swapped = rewritten(traced(build), SetInterface(rename={"x": "s", "s": "x"}))
    assert run(swapped.graph_def, "y", {"s": X, "x": 1}).tolist() == [[5, 6]]
    step = SetInterface(shapes={"x": (1, 3)}, rename={"x": "in"})
    assert rewritten(rewritten(traced(build), step).files, step).changes == []


def test_a_tf1_saved_model(tmp_path):
    options = {"shapes": {"x": [1, 3], "s": []}, "rename": {"x": "features", "top:1": "best"}}
    output = applied(save_v1(tmp_path / "m", build), tmp_path / "out", {"interface": options})
    found = call(output, features=X, s=1.0)
    assert (found["y"].tolist(), found["best"].tolist()) == ([[5, 6]], [[1]])
    with tf.Graph().as_default(), v1.Session() as session:
        signature = v1.saved_model.load(session, ["serve"], str(output)).signature_def
        assert session.run("best:0", {"features:0": X, "s:0": 1}).tolist() == [[1]]
    assert tf.TensorShape(signature["serving_default"].outputs["y"].tensor_shape) == [1, 2]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    keras.utils.set_random_seed(0)
    x = keras.Input((None, 3), name="x")
    model = keras.Model(x, keras.layers.Dense(2)(keras.layers.Conv1D(4, 2)(x)))
    model.export(folder := tmp_path_factory.mktemp("keras") / "m", verbose=False)
    audio = np.float32([[*X, *X * 2, *-X]])
    requests = predict(x=audio, fetch=["output_0"]), predict(x=np.float32([*audio, *audio]))
    (folder / WARMUP).parent.mkdir()
    (folder / WARMUP).write_bytes(warmup_file(*requests))
    return folder, audio, model(audio).numpy()


STEP = {"interface": {"shapes": {"x": [1, 3, 3]}, "rename": {"x": "audio", "output_0": "logits"}}}


@pytest.mark.parametrize(
    "steps",
    [[STEP], [STEP, "prune", "freeze_variables", "fold"], ["freeze_variables", "fold", STEP]],
)
def test_signatures_endpoints_and_warm_up_requests_change_together(exported, tmp_path, steps):
    source, audio, expected = exported
    output = applied(source, tmp_path / "out", *steps)
    for key in ("serve", "serving_default"):
        np.testing.assert_allclose(call(output, key, audio=audio)["logits"], expected, atol=1e-6)
    loaded = tf.saved_model.load(str(output))
    np.testing.assert_allclose(loaded.serve(audio), expected, atol=1e-6)
    assert loaded.serve.input_signature == (tf.TensorSpec([1, 3, 3], name="audio"),)
    assert loaded.signatures["serve"].structured_outputs["logits"].shape == [1, 2, 2]
    (warm,) = replay_warmup(output)
    np.testing.assert_allclose(warm["logits"], expected, atol=1e-6)


def test_keys_name_the_nodes_of_a_graphdef(exported, tmp_path):
    source, audio, expected = exported
    output = applied(source, tmp_path / "m.pb", STEP, "freeze_variables", "fold", format="graphdef")
    found = run(v1.GraphDef.FromString(output.read_bytes()), "logits", {"audio": audio})
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_pinned_shape_folds_inside_a_function(tmp_path):
    serve = lambda x: {"y": tf.reshape(x, [tf.shape(x)[1], -1])}  # noqa: E731
    source = save_v2(tmp_path / "m", tf.Module(), serve, x=tf.TensorSpec([None, None]))
    output = applied(source, tmp_path / "out", {"interface": {"shapes": {"x": [1, 3]}}}, "fold")
    assert call(output, x=X)["y"].tolist() == [[1], [2], [3]]
    assert b"StridedSlice" in (source / "saved_model.pb").read_bytes()
    assert b"StridedSlice" not in (output / "saved_model.pb").read_bytes()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shapes": {"x": [1]}}, r"'x' has the shape \[-1, -1\], so it cannot be \[1\]"),
        ({"shapes": {"x": [1, 4]}}, r"'x' \[1, 4\] does not fit node 'matmul': Dimensions must be"),
        ({"shapes": {"xx": [1]}}, "no input 'xx'; did you mean 'x'"),
        ({"shapes": {"y": [1]}}, "'y' is no input"),
        ({"rename": {"matmul": "m"}}, "'matmul' is no input or output"),
        ({"rename": {"x": "matmul"}}, "two nodes called 'matmul'"),
        ({"rename": {"x": "a", "s": "a"}}, "two nodes called 'a'"),
    ],
)
def test_what_contradicts_the_model_is_an_error(options, cause):
    with pytest.raises(ModelError, match=cause):
        rewritten(traced(build), SetInterface(**options))


def test_a_contradiction_inside_a_function_is_found(exported):
    with pytest.raises(ModelError, match=r"does not fit node .*conv1d.*Negative dimension"):
        rewritten(exported[0], SetInterface(shapes={"x": (1, 0, 3)}))


def test_a_renamed_input_is_not_frozen_behind_verification():
    with pytest.raises(ModelError, match="put freeze first"):
        rewritten(traced(build), SetInterface(rename={"s": "t"}), Freeze(values={"t": 1}))


def test_inputs_that_a_signature_has_twice_or_not_at_all(tmp_path):
    def build_with_default():
        x = v1.placeholder(tf.float32, [None], "x")
        y = tf.multiply(x, v1.placeholder_with_default(2.0, [], "gain"), "y")
        return {"x": x}, {"y": y, "same": y}

    step = {"interface": {"rename": {"gain": "g", "y:0": "out"}}}
    output = applied(save_v1(tmp_path / "m", build_with_default), tmp_path / "out", step)
    assert {key: each.tolist() for key, each in call(output, x=[1.0]).items()} == {
        "out": [2],
        "same": [2],
    }


def test_an_input_that_is_no_placeholder_is_cut_first(tmp_path):
    def build_after_split():
        x = tf.split(v1.placeholder(tf.float32, [None], "raw"), 2, name="halves")[0]
        return {"x": x}, {"y": -x}

    source, step = save_v1(tmp_path / "m", build_after_split), {"shapes": {"x": [2]}}
    for options in (step, {"rename": {"halves:0": "z"}}):
        with pytest.raises(ModelError, match="name it in `inputs`, and put prune first"):
            rewritten(source, SetInterface(**options))
    output = applied(source, tmp_path / "out", "prune", {"interface": step}, inputs=["x"])
    assert call(output, x=[1.0, 2.0])["y"].tolist() == [-1, -2]
