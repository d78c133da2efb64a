"""MinIO and a Prefect server, for the benchmarks of whole runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from graphwright.flows.connection import local_server
from support.s3 import DUMMY_AWS, running_server


@contextmanager
def servers(scratch: Path) -> Iterator[Any]:
    """Gives the MinIO server. Commands that start inside the block use both."""
    with (
        patch.dict(os.environ, DUMMY_AWS, PREFECT_HOME=str(scratch / "home")),
        running_server("minio", scratch) as minio,
        local_server(scheduler=True, ui=False) as url,
    ):
        os.environ.update(AWS_ENDPOINT_URL=minio.endpoint, PREFECT_API_URL=url)
        yield minio
