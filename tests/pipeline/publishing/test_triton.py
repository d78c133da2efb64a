"""The real Triton server starts on a destination in which runs were killed."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from support.faults import Faults, build_each_once
from support.repository import tree
from support.triton import infer, needs_triton, triton_serving

v1 = tf.compat.v1

CONFIG = b"""platform: "tensorflow_savedmodel"
input [{ name: "x" data_type: TYPE_FP32 dims: [1] }]
output [{ name: "y" data_type: TYPE_FP32 dims: [1] }]
"""


def times(factor):
    with tempfile.TemporaryDirectory() as folder, tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [1], "x")
        y = x * v1.get_variable("w", initializer=factor)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, f"{folder}/m", {"x": x}, {"y": y})
        return tree(Path(folder, "m"))


@pytest.fixture
def interrupted(site, monkeypatch, scratch):
    """Each model's replacement, or new version, is killed at another of its steps."""
    build_each_once(monkeypatch)
    site.recipe, old, new = {"triton_backend": "onnx"}, times(2.0), times(3.0)
    steps = range(4 if site.root.startswith("s3://") else 1)
    kills = {f"v{version}-step{step}": (version, step) for version in (1, 2) for step in steps}
    for model in kills:
        site.upload({f"1/model.savedmodel/{key}": each for key, each in old.items()}, f"{model}/")
        site.upload({f"{model}/config.pbtxt": CONFIG})
    assert site.run().errors == []
    faults = Faults(monkeypatch)
    for model, (version, step) in kills.items():
        site.upload(new, under=f"{model}/{version}/model.savedmodel/")
        with faults.striking("kill", step, only=f"{model}/{version}"):
            site.run(site.plan(only=f"{model}/{version}/"))
        assert faults.has_struck
    return list(kills)


@needs_triton
def test_triton_starts_and_answers_as_the_old_or_the_new_model(site, interrupted, tmp_path):
    assert site.ready.folders("") == [f"{model}/" for model in sorted(interrupted)]
    repository = site.ready.uri()
    if repository.startswith("s3://"):
        repository = f"s3://{os.environ['AWS_ENDPOINT_URL']}/{repository.removeprefix('s3://')}"
        assert site.ready.list(".graphwright-swaps")
    with triton_serving(repository, tmp_path) as client:
        answers = [infer(client, model, x=np.float32([1]))["y"] for model in interrupted]
    assert all(answer in ([2], [3]) for answer in answers)


def test_a_volume_of_its_own_gets_no_other_folder_either(local_site, monkeypatch, scratch):
    """Nothing can be built beside a destination that is a mount point."""
    monkeypatch.setattr("graphwright.storage.local._has_room_beside", lambda root: False)
    site, faults = local_site, Faults(monkeypatch)
    site.ready.put("README", b"")
    for folders, factor in [([], 2.0), (["m/"], 3.0)]:
        site.upload(times(factor), under="m/1/model.savedmodel/")
        with faults.striking("kill", 0, only="m/1"):
            site.run()
        assert (faults.has_struck, site.ready.folders("")) == (True, folders)
        assert site.run().errors == []
    assert list(Path(site.root).rglob(".graphwright*")) == []
