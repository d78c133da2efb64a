"""`triton_backend`, judged by the file's own runtime and by the real Triton server."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

from graphwright.config.recipe import parse_recipe
from graphwright.errors import ConfigError
from support.graphs import const, graph, node, placeholder
from support.repository import Site, tree
from support.triton import infer, needs_triton, triton_serving

X = np.float32([[1, -2], [3, 4], [-5, 6]])
CONFIG = """platform: "tensorflow_{}"
max_batch_size: 8
input [{{ name: "x" data_type: TYPE_FP32 dims: [2] }}]
output [{{ name: "y" data_type: TYPE_FP32 dims: [-1] }}]
"""
CHOSEN = 'parameters { key: "TF_SIGNATURE_DEF" value { string_value: "tripled" } }\n'


def graph_def():
    nodes = const("w", [3.0, 3.0], dtype=tf.float32), node("y", "Mul", "x", "w")
    return graph(placeholder("x", [None, 2]), *nodes).SerializeToString()


def saved_model(folder, default):
    def times(factor):
        spec = tf.TensorSpec([None, 2], name="x")
        return tf.function(lambda x: {"y": x * factor}).get_concrete_function(spec)

    tf.saved_model.save(
        tf.Module(), folder, {"serving_default": times(default), "tripled": times(3.0)}
    )
    return tree(folder)


@pytest.fixture(scope="module", params=["onnx", "openvino"])
def migrated(request, tmp_path_factory):
    """Three models that triple x: a GraphDef, a chosen signature, and one with no config."""
    folder = tmp_path_factory.mktemp(request.param)
    site = Site(str(folder / "site"), folder, {"triton_backend": request.param})
    site.upload(
        {"1/model.graphdef": graph_def(), "config.pbtxt": CONFIG.format("graphdef").encode()},
        "graph/",
    )
    site.upload(saved_model(folder / "chosen", 2.0), "chosen/1/model.savedmodel/")
    site.upload({"chosen/config.pbtxt": (CONFIG.format("savedmodel") + CHOSEN).encode()})
    site.upload(saved_model(folder / "bare", 3.0), "bare/1/model.savedmodel/")
    done = site.run()
    assert (done.errors, len(done.published)) == ([], 3)
    return site


def test_each_config_is_written_with_an_audit_row(migrated):
    backend = {"onnx": b"onnxruntime", "openvino": b"openvino"}[migrated.recipe["triton_backend"]]
    for model in ("graph", "chosen", "bare"):
        config = migrated.ready.read(f"{model}/config.pbtxt")
        assert config.startswith(b'backend: "%s"\n' % backend)
        assert b"tensorflow" not in config and b"TF_" not in config
    rows = migrated.sql("SELECT fields[1] FROM changes WHERE rewrite = 'triton_backend' ORDER BY 1")
    assert rows == [("file/../../config.pbtxt",)] * 2 + [("file/../config.pbtxt",)]
    assert (migrated.plan().jobs, migrated.audit_outcomes()) == ([], ["replayed"] * 3)


@pytest.mark.parametrize("migrated", ["onnx"], indirect=True)
def test_the_file_has_the_names_that_callers_use(migrated):
    for model in ("graph", "chosen", "bare"):
        session = onnxruntime.InferenceSession(migrated.ready.uri(f"{model}/1/model.onnx"))
        np.testing.assert_array_equal(session.run(["y"], {"x": X})[0], 3 * X)


@needs_triton
def test_triton_serves_the_same_requests(migrated, tmp_path):
    # The stand-in backends cannot complete a config from the file, as the real ones do.
    with triton_serving(migrated.ready.uri(), tmp_path, ["graph", "chosen"]) as client:
        for model in ("graph", "chosen"):
            assert infer(client, model, x=X) == {"y": (3 * X).ravel().tolist()}


def test_a_file_that_disagrees_with_the_config_fails_the_model(local_site):
    local_site.recipe = {"triton_backend": "onnx", "export": [{"onnx": {"shapes": {"x": [1, 2]}}}]}
    config = CONFIG.format("graphdef").encode()
    local_site.upload({"1/model.graphdef": graph_def(), "config.pbtxt": config}, "m/")
    (error,) = local_site.run().errors
    assert "config.pbtxt cannot serve the export: max_batch_size needs the first dimension" in error
    assert local_site.outputs() == {}


def test_the_served_export_cannot_be_optional():
    with pytest.raises(ConfigError, match="the export that Triton serves must be `required`"):
        parse_recipe({"triton_backend": "onnx", "export": [{"onnx": {"required": False}}]})
