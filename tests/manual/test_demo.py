import os
import re
import subprocess

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import graphwright as api
from graphwright.rewrites.registry import rewrite_names
from support.command import graphwright
from support.manual import blocks


def test_every_rewrite_has_work_and_the_query_that_it_suggests_runs(prefect_server, tmp_path):
    printed = graphwright("demo", "a folder", cwd=tmp_path).stdout
    folder = tmp_path / "a folder"
    assert "5 published, 0 up to date, 0 failed, 1 rejected" in printed
    (shown,) = blocks("README.md", "text")
    for row in shown.splitlines()[2:]:
        assert re.search("^" + " +".join(row.split()[:3]), printed, re.M)
    assert re.search(r"servers/tagger.pb +rejected", printed)
    digits = tf.saved_model.load(str(folder / "ready/devices/digits"))
    pixels = np.linspace(0, 1, 144, dtype="float32").reshape(1, 12, 12, 1)
    expected = keras.saving.load_model(folder / "raw/devices/digits.keras")(pixels)
    np.testing.assert_allclose(digits.serve(pixels), expected, atol=1e-3)
    phone = Interpreter(str(folder / "ready/devices/digits/model.tflite")).get_signature_runner()
    np.testing.assert_allclose(phone(pixels=pixels)["digit"], expected, atol=1e-3)
    samples = np.load(folder / "raw/devices/digits.npz")
    classes = [phone(pixels=image[None])["digit"].argmax() for image in samples["pixels"]]
    accuracy = np.mean(classes == samples["labels"])
    assert accuracy > 0.85
    assert re.search(rf"digits.keras +litert +approximate +500 labelled .* {accuracy:.1%}", printed)
    assert "wake_word.pb" in (folder / "report.html").read_text()
    worked = api.query_audit(folder / "audit", "FROM changes WHERE patch IS NOT NULL")["rewrite"]
    assert set(worked.to_pylist()) >= set(rewrite_names())
    graphwright("audit", "check", "--log", folder / "audit")

    suggested = printed.splitlines()[-1]
    options = {"cwd": tmp_path, "text": True, "env": os.environ | {"COLUMNS": "200"}}
    assert "is_training" in subprocess.check_output(["sh", "-c", suggested], **options)


def test_it_leaves_a_folder_of_other_files_alone(tmp_path):
    (tmp_path / "notes.txt").touch()
    assert str(tmp_path) in graphwright("demo", tmp_path, status=2).stderr
    assert list(tmp_path.iterdir()) == [tmp_path / "notes.txt"]
