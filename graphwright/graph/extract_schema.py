"""Run as a program: writes the installed TensorFlow's descriptors and op list to one file."""

import marshal
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

_MODULES = (
    "tensorflow.core.protobuf.saved_model_pb2",
    "tensorflow.core.protobuf.config_pb2",
    "tensorflow.core.framework.variable_pb2",
    "tensorflow.core.protobuf.queue_runner_pb2",
    "tensorflow.core.example.example_pb2",
    "google.protobuf.wrappers_pb2",
)


def _extract() -> tuple[list[bytes], dict[str, bytes]]:
    from tensorflow.core.framework import op_def_pb2
    from tensorflow.python.client import pywrap_tf_session as session

    files: dict[str, bytes] = {}

    def collect(descriptor: Any) -> None:
        if descriptor.name not in files:
            for dependency in descriptor.dependencies:
                collect(dependency)
            files[descriptor.name] = descriptor.serialized_pb

    for module in _MODULES:
        collect(import_module(module).DESCRIPTOR)
    ops = op_def_pb2.OpList.FromString(session.TF_GetBuffer(session.TF_GetAllOpList())).op
    return list(files.values()), {op.name: op.SerializeToString() for op in ops}


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(marshal.dumps(_extract()))
