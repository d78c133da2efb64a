"""Publishes a model with exports, and opens each file as its consumers do."""

import os
import sys
from pathlib import Path

import numpy as np

from graphwright.config.recipe import parse_recipe
from graphwright.pipeline.one_model import rewrite_model

# Before either library loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None

TARGETS = ("litert", "onnx", "openvino")


def normal(*shape):
    """The same for one shape in any test, whichever ran before it."""
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def exported(folder, source, **recipe):
    """Rewrites a GraphDef or a path into `folder`/out, and returns the result."""
    if not isinstance(source, Path):
        (folder / "m.pb").write_bytes(source.SerializeToString())
        source = folder / "m.pb"
    output = folder / "out" / source.name
    return rewrite_model(str(source), str(output), parse_recipe(recipe), str(folder / "audit"))


def file_of(result, at=0):
    assert result.status == "published", result.error
    return Path(result.exports[at]["uri"])


def interpreter(path):
    from ai_edge_litert.interpreter import Interpreter

    loaded = Interpreter(str(path))
    loaded.allocate_tensors()
    return loaded


def litert_ops(path):
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    names = {number: name for name, number in vars(schema.BuiltinOperator).items()}
    codes = [names[each.builtinCode] for each in model.operatorCodes]
    return [codes[each.opcodeIndex] for graph in model.subgraphs for each in graph.operators or ()]


def run_file(path, feeds):
    """The outputs by name. Names are as the runtime has them, less any `:0`."""
    if path.suffix == ".tflite":
        return interpreter(path).get_signature_runner()(**feeds)
    if path.suffix == ".onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(str(path))
        fed = {each.name: feeds[each.name.removesuffix(":0")] for each in session.get_inputs()}
        names = [each.name.removesuffix(":0") for each in session.get_outputs()]
        return dict(zip(names, session.run(None, fed), strict=True))
    import openvino

    compiled = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    values = compiled(feeds)
    named = ((name, each) for each in compiled.outputs for name in each.names)
    return {name.removesuffix(":0"): np.array(values[each]) for name, each in named}
