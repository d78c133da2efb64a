"""The S3 client that a process shares, and boto3's errors in a user's terms."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import boto3
from botocore import exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError
from s3transfer.exceptions import S3CopyFailedError

from graphwright.errors import GraphwrightError, StorageError, TransientError
from graphwright.storage.store import ConflictError, MissingError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_creating = threading.Lock()
_BAD_CREDENTIALS = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"}
_ATTEMPTS = 5
_COLLISIONS = {"ConditionalRequestConflict", "OperationAborted", "IncompleteBody"}
_TRANSIENT = {*_COLLISIONS, "RequestTimeout", "InternalError", "ServiceUnavailable", "SlowDown"}
# A long CompleteMultipartUpload reports a server fault in the body of a 200.
_BUSY = {200, 408, 429, 500, 502, 503, 504}
_CONNECTION_ERRORS = (
    exceptions.ConnectionError,
    exceptions.ConnectionClosedError,
    exceptions.ReadTimeoutError,
)
_BODY_ERRORS = (
    exceptions.ResponseStreamingError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
)


class BodyCutError(TransientError):
    """A download ended early, or does not match its checksum."""


def is_transient(code: str) -> bool:
    return code in _TRANSIENT


def connect() -> tuple[boto3.Session, "S3Client"]:
    """One client for each set of AWS settings, since making one costs as much as 50 requests."""
    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    with _creating:
        return _connect(os.getpid(), settings)


@lru_cache(maxsize=4)
def _connect(_pid: int, _settings: object) -> tuple[boto3.Session, "S3Client"]:
    config = Config(
        retries={"mode": "standard", "total_max_attempts": _ATTEMPTS},
        max_pool_connections=32,
        connect_timeout=10,
    )
    session = boto3.Session()
    try:
        client = session.client("s3", config=config)
    except ValueError:
        raise StorageError("the S3 endpoint is not a valid URL; check AWS_ENDPOINT_URL") from None
    client.meta.events.register("needs-retry.s3.PutObject", _pause_after_collision)  # type: ignore[arg-type]
    return session, client


@lru_cache(maxsize=4)
def caller_identity(session: boto3.Session, s3: "S3Client") -> str | None:
    """The caller's ARN, which needs no permission. None if the server does not tell."""
    quick = Config(retries={"total_max_attempts": 1}, connect_timeout=3, read_timeout=3)
    with suppress(exceptions.BotoCoreError, exceptions.ClientError, ResponseParserError, KeyError):
        with _creating:
            sts = session.client("sts", config=quick)
        # Credentials for another store are not shown to AWS.
        if (
            s3.meta.endpoint_url == sts.meta.endpoint_url
            or ".amazonaws.com" in s3.meta.endpoint_url
        ):
            return str(sts.get_caller_identity()["Arn"])
    return None


def _pause_after_collision(response: Any, attempts: int, **_: Any) -> float | None:
    """Adds the 409 of two writes to one key to what botocore retries."""
    code = response and response[1].get("Error", {}).get("Code")
    return 0.1 * attempts if code in _COLLISIONS and attempts < _ATTEMPTS else None


@contextmanager
def explained(uri: str, verb: str) -> Iterator[None]:
    """Turn boto3's errors into ours.

    Their own text is left out, because it can quote a key, a signed header or the endpoint's URL.
    """
    failed = f"{uri}: cannot {verb}"
    try:
        yield
    except exceptions.ClientError as error:
        raise _refusal(error, uri, failed) from None
    except S3CopyFailedError:  # How a copy in parts reports a failed condition.
        raise ConflictError(f"{failed}: the file to copy changed since it was listed") from None
    except exceptions.SSLError:
        raise StorageError(f"{failed}: the TLS handshake failed; check AWS_CA_BUNDLE") from None
    except (*_CONNECTION_ERRORS, *_BODY_ERRORS) as error:
        kind = BodyCutError if isinstance(error, _BODY_ERRORS) else TransientError
        raise kind(f"{failed}: the connection to S3 failed ({type(error).__name__})") from None
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
        raise StorageError(
            f"{failed}: no AWS credentials; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY"
        ) from None
    except exceptions.ProfileNotFound as error:
        raise StorageError(f"{failed}: {error}") from None
    except exceptions.BotoCoreError as error:
        raise StorageError(f"{failed}: {type(error).__name__}; check the AWS settings") from None
    except OSError as error:
        raise StorageError(f"{failed}: {error.strerror or type(error).__name__}") from None


def _refusal(error: exceptions.ClientError, uri: str, failed: str) -> GraphwrightError:
    code = error.response.get("Error", {}).get("Code", "")
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    if code == "NoSuchBucket":
        return StorageError(f"{failed}: the bucket does not exist")
    if status == 412 or code == "NoSuchUpload":
        return ConflictError(f"{uri}: changed since it was listed")
    if status == 404:
        return MissingError(f"{uri}: no such file")
    if code in _BAD_CREDENTIALS:
        return StorageError(f"{failed}: S3 refused the credentials ({code})")
    if code == "InvalidObjectState":
        return StorageError(f"{failed}: it is archived in Glacier ({code}); restore it first")
    if status in (401, 403):
        return StorageError(f"{failed}: access denied ({code})")
    if status == 507:
        return StorageError(f"{failed}: the store is full ({code})")
    kind = TransientError if code in _TRANSIENT or status in _BUSY else StorageError
    return kind(f"{failed}: S3 answered {status} {code}")
