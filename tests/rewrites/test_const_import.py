import json
import struct

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

from graphwright.errors import ModelError
from graphwright.rewrites import const_import
from graphwright.rewrites.const_import import ConstImport
from support.graphs import const, graph, node, placeholder, rewritten, run, traced


def stored(dtype, shape, name="c", **fields):
    dims = {"unknown_rank": True} if shape is None else {"dim": [{"size": n} for n in shape]}
    tensor = TensorProto(dtype=dtype.as_datatype_enum, tensor_shape=dims, **fields)
    return node(name, "Const", dtype=dtype, value=tensor)


def imported(constant, **options):
    return rewritten(graph(constant), ConstImport(**options))


def set_fields(outcome):
    return {field.name for field, _ in outcome.nodes["c"].attr["value"].tensor.ListFields()}


@pytest.mark.parametrize(
    ("constant", "expected", "warning"),
    [
        (stored(tf.float32, [2]), [0, 0], None),
        (stored(tf.string, [2]), [b"", b""], None),
        (stored(tf.int32, [2, 3], int_val=[1, 2]), [[1, 2, 2], [2, 2, 2]], None),
        (stored(tf.int32, [2], int_val=[1, 2, 3]), [1, 2], "only the first 2 count"),
        (stored(tf.int8, [2], tensor_content=b"\1\2", int_val=[7, 8]), [1, 2], None),
        (stored(tf.float32, [2], int_val=[7, 8]), [0, 0], "values in int_val are ignored"),
        (stored(tf.float32, None, float_val=[5]), 5, "unknown rank"),
        (stored(tf.int8, [], int_val=[300]), 44, "300 does not fit, and wraps to 44"),
        (stored(tf.string, [2], tensor_content=b"\1\2abc"), [b"a", b"bc"], None),
        (stored(tf.string, [3], string_val=[b"a", b"\xff\0"]), [b"a", b"\xff\0", b"\xff\0"], None),
        (stored(tf.float16, [], half_val=[16320]), 1.9375, None),
        (stored(tf.bfloat16, [], half_val=[16320]), 1.5, None),
        (stored(tf.complex64, [3], scomplex_val=[1, 2, 3, 4]), [1 + 2j, 3 + 4j, 3 + 4j], None),
        (stored(tf.uint64, [1], uint64_val=[2**64 - 1]), [2**64 - 1], None),
        (stored(tf.bool, [3], bool_val=[False, True]), [False, True, True], None),
    ],
)
def test_each_encoding_becomes_the_canonical_one(constant, expected, warning):
    outcome = imported(constant)
    is_string = constant.attr["dtype"].type == tf.string
    assert set_fields(outcome) == {
        "dtype",
        "tensor_shape",
        "string_val" if is_string else "tensor_content",
    }
    assert outcome.value("c").tolist() == expected
    assert np.asarray(run(outcome.graph_def, "c")).tolist() == expected
    assert [warning in row.reason for row in outcome.rows("warning")] == [True] * bool(warning)
    [row] = outcome.rows("modified")
    assert row.tensor_sha256_before == row.tensor_sha256_after


def test_an_empty_tensor_keeps_its_shape_and_loses_stray_data():
    outcome = imported(stored(tf.float32, [2, 0, 3], float_val=[1], tensor_content=b"abc"))
    assert run(outcome.graph_def, "c").shape == (2, 0, 3)
    assert set_fields(outcome) == {"dtype", "tensor_shape"}


def test_nan_payloads_and_negative_zero_stay_bit_for_bit():
    bits = struct.pack("<3I", 0x7F800001, 0xFFC12345, 0x80000000)
    constant = stored(tf.float32, [3])
    constant.attr["value"].tensor.MergeFromString(b"\x2a\x0c" + bits)
    assert imported(constant).nodes["c"].attr["value"].tensor.tensor_content == bits


def mistyped():
    constant = stored(tf.int32, [1], int_val=[1])
    constant.attr["dtype"].type = tf.float32.as_datatype_enum
    return constant


@pytest.mark.parametrize("dialect", ["canonical", "tensorflow"])
@pytest.mark.parametrize(
    ("constant", "cause"),
    [
        (
            stored(tf.int32, [2], tensor_content=b"1234", int_val=[1, 2]),
            "has 4 bytes, and its shape needs 8",
        ),
        (stored(tf.int32, [-1], int_val=[1]), "has an unknown dim"),
        (mistyped(), "its dtype attr is float32, and its tensor is int32"),
        (stored(tf.bool, [2], tensor_content=b"\1\2"), "neither 0 nor 1"),
        (stored(tf.string, [2], tensor_content=b"\1\2ab"), "does not have the length"),
        (node("c", "Const", dtype=tf.int32), "has no attr 'value'"),
        (
            node("c", "Const", dtype=tf.int32, value=3),
            "should hold a value of kind tensor, and holds int",
        ),
    ],
)
def test_what_tensorflow_refuses_is_an_error(constant, cause, dialect):
    with pytest.raises(ModelError, match=f"^const_import: node 'c'.*{cause}"):
        imported(constant, dialect=dialect)


