"""Values, dtypes and shapes: nothing is wrapped, truncated or guessed."""

import numpy as np
import pytest
import tensorflow as tf

from graphwright.errors import ModelError
from graphwright.graph.dtypes import DTYPES
from graphwright.rewrites.freeze import Freeze
from support.graphs import graph, node, placeholder, rewritten, run


def frozen(dtype, shape, value, key="p", producer=1000, **options):
    source = graph(
        placeholder("p", shape, dtype), node("y", "Identity", "p", T=dtype), producer=producer
    )
    return rewritten(source, Freeze(values={key: value}, **options))


@pytest.mark.parametrize(
    ("dtype", "shape", "value", "expected"),
    [
        *[(tf.bool, [], each, False) for each in (False, "False", "FALSE", "false", "0", 0, "off")],
        (tf.bool, [], "True", True),
        (tf.bool, [2], "[False True]", [False, True]),
        (tf.bool, [2], "[0 1]", [False, True]),
        (tf.bool, [2], [False, "true"], [False, True]),
        (tf.float32, [2, 2], "[1 2 3 4]", [[1, 2], [3, 4]]),
        (tf.float32, [2, 2], [1, 2, 3, 4], [[1, 2], [3, 4]]),
        (tf.float32, [2, 2], [[1, 2], [3, 4]], [[1, 2], [3, 4]]),
        (tf.float32, [3, 2], "[[1, 2, 3], [4, 5, 6]]", [[1, 2], [3, 4], [5, 6]]),
        (tf.float32, [1, 1], 7, [[7]]),
        (tf.float32, [1], 7, [7]),
        (tf.float32, [], "[7]", 7),
        (tf.float32, [None, 2], "[1 2 3 4]", [[1, 2], [3, 4]]),
        (tf.float32, [None, None], [[1, 2, 3]], [[1, 2, 3]]),
        (tf.float32, [None], "[]", []),
        (tf.float32, None, "[1 2]", [1, 2]),
        (tf.float32, None, "[[1] [2]]", [[1], [2]]),
        (tf.float32, None, "2", 2),
        (tf.float32, [], "1e-4", np.float32(1e-4)),
        (tf.float32, [], 1e-4, np.float32(1e-4)),
        (tf.float32, [2], [float("-inf"), "inf"], [-np.inf, np.inf]),
        (tf.float64, [], "0.1", 0.1),
        (tf.int32, [], "1e3", 1000),
        (tf.int32, [], 2.0, 2),
        (tf.int64, [], "9007199254740993", 2**53 + 1),
        (tf.int64, [2], [2**63 - 1, -(2**63)], [2**63 - 1, -(2**63)]),
        (tf.uint64, [2], "[18446744073709551615 1]", [2**64 - 1, 1]),
        (tf.complex64, [2], "[1+2j 3]", [1 + 2j, 3]),
        (tf.string, [], "[naïve text]", "[naïve text]".encode()),
        (tf.string, [2], "['a, b' c]", [b"a, b", b"c"]),
        (tf.string, [None], ["", "1.10"], [b"", b"1.10"]),
    ],
)
def test_a_value_takes_the_placeholders_dtype_and_shape(dtype, shape, value, expected):
    outcome = frozen(dtype, shape, value)
    assert outcome.nodes["p"].attr["dtype"].type == dtype.as_datatype_enum
    assert np.asarray(run(outcome.graph_def, "y")).tolist() == expected


@pytest.mark.parametrize(
    "dtype", [d for d in DTYPES.values() if d.kind not in ("opaque", "string")], ids=str
)
def test_every_dtype_can_be_frozen(dtype):
    outcome = frozen(tf.as_dtype(dtype.enum), [2], "[1 0]")
    stored = outcome.nodes["p"].attr["value"].tensor
    assert stored.dtype == dtype.enum
    assert stored.tensor_content == np.array([1, 0]).astype(dtype.numpy).tobytes()


def test_nan_and_negative_zero_are_kept():
    value = frozen(tf.float32, [2], [float("nan"), -0.0]).value("p")
    assert np.isnan(value[0])
    assert np.signbit(value[1])


@pytest.mark.parametrize(
    ("dtype", "shape", "value", "cause"),
    [
        (tf.bool, [], "maybe", "'maybe' is not a bool"),
        (tf.bool, [], 2, "2 is not a bool"),
        (tf.int32, [], "1.5", "1.5 is not a whole number"),
        (tf.int32, [], 1.5, "1.5 is not a whole number"),
        (tf.int32, [], "nan", "nan is not a whole number"),
        (tf.int32, [], "1e999999999", "outside int32's range"),
        (tf.int32, [], True, "True is not a number"),
        (tf.uint8, [], 300, "300 is outside uint8's range, 0 to 255"),
        (tf.uint8, [], -1, "-1 is outside uint8's range"),
        (tf.int64, [], 2**63, "outside int64's range"),
        (tf.int64, [], 9007199254740993.0, "write it as an integer"),
        (tf.as_dtype(29), [], 8, "outside int4's range, -8 to 7"),
        (tf.float16, [], 70000, "outside float16's range"),
        (tf.as_dtype(25), [], 1000, "outside float8_e4m3fn's range"),
        (tf.as_dtype(33), [], 100, "outside float4_e2m1fn's range"),
        (tf.as_dtype(33), [], "inf", "outside float4_e2m1fn's range"),
        (tf.float32, [], "1e-60", "outside float32's range"),
        (tf.float64, [], "1e400", "outside float64's range"),
        (tf.float32, [], "1,5", "'1,5' is not a number"),
        (tf.float32, [], "1+2j", "is not a number"),
        (tf.float32, [2, 2], 7, "needs 4 values, not 1; `fill: true` would repeat it"),
        (tf.float32, [2, 2], "[1 2 3]", "needs 4 values, not 3"),
        (tf.float32, [None, 2], "[1 2 3]", "needs a multiple of 2 values, not 3"),
        (tf.float32, [None, None], "[1 2 3 4]", "state the shape"),
        (tf.float32, [3, 2], [[1, 2, 3], [4, 5, 6]], "the value has shape [2,3]"),
        (tf.float32, [3], [[1, 2], [3]], "nested lists differ in length"),
        (tf.string, [], 1.1, "put it in quotes"),
        (tf.resource, [], 1, "cannot be given a value"),
    ],
)
def test_a_value_that_does_not_fit_is_an_error(dtype, shape, value, cause):
    with pytest.raises(ModelError, match=r"^freeze: 'p' is ") as raised:
        frozen(dtype, shape, value)
    assert cause in str(raised.value)


