"""`identical`: shown from what was read, with nothing run."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from support.graphs import const, files_of, graph, node, placeholder, traced, v1
from support.verdicts import edited, verdict, with_op

WEIGHTS = np.arange(4096, dtype=np.float32).reshape(2, 2048)
DENSE = graph(placeholder("x", [1, 2]), const("w", WEIGHTS), node("y", "MatMul", "x", "w"))


def calls_a_function():
    inner = tf.function(lambda x: tf.nn.relu(x))
    outer = tf.function(lambda x: inner(x) + 1.0)
    return traced(lambda: tf.identity(outer(v1.placeholder(tf.float32, [8], "x")), "y"))


def typed_values():
    tensor = tf.make_tensor_proto(WEIGHTS)
    tensor.ClearField("tensor_content")
    tensor.float_val.extend(WEIGHTS.flat)
    return node("w", "Const", dtype=tf.float32, value=tensor)


@pytest.mark.parametrize(
    "change",
    [
        typed_values(),
        node("y", "MatMul", "x:0", "w:0"),
        node("y", "MatMul", "x", "w", transpose_a=False),
        node("y", "MatMul", "x", "w", device="/gpu:0", _class=["loc:@w"]),
        node("unused", "Neg", "x"),
    ],
    ids=["encoding", "edge spelling", "default attr", "placement", "a node that is not needed"],
)
def test_what_means_the_same_is_identical(change):
    found = verdict(DENSE, edited(DENSE, change), outputs=["y"])
    assert (found.kind, found.max_abs_error, found.rejection) == ("identical", 0.0, None)


@pytest.mark.parametrize(
    "change",
    [
        const("w", np.where(WEIGHTS == 4095, np.nextafter(WEIGHTS, 0), WEIGHTS)),
        const("w", np.where(WEIGHTS == 0, np.float32(-0.0), WEIGHTS)),
        node("y", "MatMul", "x", "w", "^x"),
        placeholder("x", [None, 2]),
    ],
    ids=["the last bit of a large weight", "a zero's sign", "a control edge", "an input's shape"],
)
def test_any_other_change_has_to_be_run(change):
    assert verdict(DENSE, edited(DENSE, change)).kind == "equivalent"


def test_a_function_that_a_function_calls_counts():
    source = calls_a_function()
    assert verdict(source, source).kind == "identical"
    assert verdict(source, with_op(source, "Relu", "Elu")).kind == "different"


def test_the_producer_version_counts():
    assert verdict(DENSE, graph(*DENSE.node, producer=21)).kind == "equivalent"


def test_a_freeze_that_was_not_applied_is_no_pass():
    source = graph(placeholder("x", [2]), placeholder("k", []), node("y", "Mul", "x", "k"))
    found = verdict(source, source, frozen={"k": np.float32(2)})
    assert found.kind == "different"
    assert found.detail == "The output needs 'k' fed, and the source does not."


def test_a_custom_op_that_is_untouched_needs_no_kernel():
    source = graph(placeholder("x", [2]), node("y", "NoSuchOp", "x"), const("spare", 1))
    assert verdict(source, edited(source, without=["spare"]), outputs=["y"]).kind == "identical"


def test_a_chain_deeper_than_any_recursion_limit():
    chain = [node(f"n{index + 1}", "Neg", f"n{index}") for index in range(5000)]
    source = graph(placeholder("n0", [1]), *chain)
    assert verdict(source, source).kind == "identical"


@pytest.mark.parametrize(
    ("output", "detail"),
    [
        (edited(DENSE, without=["y"]), "The output has no output 'y'."),
        (
            edited(DENSE, node("y", "Shape", "x")),
            "The output 'y' is float32 in the source and int32 in the output.",
        ),
        (
            edited(DENSE, node("spare", "Neg", "x", _class=["loc:@gone"])),
            "The output is not a valid graph: node 'spare' is colocated with 'gone', "
            "which does not exist.",
        ),
    ],
)
def test_a_broken_output_is_different(output, detail):
    found = verdict(DENSE, output)
    assert (found.kind, found.detail) == ("different", detail)


def test_a_dropped_library_is_different():
    source = calls_a_function()
    output = edited(source)
    output.ClearField("library")
    assert "which is not in the library" in verdict(source, output).rejection


def test_tensorflow_is_not_loaded_and_no_child_starts():
    program = """
import sys, psutil
from graphwright.pipeline.recheck import recheck
verdict, _ = recheck(*sys.argv[1:], None)
print(verdict.kind, "tensorflow" in sys.modules, psutil.Process().children())
"""
    paths = [files_of(each).main for each in (DENSE, edited(DENSE, typed_values()))]
    done = subprocess.run([sys.executable, "-c", program, *paths], capture_output=True, text=True)
    assert done.stdout == "identical False []\n", done.stderr
