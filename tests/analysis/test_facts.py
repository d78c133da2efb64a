"""Each fact is held against what TensorFlow gives when it runs a generated graph."""

from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from graphwright.analysis.facts import Facts
from graphwright.analysis.liveness import Gating
from graphwright.formats.read import read_model
from graphwright.graph.dtypes import FLOAT32
from graphwright.graph.editor import Editor
from graphwright.graph.node import Edge
from graphwright.graph.tensor import Tensor
from graphwright.rewrites.fold.rewrite import Fold
from graphwright.rewrites.prune import Prune
from support.generated import feeds, generated
from support.graphs import const, files_of, graph, node, placeholder, rewritten, run, traced, v1

# The same graphs on every run. A failing one is shrunk to the fewest choices that still fail.
EXAMPLES = settings(max_examples=12, deadline=None, derandomize=True, database=None)
CHOICES = st.randoms(use_true_random=False)


def facts_of(graph_def, fed=()):
    read = read_model(files_of(graph_def)).graphs[0]
    return Facts(read, read.main, fed)


def observed(graph_def, edges):
    """For each input, each tensor's value, or None where it is dead."""
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    with tf.Graph().as_default() as built, v1.Session(config=config) as session:
        tf.import_graph_def(graph_def, name="")
        tensors = [built.get_tensor_by_name(f"{edge.node}:{edge.port}") for edge in edges]
        # A dead tensor cannot be fetched. Where a Merge sees it live, it is.
        probes = [_probe(tensor) for tensor in tensors]
        for inputs in feeds():
            fed = {f"{name}:0": value for name, value in inputs.items()}
            live = [at for at, index in enumerate(session.run(probes, fed)) if index]
            values = dict(zip(live, session.run([tensors[at] for at in live], fed), strict=True))
            yield {edge: values.get(at) for at, edge in enumerate(edges)}


def _probe(tensor):
    """A ControlTrigger runs after its input, dead or not, so a live value wins the Merge."""
    alive = tf.raw_ops.Rank(input=tensor) * 0 + 1
    with tf.control_dependencies([alive]):
        trigger = tf.raw_ops.ControlTrigger()
    with tf.control_dependencies([trigger]):
        late = tf.constant(0)
    return tf.raw_ops.Merge(inputs=[alive, late])[0]


@pytest.mark.parametrize("functional", [False, True])
def test_values_shapes_dtypes_and_liveness_hold_on_every_run(functional):
    seen = Counter()

    @EXAMPLES
    @given(CHOICES)
    def check(choices):
        source = generated(choices, functional=functional)
        facts = facts_of(source)
        body, flow = facts.body, Gating(facts.body)
        edges = [
            Edge(each.name, port)
            for each in body
            if not flow.of(Edge(each.name)).frames
            for port, output in enumerate(body.outputs(each))
            if output.dtype.kind != "opaque"
        ]
        for values in observed(source, edges):
            for edge, actual in values.items():
                where = str(edge)
                if not facts.is_live(edge):
                    seen["dead"] += 1
                    assert actual is None, where
                if actual is None:
                    continue
                assert facts.dtype(edge).numpy == actual.dtype, where
                if (value := facts.value(edge)) is not None:
                    seen[f"value of {body[edge.node].op}"] += 1
                    np.testing.assert_array_equal(value, actual, where, strict=True)
                if (dims := facts.shape(edge)) is not None:
                    seen[f"shape of {body[edge.node].op}"] += 1
                    assert all(a in (-1, b) for a, b in zip(dims, actual.shape, strict=True)), where

    check()
    # "Unknown" is always true, so the graphs must have drawn real answers too.
    joins = ["StatelessIf", "PartitionedCall"] if functional else ["Merge", "PartitionedCall"]
    assert all(seen[f"{fact} of {op}"] for fact in ("value", "shape") for op in joins), seen
    assert functional or seen["dead"]


