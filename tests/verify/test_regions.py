"""In a large graph only the changed part is run, and no fault gets past for that."""

import pytest
import tensorflow as tf

from graphwright.rewrites.fold.rewrite import Fold
from graphwright.rewrites.freeze import Freeze
from graphwright.verify import regions
from support.graphs import const, graph, node, placeholder, rewritten
from support.verdicts import edited, verdict, verdict_on

PART = "Only the part of the graph that changed was run"


@pytest.fixture(autouse=True)
def _small_graphs_count_as_large(monkeypatch):
    monkeypatch.setattr(regions, "SMALL_GRAPH", 20)


def chain(name, first, count=60):
    names = [*(f"{name}{at}" for at in range(count)), name]
    return [node(each, "Neg", last) for last, each in zip([first, *names], names, strict=False)]


def around(*middle):
    """`middle` reads `before` and ends in `middle`."""
    inputs = placeholder("x", [3, 2]), placeholder("gain", [])
    return graph(*inputs, *chain("before", "x"), *middle, *chain("y", "middle"))


SOURCE = around(
    const("four", [4.0, 9.0]),
    node("two", "Sqrt", "four"),
    node("scaled", "Mul", "before", "two"),
    node("middle", "Mul", "scaled", "gain"),
)


@pytest.mark.parametrize("rewrite", [Fold(), Freeze(values={"gain": 3})])
def test_a_sound_local_change_is_run_alone(rewrite):
    found = verdict_on(rewritten(SOURCE, rewrite))
    assert (found.kind, PART in found.detail) == ("equivalent", True)


def test_what_enters_the_part_is_made_up_in_its_inferred_shape():
    swapped = edited(SOURCE, node("scaled", "Mul", "two", "before"))
    found = verdict(SOURCE, swapped)
    assert (found.kind, PART in found.detail) == ("equivalent", True)


@pytest.mark.parametrize(
    "change",
    [
        const("four", [4.0, 9.1]),
        node("scaled", "AddV2", "before", "two"),
        node("scaled", "Mul", "before59", "two"),
        node("before30", "Abs", "before29"),
        node("y", "Relu", "y59"),
        node("middle", "Identity", "scaled"),
    ],
)
def test_a_fault_anywhere_is_found(change):
    assert verdict(SOURCE, edited(SOURCE, change), outputs=["y"]).kind == "different"


def test_a_difference_that_the_rest_undoes_is_no_fault():
    source = around(node("signed", "Identity", "before"), node("middle", "Abs", "signed"))
    found = verdict(source, edited(source, node("signed", "Neg", "before")))
    assert (found.kind, PART in found.detail) == ("equivalent", False)


def test_a_value_that_escapes_its_branch_is_found():
    source = around(
        placeholder("flag", [], tf.bool),
        node("switch", "Switch", "before", "flag"),
        node("pivot", "Identity", "switch:1"),
        const("ones", [[1.0] * 2] * 3, "^pivot"),
        node("middle", "Merge", "ones", "switch", N=2),
    )
    escaped = edited(source, const("ones", [[1.0] * 2] * 3))
    assert verdict(source, escaped, outputs=["y"]).kind == "different"
