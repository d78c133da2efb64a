"""Whole runs over many small models on MinIO, and the time from an upload to its output."""

import json
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.measure import graphwright
from benchmarks.models import dense_model
from benchmarks.servers import servers
from graphwright.storage.locations import open_store

MODELS, UPLOADS = 500, 5
LAYERS, WIDTH = 8, 16

RECIPES = {
    "identical": {"rewrites": ["const_import"]},
    "equivalent": {"rewrites": [{"freeze": {"values": {"gain": 1.5}}}, "const_import"]},
}


def run(scratch: Path) -> None:
    if not shutil.which("minio"):
        print("Skipped: minio is not on PATH")
        return
    with servers(scratch) as minio:
        bucket = minio.new_bucket().uri()
        _throughput(scratch, bucket)
        _latency(scratch, f"{bucket}/served")
        _dask(scratch, bucket)


def _throughput(scratch: Path, bucket: str) -> None:
    _upload(f"{bucket}/raw", range(MODELS))
    print(f"models of {LAYERS * 4 + 3} nodes and {len(_model(0)) / 1024:.0f} KiB, 2 workers")
    for kind in RECIPES:
        seconds, report = _timed_run(_pipeline(scratch, f"{bucket}/raw", f"{bucket}/{kind}", kind))
        verdicts = [result["verification"] for result in report["results"]]
        assert verdicts == [kind] * MODELS, set(verdicts)
        print(f"{MODELS:,} models, {kind}: {seconds:.1f} s, {MODELS / seconds:.1f} a second")


def _dask(scratch: Path, bucket: str) -> None:
    if not find_spec("prefect_dask"):
        print("Dask skipped: it is not installed")
        return
    from distributed import LocalCluster

    pages = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **pages) as cluster:
        workers = {"count": 2, "dask": cluster.scheduler_address}
        path = _pipeline(scratch, f"{bucket}/raw", f"{bucket}/dask", "equivalent", workers=workers)
        seconds, report = _timed_run(path)
    assert report["published"] == MODELS
    print(
        f"{MODELS:,} models, equivalent, on Dask: {seconds:.1f} s, {MODELS / seconds:.1f} a second"
    )


def _latency(scratch: Path, root: str) -> None:
    source = f"{root}/uploads"
    path = _pipeline(scratch, source, root, "equivalent", uploads={"poll_seconds": 2})
    log, outputs, times = scratch / "serve.log", open_store(f"{root}/ready"), []
    with log.open("wb") as output:
        serve = subprocess.Popen(
            graphwright("serve", path), stdout=output, stderr=output, cwd=scratch
        )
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
        "Upload to verified output, polling every 2 s: "
        f"median {statistics.median(times):.1f} s, "
        f"longest of {UPLOADS} {max(times):.1f} s"
    )


def _wait(condition: Callable[[], object]) -> float:
    start = time.monotonic()
    while not condition():
        if time.monotonic() - start > 300:
            raise TimeoutError("serve made no progress")
        time.sleep(0.2)
    return time.monotonic() - start


def _timed_run(path: Path) -> tuple[float, Any]:
    start = time.monotonic()
    done = subprocess.run(graphwright("run", path, "--json"), capture_output=True, text=True)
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
    return b"".join(dense_model(LAYERS, WIDTH, seed=seed))
