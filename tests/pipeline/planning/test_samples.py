"""The repository key `samples`, and an override's `export`."""

import io
import json

import numpy as np
import pytest

from graphwright import apply_recipe
from graphwright.errors import ConfigError
from graphwright.pipeline.init import examine
from support.containers import TRITON_CONFIG, graph_file, saved_model
from support.repository import tree, write_tree


def samples(value=1):
    np.savez(file := io.BytesIO(), x=np.full((3, 2), value, np.float32))
    return file.getvalue()


def chosen(site):
    found = {job.model: job.recipe.recipe.verify.samples for job in site.plan().jobs}
    return {model: path and path.partition("/raw/")[2] for model, path in found.items()}


def test_each_model_gets_the_nearest_file(local_site):
    expected = {
        "a.pb": "a.npz",
        "near/a.pb": "near/a.npz",
        "far/deep/a.pb": "a.npz",
        "v1.2.pb": "v1.2.npz",
        "kws/1": "kws.npz",
        "kws/2": "kws/2.npz",
        "inside": "inside/inside.npz",
        "t/1/model.graphdef": "t/t.npz",
        "run/c.ckpt-10.meta": "c.npz",
        "packed.tar.gz": "packed.npz",
        "none.pb": None,
    }
    files = [model if "." in model else f"{model}/saved_model.pb" for model in expected]
    files += ["t/config.pbtxt", "run/c.ckpt-10.index", *filter(None, expected.values())]
    local_site.upload(dict.fromkeys(files, b""))
    local_site.settings = {"samples": "{name}.npz", "formats": "archive"}
    assert chosen(local_site) == expected

    named = {"samples": local_site.raw.uri("c.npz")}
    local_site.settings["overrides"] = [{"match": "/a.pb", "verify": named}]
    assert chosen(local_site) == expected | {"a.pb": "c.npz"}
    local_site.recipe = {"verify": named}
    assert set(chosen(local_site).values()) == {"c.npz"}


def test_samples_are_never_published_and_make_their_model_pending(site):
    site.upload(saved_model() | {"m.npz": samples(), "mean.npz": b"mean"}, under="m/")
    site.upload({"t/config.pbtxt": TRITON_CONFIG, "t/1/model.graphdef": graph_file()})
    site.upload({"a.pb": graph_file(), "labels.txt": b"", "scale.npz": b"carried by name"})
    site.upload(dict.fromkeys(["a.npz", "t/t.npz", "not-here-yet.npz"], samples()))
    site.settings = {"samples": "{name}.npz", "carry": ["/*.*", "scale.npz"]}
    done = site.run()
    assert done.errors == []
    assert [key for key in site.outputs() if key.endswith(".npz")] == ["m/mean.npz", "scale.npz"]
    assert json.loads(done.results[0].recipe)["verify"]["samples"] == site.raw.uri("a.npz")
    assert site.plan().jobs == site.plan(models=["a.pb", "m"]).jobs == []

    assert site.audit_outcomes() == ["replayed"] * 3

    site.upload({"m/m.npz": samples(2)})
    site.raw.delete(["t/t.npz"])
    assert site.run().published == ["m", "t/1/model.graphdef"]


def test_samples_that_a_recipe_names_are_not_published_either(local_site, tmp_path):
    local_site.upload(saved_model() | {"real.npz": samples()}, under="m/")
    local_site.recipe = {"verify": {"samples": local_site.raw.uri("m/real.npz")}}
    assert local_site.run().published == ["m"]
    apply_recipe(local_site.raw.uri("m"), local_site.recipe, output=tmp_path / "out")
    assert tree(local_site.ready.uri("m")) == tree(tmp_path / "out") == saved_model()


@pytest.mark.parametrize("pattern", ["*.npz", "{model}.npz", "../{name}.npz", "/data/a.npz"])
def test_a_wrong_pattern_is_explained(local_site, pattern):
    local_site.settings = {"samples": pattern}
    with pytest.raises(ConfigError, match=r"samples: expected a file's name"):
        local_site.pipeline()


def test_a_pattern_that_finds_nothing_draws_a_warning(local_site):
    local_site.upload({"a.pb": b"", "b.npz": b""})
    local_site.settings = {"samples": "{name}.npz"}
    assert local_site.plan().warnings == ["fleet: samples '{name}.npz' names a file for no model"]


@pytest.mark.parametrize(
    ("name", "pattern"), [("a.npz", "{name}.npz"), ("samples.npz", "samples.npz"), ("b.npz", None)]
)
def test_init_writes_the_key(tmp_path, name, pattern):
    write_tree(tmp_path / "models", {"a.pb": graph_file(), name: samples()})
    text = examine(str(tmp_path / "models")).text(tmp_path)
    assert (f'    samples: "{pattern}"' in text, "    samples:" in text) == (bool(pattern),) * 2


def test_an_override_replaces_the_exports(local_site):
    local_site.upload(dict.fromkeys(["a.pb", "b.pb", "c.pb"], b""))
    local_site.recipe = {"export": ["onnx"]}
    overrides = [{"match": "a.pb", "export": "litert"}, {"match": "b.pb", "export": []}]
    local_site.settings = {"overrides": overrides}
    assert [job.output.side for job in local_site.plan().jobs] == [("a.tflite",), (), ("c.onnx",)]
    overrides[0]["export"] = [{"litert": {"weights": "int8"}}]
    with pytest.raises(ConfigError, match=r"overrides\[0\]: litert gives up precision"):
        local_site.pipeline()
