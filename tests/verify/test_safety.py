"""A model is data: each graph here would write into the test's folder if it were run."""

import pytest
import tensorflow as tf

from graphwright.analysis.ops import is_pure, is_safe
from support.graphs import const, graph, node, placeholder, run, traced, v1
from support.verdicts import edited, self_verdict, verdict, with_op


def after(effect, x):
    with tf.control_dependencies([effect()]):
        return tf.identity(x)


def in_calls(effect, x):
    return tf.function(lambda a: tf.function(lambda b: after(effect, b))(a))(x)


def in_a_branch(effect, x):
    return tf.cond(x[0] < 1e9, lambda: after(effect, x), lambda: x)


def in_a_case(effect, x):
    return tf.switch_case(tf.size(x) - 1, [lambda: x, lambda: after(effect, x)])


def in_a_loop(effect, x):
    return tf.while_loop(lambda i, _: i < 1, lambda i, a: (i + 1, after(effect, a)), (0, x))[1]


def writing(place, effect, functional=True):
    def build():
        tf.sin(place(effect, v1.placeholder(tf.float32, [2], "x")), "y")

    return traced(build, functional=functional)


def assert_never_run(source, op, folder, is_proved=True):
    same = self_verdict(source, outputs=["y"])
    wrong = verdict(source, with_op(source, "Sin", "Cos"), outputs=["y"])
    if is_proved:
        assert (same.kind, wrong.kind) == ("equivalent", "different")
        assert "and not run" in same.detail
    else:
        assert same.kind == wrong.kind == "unverified"
        assert f"needs the op {op} " in same.detail
    assert verdict(source, source, outputs=["y"]).kind == "identical"
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("place", "functional"),
    [(after, True), (in_calls, True), (in_a_case, True)]
    + [(place, functional) for place in (in_a_branch, in_a_loop) for functional in (False, True)],
)
def test_a_write_is_never_run_wherever_it_sits(tmp_path, place, functional):
    source = writing(place, lambda: tf.io.write_file(str(tmp_path / "f"), "x"), functional)
    assert_never_run(source, "WriteFile", tmp_path, functional or place is not in_a_loop)
    run(source, "y", {"x": [1, 2]})
    assert (tmp_path / "f").exists()


@pytest.mark.parametrize(
    ("op", "effect"),
    [
        (
            "SaveV2",
            lambda path: tf.raw_ops.SaveV2(
                prefix=path, tensor_names=["a"], shape_and_slices=[""], tensors=[1.0]
            ),
        ),
        ("PrintV2", lambda path: tf.print("x", output_stream=f"file://{path}")),
        (
            "DebugIdentity",
            lambda path: tf.raw_ops.DebugIdentity(
                input=1.0, tensor_name="t:0", debug_urls=[f"file://{path}"]
            ),
        ),
        ("PyFunc", lambda path: v1.py_func(lambda: 1, [], tf.int64)),
        ("ReadFile", tf.io.read_file),
        (
            "ImmutableConst",
            lambda path: tf.raw_ops.ImmutableConst(
                dtype=tf.uint8, shape=[1], memory_region_name=path
            ),
        ),
    ],
)
def test_nor_is_any_other_outside_effect(tmp_path, op, effect):
    assert_never_run(writing(after, lambda: effect(str(tmp_path / "f"))), op, tmp_path)


def test_nor_a_write_in_a_gradient_function(tmp_path):
    def build():
        @tf.function(input_signature=[tf.TensorSpec([2])])
        def forward(x):
            return x

        @tf.function(input_signature=[tf.TensorSpec([2])] * 2)
        def backward(x, dy):
            return after(lambda: tf.io.write_file(str(tmp_path / "f"), "x"), dy)

        for each in (forward, backward):
            each.get_concrete_function().add_to_graph()
        v1.placeholder(tf.float32, [2], "x")

    source = traced(build)
    backward, forward = sorted(each.signature.name for each in source.library.function)
    source.library.gradient.add(function_name=forward, gradient_func=backward)
    types = {"Tin": [tf.float32] * 2, "Tout": [tf.float32]}
    gradient = node("g", "SymbolicGradient", "x", "x", f=v1.NameAttrList(name=forward), **types)
    assert_never_run(edited(source, gradient, node("y", "Sin", "g")), "WriteFile", tmp_path)


