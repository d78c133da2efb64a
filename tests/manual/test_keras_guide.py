"""The guide, followed step by step against an S3 server and a Prefect server."""

import shlex
from pathlib import Path

import keras
import numpy as np

from graphwright.storage.locations import open_store
from support.fleet import Fleet, ask_prefect, runs_of
from support.manual import blocks, run_commands
from support.repository import write_tree

PAGE = "docs/guides/keras-on-s3.md"
INIT, PUBLISH, AUDIT, SERVE = blocks(PAGE, "sh")
REWRITES, CARRY, SCHEDULE = blocks(PAGE, "yaml")


def uncomment(text, lines):
    for line in lines.splitlines():
        assert f"# {line}" in text
        text = text.replace(f"# {line}", line)
    return text


def test_from_init_to_a_nightly_run(bucket, prefect_server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    norm = keras.layers.BatchNormalization(moving_mean_initializer="ones")
    model = keras.Sequential([keras.Input((12, 12, 1)), keras.layers.Conv2D(2, 3), norm])
    local = write_tree(tmp_path / "models", {"digits/labels.txt": b"0\n1\n"})
    model.save(local / "digits/1.keras")
    model.export(local / "ranker/1", verbose=False)
    bucket.upload(local, "models")

    run_commands(INIT.replace("s3://acme-ml", bucket.uri()))
    path = Path("pipeline.yaml")
    text = uncomment(path.read_text(), REWRITES)
    path.write_text(text.replace("    recipe: inference\n", f"    recipe: inference\n    {CARRY}"))
    _, published, status = run_commands(PUBLISH)
    assert ("2 published" in published, status.count("equivalent")) == (True, 2)

    ready = Fleet(bucket.uri(), path.absolute())
    store = open_store(bucket.uri("models-ready"))
    write_tree(tmp_path, {entry.key: store.read(entry.key) for entry in store.list()})
    exec(blocks(PAGE, "python")[0], found := {})
    np.testing.assert_allclose(found["scores"], model(np.ones((1, 12, 12, 1))), atol=1e-5)
    assert Path("digits/labels.txt").exists()
    assert b"Rsqrt" not in Path("digits/1/saved_model.pb").read_bytes()
    run_commands(AUDIT)

    path.write_text(uncomment(path.read_text(), SCHEDULE))
    with ready.started(shlex.split(SERVE)[1]) as serve:
        serve.until(lambda: "by polling" in serve.output)
        wanted = {"path": str(path.absolute()), "trigger": "nightly"}
        (nightly,) = (d for d in ask_prefect("deployments/filter", {}) if d["parameters"] == wanted)
        ask_prefect(f"deployments/{nightly['id']}/create_flow_run", {})
        serve.until(lambda: "COMPLETED" in [run["state_type"] for run in runs_of(nightly)])
