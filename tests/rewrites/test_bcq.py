import numpy as np
import pytest
import tensorflow as tf

from graphwright.errors import ModelError
from graphwright.rewrites.bcq import Bcq
from support.bcq import bundle, quantised, two_dense_layers
from support.graphs import const, graph, node, rewritten, run, traced, v1
from support.shared import CASES, needs_shared

SMALL = ("do_w_x", "number_of_clusters", "size_of_clusters", "qbits_of_clusters")
REQUIRED = (SMALL[0], "alpha", "packed_binary_code", *SMALL[1:])
METADATA = "one_compiler/bcqinfo_one_metadata"


def small(outcome, name="w"):
    return [outcome.value(f"{name}/bcqinfo_{kind}").tolist() for kind in SMALL]


def output_arrays(outcome):
    return (outcome.folder / f"{outcome.files.name}.output_arrays.txt").read_text()


def warnings(source, **options):
    return [row.reason for row in rewritten(source, Bcq(**options)).rows("warning")]


def test_preserve_appends_one_counter_in_node_order():
    outcome = rewritten(quantised(*bundle("w"), *bundle("a", do_w_x=False)), Bcq())
    assert small(outcome) == [[1, -1], [2, -2], [4, 12, -3], [3, 2, -4]]
    assert small(outcome, "a") == [[0, -5], [2, -6], [4, 12, -7], [3, 2, -8]]
    assert run(outcome.graph_def, "w/bcqinfo_do_w_x").dtype == np.int32
    assert outcome.rows("warning") == []


def test_preserve_lists_every_bcq_constant_after_a_comma():
    outcome = rewritten(quantised(*bundle("w", dequant=True)), Bcq())
    assert output_arrays(outcome) == "".join(
        f",w/bcqinfo_{k}" for k in (*REQUIRED, "dequant_weight")
    )


def test_a_graph_with_no_bundle_is_untouched_and_draws_a_warning():
    for mode in ("preserve", "metadata", "restore"):
        outcome = rewritten(quantised(), Bcq(mode=mode))
        assert outcome.files.side == {}
        rows = [(row.action, "no BCQ data" in row.reason) for row in outcome.changes]
        assert rows == ([] if mode == "restore" else [("warning", True)])


def distinct_tflite_outputs(path, fed, outputs):
    converter = v1.lite.TFLiteConverter.from_frozen_graph(str(path), [fed], outputs)
    interpreter = tf.lite.Interpreter(model_content=converter.convert())
    return len({each["index"] for each in interpreter.get_output_details()})


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("source", "fed", "output", "weights"),
    [
        pytest.param(two_dense_layers(), "x", "y", ["a", "b"], id="built"),
        pytest.param(
            CASES / "bcq.pb",
            "ids",
            "output",
            ["dense_1/kernel", "dense_2/kernel"],
            marks=needs_shared,
            id="case",
        ),
    ],
)
def test_the_tflite_converter_keeps_13_tensors_where_it_kept_9(source, fed, output, weights):
    outputs = [output, *(f"{name}/bcqinfo_{kind}" for name in weights for kind in REQUIRED)]
    assert distinct_tflite_outputs(rewritten(source).files.main, fed, outputs) == 9
    assert distinct_tflite_outputs(rewritten(source, Bcq()).files.main, fed, outputs) == 13


def test_a_dummy_that_would_equal_another_constant_is_skipped():
    shapes = (
        const("shape", [1, -1]),
        node("splat", "Const", dtype=tf.int32, value=tf.make_tensor_proto([2, -3], shape=[2])),
    )
    outcome = rewritten(quantised(*bundle("w"), *shapes), Bcq())
    assert small(outcome) == [[1, -2], [2, -4], [4, 12, -5], [3, 2, -6]]


def test_first_dummy_sets_the_start():
    source = quantised(*bundle("w"))
    assert small(rewritten(source, Bcq(first_dummy=-1500000001)))[1] == [2, -1500000002]
    with pytest.raises(ModelError, match="fits int32; raise first_dummy"):
        rewritten(source, Bcq(first_dummy=-(2**31)))


def test_a_second_run_changes_nothing_and_new_bundles_get_unused_dummies():
    first = rewritten(quantised(*bundle("w")), Bcq())
    assert rewritten(first.files, Bcq()).changes == []
    grown = rewritten(graph(*bundle("new", [5, 6, 7], [1, 2, 3]), *first.graph_def.node), Bcq())
    assert small(grown) == small(first)
    assert [values[-1] for values in small(grown, "new")] == [-5, -6, -7, -8]


def test_do_w_x_alone_is_rewritten_with_a_warning():
    outcome = rewritten(quantised(const("w/bcqinfo_do_w_x", [True])), Bcq())
    assert outcome.value("w/bcqinfo_do_w_x").tolist() == [1, -1]
    assert "'w', it is incomplete, with no Const bcqinfo_alpha" in outcome.rows("warning")[0].reason


