import pytest

from graphwright.audit.log import AuditLog


@pytest.fixture
def log(tmp_path):
    return AuditLog(str(tmp_path / "audit"))


@pytest.fixture
def any_log(location):
    """A test that takes this runs on a folder and on S3."""
    return AuditLog(location)
