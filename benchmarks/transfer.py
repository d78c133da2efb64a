"""One large model from S3 to S3, against a plain boto3 download and upload."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np

from graphwright.graph.schema import message_class
from tests.support.s3 import DUMMY_AWS, Bucket, running_server

MEBIBYTES = (128, 512)
ROUNDS = 5
WIDTH = 1024  # A weight takes 4 MiB.

_BOTO3 = """
import sys, tempfile, boto3
bucket, source, output = sys.argv[1:]
s3 = boto3.client("s3")
with tempfile.TemporaryDirectory() as folder:
    s3.download_file(bucket, source, f"{folder}/model.pb")
    s3.upload_file(f"{folder}/model.pb", bucket, output)
"""

# A process's peak memory starts from its parent's, so a small parent does the measuring.
_MEASURE = """
import resource, subprocess, sys, time
start = time.monotonic()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def run(scratch: Path) -> None:
    if not shutil.which("minio"):
        print("skipped: minio is not on PATH")
        return
    recipe = scratch / "recipe.yaml"
    recipe.write_text(json.dumps({"rewrites": ["const_import"]}))
    with patch.dict(os.environ, DUMMY_AWS), running_server("minio", scratch) as minio:
        os.environ["AWS_ENDPOINT_URL"] = minio.endpoint
        for mebibytes in MEBIBYTES:
            bucket = minio.new_bucket()
            _write_model(scratch / "model.pb", mebibytes)
            bucket.client.upload_file(str(scratch / "model.pb"), bucket.name, "raw.pb")
            _compare(bucket, recipe, mebibytes)


def _compare(bucket: Bucket, recipe: Path, mebibytes: int) -> None:
    rewrite = ["-m", "graphwright", "rewrite", bucket.uri("raw.pb"), "-o", bucket.uri("out.pb")]
    commands = {
        "boto3": ["-c", _BOTO3, bucket.name, "raw.pb", "out.pb"],
        "graphwright": [*rewrite, "--recipe", str(recipe), "--audit", bucket.uri("audit")],
    }
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name, arguments in commands.items():
            samples[name].append(_measure(arguments))
            bucket.delete("out.pb")
    seconds = {name: statistics.median(s for s, _ in each) for name, each in samples.items()}
    for name, each in samples.items():
        print(
            f"{mebibytes} MiB, {name}: {seconds[name]:.2f} s (median of {ROUNDS}), "
            f"{seconds[name] / seconds['boto3']:.2f} times boto3, "
            f"peak {max(peak for _, peak in each):.0f} MiB"
        )


def _measure(arguments: list[str]) -> tuple[float, float]:
    command = [sys.executable, "-c", _MEASURE, sys.executable, *arguments]
    seconds, peak = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()
    return float(seconds), float(peak)


def _write_model(path: Path, mebibytes: int) -> None:
    """Dense layers, each with a bias for the rewrite to spell out. GraphDefs concatenate."""
    random, float32 = np.random.default_rng(0), {"type": 1}
    with path.open("wb") as file:

        def add(name: str, op: str, *inputs: str, **attrs: object) -> str:
            node = {"name": name, "op": op, "input": inputs, "attr": attrs}
            file.write(message_class("GraphDef")(node=[node]).SerializeToString())
            return name

        def const(name: str, rank: int, **content: object) -> str:
            tensor = {"dtype": 1, "tensor_shape": {"dim": [{"size": WIDTH}] * rank}, **content}
            return add(name, "Const", dtype=float32, value={"tensor": tensor})

        last = add("x", "Placeholder", dtype=float32)
        for layer in range(mebibytes // 4):
            values = random.random((WIDTH, WIDTH), np.float32).tobytes()
            weights = const(f"{layer}/weights", 2, tensor_content=values)
            bias = const(f"{layer}/bias", 1, float_val=[0.1])
            last = add(f"{layer}/product", "MatMul", last, weights, T=float32)
            last = add(f"{layer}/sum", "BiasAdd", last, bias, T=float32)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder))
