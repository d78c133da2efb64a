import json
import subprocess
import sys

import pytest
import tensorflow as tf
from click.testing import CliRunner

from graphwright.cli import main
from graphwright.config.recipe import load_recipe
from graphwright.rewrites.bcq import Bcq
from support.bcq import bundle, quantised
from support.graphs import const, files_of, graph, node, placeholder, rewritten, traced, v1
from support.shared import CASES, CORPUS, needs_shared
from support.svdf import one_cell
from support.workload import build


def inspect(source, *options):
    files = files_of(source)
    path = files.main.parent if files.name.startswith("saved_model.") else files.main
    done = CliRunner().invoke(main, ["inspect", str(path), *options], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def inspected(source):
    return json.loads(inspect(source, "--json"))


def follow_suggestion(source, tmp_path):
    """Applies the recipe as it is printed at the end of the ordinary output."""
    text = inspect(source)
    (tmp_path / "recipe.yaml").write_text(text[text.index("# Suggested recipe") :])
    recipe = load_recipe(tmp_path / "recipe.yaml")
    return rewritten(source, *recipe.rewrites, outputs=recipe.outputs)


@pytest.fixture(scope="module")
def workload():
    return files_of(traced(build))


def test_it_reports_what_is_in_a_model(workload):
    document = inspected(workload)
    [found] = document["graphs"]
    assert (document["format"], document["bytes"]) == ("graphdef", workload.main.stat().st_size)
    assert found["inputs"][0] == {
        "name": "x",
        "op": "Placeholder",
        "dtype": "float32",
        "shape": [2, 3],
    }
    assert (found["functions"], found["op_counts"]["Conv2D"]) == (3, 1)
    assert found["nodes"] == sum(found["op_counts"].values())
    assert found["weights"]["largest"][0]["name"] == "table"
    assert [(each["name"], each["faults"]) for each in found["bcq_bundles"]] == [("table", [])]
    assert [(each["name"], each["attrs"]["Rank"]) for each in found["clusters"]] == [("cell", 2)]
    assert {each["op"] for each in found["live_training"]} == {
        "RandomUniform",
        "RandomStandardNormal",
    }
    text = inspect(workload)
    for title in (
        "Inputs",
        "Likely outputs",
        "Training flags",
        "Ops",
        "Weights",
        "BCQ bundles",
        "Clusters",
    ):
        assert f"\n{title}\n" in text
    assert "Current Samsung ONE needs bcq's mode metadata" in text


def test_the_suggested_recipe_runs_as_printed(workload, tmp_path):
    assert inspected(workload)["recipe"]["rewrites"] == [
        {"freeze": {"values": {"is_training": False, "keep_prob": 1.0}}},
        *("prune", "cluster", "fold"),
        {"bcq": {"mode": "metadata"}},
        "const_import",
    ]
    outcome = follow_suggestion(workload, tmp_path)
    assert not {"If", "RandomUniform", "Conv2D", "Sqrt"} & set(outcome.ops)


def test_flags_are_found_by_what_they_feed():
    def misnamed():
        x = v1.placeholder(tf.float32, [2], "x")
        rate, gain = (v1.placeholder(tf.float32, [], name) for name in ("keep_prob", "dropout"))
        inference = v1.placeholder(tf.bool, [], "is_training")
        y = tf.nn.dropout(x * gain, rate)
        tf.identity(tf.cond(inference, lambda: y, lambda: y + tf.random.normal([2])), "y")

    flags = inspected(traced(misnamed))["graphs"][0]["training_flags"]
    values = {flag["name"]: flag["value"] for flag in flags}
    assert values == {"keep_prob": "0.0", "dropout": None, "is_training": "true"}


def test_a_clean_model_is_given_nothing_to_do():
    source = graph(placeholder("x", [2]), const("w", [1.0, 2]), node("y", "Mul", "x", "w"))
    assert inspect(source, "--recipe-only") == "# Suggested recipe\noutputs: [y]\nrewrites: []\n"


@pytest.mark.parametrize("name", ["null", "1e3", "a, b #c", "naïve", "bell\a"])
def test_any_name_survives_the_printed_recipe(name, tmp_path):
    outcome = follow_suggestion(graph(placeholder("x"), node(name, "Neg", "x")), tmp_path)
    assert outcome.claims[0].interface.outputs == (name,)


def test_it_works_on_a_graph_that_tensorflow_cannot_import(tmp_path):
    broken = const("w", [1, 2])
    broken.attr["value"].tensor.tensor_content = b"123"
    source = graph(
        placeholder("x"),
        broken,
        const("s", 1),
        node("y", "Custom", "x", "w", "s", _class=["loc:@gone"]),
    )
    [found] = inspected(source)["graphs"]
    assert found["unknown_ops"] == ["Custom"]
    assert ["colocated with 'gone'" in found["faults"][0], "3 bytes" in found["faults"][1]] == [
        True
    ] * 2
    assert not follow_suggestion(source, tmp_path).nodes["y"].attr


def test_a_step_that_would_fail_is_left_out_with_the_reason():
    document = inspected(rewritten(quantised(*bundle("w")), Bcq()).files)
    assert document["graphs"][0]["bcq_bundles"][0]["mode"] == "preserve"
    assert "bcq" not in json.dumps(document["recipe"])
    assert "apply mode restore first" in document["notes"][1]


def test_a_left_over_svdf_state_is_no_likely_output():
    assert inspected(one_cell())["recipe"]["outputs"] == ["y"]
    assert inspected(one_cell(streaming=True))["recipe"]["outputs"] == ["y", "state_out"]


def test_a_training_checkpoint_is_cut_down_to_its_predictions(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        labels, x = (
            v1.placeholder(tf.int64, [None], "a"),
            v1.placeholder(tf.float32, [None, 3], "b"),
        )
        hidden = tf.nn.relu(x @ v1.get_variable("w1", [3, 4]))
        v1.summary.scalar("activity", tf.reduce_mean(hidden))
        logits = tf.add(hidden @ v1.get_variable("w2", [4, 2]), 1, "c")
        tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), labels), tf.float32))
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        v1.train.AdamOptimizer().minimize(loss)
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "m"), write_state=False)
    recipe = inspected(tmp_path / "m.meta")["recipe"]
    assert (recipe["outputs"], recipe["rewrites"][:2]) == (["c"], ["prune", "freeze_variables"])
    ops = follow_suggestion(tmp_path / "m.meta", tmp_path).ops
    assert set(ops) == {"Placeholder", "Const", "MatMul", "Relu", "AddV2"}

    for path in [tmp_path / "m.index", *tmp_path.glob("m.data-*")]:
        path.unlink()
    document = inspected(tmp_path / "m.meta")
    assert "freeze_variables" not in document["recipe"]["rewrites"]
    assert document["notes"] == ["Its variables cannot be frozen: it has no checkpoint."]