@pytest.mark.parametrize(
    "constant",
    [
        const("c", [1.0, 2.0]),
        stored(tf.resource, [], resource_handle_val=[{"name": "table"}]),
        stored(tf.variant, [], variant_val=[{"type_name": "list"}]),
    ],
)
def test_canonical_and_opaque_tensors_keep_their_bytes(constant):
    assert imported(constant).changes == []


def test_the_tensorflow_dialect_records_and_leaves_the_bytes():
    source = graph(stored(tf.int8, [4], int_val=[300]), const("plain", [1, 2]))
    outcome = rewritten(source, ConstImport(dialect="tensorflow"))
    assert outcome.files.main.read_bytes() == source.SerializeToString()
    assert [(row.action, row.node) for row in outcome.changes] == [
        ("warning", "c"),
        ("declined", "c"),
    ]


def test_constants_in_functions_are_imported():
    doubled = tf.function(lambda x: x * tf.constant(2.0, shape=[3], name="two"))
    source = traced(lambda: tf.identity(doubled(tf.constant([1.0, 2, 3])), "y"))
    outcome = rewritten(source, ConstImport())
    [row] = outcome.changes
    assert (row.function, row.node) == (source.library.function[0].signature.name, "two")
    assert json.loads(row.value_after) == [2, 2, 2]
    assert run(outcome.graph_def, "y").tolist() == [2, 4, 6]


def test_a_fault_in_a_function_names_it_and_a_template_is_declined():
    source = graph(placeholder("x"))
    function = source.library.function.add(signature={"name": "f"}, node_def=[mistyped()])
    with pytest.raises(ModelError, match="function 'f': node 'c'"):
        rewritten(source, ConstImport())
    function.node_def[0].attr["value"].placeholder = "given"
    assert [row.action for row in rewritten(source, ConstImport()).changes] == ["declined"]


@pytest.mark.parametrize(
    "constant",
    [
        stored(tf.float32, [600_000_000], float_val=[1]),
        stored(tf.float32, [2**31, 2**31], float_val=[1]),
        stored(tf.string, [2**40], string_val=[b"a"]),
    ],
)
def test_one_value_that_describes_gigabytes_stays_compact(constant):
    [row] = imported(constant).changes
    assert row.action == "declined"
    assert "max_expanded_bytes is 67108864" in row.reason


def test_the_cap_is_on_growth_only():
    splat = stored(tf.float32, [6], float_val=[1])
    assert imported(splat, max_expanded_bytes=24).changes[0].action == "modified"
    assert imported(splat, max_expanded_bytes=23).changes[0].action == "declined"
    full = stored(tf.float32, [2000], float_val=range(2000))
    assert imported(full, max_expanded_bytes=23).value("c").tolist() == list(range(2000))


def test_tensors_stay_compact_once_the_file_would_pass_its_limit(monkeypatch):
    monkeypatch.setattr(const_import, "_MAX_FILE_BYTES", 10_000)
    source = graph(*(stored(tf.float32, [1000], name, float_val=[1]) for name in "abc"))
    outcome = rewritten(source, ConstImport())
    assert [row.action for row in outcome.changes] == ["modified", "modified", "declined"]
    assert 8000 < outcome.files.main.stat().st_size < 10_000


def test_target_moco_lists_every_node_that_it_cannot_import():
    fine = [
        *(stored(d, [1] * 6, d.name) for d in (tf.int8, tf.uint8, tf.int32, tf.int64, tf.float32)),
        placeholder("x", [1, 2]),
        node("first", "BiasAdd", "x", "float32", data_format="NCHW"),
    ]
    assert len(rewritten(graph(*fine), ConstImport(target="moco")).changes) == 5
    unfit = [
        stored(tf.float64, [1] * 7, "deep"),
        stored(tf.float32, [2**31], "long"),
        node("volume", "Conv3D", "x", "x", data_format="NDHWC"),
        placeholder("anything"),
        placeholder("batch", [None, 2]),
    ]
    with pytest.raises(ModelError) as raised:
        rewritten(graph(*fine, *unfit), ConstImport(target="moco"))
    assert str(raised.value) == (
        "const_import: moco cannot import node 'deep' (dtype float64, rank 7); "
        "node 'long' (a dim of 2147483648); node 'volume' (data_format NDHWC); "
        "node 'anything' (unknown rank); node 'batch' (an unknown dim)"
    )
