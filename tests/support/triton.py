"""The real Triton server, from the wheel nvidia-pytriton, which GRAPHWRIGHT_TEST_TRITON holds."""

import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from support.processes import wait_for
from support.s3 import free_ports

WHEEL = Path(os.environ.get("GRAPHWRIGHT_TEST_TRITON", "/absent"))
needs_triton = pytest.mark.skipif(not WHEEL.is_dir(), reason="GRAPHWRIGHT_TEST_TRITON is not set")


@contextmanager
def triton_serving(repository, folder, models=()):
    """A client of a server that has loaded these models, or else all. It works in `folder`."""
    home, backends = WHEEL / "pytriton/tritonserver", folder / "backends"
    shutil.copytree(home / "backends", backends)
    stubs = home / "python_backend_stubs" / sysconfig.get_python_version()
    shutil.copy(stubs / "triton_python_backend_stub", backends / "python")
    for name in ("onnxruntime", "openvino"):
        (backends / name).mkdir()
        shutil.copy(Path(__file__).with_name("triton_backend.py"), backends / name / "model.py")
    (port,) = free_ports(1)
    command = [home / "bin/tritonserver", f"--model-repository={repository}"]
    command += [
        f"--backend-directory={backends}",
        "--http-address=127.0.0.1",
        f"--http-port={port}",
    ]
    command += [f"--allow-{each}=false" for each in ("grpc", "metrics", "sagemaker", "vertex-ai")]
    command += ["--backend-config=python,stub-timeout-seconds=200"]
    command += ["--model-control-mode=explicit"] if models else []
    command += [f"--load-model={each}" for each in models]
    environment = os.environ | {
        "LD_LIBRARY_PATH": f"{WHEEL / 'nvidia_pytriton.libs'}:{sysconfig.get_config_var('LIBDIR')}",
        "PYTHONHOME": sys.base_prefix,
        "PYTHONPATH": os.pathsep.join(each for each in sys.path if "site-packages" in each),
        "ORT_DISABLE_TELEMETRY": "1",
    }
    with (log := folder / "triton.log").open("wb") as output:
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)

    def is_ready():
        assert server.poll() is None, log.read_text()
        with suppress(httpx.TransportError):
            return client.get("/health/ready").is_success

    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}/v2", timeout=60) as client:
            wait_for(is_ready)
            yield client
    finally:
        server.terminate()  # So that it frees its shared memory.
        server.wait()


def infer(client, model, **inputs):
    """Each output's values, flat, for float32 inputs."""
    tensors = [
        {"name": name, "datatype": "FP32", "shape": each.shape, "data": each.ravel().tolist()}
        for name, each in inputs.items()
    ]
    answer = client.post(f"/models/{model}/infer", json={"inputs": tensors})
    assert answer.is_success, answer.text
    return {each["name"]: each["data"] for each in answer.json()["outputs"]}