def test_nor_a_write_that_only_the_output_has(tmp_path):
    source = graph(placeholder("x", [2]), node("y", "Sin", "x"))
    output = writing(after, lambda: tf.io.write_file(str(tmp_path / "f"), "x"))
    assert verdict(source, output).detail.startswith("The output needs the op WriteFile")
    assert not list(tmp_path.iterdir())


def test_nor_an_initialiser_or_a_default_that_writes(tmp_path):
    def build():
        value = after(lambda: tf.io.write_file(str(tmp_path / "f"), "x"), [1.0, 2.0])
        tf.add(v1.Variable(value), v1.placeholder_with_default(value, [2], "x"), "y")

    found = self_verdict(traced(build), outputs=["y"])
    assert found.kind == "equivalent"
    assert "'x' was always fed" in found.detail
    assert not list(tmp_path.iterdir())


def test_nor_a_table_from_a_file_that_is_no_asset(tmp_path):
    def build():
        words = tf.lookup.TextFileInitializer(str(tmp_path / "f"), tf.string, -2, tf.int64, -1)
        ids = tf.lookup.StaticHashTable(words, -1).lookup(v1.placeholder(tf.string, [2]))
        tf.sin(tf.cast(ids, tf.float32), "y")

    assert_never_run(traced(build), "InitializeTableFromTextFileV2", tmp_path)


def test_an_output_that_cannot_be_run_does_not_hide_or_spoil_another(tmp_path):
    unsafe = writing(after, lambda: tf.io.write_file(str(tmp_path / "f"), "x"))
    source = edited(unsafe, node("z", "Neg", "x"))
    assert verdict(source, edited(source, node("z", "Neg", "x", "^x"))).kind == "equivalent"
    both = with_op(edited(source, node("z", "Abs", "x")), "WriteFile", "OtherWrite")
    assert "Output 'z' is" in verdict(source, both).rejection
    assert not list(tmp_path.iterdir())


def test_the_allow_list_names_nothing_that_sounds_like_an_outside_effect():
    from tensorflow.core.framework.op_def_pb2 import OpList
    from tensorflow.python.client import pywrap_tf_session as session

    marks = ("File", "Save", "Restore", "Reader", "Dataset", "Iterator", "Queue", "PyFunc", "Print")
    marks += ("Debug", "Summary", "Send", "Recv", "Rpc", "Remote", "Immutable", "Collective", "Xla")
    ops = OpList.FromString(session.TF_GetBuffer(session.TF_GetAllOpList())).op
    suspects = [op.name for op in ops if any(mark in op.name for mark in marks)]
    assert len(suspects) > 200
    assert [op for op in suspects if is_safe(op)] == []
    assert [is_pure(op) for op in ("Add", "InplaceAdd", "RandomUniform", "Assign")] == [
        True,
        False,
        False,
        False,
    ]


def test_an_input_too_large_to_make():
    found = self_verdict(graph(placeholder("x", [10**6, 10**6]), node("y", "Neg", "x")))
    assert found.kind == "unverified"
    assert "more than 1 GiB" in found.detail


def test_a_graph_that_exhausts_memory_or_time_fails_alone():
    def loop(step):
        def build():
            tf.identity(tf.while_loop(lambda i: i < 1, lambda i: [i + step], [0])[0], "y")

        return traced(build)

    large = graph(const("n", [2**29]), const("k", 1.0), node("f", "Fill", "n", "k"))
    large = edited(large, const("axis", 0), node("y", "Sum", "f", "axis"))
    found = self_verdict(large, memory_mib=1024)
    assert (found.kind, found.detail.partition(".")[0]) == (
        "unverified",
        "Running the source passed the memory limit of 1024 MiB",
    )
    assert verdict(loop(1), loop(0), outputs=["y"], timeout_seconds=5).detail == (
        "The source runs, and running the output ran past the time limit of 5 s."
    )
    assert self_verdict(loop(1)).kind == "equivalent"


def test_a_loop_that_only_some_inputs_make_endless_costs_only_those_trials():
    def build():
        start = v1.placeholder(tf.float32, [64], "x")
        tf.identity(tf.while_loop(lambda x: tf.reduce_min(x) < 0, lambda x: [x], [start])[0], "y")

    found = self_verdict(traced(build, functional=False))
    assert found.kind == "equivalent", found.detail
