"""Opens a .tflite file as a microcontroller's program does."""

import re
import subprocess
import sys

import numpy as np
import pytest


def micro(path):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    return runtime.Interpreter.from_file(str(path), arena_size=1 << 26)


def run_micro(loaded, *inputs):
    """The first output. Real numbers go in and come out, whatever the file takes."""
    for at, value in enumerate(inputs):
        details = loaded.get_input_details(at)
        if details["dtype"] == np.int8:
            scale, zero = _scale(details)
            value = np.clip(np.round(value / scale) + zero, -128, 127).astype(np.int8)
        loaded.set_input(value, at)
    loaded.invoke()
    found = loaded.get_output(0).copy()
    if found.dtype != np.int8:
        return found
    scale, zero = _scale(loaded.get_output_details(0))
    return (found.astype(np.float32) - zero) * scale


def ops_off_the_npu(path):
    """How many ops Arm's compiler leaves on the CPU."""
    vela = [sys.executable, "-m", "ethosu.vela", path, "--accelerator-config", "ethos-u55-128"]
    placed = subprocess.check_output([*vela, "--output-dir", path.parent / "vela"], text=True)
    return int(re.search(r"CPU operators = (\d+) .*\nNPU operators = [1-9]", placed)[1])


def _scale(details):
    found = details["quantization_parameters"]
    return found["scales"][0], found["zero_points"][0]
