"""Recipe files as people write them, and the one line that they get for a mistake."""

import json
import pickle

import numpy as np
import pytest

from graphwright.config.recipe import load_recipe, parse_recipe
from graphwright.errors import ConfigError
from graphwright.rewrites.freeze import Freeze

CLEAN = """\
outputs: [prob]
rewrites:
  - freeze:
      values: {is_training: false, rate: 0.0001}
  - const_import
verify: {mode: "off", reject_live_training: false}
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "recipe.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_recipe(path)

    return load


def frozen(recipe):
    return recipe.rewrites[0].values


def test_a_recipe_is_read(load):
    recipe = load(CLEAN)
    assert recipe.outputs == ("prob",)
    assert [rewrite.name for rewrite in recipe.rewrites] == ["freeze", "const_import"]
    assert frozen(recipe) == {"is_training": False, "rate": 0.0001}
    assert (recipe.verify.mode, recipe.inputs, recipe.format) == ("off", (), None)
    assert pickle.loads(pickle.dumps(recipe)) == recipe


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "   \n"),
        CLEAN.replace("\n", "  # modèle\n"),
        f"---\n{CLEAN}...\n",
        CLEAN.rstrip(),
        CLEAN.replace('"off"', "off"),
        CLEAN.replace('"off"', "false"),
        CLEAN.replace("0.0001", "1e-4"),
        CLEAN.replace("false", "False"),
        CLEAN.replace("training: false}", 'training: "false"}'),
        CLEAN.replace("training: false}", "training: no}"),
        CLEAN.replace("[prob]", "prob"),
        CLEAN.replace("- const_import", "- const_import:"),
        CLEAN.replace("- const_import", "- const_import: {}"),
        CLEAN.replace('{mode: "off", reject_live_training: false}', "off"),
    ],
    ids=range(17),
)
def test_other_spellings_give_the_same_recipe(load, saved):
    assert load(saved).as_data() == load(CLEAN).as_data()


def test_numbers_are_exact(load):
    values = "{a: 9223372036854775807, b: 18446744073709551615, c: 9007199254740993.0, d: 1e400}"
    recipe = load(f"rewrites: [freeze: {{values: {values}}}]")
    expected = {"a": 2**63 - 1, "b": 2**64 - 1, "c": "9007199254740993.0", "d": "1e400"}
    assert frozen(recipe) == expected == recipe.as_data()["rewrites"][0]["freeze"]["values"]


def test_names_stay_as_typed(load):
    recipe = load(
        "outputs: [007, 1.10, true, no, 2024-01-31]\nrewrites: [freeze: {values: {010: 1}}]"
    )
    assert recipe.outputs == ("007", "1.10", "true", "no", "2024-01-31")
    assert frozen(recipe) == {"010": 1}


def test_anchors_and_merge_keys(load):
    recipe = load(
        """
        rewrites:
          - freeze: {values: &usual {a: 1, b: 2}}
          - freeze: {values: {<<: *usual, b: 3}}
        """
    )
    assert recipe.rewrites[1].values == {"a": 1, "b": 3}


def test_paths_are_relative_to_the_file(load, tmp_path):
    np.save(tmp_path / "v.npy", 1)
    np.savez(tmp_path / "real.npz", x=1)
    recipe = load("rewrites: [freeze: {values: {v: v.npy}}]\nverify: {samples: real.npz}")
    assert recipe.rewrites[0].files() == [tmp_path / "v.npy"]
    assert recipe.verify.samples == str(tmp_path / "real.npz")


def test_the_recorded_recipe_is_strict_json_and_a_recipe(load):
    recipe = load("rewrites: [freeze: {values: {a: .nan, b: -.inf}}, bcq]\nformat: graphdef")
    data = json.loads(json.dumps(recipe.as_data(), allow_nan=False))
    assert parse_recipe(data) == recipe
    assert data["rewrites"][1]["bcq"]["mode"] == "preserve"
    assert recipe.as_data(defaults=False)["rewrites"][1] == {"bcq": {}}


def test_a_freeze_merges_into_the_first_or_goes_in_front(load):
    extra = Freeze(values={"rate": 0.5, "k": 1})
    assert frozen(load(CLEAN).with_freeze(extra)) == {"is_training": False, "rate": 0.5, "k": 1}
    assert load("rewrites: [bcq]").with_freeze(extra).rewrites[0] == extra


MISTAKES = {
    "output: [a]": "1: unknown key 'output'; did you mean 'outputs'",
    "zzz: 1": "1: unknown key 'zzz'; the keys are export, format, inputs, outputs, rewrites",
    "rewrites:\n- bcq\n- freeze:\n    value: {}": (
        "4: rewrites[1].freeze: unknown key 'value'; did you mean 'values'?"
    ),
    "verify:\n  feeds: {img: {shap: [1]}}": (
        "2: verify.feeds.img: unknown key 'shap'; did you mean 'shape'?"
    ),
    "rewrites:\n- bcq\n- frezze": "3: rewrites[1]: no rewrite 'frezze'; did you mean 'freeze'",
    "rewrites:\n- freeze:\n  values: {a: 1}": (
        "3: rewrites[0].values: indent it to make it an option of 'freeze'"
    ),
    "rewrites: [bcq: restore]": "1: rewrites[0].bcq: expected keys and values, not 'restore'",
    "rewrites: [bcq: {mode: restor}]": "not 'restor'; did you mean 'restore'",
    "rewrites: {bcq: {}}": "1: rewrites: expected a list",
    "rewrites: [3]": "1: rewrites[0]: expected a rewrite's name",
    "rewrites: [freeze: {values: {v: none.npy}}]": "freeze.values: there is no file",
    "verify: {samples: none.npz}": "1: verify.samples: no such file",
    "format: onnx": "1: format: must be 'graphdef', 'graphdef_text' or 'saved_model', not 'onnx'",
    "outputs: []": "1: outputs: name at least one output",
    "outputs: [a, ~]": "1: outputs[1]: expected text, and no value is given",
    "outputs: [a]\nformat: graphdef\noutputs: [b]": (
        "3: duplicate key 'outputs', first given on line 1"
    ),
    "rewrites:\n- freeze: {values: {a: 1, 'a': 1}}": "2: duplicate key 'a'",
    "outputs: [a\nformat: graphdef": "2: not valid YAML",
    "rewrites:\n\t- bcq": "2: not valid YAML",
    "outputs:\xa0[a]\nformat: graphdef": "line 1 has a non-breaking space",
    "outputs: [*.pb]": "quote a value that starts with *",
    "outputs: [a]\n---\noutputs: [b]": "2: not valid YAML: expected a single document",
    "outputs: !!python/name:os.getcwd ''": "1: unknown tag",
    "outputs: &a [*a]": "contains itself",
    "- bcq": "1: expected keys and values",
    "# nothing\n": " is empty",
    b"outputs: [caf\xe9]": " not YAML text in UTF-8",
    "[" * 1500: " nested too deeply",
}


@pytest.mark.parametrize("text", MISTAKES, ids=lambda text: repr(text[:40]))
def test_a_mistake_gets_one_line(load, tmp_path, text):
    with pytest.raises(ConfigError) as raised:
        load(text)
    message = str(raised.value)
    assert message.startswith(f"{tmp_path / 'recipe.yaml'}:")
    assert MISTAKES[text] in message
    assert "\n" not in message


def test_aliases_cannot_multiply_without_limit(load, monkeypatch):
    monkeypatch.setattr("graphwright.config.document.MOST_VALUES", 1000)
    lists = [f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}, *k{n}]" for n in range(30)]
    merges = [f"k{n + 1}: &k{n + 1} {{<<: [*k{n}, *k{n}, *k{n}]}}" for n in range(30)]
    for lines in (lists, merges):
        with pytest.raises(ConfigError, match="more than 1,000 values"):
            load("\n".join(["k0: &k0 {a: 1}", *lines]))


def test_a_missing_file(tmp_path):
    with pytest.raises(ConfigError, match=r"none\.yaml: cannot read: No such file"):
        load_recipe(tmp_path / "none.yaml")