@pytest.mark.parametrize("functional", [False, True])
@EXAMPLES
@given(choices=CHOICES)
def test_rewrites_that_rest_on_the_facts_keep_the_results(choices, functional):
    source = generated(choices, functional=functional)
    done = rewritten(source, Prune(), Fold(), outputs=["y"])
    assert done.model.node_count() < done.source.node_count()
    for inputs in feeds():
        needed = {name: value for name, value in inputs.items() if name in done.nodes}
        found = run(done.graph_def, "y", needed)
        np.testing.assert_allclose(found, run(source, "y", inputs), 1e-6, 1e-7, strict=True)


@pytest.mark.parametrize("functional", [False, True])
@settings(EXAMPLES, max_examples=6)
@given(choices=CHOICES)
def test_facts_follow_edits_to_any_constant(choices, functional):
    def answers(facts):
        edges = [Edge(each.name) for each in facts.body]
        values = [None if (v := facts.value(edge)) is None else v.tolist() for edge in edges]
        return values, list(map(facts.shape, edges)), list(map(facts.is_live, edges))

    facts = facts_of(generated(choices, functional=functional))
    editor, nodes = Editor.scratch(facts.graph), ((b, n) for b in facts.graph.bodies() for n in b)
    floats = [(b, n) for b, n in nodes if n.op == "Const" and n.get_type("dtype") is FLOAT32]
    answers(facts)
    for body, constant in floats[:: choices.choice([1, 2, 3])]:
        other = Tensor.of(1 - constant.get_tensor().array())
        editor.replace(body, constant.changed(tensor=other), "")
    assert answers(facts) == answers(Facts(facts.graph, facts.body))


def test_an_edit_drops_the_values_and_shapes_that_follow_from_it():
    facts = facts_of(graph(const("c", [1.0, 2.0]), node("y", "Neg", "c")))
    assert (facts.value(Edge("y")).tolist(), facts.shape(Edge("y"))) == ([-1, -2], (2,))
    longer = facts.body["c"].changed(tensor=Tensor.of([3, 4, 5], FLOAT32))
    Editor.scratch(facts.graph).replace(facts.body, longer, "")
    assert (facts.value(Edge("y")).tolist(), facts.shape(Edge("y"))) == ([-3, -4, -5], (3,))


def test_nothing_is_known_of_a_fed_node():
    source = graph(const("c", [1.0, 2.0]), node("y", "Neg", "c"))
    facts = facts_of(source, fed={"c"})
    assert (facts.value(Edge("y")), facts.shape(Edge("y"))) == (None, None)
    assert facts_of(source).shape(Edge("y")) == (2,)


def test_an_unknown_or_malformed_op_costs_only_its_own_shape():
    facts = facts_of(
        graph(
            placeholder("x", [2, 3]),
            node("custom", "Acme", "x"),
            node("wrong", "MatMul", "x", "x"),
            const("dims", [3, 2]),
            node("y", "Reshape", "wrong", "dims"),
        )
    )
    assert [facts.shape(Edge(name)) for name in ("custom", "wrong", "y")] == [None, None, (3, 2)]


def test_inference_reads_no_file_to_learn_a_shape(tmp_path):
    (tmp_path / "size").write_text("7")

    def build():
        size = tf.strings.to_number(tf.io.read_file(str(tmp_path / "size")), tf.int32)
        tf.raw_ops.Fill(dims=tf.reshape(size, [1]), value=0.0, name="y")

    assert facts_of(traced(build)).shape(Edge("y")) == (-1,)


def test_a_cut_gives_its_placeholder_the_inferred_shape():
    def build():
        x = v1.placeholder(tf.float32, [None, 8, 8, 3], "x")
        tf.negative(tf.nn.max_pool2d(tf.function(lambda x: -x)(x), 2, 2, "SAME", name="h"), "y")

    done = rewritten(traced(build), Prune(), inputs=["h"], outputs=["y"])
    assert tf.TensorShape(done.nodes["h"].attr["shape"].shape).as_list() == [None, 4, 4, 3]
