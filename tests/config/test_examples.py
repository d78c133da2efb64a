"""The files in config/ and the examples in docs/configuration.md."""

import json
import re
import shlex
import shutil
from pathlib import Path

import jsonschema
import pytest
from click.testing import CliRunner

from graphwright.cli import main
from graphwright.config import pipeline as config
from graphwright.config.document import Document
from graphwright.config.recipe import Recipe, load_recipe
from graphwright.config.schema import SCHEMAS, schema_text
from graphwright.errors import ConfigError
from graphwright.formats.native import SavedModel
from graphwright.formats.registry import file_container
from graphwright.pipeline.planning.outputs import output_of
from support.containers import checkpoint, graph_file, saved_model
from support.manual import ROOT, blocks
from support.repository import run_file, tree, write_tree

PAGE = "docs/configuration.md"
CONFIG = ROOT / "config"
EXAMPLES = sorted(path.relative_to(CONFIG).as_posix() for path in CONFIG.rglob("*.yaml"))


def models():
    files = {f"kws/1/{key}": content for key, content in saved_model().items()}
    return files | {"vad/m.pb": graph_file(), "scratch/bad.pb": b""}


def schema_errors(name, data):
    schema = json.loads((CONFIG / name).read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return list(jsonschema.Draft202012Validator(schema).iter_errors(data))


@pytest.mark.parametrize("name", SCHEMAS)
def test_the_schema_is_current(name):
    advice = "run: python -m graphwright.config.schema config"
    assert json.loads((CONFIG / name).read_text()) == json.loads(schema_text(SCHEMAS[name])), advice


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_fits_the_schema_that_it_names(example):
    name = re.search(r"\$schema=(\S+)", (CONFIG / example).read_text())[1]
    assert schema_errors(Path(example).parent / name, Document(CONFIG / example).data()) == []


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("outputs: y\nverify: off\nrewrites: [prune, {fold: }]", True),
        ("rewrites: [freeze: {values: {a: [1, 2], b: false}}]\nverify: {feeds: {x: {}}}", True),
        ("rewrites: [frezze]", False),
        ("rewrites: [bcq: {mod: restore}]", False),
        ("rewrites: [{bcq: {}, prune: {}}]", False),
        ("verify: {mode: sometimes}", False),
        ("output: [y]", False),
    ],
)
def test_the_schema_agrees_with_the_reader(tmp_path, text, is_valid):
    path = write_tree(tmp_path, {"r.yaml": text.encode()}) / "r.yaml"
    assert (schema_errors("recipe.schema.json", Document(path).data()) == []) == is_valid
    if is_valid:
        assert load_recipe(path).rewrites
    else:
        with pytest.raises(ConfigError):
            load_recipe(path)


def test_the_local_example(tmp_path):
    shutil.copytree(CONFIG, tmp_path / "config")
    write_tree(tmp_path / "config/models", models())
    (done,) = run_file(tmp_path / "config/local.yaml")
    assert done.published == ["kws/1", "vad/m.pb"]
    assert "vad/m.pb" in tree(tmp_path / "config/ready")


def test_the_fleet_example(tmp_path, bucket):
    shutil.copytree(CONFIG, tmp_path / "config")
    path = tmp_path / "config/fleet.yaml"
    path.write_text(path.read_text().replace("s3://acme-ml", bucket.uri()))
    bucket.upload(write_tree(tmp_path / "serving", models()), "raw/serving")
    bucket.upload(write_tree(tmp_path / "training", checkpoint("m.ckpt-9")), "raw/training")
    bucket.put("raw/devices/m.bytes", graph_file())
    passes = run_file(path)
    assert [(each.errors, each.plan.warnings) for each in passes] == [([], [])] * 3
    verdicts = [result.verification for each in passes for result in each.results]
    assert verdicts == ["identical", "equivalent", "equivalent", "identical"]
    assert bucket.keys("ready/training") == ["ready/training/m.ckpt-9.pb"]
    assert all(name in path.read_text() for name in EXAMPLES if name.startswith("recipes/"))


def test_the_pages_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tree(tmp_path / "models", models())
    Path("recipe.yaml").write_text(blocks(PAGE, "yaml")[0])
    for line in "".join(blocks(PAGE, "sh")).splitlines():
        done = CliRunner().invoke(main, shlex.split(line)[1:], catch_exceptions=False)
        assert done.exit_code == 0, done.output
    assert {"pipeline.yaml", "frozen.pb", "out/kws/saved_model.pb"} <= tree(tmp_path).keys()


def test_the_pages_pipeline(tmp_path, bucket, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe, pipeline = blocks(PAGE, "yaml")
    Path("recipe.yaml").write_text(recipe)
    Path("pipeline.yaml").write_text(pipeline.replace("s3://acme-ml", bucket.uri()))
    bucket.upload(write_tree(tmp_path / "models", models()), "raw/speech")
    (done,) = run_file("pipeline.yaml")
    assert (done.published, done.errors, done.plan.warnings) == (["kws/1", "vad/m.pb"], [], [])

    Path("pipeline.yaml").write_text(pipeline.replace("destination", "destinaton"))
    with pytest.raises(ConfigError) as raised:
        run_file("pipeline.yaml")
    assert [f"{raised.value}\n"] == blocks(PAGE, "text")


def test_the_page_names_every_key():
    page = (ROOT / PAGE).read_text()
    keys = [*Recipe.model_fields, *config.Repository.model_fields, *config.Override.model_fields]
    for section in (config.Nightly, config.Uploads, config.Workers):
        keys += (f"{section.__name__.lower()}.{key}" for key in section.model_fields)
    assert [key for key in keys if f"`{key}`" not in page] == []


def test_the_pages_table_of_formats():
    table = (ROOT / "docs/formats.md").read_text().partition("| Source |")[2].partition("\n\n")[0]
    formats, _, *rows = (re.findall("`(.*?)`", line) for line in table.splitlines())
    assert len(rows) == 4
    for model, *outputs in rows:
        source = file_container(model) if "." in model else SavedModel.at(f"{model}/")
        assert [output_of(source, format).model for format in formats] == outputs