def with_kind(kind, value):
    nodes = [each for each in bundle("w") if each.name != f"w/bcqinfo_{kind}"]
    return quantised(const(f"w/bcqinfo_{kind}", value), *nodes)


def test_a_scalar_do_w_x_counts_as_one_element():
    assert small(rewritten(with_kind("do_w_x", True), Bcq()))[0] == [1, -1]


def test_an_int64_list_is_narrowed():
    outcome = rewritten(with_kind("size_of_clusters", np.int64([4, 12])), Bcq())
    narrowed = run(outcome.graph_def, "w/bcqinfo_size_of_clusters")
    assert (narrowed.tolist(), narrowed.dtype) == ([4, 12, -1], np.int32)


@pytest.mark.parametrize(
    ("kind", "value", "cause"),
    [
        ("do_w_x", [True, False], "should be one bool"),
        ("size_of_clusters", [[4, 12]], "should be a list of integers"),
        ("size_of_clusters", [4.0, 12.0], "should be a list of integers"),
        ("size_of_clusters", np.int64([2**31, 1]), "does not fit int32"),
    ],
)
def test_what_a_dummy_would_damage_is_an_error(kind, value, cause):
    with pytest.raises(ModelError, match=f"^bcq: node 'w/bcqinfo_{kind}' .*{cause}"):
        rewritten(with_kind(kind, value), Bcq())


def test_only_an_exact_last_segment_counts():
    names = "w/bcqinfo_size_of_clusters_backup", "w/bcqinfo_size_of_clusters/shape", "v/do_w_x"
    outcome = rewritten(quantised(*(const(name, [7]) for name in names), *bundle("w")), Bcq())
    assert [outcome.value(name).tolist() for name in names] == [[7]] * 3


def test_an_identity_chain_is_retyped_and_restored():
    recorded = {"T": tf.bool, "_output_shapes": [tf.TensorShape([1])]}
    reads = (
        node("read", "Identity", "w/bcqinfo_do_w_x", **recorded),
        node("again", "Identity", "read", **recorded),
    )
    preserved = rewritten(quantised(*bundle("w"), *reads), Bcq())
    assert run(preserved.graph_def, "again").tolist() == [1, -1]
    restored = rewritten(preserved.files, Bcq(mode="restore"))
    assert restored.nodes["again"] == reads[1]
    assert run(restored.graph_def, "again").tolist() == [True]


def test_another_reader_is_an_error_but_a_control_edge_is_not():
    read = node("read", "Identity", "w/bcqinfo_size_of_clusters", T=tf.int32)
    with pytest.raises(ModelError, match=r"'negate' \(Neg\) reads 'w/bcqinfo_size_of_clusters'"):
        rewritten(quantised(*bundle("w"), read, node("negate", "Neg", "read", T=tf.int32)), Bcq())
    waits = node("waits", "Neg", "x", "^w/bcqinfo_size_of_clusters")
    assert rewritten(quantised(*bundle("w"), waits), Bcq()).nodes["waits"] == waits


def test_device_controls_versions_library_and_unknown_ops_are_kept():
    source = quantised(*bundle("w"), node("custom", "NoSuchOp", "x"))
    source.library.function.add().signature.name = "unused"
    source.node[4].device = "/cpu:0"
    source.node[4].input.append("^x")
    output = rewritten(source, Bcq()).graph_def
    assert (output.node[4].name, output.node[4].device) == ("w/bcqinfo_do_w_x", "/cpu:0")
    assert output.node[4].input == ["^x"]
    assert (output.versions, output.library) == (source.versions, source.library)
    assert output.node[-1] == source.node[-1]


def test_bcq_data_that_is_an_output_is_not_compared_with_its_old_value():
    outcome = rewritten(graph(const("w/bcqinfo_do_w_x", [True])), Bcq())
    assert outcome.claims[0].intent.dropped == {"w/bcqinfo_do_w_x"}


def test_a_bundle_in_a_function_is_declined():
    inner = tf.function(lambda: tf.constant([True], name="w/bcqinfo_do_w_x"))
    [row] = rewritten(traced(inner), Bcq()).changes
    assert (row.action, row.node) == ("declined", "w")
    assert row.function is not None


@pytest.mark.parametrize("mode", ["preserve", "metadata"])
def test_restore_undoes_either_mode(mode):
    source = quantised(*bundle("w"), *bundle("v", do_w_x=False))
    restored = rewritten(rewritten(source, Bcq(mode=mode)).files, Bcq(mode="restore"))
    assert list(restored.nodes) == [each.name for each in source.node]
    for each in source.node[3:]:
        expected = tf.make_ndarray(each.attr["value"].tensor)
        np.testing.assert_array_equal(restored.value(each.name), expected, strict=True)
    assert restored.files.side == {}


