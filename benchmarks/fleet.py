"""Whole runs over many small models on MinIO, and the time from an upload to its output."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from graphwright.flows.local_server import local_server
from graphwright.graph.schema import message_class
from graphwright.storage.locations import open_store
from tests.support.s3 import running_server

MODELS, FLEET, UPLOADS = 1000, 10_000, 5
LAYERS, WIDTH = 8, 16

RECIPES = {
    "identical": {"rewrites": ["const_import"]},
    "equivalent": {"rewrites": [{"freeze": {"values": {"gain": 1.5}}}, "const_import"]},
}
_DUMMY_AWS = {
    "AWS_ACCESS_KEY_ID": "graphwright-bench",
    "AWS_SECRET_ACCESS_KEY": "graphwright-bench",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def run(scratch: Path) -> None:
    if not shutil.which("minio"):
        print("skipped: minio is not on PATH")
        return
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, _DUMMY_AWS, PREFECT_HOME=str(scratch / "home")))
        minio = stack.enter_context(running_server("minio", scratch))
        url = stack.enter_context(local_server(scheduler=True, ui=False))
        os.environ.update(AWS_ENDPOINT_URL=minio.endpoint, PREFECT_API_URL=url)
        bucket = minio.new_bucket().uri()
        _throughput(scratch, bucket)
        _latency(scratch, bucket)
        _up_to_date(scratch, bucket)


def _throughput(scratch: Path, bucket: str) -> None:
    _upload(f"{bucket}/raw", range(MODELS))
    print(f"models of {LAYERS * 4 + 3} nodes and {len(_model(0)) / 1024:.0f} KiB, 2 workers")
    for kind in RECIPES:
        seconds, report = _timed_run(_pipeline(scratch, f"{bucket}/raw", f"{bucket}/{kind}", kind))
        verdicts = [result["verification"] for result in report["results"]]
        assert verdicts == [kind] * MODELS, set(verdicts)
        print(f"{MODELS:,} models, {kind}: {seconds:.1f} s, {MODELS / seconds:.1f} a second")


def _up_to_date(scratch: Path, bucket: str) -> None:
    _upload(f"{bucket}/raw", range(MODELS, FLEET))
    path = _pipeline(scratch, f"{bucket}/raw", f"{bucket}/identical", "identical")
    seconds, report = _timed_run(path)
    more = report["published"]
    print(f"{more:,} more: {seconds:.1f} s, {more / seconds:.1f} a second")
    subprocess.run(_command("audit", "compact", "--config", path), check=True, capture_output=True)
    seconds, report = _timed_run(path)
    assert report["up_to_date"] == FLEET
    idle, _ = _timed_run(_pipeline(scratch, f"{bucket}/none", f"{bucket}/idle", "identical"))
    print(f"{FLEET:,} up to date: {seconds:.1f} s, where an empty repository takes {idle:.1f} s")


def _latency(scratch: Path, bucket: str) -> None:
    source, root = f"{bucket}/uploads", f"{bucket}/served"
    path = _pipeline(scratch, source, root, "equivalent", uploads={"poll_seconds": 2})
    log, outputs, times = scratch / "serve.log", open_store(f"{root}/ready"), []
    with log.open("wb") as output:
        serve = subprocess.Popen(_command("serve", path), stdout=output, stderr=output)
    try:
        _wait(lambda: "by polling" in log.read_text())
        for number in range(UPLOADS):
            time.sleep(5)
            _upload(source, range(number, number + 1))
            times.append(_wait(partial(outputs.stat, _key(number))))
    finally:
        serve.terminate()
        serve.wait()
    print(
        f"upload to verified output, polling every 2 s: median {statistics.median(times):.1f} s, "
        f"longest of {UPLOADS} {max(times):.1f} s"
    )


def _wait(condition: Callable[[], object]) -> float:
    start = time.monotonic()
    while not condition():
        if time.monotonic() - start > 300:
            raise TimeoutError("serve made no progress")
        time.sleep(0.2)
    return time.monotonic() - start


def _command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "graphwright", *map(str, arguments)]


def _timed_run(path: Path) -> tuple[float, Any]:
    start = time.monotonic()
    done = subprocess.run(_command("run", path, "--json"), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return time.monotonic() - start, json.loads(done.stdout)


def _pipeline(scratch: Path, source: str, root: str, kind: str, **settings: object) -> Path:
    repository = {"name": "fleet", "source": source, "destination": f"{root}/ready", "recipe": kind}
    body = {"audit": f"{root}/audit", "recipes": RECIPES, "repositories": [repository]}
    path = scratch / f"{root.rpartition('/')[2]}.yaml"
    path.write_text(json.dumps(body | {"workers": {"count": 2}} | settings))
    return path


def _key(number: int) -> str:
    return f"team-{number % 20}/model-{number}.pb"


def _upload(source: str, numbers: range) -> None:
    store = open_store(source)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda number: store.put(_key(number), _model(number)), numbers))


def _model(seed: int) -> bytes:
    """Dense layers with weights of their own, a bias to spell out, and a gain to freeze."""
    graph, random = message_class("GraphDef")(), np.random.default_rng(seed)
    float32 = {"type": 1}

    def add(name: str, op: str, *inputs: str, **attrs: object) -> str:
        graph.node.add(name=name, op=op, input=inputs, attr=attrs)
        return name

    def shape(*sizes: int) -> object:
        return {"dim": [{"size": size} for size in sizes]}

    def const(name: str, *sizes: int, **content: object) -> str:
        tensor = {"dtype": 1, "tensor_shape": shape(*sizes), **content}
        return add(name, "Const", dtype=float32, value={"tensor": tensor})

    last = add("x", "Placeholder", dtype=float32, shape={"shape": shape(-1, WIDTH)})
    for layer in range(LAYERS):
        values = random.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(np.float32)
        weights = const(f"{layer}/weights", WIDTH, WIDTH, tensor_content=values.tobytes())
        bias = const(f"{layer}/bias", WIDTH, float_val=[0.1])
        last = add(f"{layer}/product", "MatMul", last, weights, T=float32)
        last = add(f"{layer}/sum", "BiasAdd", last, bias, T=float32)
    gain = add("gain", "Placeholder", dtype=float32, shape={"shape": shape()})
    add("y", "Mul", last, gain, T=float32)
    serialised: bytes = graph.SerializeToString()
    return serialised


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder))
