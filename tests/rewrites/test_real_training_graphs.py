"""Real training graphs come out as clean inference models."""

import numpy as np
import pytest
import tensorflow as tf

from graphwright.analysis.training import live_training
from graphwright.config.recipe import parse_recipe
from graphwright.errors import ModelError
from graphwright.formats.files import ModelFiles
from graphwright.formats.read import read_model
from graphwright.formats.registry import file_container
from graphwright.graph.interface import default_interface
from graphwright.graph.ports import entry_points
from graphwright.pipeline.building.build import build
from graphwright.pipeline.building.live import Live
from support.graphs import files_of, rewritten, run, v1
from support.saved import call, restore_and_run
from support.shared import CASES, CORPUS, corpus, needs_shared

AUTO = {"freeze": {"training": "auto"}}
CLEAN = ["prune", "freeze_variables", "fold"]
FLAGS = {
    "dcscn": {"dropout_keep_rate": 1, "is_training": False},
    "deepbrain": {"training": False},
    "gap": {"dropout_prob": 1},
    "tf2onnx": {"keep_prob": 1},
    "utensor": {"keep_prob": 1},
    "zoo": {"batch_normalization_v1/keras_learning_phase": False},
}


def ops_of(model):
    return [node.op for body in model.graphs[0].bodies() for node in body]


def training_ops(model):
    """A Switch with a NextIteration belongs to a loop."""
    ops = ops_of(model)
    found = [op for op in ops if any(word in op for word in ("If", "Random", "Var", "Assign"))]
    return found + ["Switch"] * (ops.count("Switch") - ops.count("NextIteration"))


def built(files, recipe, tmp_path):
    return build(file_container(files.name), files, recipe, files.name, tmp_path / "a/b", Live())


def transformed(path, rewrites, tmp_path, **recipe):
    files = files_of(path)
    done = built(files, parse_recipe({"rewrites": rewrites, **recipe}), tmp_path)
    assert done.verification == "equivalent", done.verification_detail
    side = {name: file.path for name, file in done.files.items() if name != files.name}
    return read_model(ModelFiles(done.files[files.name].path, files.name, side))


def outputs_of(entry):
    return None if entry["format"].startswith("saved_model") else entry["outputs"]


@needs_shared
@pytest.mark.parametrize("name", ["switch_merge", "with_default", "functional_if"])
def test_the_training_cases_come_out_at_13_nodes(tmp_path, name):
    freeze = {"freeze": {"values": {"is_training": False, "keep_prob": 1}}}
    model = transformed(CASES / f"training/{name}.pb", [freeze, *CLEAN], tmp_path)
    assert model.node_count() <= 13
    assert [op for op in ops_of(model) if "Placeholder" in op] == ["Placeholder"]
    assert not training_ops(model)
    recorded = np.load(CASES / f"training/{name}.npz")
    output = v1.GraphDef.FromString(model.original.read())
    np.testing.assert_allclose(run(output, "y", {"x": recorded["x"]}), recorded["y"], atol=1e-5)


@needs_shared
def test_the_saved_model_case_loads_and_takes_only_x(tmp_path):
    freeze = {"freeze": {"values": {"training": False}}}
    assert not training_ops(transformed(CASES / "training/saved_model", [freeze, *CLEAN], tmp_path))
    recorded = np.load(CASES / "training/saved_model.npz")
    np.testing.assert_allclose(
        call(tmp_path / "a/b", x=recorded["x"])["y"], recorded["y"], atol=1e-5
    )


@pytest.mark.parametrize(
    "entry", corpus(lambda entry: entry["training_flags"] and entry["file"].split("/")[0] in FLAGS)
)
def test_named_flags_and_auto_give_the_same_clean_model(tmp_path, entry):
    freeze = {"freeze": {"values": FLAGS[entry["file"].split("/")[0]]}}
    path, outputs = CORPUS / entry["file"], outputs_of(entry)
    model = transformed(path, [freeze, *CLEAN], tmp_path, outputs=outputs)
    assert not training_ops(model)
    assert not live_training(model.graphs[0], default_interface(model.graphs[0]))
    found = rewritten(path, *parse_recipe({"rewrites": [AUTO, *CLEAN]}).rewrites, outputs=outputs)
    assert found.files.main.read_bytes() == model.original.read()


@needs_shared
@pytest.mark.parametrize(
    ("path", "first", "outputs", "cause"),
    [
        (
            "openvino/switch_merge.pbtxt",
            {"freeze": {"values": {"is_training": False}}},
            None,
            "is dead",
        ),
        ("tfnet/word_cnn/word_cnn.meta", AUTO, ["output/dense/BiasAdd"], "checkpoint is missing"),
        ("mlnet/mnist_keras_sm", AUTO, None, "checkpoint is missing"),
    ],
)
def test_what_cannot_be_done_says_why(tmp_path, path, first, outputs, cause):
    with pytest.raises(ModelError, match=cause):
        transformed(CORPUS / path, [first, *CLEAN], tmp_path, outputs=outputs)


def is_whole_container(entry):
    return entry["runs"] and entry["has_checkpoint"] and not entry["format"].startswith("graphdef")


@pytest.mark.parametrize("entry", corpus(is_whole_container))
def test_saved_models_and_checkpoints_still_load_and_agree(tmp_path, entry):
    path, rewrites = CORPUS / entry["file"], ["prune", "freeze_variables", "const_import"]
    rewrites = [AUTO, *rewrites] if entry["training_flags"] else rewrites
    recipe = parse_recipe({"rewrites": rewrites, "outputs": outputs_of(entry)})
    files = files_of(path)
    done = built(files, recipe, tmp_path)
    assert done.verification in ("identical", "equivalent"), done.verification_detail
    output = rewritten(files, *recipe.rewrites, outputs=recipe.outputs)
    if not path.is_dir():
        assert restore_and_run(output.files.main, [], {}) == []
        return
    (source,) = output.source.graphs
    with tf.Graph().as_default(), v1.Session() as session:
        loaded = v1.saved_model.load(session, source.tags, str(output.folder)).signature_def
    assert loaded.keys() >= entry_points(source).keys()
    # TensorFlow 2's loader refuses a signature that returns a reference, in the source too.
    if "AssignAdd" not in output.ops:
        loaded = tf.saved_model.load(str(output.folder), source.tags).signatures
        assert loaded.keys() >= entry_points(source).keys()
