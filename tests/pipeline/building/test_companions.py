"""The files that go along with a model: warm-up requests, Triton's, MLflow's and those carried."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from graphwright import apply_recipe
from support.containers import TRITON_CONFIG, graph_file, saved_model
from support.graphs import files_of, graph, node, traced, v1
from support.repository import tree, write_tree
from support.saved import save_v2
from support.warmup import WARMUP, predict, replay_warmup, warmup_file

FREEZE = {"rewrites": [{"freeze": {"values": {"scale": 1}}}], "verify": "off"}
INFERENCE = {"rewrites": ["prune", "freeze_variables", "fold"]}


def test_warm_up_requests_lose_a_frozen_input(local_site):
    site, x = local_site, np.float32([1, 2])
    requests = warmup_file(
        predict(x=x, scale=1.0), predict("serving_default", ["y"], scale=1.0, x=-x)
    )
    site.upload(saved_model() | {WARMUP: requests}, under="m/")
    site.recipe = FREEZE
    assert site.run().published == ["m"]
    assert replay_warmup(site.ready.uri("m")) == [{"y": [2.5, 6.5]}, {"y": [-1.5, -5.5]}]
    (row,) = site.sql(f"SELECT rewrite, reason FROM changes WHERE fields = ['file/{WARMUP}']")
    assert row[0] == "freeze" and "the input 'scale' has gone" in row[1]
    assert site.audit_outcomes() == ["replayed"]


def test_a_damaged_warm_up_file_matters_only_when_it_must_change(local_site):
    damaged = warmup_file(predict(scale=1.0))[:-1] + b"?"
    local_site.upload(saved_model() | {WARMUP: damaged}, under="m/")
    assert local_site.run().published == ["m"]
    local_site.recipe = FREEZE
    (error,) = local_site.run().errors
    assert f"{WARMUP} cannot follow the model: the record at byte 0 is damaged" in error


def test_every_triton_config_loses_a_frozen_input(local_site):
    warm = b'model_warmup [{inputs {key: "x" value {dims: 2}} inputs {key: "scale" value {}}}]'
    files = dict.fromkeys(["config.pbtxt", "configs/gpu.pbtxt"], TRITON_CONFIG + warm)
    local_site.upload(files | {"1/model.graphdef": graph_file()}, under="t/")
    local_site.recipe = FREEZE
    assert local_site.run().errors == []
    for name in files:
        config = local_site.outputs()[f"t/{name}"]
        assert (config.count(b'"x"'), config.count(b'"scale"')) == (2, 0)
    assert (local_site.plan().jobs, local_site.audit_outcomes()) == ([], ["replayed"])


def two_tables():
    for name in ("used", "unused"):
        filler = tf.lookup.KeyValueTensorInitializer(["a"], [7], name=f"fill_{name}")
        table = tf.lookup.StaticHashTable(filler, -1, name=name)
        tf.identity(table.lookup(v1.placeholder(tf.string, [], f"{name}_word")), f"{name}_id")
    tf.group(v1.tables_initializer(), tf.no_op(), name="init")


def looked_up(path, init_ops, feed="used_word:0", fetch="used_id:0"):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(Path(path).read_bytes()), name="")
        session.run(init_ops)
        return session.run(fetch, {feed: "a"})


def test_each_triton_version_has_init_ops_that_exist(local_site):
    site = local_site
    config = b"""output [{name: "used_id"}]
        parameters {key: "TF_INIT_OPS_FILE" value {string_value: "init_ops.json"}}"""
    version = {"model.graphdef": traced(two_tables).SerializeToString()}
    version["init_ops.json"] = b'{"init_ops": ["init"]}'
    site.upload({"config.pbtxt": config})
    for number in (1, 2):
        site.upload(version, under=f"{number}/")
    site.recipe = {"rewrites": ["prune"], "verify": "off"}
    assert site.run().errors == []
    init_ops = json.loads(site.outputs()["1/init_ops.json"])["init_ops"]
    assert looked_up(site.ready.uri("1/model.graphdef"), init_ops) == 7

    site.upload({"1/init_ops.json": b'{"init_ops": []}'})
    assert site.run().published == ["1/model.graphdef"]
    assert (site.outputs()["1/init_ops.json"], site.plan().jobs) == (b'{"init_ops": []}', [])


def test_the_user_of_a_graphdef_is_told_what_fills_its_tables(tmp_path):
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), -1)
    serve = lambda word: {"y": module.table.lookup(word)}  # noqa: E731
    source = save_v2(tmp_path / "m", module, serve, word=tf.TensorSpec([], tf.string))
    recipe = {**INFERENCE, "format": "graphdef", "verify": "off"}
    (warning,) = apply_recipe(source, recipe, output=tmp_path / "m.pb").result.warnings
    named = warning.partition("first run ")[2].split("'")[1::2]
    names = "serving_default_word:0", "StatefulPartitionedCall:0"
    assert looked_up(tmp_path / "m.pb", named, *names) == 7
    with pytest.raises(tf.errors.FailedPreconditionError):
        looked_up(tmp_path / "m.pb", [], *names)


def test_carried_files_go_with_the_nearest_models(site):
    site.upload({"a/m.pb": graph_file(), "a/labels.txt": b"a", "a/notes.md": b""})
    site.upload({"b/docs/more.txt": b"b", "b/m.onnx": b"o", "b/secret.txt": b""})
    site.upload(saved_model() | {"labels.txt": b"own"}, under="b/1/")
    site.settings = {"carry": ["*.txt", "*.onnx", "*.csv"], "exclude": "secret.*"}
    site.recipe = {"rewrites": ["freeze_variables"], "format": "graphdef", "verify": "off"}
    done = site.run()
    assert (done.plan.passed_over, done.errors) == ({}, [])
    assert done.plan.warnings == ["fleet: carry '*.csv' matches no file"]
    copied = ["a/labels.txt", "b/1/labels.txt", "b/docs/more.txt", "b/m.onnx"]
    assert sorted(site.outputs()) == sorted([*copied, "a/m.pb", "b/1.pb"])
    assert all(site.outputs()[key] == site.raw.read(key) for key in copied)
    assert (site.plan().jobs, site.audit_outcomes()) == ([], ["replayed"] * 2)

    site.upload({"a/labels.txt": b"new"})
    site.ready.delete(["b/m.onnx"])
    assert site.run(models=["b/1"]).published == ["b/1"]
    assert site.run().published == ["a/m.pb"]
    assert (site.outputs()["a/labels.txt"], site.plan(models=["b/1"]).jobs) == (b"new", [])


def test_labels_wait_for_their_model(local_site):
    local_site.upload({"m.pb": b"broken", "labels.txt": b""})
    local_site.settings = {"carry": "labels.txt"}
    assert (local_site.run().statuses, local_site.outputs()) == ({"m.pb": "failed"}, {})


class Scorer(tf.Module):
    def __init__(self):
        self.w = tf.Variable([[2.0], [3.0]])

    @tf.function(input_signature=[tf.TensorSpec([None, 2], tf.float32)])
    def __call__(self, x):
        return x @ self.w + tf.fill([1], 0.5)


@pytest.fixture(scope="module")
def mlflow_model(tmp_path_factory):
    import mlflow.tensorflow

    folder = tmp_path_factory.mktemp("mlflow") / "m"
    mlflow.tensorflow.save_model(Scorer(), str(folder), pip_requirements=["tensorflow"])
    return tree(folder) | {"artifacts/old.onnx": b"o"}


def predicted(folder):
    import mlflow.pyfunc

    return mlflow.pyfunc.load_model(str(folder)).predict(np.float32([[1, 10]])).tolist()


def test_mlflow_loads_the_output(local_site, mlflow_model):
    site = local_site
    site.upload(mlflow_model, under="m/")
    site.upload({"other/MLmodel": b"", "other/model.pkl": b""})
    site.recipe = INFERENCE
    done = site.run()
    assert done.published == ["m/tf2model"]
    assert done.plan.passed_over == {"other/MLmodel": "its MLflow model holds no TensorFlow graph"}
    output = tree(site.ready.uri("m"))
    rest = {key: each for key, each in mlflow_model.items() if not key.startswith("tf2model/")}
    assert rest.items() <= output.items()
    assert b"ReadVariableOp" in mlflow_model["tf2model/saved_model.pb"]
    assert b"ReadVariableOp" not in output["tf2model/saved_model.pb"]
    assert predicted(site.ready.uri("m")) == [[32.5]]
    assert (site.plan().jobs, site.audit_outcomes()) == ([], ["replayed"])

    site.recipe = {**INFERENCE, "format": "graphdef"}
    assert (site.run().errors, list(site.outputs())) == ([], ["m/tf2model.pb"])


def test_rewrite_takes_an_mlflow_folder(tmp_path, mlflow_model):
    source = write_tree(tmp_path / "m", mlflow_model)
    result = apply_recipe(source, {"rewrites": ["const_import"]}, output=tmp_path / "out").result
    assert (result.status, predicted(tmp_path / "out")) == ("published", [[32.5]])


def test_a_folder_that_mlflow_could_not_load_is_no_mlflow_model(tmp_path, mlflow_model):
    source, scorer = write_tree(tmp_path / "m", mlflow_model), Scorer()
    serve = tf.function(lambda x: {"y": x * 2}, input_signature=[tf.TensorSpec([None, 2])])
    tf.saved_model.save(scorer, str(source / "tf2model"), serve)
    recipe = {**INFERENCE, "signatures": ["serving_default"]}
    (warning,) = apply_recipe(source, recipe, output=tmp_path / "out").result.warnings
    assert "MLflow needs the model's __call__ method" in warning
    assert "MLmodel" not in tree(tmp_path / "out")


@pytest.mark.parametrize(("elements", "count"), [(2, 0), (1000, 1)])
def test_an_output_that_grows_by_more_than_a_tenth_draws_a_warning(tmp_path, elements, count):
    filled = node("y", "Const", dtype=tf.float32, value=tf.make_tensor_proto(1.0, shape=[elements]))
    source, recipe = files_of(graph(filled)).main, {"rewrites": ["const_import"]}
    done = apply_recipe(source, recipe, output=tmp_path / "m.pb")
    sizes = f"{(tmp_path / 'm.pb').stat().st_size:,} bytes against {source.stat().st_size:,}."
    assert [each.endswith(sizes) for each in done.result.warnings] == [True] * count
    assert done.changes["action"].to_pylist().count("warning") == count
