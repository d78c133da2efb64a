"""The mark by which graphwright knows its exports, read by each maker's own library."""

import hashlib
import shutil
import sys

import pytest

from graphwright import apply_recipe
from graphwright.export.stamps import is_stamped, stamp, vouches_for
from support.containers import graph_file

SUFFIXES = [".tflite", ".onnx", ".xml"]


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stamps")
    (folder / "source.pb").write_bytes(graph_file())
    recipe = {"export": ["litert", "onnx", "openvino"]}
    assert not apply_recipe(folder / "source.pb", recipe, output=folder / "m.pb").result.error
    return folder


def test_each_format_holds_it_in_its_own_metadata(exports, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)
    import onnx
    import openvino
    from tensorflow.lite.tools.flatbuffer_utils import read_model

    onnx.checker.check_model(model := onnx.load(exports / "m.onnx"))
    stamps = [each.value for each in model.metadata_props if each.key == "graphwright"]
    model = read_model(str(exports / "m.tflite"))
    (entry,) = [each for each in model.metadata if each.name == b"graphwright"]
    stamps.append(bytes(model.buffers[entry.buffer].data).decode())
    model = openvino.Core().read_model(exports / "m.xml")
    stamps.append(model.get_rt_info(["graphwright", "stamp"]).astype(str))
    assert [each[:12] for each in stamps] == ["graphwright:"] * 3


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_it_holds_only_for_the_same_bytes_and_label(exports, tmp_path, suffix):
    path = shutil.copytree(exports, tmp_path / "copy") / f"m{suffix}"
    content = path.read_bytes()
    assert (is_stamped(path), is_stamped(path, "backup")) == (True, False)
    stamp(path, "npu")
    assert (is_stamped(path), is_stamped(path, "npu")) == (False, True)
    stamp(path)
    assert path.read_bytes() == content
    for other in (content + b"\n", b"", b"something else"):
        path.write_bytes(other)
        assert not is_stamped(path)


def test_an_xml_file_speaks_for_its_weights(exports):
    weights = (exports / "m.bin").read_bytes()
    assert vouches_for(exports / "m.xml", hashlib.sha256(weights).hexdigest())
    assert not vouches_for(exports / "m.xml", hashlib.sha256(weights + b"?").hexdigest())


def test_weights_that_lie_after_the_flatbuffer_are_still_found(tmp_path):
    import numpy as np
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    weights = np.arange(64, dtype=np.float32).reshape(8, 8)
    function = tf.function(lambda x: x @ weights).get_concrete_function(tf.TensorSpec([1, 8]))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    converter._experimental_use_buffer_offset = True
    (path := tmp_path / "m.tflite").write_bytes(converter.convert())
    stamp(path)
    (answer,) = Interpreter(str(path)).get_signature_runner()(x=weights[:1]).values()
    assert answer.tolist() == (weights[:1] @ weights).tolist()