def test_signatures_are_shown_and_name_the_outputs(tmp_path):
    module = tf.Module()
    module.w = tf.Variable(2.0)
    serve = tf.function(lambda x: {"y": x * module.w}, input_signature=[tf.TensorSpec([None, 2])])
    tf.saved_model.save(module, str(tmp_path), serve)
    document = inspected(tmp_path)
    signature = document["graphs"][0]["signatures"]["serving_default"]
    assert (signature["inputs"]["x"]["shape"], signature["outputs"]["y"]["dtype"]) == (
        [-1, 2],
        "float32",
    )
    assert "outputs" not in document["recipe"]
    assert "Signature serving_default" in inspect(tmp_path)


def test_neither_tensorflow_nor_prefect_is_imported(workload):
    program = (
        "import sys; from graphwright.cli import main; main(sys.argv[1:], standalone_mode=False);"
        "assert not {'tensorflow', 'prefect', 'boto3', 'pyarrow'} & sys.modules.keys()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, "inspect", workload.main], capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")


@needs_shared
@pytest.mark.parametrize(
    "path",
    [
        CASES / "training/saved_model",
        CORPUS / "dcscn/l2_ckpt/dcscn_L2_F4to4_PS_R1F4.ckpt.meta",
        CORPUS / "deepbrain/graph_v1.pb",
        CORPUS / "tfnet/word_cnn/word_cnn.meta",
        CORPUS / "utensor/cifar10_keep_prob.pb",
    ],
    ids=lambda path: path.name,
)
def test_the_suggestion_takes_training_out_of_real_models(path, tmp_path):
    assert inspected(path)["graphs"][0]["live_training"]
    assert not inspected(follow_suggestion(path, tmp_path).files)["graphs"][0]["live_training"]
