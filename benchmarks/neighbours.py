"""How far busy neighbours move the recorded latency, and the time on the clock."""

import json
import os
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np

from benchmarks.keras_fleet import RECIPES
from benchmarks.keras_models import SIDE, export
from benchmarks.measure import graphwright, measure, python
from graphwright.runners.litert import LiteRtRunner
from graphwright.runners.measure import Limits, cost_of
from graphwright.runners.onnx import OnnxRunner
from graphwright.runners.openvino import OpenVinoRunner
from graphwright.runners.runner import FileRunner

ROUNDS = 5


def run(scratch: Path) -> None:
    export("EfficientNetB0", scratch / "source")
    recipe = {"rewrites": RECIPES["inference"], "export": ["litert", "onnx", "openvino"]}
    (scratch / "recipe.yaml").write_text(json.dumps(recipe))
    options = ["-o", scratch / "made", "--recipe", scratch / "recipe.yaml"]
    measure(graphwright("rewrite", scratch / "source", *options))
    for kind in (LiteRtRunner, OnnxRunner, OpenVinoRunner):
        runner = kind(scratch / f"made/model{kind.suffix}")
        idle = _times(runner)
        spin = python("-c", "while True: pass")
        neighbours = [subprocess.Popen(spin) for _ in range(2 * (os.cpu_count() or 1))]
        try:
            busy = _times(runner)
        finally:
            for each in neighbours:
                each.kill()
                each.wait()
        for name, before, after in zip(("recorded", "clock"), idle, busy, strict=True):
            print(
                f"{kind.title:<10}{name:<10}{before:7.2f} ms{after:7.2f} ms{after / before:6.2f}x"
            )


def _times(runner: FileRunner) -> tuple[float, float]:
    """The median of the recorded figure, and the mean time of a call with default threads."""
    feeds = {runner.ports()[0][0].name: np.ones((1, SIDE, SIDE, 3), np.float32)}
    costs = [cost_of(runner, [feeds], Limits(120)) for _ in range(ROUNDS)]
    call = runner.open()
    call([feeds])
    started = time.perf_counter()
    for _ in range(100):
        call([feeds])
    clock_ms = (time.perf_counter() - started) * 10
    return statistics.median(each.latency_ms for each in costs if each), clock_ms
