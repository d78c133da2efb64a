"""A converter that fails may be tried again at a fixed shape. One that is wrong may not."""

import numpy as np
import tensorflow as tf

from graphwright.config.recipe import Recipe
from graphwright.pipeline.one_model import rewrite_model
from support.faulty_targets import FailsWhenOpen, WrongWhenOpen
from support.graphs import traced, v1
from support.runtimes import file_of, run_file


def export(folder, target):
    def build():
        x = v1.placeholder(tf.float32, [None, 3], "x")
        tf.tanh(tf.sin(tf.abs(x) + 1, "wave") * 2, "y")

    (folder / "m.pb").write_bytes(traced(build).SerializeToString())
    return rewrite_model(str(folder / "m.pb"), str(folder / "out/m.pb"), Recipe(export=[target]))


def test_a_difference_stands_and_names_the_op(tmp_path):
    result = export(tmp_path, WrongWhenOpen())
    assert result.status == "rejected"
    assert "The first node that diverges is 'wave' (Sin)" in result.error
    assert not (tmp_path / "out/m.onnx").exists()


def test_a_shape_that_had_to_be_fixed_is_announced(tmp_path):
    result = export(tmp_path, FailsWhenOpen())
    assert any("takes 'x:0' only in the shape [1, 3]" in each for each in result.warnings)
    x = np.float32([[-1, 0, 2]])
    expected = np.tanh(np.sin(abs(x) + 1) * 2)
    np.testing.assert_allclose(run_file(file_of(result), {"x": x})["y"], expected, rtol=1e-5)
