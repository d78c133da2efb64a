import pytest

from graphwright.formats import triton


def without(config, name):
    entry = next(each for each in triton.entries(config.encode()) if each.name == name)
    return " ".join(triton.without(config.encode(), entry).decode().split())


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ('input [ {name: "a"}, {name: "flag"} ]', 'input [ {name: "a"} ]'),
        ('input: [ {name: "flag" dims: [1]}, {name: "a"} ]', 'input: [ {name: "a"} ]'),
        ('input [ {name: "flag" reshape {shape: []}} ] x: 1', "input [ ] x: 1"),
        ("input { name: 'flag' } input: < name: 'a' >", "input: < name: 'a' >"),
        (
            'name: "m" input [{name: "a"}, # a, }\n {name: "flag"}]',
            'name: "m" input [{name: "a"} # a, } ]',
        ),
        ('input [{name: "flag"} # why\n, {name: "a"}]', 'input [# why {name: "a"}]'),
    ],
)
def test_an_input_leaves_and_the_rest_stays_as_typed(config, expected):
    assert without(config, "flag") == expected


def test_only_top_level_inputs_and_outputs_count():
    config = b"""name: "m" # input [{name: "c"}]
        output [{name: "y"}] model_warmup [{name: "w" input {name: "inner"}}] input [{name: "x"}]"""
    assert [entry[:2] for entry in triton.entries(config)] == [("output", "y"), ("input", "x")]
