"""Stands in for Triton's ONNX Runtime and OpenVINO backends, which its wheel does not have.

Triton loads it as a backend written in Python. It runs the file that Triton names, in the file's
own runtime, and finds its tensors by the names in the config as Triton has parsed it.
"""

import json
import sys

import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments):
        config = json.loads(arguments["model_config"])
        folder = f"{arguments['model_repository']}/{arguments['model_version']}"
        path = f"{folder}/{config['default_model_filename']}"
        self.outputs = [each["name"] for each in config["output"]]
        if config["backend"] == "onnxruntime":
            import onnxruntime

            session = onnxruntime.InferenceSession(path)
            self.run = lambda feeds: session.run(self.outputs, feeds)
        else:
            sys.modules["openvino_telemetry"] = None
            import openvino

            compiled = openvino.Core().compile_model(
                path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
            )
            self.run = lambda feeds: [compiled(feeds)[name] for name in self.outputs]

    def execute(self, requests):
        return [triton.InferenceResponse(self._answer(each)) for each in requests]

    def _answer(self, request):
        """Through DLPack, because Triton's stub misreads the arrays of NumPy 2."""
        values = self.run({each.name(): np.from_dlpack(each).copy() for each in request.inputs()})
        return list(map(triton.Tensor.from_dlpack, self.outputs, values))
