"""The examples of docs/extending.md, and the names that other packages rely on."""

import inspect
import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner

import graphwright
from graphwright import extend
from graphwright.cli import main
from graphwright.config.recipe import load_recipe
from graphwright.rewrites.cluster.rewrite import Cluster
from support.graphs import rewritten, run, traced, v1
from support.manual import ROOT, blocks, run_commands

PAGE = "docs/extending.md"
TEXT = (ROOT / PAGE).read_text(encoding="utf-8")
FIRST, LEAKY, TIDY = blocks(PAGE, "python")
X = np.float32([[-1, 2]])

# Written from the manual of the first release, and never to be brought up to date.
BY_HAND = """
import numpy as np
from graphwright.extend import (
    Body, Context, Edge, Match, ModelError, Node, Pattern, Refusal, Rewrite, Tensor,
)


class Swish(Pattern):
    name = "acme_swish"
    op: str = "OldSwish"

    def find(self, body: Body):
        for node in body:
            if node.op == "Mul":
                gate, x = body.data(node)
                sigmoid = body.nodes.get(gate.node)
                if sigmoid and sigmoid.op == "Sigmoid" and body.data(sigmoid) == [x]:
                    members, outputs = [sigmoid.name, node.name], [Edge(node.name)]
                    options = {"attrs": {"v": 1}, "inputs": [x], "outputs": outputs}
                    yield Match(node.name, self.op, members, **options)
            elif node.op == "Neg":
                yield Refusal(node.name, "It is no swish.")


class Clean(Rewrite):
    name = "acme_clean"
    version = "1"

    def files(self):
        return []

    def apply(self, context: Context):
        body, editor, why = context.graph.main, context.editor, "Multiplying is as good."
        for node in body:
            if node.op == "Neg" and node.has("T") and not body.controls(node):
                if node.name in context.protected():
                    raise ModelError("it is an output")
                minus = Node.constant(body.unique_name("minus"), Tensor.of(np.float32(-1)))
                product = Node.build("product", "Mul", ["minus"] * 2, {"T": node.get_type("T")})
                editor.add(body, minus, why)
                editor.add(body, product, why)
                editor.set_inputs(body, "product", [*body.data(node), Edge("minus")], why)
                editor.rewire(body, {Edge(node.name): Edge("product")}, why)
                editor.replace(body, minus.changed(tensor=Tensor.of(np.float32([-1]))), why)
                editor.remove(body, [node.name], why)
                editor.warn(body, "product", f"{len(body.consumers('product'))} reader.")
                editor.decline(body, "x", "It is an input.")
"""

BROKEN = """
from graphwright.extend import Input, Rewrite, Rule, op


class Broken(Rewrite):
    name = "broken"
    version = "1"

    def apply(self, context):
        context.graph.main["absent"]


class BrokenRule(Rule):
    name = "broken_rule"

    def pattern(self):
        return op.Neg(Input("x", where=lambda edge: 1 / 0))

    def replacement(self, found): ...


class NoPattern(BrokenRule):
    name = "no_pattern"

    def pattern(self):
        return Input("x")
"""


def build():
    x = v1.placeholder(tf.float32, [1, 2], "x")
    with tf.device("/gpu:0"):
        tf.identity(-(tf.sigmoid(x) * x), "y")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAPHWRIGHT_VERBOSE", "")
    Path("model.pb").write_bytes(traced(build).SerializeToString())
    return tmp_path


@pytest.fixture
def install(folder, monkeypatch):
    """Puts a module and its entry points where Python finds them."""

    def install(module, source, **groups):
        (info := folder / "site" / f"{module}-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {module}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(
            "".join(
                f"[graphwright.{group}]\n"
                + "".join(f"{n} = {module}:{c}\n" for n, c in each.items())
                for group, each in groups.items()
            )
        )
        (info.parent / f"{module}.py").write_text(source)
        monkeypatch.delitem(sys.modules, module, raising=False)
        monkeypatch.syspath_prepend(info.parent)

    return install


def rewrite(steps, *flags):
    Path("recipe.yaml").write_text(f"rewrites: [{steps}]")
    arguments = ["rewrite", "model.pb", "-o", "out.pb", "--recipe", "recipe.yaml", *flags]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_the_first_example_installs_and_runs(folder, monkeypatch):
    package, site = folder / "package", folder / "site"
    package.mkdir()
    (package / "pyproject.toml").write_text(*blocks(PAGE, "toml"))
    (package / "acme_graphs.py").write_text(FIRST)
    offline = ["--offline", "--no-cache", "--no-build-isolation", "--no-deps", "--quiet"]
    install = ["pip", "install", *offline, "--python", sys.executable, "--target", site, package]
    subprocess.run([sys.executable, "-m", "uv", *install], check=True)
    monkeypatch.syspath_prepend(site)
    Path("recipe.yaml").write_text(*blocks(PAGE, "yaml"))
    assert load_recipe("recipe.yaml").rewrites[0].files() == [site / "acme_graphs.py"]

    outcome = graphwright.apply_recipe("model.pb", "recipe.yaml", output="out.pb")
    assert outcome.result.verification == "equivalent"
    output = v1.GraphDef.FromString(Path("out.pb").read_bytes())
    assert [each.op[:6] for each in output.node] == ["Placeh", "Swish_", "Neg", "Identi"]
    assert {each.device for each in output.node} == {""}
    np.testing.assert_allclose(run(output, "y", {"x": X}), -X / (1 + np.exp(-X)), 1e-6)


