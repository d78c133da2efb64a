"""The compose file's services, as plain processes with its commands and its environment."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
import tensorflow as tf
from ruamel.yaml import YAML

from graphwright.storage.s3 import PART_BYTES
from support.graphs import v1
from support.manual import ROOT
from support.s3 import Bucket, free_ports, running_server
from support.saved import call, save_v1

pytestmark = pytest.mark.skipif(
    not (shutil.which("weed") and shutil.which("initdb")), reason="needs SeaweedFS and PostgreSQL"
)


def wait_until(is_done, what, logs):
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if is_done():
                return
        time.sleep(0.5)
    pytest.fail("\n".join([f"waited for {what}", *(p.read_text() for p in logs.glob("*.log"))]))


def end(process):
    with suppress(psutil.Error):
        for each in [*(parent := psutil.Process(process.pid)).children(recursive=True), parent]:
            with suppress(psutil.Error):
                each.kill()
    process.wait()


@pytest.fixture
def stack(tmp_path, monkeypatch):
    """The bucket, once every service has been started."""
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "graphwright")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "chosen123")
    with ExitStack() as running:
        store = running.enter_context(running_server("seaweedfs", tmp_path))
        database, api = map(str, free_ports(2))
        text = (ROOT / "infra/compose.yaml").read_text()
        for in_compose, here in {
            r"\$\{GRAPHWRIGHT_PASSWORD.*?\}": "chosen123",
            "http://s3:8333": store.endpoint,
            "@postgres/": f"@127.0.0.1:{database}/",
            "//prefect:4200": f"//127.0.0.1:{api}",
            r"--host, 0\.0\.0\.0": f"--host, 127.0.0.1, --port, '{api}'",
            "/tmp/ui": str(tmp_path / "ui"),
        }.items():
            text = re.sub(in_compose, here, text)
        services = YAML(typ="safe").load(text)["services"]
        image = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "DO_NOT_TRACK": "1"}
        image |= {"PREFECT_SERVER_ANALYTICS_ENABLED": "false"}

        def start(name, command=None, **options):
            log = running.enter_context((tmp_path / f"{name}.log").open("ab"))
            options |= {"env": image | services[name]["environment"], "stdout": log, "stderr": log}
            process = subprocess.Popen(command or services[name]["command"], **options)
            running.callback(end, process)
            return process

        # What PostgreSQL's image does. It refuses to run as root.
        data = Path(running.enter_context(tempfile.TemporaryDirectory()))
        user = {"user": "nobody", "cwd": data} if os.geteuid() == 0 else {}
        if user:
            shutil.chown(data, "nobody")
        role = services["postgres"]["environment"]["POSTGRES_USER"]
        assert start("postgres", ["initdb", "-E", "UTF8", "-U", role, data], **user).wait() == 0
        start(
            "postgres",
            ["postgres", "-D", data, "-h", "127.0.0.1", "-p", database, "-k", ""],
            **user,
        )
        create = ["createdb", "-h", "127.0.0.1", "-p", database, "-U", role, role]
        wait_until(lambda: start("postgres", create).wait() == 0, "PostgreSQL", tmp_path)

        start("prefect")
        assert start("bucket").wait() == 0
        health = f"http://127.0.0.1:{api}/api/health"
        wait_until(lambda: httpx.get(health).is_success, "Prefect", tmp_path)
        start("graphwright", ["graphwright", "serve", ROOT / "infra/pipeline.yaml"])
        yield Bucket(store, "models")


def test_an_upload_with_a_multipart_file_is_published(stack, tmp_path):
    rows = PART_BYTES // 4 + 1

    def build():
        table = v1.Variable(tf.range(rows, dtype=tf.float32))
        ids = v1.placeholder(tf.int32, [None])
        return {"ids": ids}, {"y": tf.gather(table, ids)}

    stack.upload(save_v1(tmp_path / "model", build), "raw/m/1")
    wait_until(lambda: stack.keys("ready/m/1/saved_model.pb"), "the output", tmp_path)
    for key in stack.keys("ready/m/"):
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).write_bytes(stack.get(key))
    ids = np.int32([1, rows - 1])
    expected = call(tmp_path / "model", ids=ids)["y"]
    np.testing.assert_array_equal(call(tmp_path / "ready/m/1", ids=ids)["y"], expected)
    wait_until(lambda: stack.keys("audit/commits/"), "the commit", tmp_path)