def test_a_scalar_fills_only_when_asked():
    assert frozen(tf.float32, [2, 2], 7, fill=True).value("p").tolist() == [[7, 7], [7, 7]]
    assert frozen(tf.string, [2], "a", fill=True).value("p").tolist() == [b"a", b"a"]
    assert frozen(tf.int32, [None, 2], 7, "p[1,?]", fill=True).value("p").tolist() == [[7, 7]]
    assert frozen(tf.int32, [0, 2], 7, fill=True).value("p").shape == (0, 2)


@pytest.mark.parametrize(
    ("shape", "value", "cause"),
    [([None, 2], 7, "a stated shape"), ([2, 2], [7], "needs 4"), ([2**20, 2**20], 7, "2 GiB")],
)
def test_fill_guesses_nothing_and_has_a_limit(shape, value, cause):
    with pytest.raises(ModelError, match=cause):
        frozen(tf.float32, shape, value, fill=True)


def test_a_stated_shape_settles_unknown_dims():
    outcome = frozen(tf.int32, [None, None], "[1 2 3 4 5 6]", "p{i32}[3 2]")
    assert outcome.value("p").tolist() == [[1, 2], [3, 4], [5, 6]]


def test_an_empty_shape_is_a_scalar_and_stays_distinct_from_one_element():
    assert frozen(tf.float32, None, "[5]", "p[]").value("p").shape == ()
    assert frozen(tf.float32, None, "5", "p[1]").value("p").shape == (1,)


@pytest.mark.parametrize(
    ("key", "cause"), [("p{i32}", "stated type is int32"), ("p[3]", r"stated shape is \[3\]")]
)
def test_a_stated_type_or_shape_must_be_the_placeholders(key, cause):
    with pytest.raises(ModelError, match=cause):
        frozen(tf.float32, [2], "[1 2]", key)


def test_no_dims_means_unknown_rank_up_to_producer_21():
    assert frozen(tf.float32, [], "[1 2]", producer=21).value("p").shape == (2,)
    with pytest.raises(ModelError, match="needs 1 values, not 2"):
        frozen(tf.float32, [], "[1 2]", producer=22)


@pytest.mark.parametrize(
    ("dtype", "array"),
    [
        (tf.float32, np.asfortranarray([[1.5, 2], [3, 4]])),
        (tf.float32, np.array([[1, 2], [3, 4]], ">f4")),
        (tf.int64, np.array([[2**62 + 1, 2]], np.uint64)),
        (tf.uint8, np.array([[255.0, 0]])),
        (tf.bool, np.array([[0, 1]])),
        (tf.bool, np.array([[True, False]])),
        (tf.string, np.array([[b"a", b"bc"]])),
    ],
)
def test_a_value_may_be_a_npy_file(tmp_path, dtype, array):
    np.save(tmp_path / "v.npy", array)
    assert frozen(dtype, [None, 2], tmp_path / "v.npy").value("p").tolist() == array.tolist()


@pytest.mark.parametrize(
    ("dtype", "array", "cause"),
    [
        (tf.int32, np.array([1.5, 2]), "1.5 is not a whole number"),
        (tf.int32, np.array([2**31, 2]), "outside int32's range"),
        (tf.float32, np.array([1e300, 2]), "outside float32's range"),
        (tf.float32, np.array([1j, 2]), "cannot become float32"),
        (tf.bool, np.array([2, 0]), "2 is not a bool"),
        (tf.float32, np.zeros((2, 1)), r"the value has shape \[2,1\]"),
        (tf.float32, np.array([{}, {}]), "cannot read .*v.npy"),
    ],
)
def test_a_npy_file_is_checked_like_any_value(tmp_path, dtype, array, cause):
    np.save(tmp_path / "v.npy", array)
    with pytest.raises(ModelError, match=cause):
        frozen(dtype, [2], tmp_path / "v.npy")


@pytest.mark.parametrize("content", [b"", b"1 2", b"\x93NUMPY\x01\x00\x08\x00{'descr'"])
def test_a_file_that_is_no_array_is_named(tmp_path, content):
    (tmp_path / "v.npy").write_bytes(content)
    with pytest.raises(ModelError, match=r"cannot read .*v\.npy"):
        frozen(tf.float32, [2], tmp_path / "v.npy")
