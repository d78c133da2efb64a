"""One real Prefect server for the whole test session."""

import pytest

from graphwright.flows.connection import drain
from graphwright.flows.local_server import local_server


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """The API's URL. This process and the commands that it starts find it in the environment."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect")))
        patch.delenv("PREFECT_API_URL", raising=False)
        with local_server(scheduler=True, ui=False) as url:
            patch.setenv("PREFECT_API_URL", url)
            yield url
            drain()