@pytest.mark.parametrize(
    ("slope", "ops"), [(0.25, ["LeakyRelu"]), (2.0, ["Const", "Mul", "Maximum"])]
)
def test_the_rule_example_fuses_or_declines(slope, ops):
    exec(LEAKY, names := {})
    source = traced(
        lambda: tf.maximum((x := v1.placeholder(tf.float32, [1, 2], "x")) * slope, x, "y")
    )
    done = rewritten(source, Cluster(patterns=[names["Leaky"]()], form="bare"))
    assert done.ops[1:] == ops
    assert len(done.rows("declined")) == (slope > 1)
    np.testing.assert_array_equal(run(done.graph_def, "y", {"x": X}), np.maximum(X, X * slope))


def test_the_rewrite_example_edits_a_function_and_a_signature(folder, install):
    install("acme_tidy", LEAKY + TIDY, rewrites={"tidy": "Tidy"})
    spec = tf.TensorSpec([1, 2], name="x")
    serve = tf.function(lambda x: {"y": tf.maximum(0.25 * x, x)}, input_signature=[spec])
    tf.saved_model.save(tf.Module(), "source", serve)
    outcome = graphwright.apply_recipe("source", {"rewrites": ["tidy"]}, output="out")
    assert outcome.result.verification == "equivalent", outcome.result.error
    assert "LeakyRelu" in outcome.changes["op_after"].to_pylist()
    found = tf.saved_model.load("out").signatures["serving_default"](x=tf.constant(X))
    assert {key: value.numpy().tolist() for key, value in found.items()} == {"scores": [[-0.25, 2]]}


def test_a_pattern_and_a_rewrite_that_are_written_by_hand(install):
    install("acme_old", BY_HAND, patterns={"acme_swish": "Swish"}, rewrites={"acme_clean": "Clean"})
    done = rewrite("{cluster: {patterns: [{acme_swish: {op: Old}}]}}, acme_clean", "--json")
    assert json.loads(done.stdout)["verification"] == "equivalent"
    output = v1.GraphDef.FromString(Path("out.pb").read_bytes())
    assert [each.op[:4] for each in output.node] == ["Plac", "Old_", "Iden", "Cons", "Mul"]
    np.testing.assert_allclose(run(output, "y", {"x": X}), -X / (1 + np.exp(-X)), 1e-6)


@pytest.mark.parametrize("steps", ["clean", "prune", "{cluster: {patterns: [swish]}}"])
def test_a_plug_in_cannot_take_a_built_in_name(install, steps):
    rewrites = {"clean": "Clean", "prune": "Clean"}
    install("acme_old", BY_HAND, patterns={"swish": "Swish"}, rewrites=rewrites)
    done = rewrite(steps)
    assert done.exit_code == 2
    assert "acme_old:" in done.output
    assert "rename or uninstall the plug-in" in " ".join(done.output.split())
    assert not Path("out.pb").exists()


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("broken", "broken: {file}, line 10: KeyError: 'absent'"),
        ("{cluster: {patterns: [broken_rule]}}", "cluster: {file}, line 17: ZeroDivisionError"),
        ("{cluster: {patterns: [no_pattern]}}", "cluster: NoPattern in {file}: TypeError"),
    ],
)
def test_an_exception_names_the_rewrite_the_file_and_the_line(folder, install, steps, message):
    patterns = {"broken_rule": "BrokenRule", "no_pattern": "NoPattern"}
    install("acme_broken", BROKEN, rewrites={"broken": "Broken"}, patterns=patterns)
    done = rewrite(steps)
    assert done.exit_code == 1
    assert message.format(file=folder / "site/acme_broken.py") in done.output
    assert "Traceback" not in done.output
    assert not Path("out.pb").exists()
    assert "Traceback (most recent call last)" in rewrite(steps, "--verbose").stderr


def test_the_public_names_are_pinned_and_documented():
    names = (
        "DTYPES Body Constant Context DType Edge Editor Facts Found Input Match ModelError Node "
        "Pattern Refusal Rewrite Rule Shape Tensor Term either op"
    )
    assert extend.__all__ == names.split()
    assert [name for name in extend.__all__ if not re.search(rf"`{name}\b", TEXT)] == []


@pytest.mark.parametrize("kind", ["Editor", "Facts", "Context"])
def test_the_documented_methods_have_the_documented_parameters(kind):
    table = re.split(rf"\| \w+ of `{kind}` ", TEXT)[1].split("\n\n")[0]
    methods = re.findall(r"^\| `(\w+)\((.*?)\)`", table, re.M)
    assert len(methods) >= 4
    for name, parameters in methods:
        actual = list(inspect.signature(getattr(getattr(extend, kind), name)).parameters)[1:]
        assert actual == re.findall(r"(?:^|, )(\w+)", parameters), name


def test_the_guide_to_writing_a_rule(install):
    guide = "docs/guides/writing-a-rule.md"
    (rule, script), (rewrite, ask) = blocks(guide, "python"), blocks(guide, "sh")
    points = tomllib.loads(*blocks(guide, "toml"))["project"]["entry-points"][
        "graphwright.patterns"
    ]
    install("hard_swish", rule, patterns={k: v.partition(":")[2] for k, v in points.items()})
    Path("recipe.yaml").write_text(*blocks(guide, "yaml"))
    exec(script, {})
    assert run_commands(rewrite)[0].endswith("equivalent\n")
    fused = v1.GraphDef.FromString(Path("fused.pb").read_bytes())
    (function,) = fused.library.function
    assert (len(fused.node), function.attr["_implements"].s) == (3, b"HardSwish")
    x = np.float32([[-4, -1, 1, 4]])
    np.testing.assert_allclose(run(fused, "y", {"x": x}), x * np.clip(x + 3, 0, 6) / 6, rtol=1e-6)

    exec(script.replace('"y")', '"y")\n    tf.negative(graph.get_tensor_by_name("Relu6:0"))'), {})
    run_commands(rewrite.splitlines()[0])
    assert "Relu6" in run_commands(ask)[0]
