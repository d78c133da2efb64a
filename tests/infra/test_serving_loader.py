"""A changed SavedModel in TensorFlow's C++ loader. LIBTENSORFLOW may name another release's."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from tensorflow.python.saved_model.loader_impl import parse_saved_model

from graphwright import apply_recipe
from support import c_api
from support.keras_models import drawn, exported, in_session

LIBRARY = Path(
    os.environ.get("LIBTENSORFLOW", Path(tf.__file__).with_name("libtensorflow_cc.so.2"))
)


@pytest.mark.skipif(not LIBRARY.exists(), reason=f"there is no {LIBRARY}")
@pytest.mark.parametrize("more", [[], ["freeze_variables", "fold"]])
def test_the_c_api_loads_an_output_and_gives_the_sources_answer(tmp_path, more):
    stack = layers.Conv2D(2, 2), layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(2)
    source, x = exported(tmp_path / "source", (3, 3, 1), *stack), drawn(2, 3, 3, 1)
    recipe = {"signatures": ["serving_default"], "rewrites": ["prune", *more], "verify": "off"}
    output = tmp_path / "m"
    assert len(apply_recipe(source, recipe, output=output).changes)
    signature = parse_saved_model(output).meta_graphs[0].signature_def["serving_default"]
    tensors = signature.inputs["x"].name, signature.outputs["output_0"].name
    command = [sys.executable, "-P", c_api.__file__, LIBRARY, output, *tensors, str(list(x.shape))]
    done = subprocess.run(command, input=x.tobytes(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    expected = in_session(source, x=x)["output_0"].ravel()
    np.testing.assert_allclose(np.frombuffer(done.stdout, "float32"), expected, atol=1e-5)