def test_restore_removes_the_dummies_of_several_upstream_runs():
    outcome = rewritten(with_kind("size_of_clusters", [4, 12, -3, -7]), Bcq(mode="restore"))
    assert small(outcome)[2] == [4, 12]


def test_metadata_describes_the_output_list():
    nodes = [each for name in "cab" for each in bundle(name, dequant=True)]
    outcome = rewritten(quantised(*nodes), Bcq(mode="metadata"))
    assert outcome.graph_def.node[-1].name == METADATA
    assert run(outcome.graph_def, METADATA).tolist() == [-1999999973, 1, 1, 8, 1999999973]
    names = output_arrays(outcome).split(",")
    assert len(names) == 26
    first = [*(f"a/bcqinfo_{kind}" for kind in REQUIRED), "a", "a/bcqinfo_dequant_weight"]
    assert names[:10] == [METADATA, "y", *first]
    assert names[8::8] == ["a", "b", "c"]
    assert outcome.value("a/bcqinfo_do_w_x").dtype == bool


def test_metadata_follows_the_recipes_outputs():
    first = rewritten(two_dense_layers(), Bcq(mode="metadata"))
    assert first.value(METADATA).tolist()[2:4] == [1, 7]
    second = rewritten(first.files, Bcq(mode="metadata"), outputs=["y:0", "hidden"])
    assert second.value(METADATA).tolist()[2:4] == [2, 7]
    assert output_arrays(second).startswith(f"{METADATA},y,hidden,a/")


@pytest.mark.parametrize(("first", "second"), [("preserve", "metadata"), ("metadata", "preserve")])
def test_the_two_modes_exclude_each_other(first, second):
    with pytest.raises(ModelError, match="apply mode restore first"):
        rewritten(two_dense_layers(), Bcq(mode=first), Bcq(mode=second))


def test_metadata_needs_the_same_slots_in_every_bundle():
    with pytest.raises(ModelError, match="only one of the bundles 'a' and 'b'"):
        rewritten(quantised(*bundle("a"), *bundle("b", dequant=True)), Bcq(mode="metadata"))


@pytest.mark.parametrize(
    ("replaced", "fault"),
    [
        ({"alpha": None}, "incomplete, with no Const bcqinfo_alpha"),
        ({"alpha": np.zeros(36)}, "alpha is float64, and should be float32"),
        ({"alpha": np.zeros(35, "f4")}, "alpha has shape [35], and should have [36]"),
        ({"packed_binary_code": np.zeros((36, 2), "i4")}, "should have [36, 1]"),
        ({"number_of_clusters": [3]}, "number_of_clusters is [3], but size_of_clusters has 2"),
        ({"qbits_of_clusters": [3]}, "qbits_of_clusters has 1"),
        ({"qbits_of_clusters": [0, 2]}, "should all be positive"),
        ({"weight": np.zeros((32, 16), "f4")}, "have 16 rows, and its weight [32, 16]"),
        ({"weight": np.zeros(512, "f4")}, "should be float32 of rank 2 or 3"),
        ({"dequant_weight": np.zeros((1, 1), "f4")}, "should have [16, 32]"),
    ],
)
def test_a_fault_is_a_warning_and_for_metadata_an_error(replaced, fault):
    source = quantised(*bundle("w", **replaced))
    for mode in ("preserve", "restore"):
        [warning] = warnings(source, mode=mode)
        assert fault in warning
    with pytest.raises(ModelError, match=r"^bcq: bundle 'w': ") as raised:
        rewritten(source, Bcq(mode="metadata"))
    assert fault in str(raised.value)


def test_an_einsum_weight_has_rank_3():
    assert warnings(quantised(*bundle("w", weight=np.zeros((16, 4, 8), "f4")))) == []


def test_check_weights_rebuilds_the_documented_example():
    weight = np.float32([[0.75, -0.25, 0.25, *[-0.75] * 29]])
    parts = {"alpha": [0.5, 0.25], "packed_binary_code": [[5], [3]]}
    assert (
        warnings(quantised(*bundle("w", [1], [2], weight=weight, **parts)), check_weights=True)
        == []
    )
    weight[0, 1] += 0.001
    source = quantised(*bundle("w", [1], [2], weight=weight, **parts))
    assert warnings(source) == []
    [warning] = warnings(source, check_weights=True)
    assert "is off by up to 0.001" in warning


@pytest.mark.parametrize(
    "source",
    [
        quantised(*bundle("w", dequant=True), *bundle("v", do_w_x=False)),
        pytest.param(CASES / "bcq.pb", marks=needs_shared),
    ],
    ids=["built", "case"],
)
def test_check_weights_accepts_either_layout_and_several_clusters(source):
    assert warnings(source, check_weights=True) == []
