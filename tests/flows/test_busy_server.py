"""Prefect answers 503 to a write that meets another in SQLite, and expects to be asked again."""

import os
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pytest

from graphwright.config.pipeline import load_installed
from support.fleet import ask_prefect, runs_of


@pytest.fixture
def deployment(fleet):
    from graphwright.flows.connection import connect
    from graphwright.flows.deployments import upload_deployment

    fleet.configure(uploads={"quiet_seconds": 1})
    with connect():
        yield upload_deployment(fleet.path, load_installed(fleet.path)).apply()


@contextmanager
def busy_until_refused():
    """Hold the database's write lock until the server refuses a request. Yields the refusals."""
    refusals = []
    send = httpx.HTTPTransport.handle_request
    path = Path(os.environ["PREFECT_HOME"], "prefect.db")
    database = sqlite3.connect(path, timeout=60, check_same_thread=False)

    def send_and_watch(transport, request):
        answer = send(transport, request)
        if answer.status_code == httpx.codes.SERVICE_UNAVAILABLE:
            refusals.append(request.url.path.rpartition("/")[2])
            database.rollback()
        return answer

    with closing(database), pytest.MonkeyPatch.context() as patch:
        patch.setattr(httpx.HTTPTransport, "handle_request", send_and_watch)
        database.execute("BEGIN IMMEDIATE")
        yield refusals


def start_as_the_watcher(deployment):
    from graphwright.flows.deployments import UploadRuns

    with closing(UploadRuns(deployment)) as runs:
        return runs.start({"a": ["model.pb"]})


def start_as_the_tests(deployment):
    return ask_prefect(f"deployments/{deployment}/create_flow_run", {})["id"]


@pytest.mark.parametrize("start", [start_as_the_watcher, start_as_the_tests])
def test_a_run_is_started_once_though_the_database_is_busy(deployment, start):
    with busy_until_refused() as refusals:
        started = start(deployment)

    assert set(refusals) == {"create_flow_run"}
    assert [run["id"] for run in runs_of({"id": str(deployment)})] == [started]
