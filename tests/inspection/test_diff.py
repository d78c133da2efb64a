import json

import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner
from google.protobuf import text_format

from graphwright.cli import main
from graphwright.rewrites.const_import import ConstImport
from graphwright.rewrites.freeze import Freeze
from support import containers
from support.graphs import const, files_of, graph, node, placeholder, rewritten, traced


def diff(a, b, *options, status=1):
    paths = [str(files_of(each).main) for each in (a, b)]
    done = CliRunner().invoke(main, ["diff", *paths, *options], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.output


def listed(a, b, status=1):
    document = json.loads(diff(a, b, "--json", status=status))
    assert document["same"] == (status == 0)
    return document["differences"]


BEFORE = graph(placeholder("x", [2]), const("w", [4, 12]), const("old", 1.5), node("y", "Neg", "x"))
AFTER = graph(
    const("x", [1.0, 2]), const("w", [4, 12, -3]), node("y", "Neg", "x"), node("z", "Abs", "y")
)


def test_added_removed_and_changed_nodes_are_shown_with_values():
    assert diff(BEFORE, AFTER).splitlines() == [
        "~ x (Const)",
        "    op: Placeholder -> Const",
        "    attr.shape: [2] -> (none)",
        "    attr.value: (none) -> float32 [2] = [1.0, 2.0]",
        "~ w (Const)",
        "    attr.value: int32 [2] = [4, 12] -> int32 [3] = [4, 12, -3]",
        "- old (Const): float32 [] = 1.5",
        "+ z (Abs): reads y",
        "1 added, 1 removed, 2 changed",
    ]


def test_json_has_the_same_facts():
    document = json.loads(diff(BEFORE, AFTER, "--json"))
    assert document["counts"] == {"added": 1, "removed": 1, "changed": 2, "reencoded": 0}
    [field] = document["differences"][1]["fields"]
    assert (field["field"], field["after"]) == ("attr.value", "int32 [3] = [4, 12, -3]")


def test_the_order_of_nodes_is_no_difference():
    assert diff(BEFORE, graph(*reversed(BEFORE.node)), status=0) == "No differences.\n"


def test_two_encodings_of_one_value_are_shown_as_that():
    source = graph(node("c", "Const", dtype=tf.int32, value=tf.make_tensor_proto(7, shape=[3])))
    assert diff(source, rewritten(source, ConstImport()).files, status=0).splitlines() == [
        "= c (Const)",
        "    attr.value: int32 [3] = [7, 7, 7] "
        "(same value; stored as 1 in int_val, then as tensor_content)",
        "1 with the same value in another encoding",
    ]


def test_text_a_spelt_out_port_and_a_default_attr_are_encodings_too():
    plain = graph(placeholder("x"), node("y", "MatMul", "x", "x"))
    spelt = graph(placeholder("x"), node("y", "MatMul", "x:0", "x", transpose_a=False))
    found = listed(plain, text_format.MessageToString(spelt).encode(), status=0)
    assert [(each["action"], each["name"]) for each in found] == [
        ("reencoded", "format"),
        ("reencoded", "y"),
    ]
    spelt.node[1].attr["transpose_a"].b = True
    assert "attr.transpose_a: (none) -> true" in diff(plain, spelt)


def test_large_tensors_are_summed_up():
    weights = np.zeros(400_000, np.float32)
    before = graph(const("w", weights))
    weights[[5, -1]] = 0.25, -2
    assert "2 of 400000 elements differ, by at most 2)" in diff(before, graph(const("w", weights)))


def test_neighbouring_64_bit_integers_and_signed_zeros_differ():
    assert "by at most 1)" in diff(*(graph(const("c", np.int64([2**62 + n, 0]))) for n in (0, 1)))
    assert "= 0.0 -> float32 [] = -0.0" in diff(*(graph(const("c", n)) for n in (0.0, -0.0)))


def test_a_tensor_that_cannot_be_decoded_is_still_compared():
    broken = const("c", [1, 2])
    broken.attr["value"].tensor.tensor_content = b"123"
    assert "-> unreadable (node 'c': its content has 3 bytes" in diff(
        graph(const("c", [1, 2])), graph(broken)
    )


def test_functions_and_versions_are_compared():
    before = traced(tf.function(lambda: tf.constant(1.0, name="c")))
    after = type(before).FromString(before.SerializeToString())
    function = after.library.function[0]
    function.node_def[0].attr["value"].tensor.float_val[0] = 2
    function.attr["_noinline"].b = True
    after.library.function.add().signature.name = "extra"
    after.versions.producer = 7
    found = [
        (each["action"], each["kind"], each["name"], each["function"])
        for each in listed(before, after)
    ]
    assert found == [
        ("changed", "function", function.signature.name, None),
        ("changed", "node", "c", function.signature.name),
        ("added", "function", "extra", None),
        ("changed", "part", "versions", None),
    ]


def test_signatures_and_variables_are_compared(tmp_path):
    for name, w in (("a", 2.0), ("b", 5.0)):
        for path, content in containers.saved_model(w).items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_bytes(content)
    assert "~ file variables/variables.data-00000-of-00001" in diff(tmp_path / "a", tmp_path / "b")
    frozen = rewritten(tmp_path / "a", Freeze(values={"scale": 1})).files
    signature = listed(tmp_path / "a", frozen)[1]
    assert signature["name"] == "signature_def/serving_default"
    assert ["scale" in signature["fields"][0][side] for side in ("before", "after")] == [
        True,
        False,
    ]


def test_a_name_cannot_drive_the_terminal():
    assert "+ a\\x1b[2J (NoOp)" in diff(BEFORE, graph(*BEFORE.node, node("a\x1b[2J", "NoOp")))


@pytest.mark.parametrize("content", [b"", b"not a model"])
def test_a_file_that_is_no_model_gets_one_line(content):
    [line] = diff(BEFORE, content).splitlines()
    assert line.startswith("Error: model.pb")
