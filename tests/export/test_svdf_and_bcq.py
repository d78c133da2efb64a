"""What `cluster` and `bcq` prepare reaches the .tflite."""

import numpy as np
import pytest
import tensorflow as tf

from support.bcq import bundle, two_dense_layers
from support.graphs import const, graph, node, placeholder, run, traced, v1
from support.runtimes import exported, file_of, interpreter, litert_ops, run_file
from support.svdf import cell, one_cell, weights

STEPS = np.random.default_rng(1).normal(size=(7, 2, 3)).astype(np.float32)
KINDS = ["do_w_x", "alpha", "packed_binary_code"]
KINDS += [f"{each}_of_clusters" for each in ("number", "size", "qbits")]


def streamed(source, widths):
    """TensorFlow's outputs over the steps, with each next state fed back."""
    states, outputs = [np.zeros((2, width), np.float32) for width in widths], []
    for x in STEPS:
        fed = {"x": x, **{f"state_in_{at}": each for at, each in enumerate(states)}}
        y, *states = run(source, ["y", *(f"state_out_{at}" for at in range(len(widths)))], fed)
        outputs.append(y)
    return outputs


def two_cells(streaming):
    """The second has no bias, and the model's last op comes after it."""

    def build():
        y = v1.placeholder(tf.float32, [2, 3], "x")
        layers = [(weights(3, 4), tf.tanh), (weights(4, 2, seed=1, bias=False), tf.nn.relu6)]
        for at, (values, activation) in enumerate(layers):
            width = values[1].size - len(values[1])
            state = v1.placeholder(tf.float32, [2, width], f"state_in_{at}") if streaming else None
            y, following = cell(f"cell_{at}", y, values, state, activation=activation)
            tf.identity(following, f"state_out_{at}")
        tf.identity(y * 3, "y")

    return traced(build)


@pytest.mark.parametrize(
    ("streaming", "options"),
    [(False, {}), (False, {"form": "bare"}), (True, {"form": "bare", "state": "internal"})],
)
def test_fused_cells_become_the_builtin_and_stream(tmp_path, streaming, options):
    rewrites = ["prune", {"cluster": options}]
    result = exported(
        tmp_path, two_cells(streaming), outputs=["y"], rewrites=rewrites, export=["litert"]
    )
    assert litert_ops(file_of(result)) == ["SVDF", "SVDF", "MUL"]
    assert "Each trial ran 5 steps" in result.exports[0]["verification_detail"]
    runner = interpreter(file_of(result)).get_signature_runner()
    actual = [runner(x=x)["y"] for x in STEPS]
    np.testing.assert_allclose(actual, streamed(two_cells(True), [24, 12]), rtol=1e-4, atol=1e-4)


def test_a_next_state_that_nobody_asked_for_does_not_stand_in_the_way(tmp_path):
    result = exported(tmp_path, two_cells(False), rewrites=["cluster"], export=["litert"])
    assert litert_ops(file_of(result)) == ["SVDF", "SVDF", "MUL"]
    assert run_file(file_of(result), {"x": STEPS[0]}).keys() == {"y"}


def test_the_builtin_gets_a_batch_of_one_where_that_is_open(tmp_path):
    result = exported(
        tmp_path, one_cell(batch=None), outputs=["y"], rewrites=["cluster"], export=["litert"]
    )
    assert litert_ops(file_of(result)) == ["SVDF"]
    assert "has the shape [1, 3]" in result.exports[0]["verification_detail"]


def test_a_cell_with_explicit_state_keeps_its_interface(tmp_path):
    source = one_cell(streaming=True)
    result = exported(tmp_path, source, rewrites=["cluster"], export=["litert", "onnx"])
    feeds = {"x": STEPS[0], "state_in": np.ones((2, 12), np.float32)}
    for at in (0, 1):
        found = run_file(file_of(result, at), feeds)
        for name in ("y", "state_out"):
            np.testing.assert_allclose(found[name], run(source, name, feeds), atol=1e-5)
    assert "stays as plain ops" in result.exports[0]["verification_detail"]


def outputs_of(path):
    loaded = interpreter(path)
    loaded.invoke()
    return {each["name"]: loaded.get_tensor(each["index"]) for each in loaded.get_output_details()}


def test_metadata_puts_every_tensor_in_ones_order(tmp_path):
    source, rewrites = two_dense_layers(), [{"bcq": {"mode": "metadata"}}]
    found = outputs_of(file_of(exported(tmp_path, source, rewrites=rewrites, export=["litert"])))
    slots = [name for p in "ab" for name in (*(f"{p}/bcqinfo_{kind}" for kind in KINDS), p)]
    assert list(found) == ["one_compiler/bcqinfo_one_metadata", "y", *slots]
    assert found["one_compiler/bcqinfo_one_metadata"].tolist() == [-1999999973, 1, 1, 7, 1999999973]
    for name, expected in zip(slots, run(source, slots), strict=True):
        np.testing.assert_array_equal(found[name], expected, strict=True)


def test_preserve_keeps_every_tensor_under_its_name(tmp_path):
    result = exported(tmp_path, two_dense_layers(), rewrites=["bcq"], export=["litert"])
    found = outputs_of(file_of(result))
    assert list(found) == ["y", *(f"{p}/bcqinfo_{kind}" for p in "ab" for kind in KINDS)]
    assert found["b/bcqinfo_size_of_clusters"].tolist() == [32, -7]


@pytest.mark.parametrize(
    "options", [{}, {"weights": "int8"}, {"activations": "dynamic"}, {"activations": "int8"}]
)
def test_nothing_folds_into_bcq_weights_or_narrows_them(tmp_path, options):
    random = np.random.default_rng(0)
    np.savez(tmp_path / "s.npz", x=random.normal(size=(200, 32)))
    source = graph(
        placeholder("x", [None, 32]),
        *bundle("a", [32], [3], do_w_x=False),
        node("hidden", "MatMul", "x", "a"),
        const("gain", random.uniform(1, 2, 32).astype(np.float32)),
        node("scaled", "Mul", "hidden", "gain"),
        node("active", "Relu", "scaled"),
        const("plain", random.normal(size=(32, 64)).astype(np.float32)),
        node("y", "MatMul", "active", "plain"),
    )
    result = exported(
        tmp_path,
        source,
        outputs=["y"],
        rewrites=["fold", {"bcq": {"mode": "metadata"}}],
        export=[{"litert": options}],
        verify={"samples": str(tmp_path / "s.npz"), "budget": {"max_error": 0.3}},
    )
    assert litert_ops(file_of(result))[0] == "FULLY_CONNECTED"
    assert result.exports[0]["verification"] == ("approximate" if options else "equivalent")
    listed = outputs_of(file_of(result))
    assert list(listed)[:3] == ["one_compiler/bcqinfo_one_metadata", "y", "a/bcqinfo_do_w_x"]
    np.testing.assert_array_equal(listed["a"], run(source, "a"))
    loaded = interpreter(file_of(result))
    layer = next(each for each in loaded._get_ops_details() if each["op_name"] == "FULLY_CONNECTED")
    np.testing.assert_array_equal(loaded.get_tensor(layer["inputs"][1]), run(source, "a").T)
    x = random.normal(size=(3, 32)).astype(np.float32)
    expected = run(source, "y", {"x": x})
    actual = run_file(file_of(result), {"x": x})["y"]
    np.testing.assert_allclose(actual, expected, atol=0.02 * np.ptp(expected))
