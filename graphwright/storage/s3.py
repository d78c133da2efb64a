"""A store under an S3 prefix. Reads are pinned to an ETag, and writes are conditional."""

import builtins
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from boto3.s3.transfer import OSUtils  # type: ignore[attr-defined]

from graphwright.errors import GraphwrightError, StorageError, TransientError
from graphwright.storage.aws import connect, explained
from graphwright.storage.store import (
    ABSENT,
    CHUNK_BYTES,
    ConflictError,
    Entry,
    Expect,
    MissingError,
    Store,
    content_size,
)

if TYPE_CHECKING:
    from mypy_boto3_s3.type_defs import CompletedPartTypeDef

Answer = TypeVar("Answer")

PART_BYTES = 32 << 20
_MAX_PARTS = 10_000
_UPLOAD_THREADS = 8
_ABANDONED_SECONDS = 24 * 3600
_PAUSES_SECONDS = (0.1, 0.5)


class S3Store(Store):
    def __init__(self, bucket: str, prefix: str):
        self._bucket = bucket
        self._prefix = f"{prefix}/" if prefix else ""
        with explained(self.uri(), "connect"):
            self._session, self._client = connect()

    def uri(self, key: str = "") -> str:
        return f"s3://{self._bucket}/{self._prefix}{key}".removesuffix("/")

    def list(self, prefix: str = "", *, recursive: bool = True) -> builtins.list[Entry]:
        depth: dict[str, Any] = {} if recursive else {"Delimiter": "/"}
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self._bucket, Prefix=self._prefix + prefix, **depth
        )
        skip = len(self._prefix)
        with explained(self.uri(prefix), "list"):
            return sorted(
                _entry(each["Key"][skip:], each["Size"], each["ETag"], each["LastModified"])
                for page in pages
                for each in page.get("Contents", ())
                if not each["Key"].endswith("/")  # Consoles mark folders with empty objects.
            )

    def stat(self, key: str) -> Entry | None:
        try:
            with explained(self.uri(key), "read"):
                head = self._client.head_object(**self._object(key))
        except MissingError:
            return None
        return _entry(key, head["ContentLength"], head["ETag"], head["LastModified"])

    def read(self, key: str) -> bytes:
        return _retried(lambda: b"".join(self._chunks(key)))

    def fetch(self, entry: Entry, into: Path) -> Path:
        path = into / self._checked(entry.key)

        def download() -> None:
            with explained(self.uri(entry.key), f"download to {into}"):
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    file.writelines(self._content(entry))

        _retried(download)
        return path

    def delete(self, keys: Iterable[str]) -> None:
        names = [self._prefix + self._checked(key) for key in keys]
        for start in range(0, len(names), 1000):
            batch = names[start : start + 1000]
            with explained(self.uri(), "delete"):
                answer = self._client.delete_objects(
                    Bucket=self._bucket,
                    Delete={"Objects": [{"Key": name} for name in batch], "Quiet": True},
                )
            for error in answer.get("Errors", ()):
                uri = f"s3://{self._bucket}/{error['Key']}"
                raise StorageError(f"{uri}: cannot delete: S3 answered {error['Code']}")

    def sweep(self) -> None:
        """A recent upload may be a living run's. It is aborted when its key is next written."""
        cutoff = time.time() - _ABANDONED_SECONDS
        self._abort_uploads(self._prefix, lambda each: each["Initiated"].timestamp() < cutoff)

    def arrow(self) -> tuple[Any, str]:
        from pyarrow.fs import S3FileSystem

        endpoint = self._client.meta.endpoint_url
        options: dict[str, Any] = {"region": self._client.meta.region_name}
        with explained(self.uri(), "read"):
            if endpoint.endswith(".amazonaws.com") and ".vpce." not in endpoint:
                # boto3 follows a bucket to its region, and pyarrow does not.
                options["region"] = self._client.head_bucket(Bucket=self._bucket)["BucketRegion"]
            else:
                options["endpoint_override"] = endpoint
            if credentials := self._session.get_credentials():
                access, secret, token = credentials.get_frozen_credentials()[:3]
                options.update(access_key=access, secret_key=secret, session_token=token)
        if certificates := os.environ.get("AWS_CA_BUNDLE"):
            options["tls_ca_file_path"] = certificates
        return S3FileSystem(**options), self.uri().removeprefix("s3://")

    def _put(self, key: str, data: bytes | Path, expect: Expect | str, move: bool) -> Entry:
        size = content_size(data)

        def upload() -> str:
            with explained(self.uri(key), "write"):
                if isinstance(data, Path) and size > PART_BYTES:
                    return self._upload_parts(key, data, size, expect)
                # Bytes go out with the headers, where a file would wait for "100 Continue".
                body = data if isinstance(data, bytes) else data.read_bytes()
                request = self._object(key) | _condition(expect)
                return self._client.put_object(Body=body, **request)["ETag"]

        try:
            etag = _retried(upload)
        except MissingError:  # How AWS answers If-Match on a key that has been deleted.
            raise self._conflict(key) from None
        return Entry(key, size, _token(etag, size), time.time())

    def _upload_parts(self, key: str, path: Path, size: int, expect: Expect | str) -> str:
        target = self._object(key)
        checked = self._client.meta.config.request_checksum_calculation == "when_supported"  # type: ignore[attr-defined]
        checksum: dict[str, Any] = {"ChecksumAlgorithm": "CRC32"} if checked else {}
        upload_id = self._client.create_multipart_upload(**target, **checksum)["UploadId"]
        upload: dict[str, Any] = target | {"UploadId": upload_id}
        step = max(PART_BYTES, -(-size // _MAX_PARTS))

        def send(number: int, start: int) -> "CompletedPartTypeDef":
            body: Any = OSUtils().open_file_chunk_reader(str(path), start, step, [])
            with body:
                sent = self._client.upload_part(PartNumber=number, Body=body, **upload, **checksum)
            part: CompletedPartTypeDef = {"PartNumber": number, "ETag": sent["ETag"]}
            if "ChecksumCRC32" in sent:
                part["ChecksumCRC32"] = sent["ChecksumCRC32"]
            return part

        try:
            with ThreadPoolExecutor(_UPLOAD_THREADS) as pool:
                parts = list(pool.map(send, count(1), range(0, size, step)))
            # Some servers ignore the condition on a multipart upload.
            if isinstance(expect, str) or expect is ABSENT:
                there = self.stat(key)
                if expect != (there.token if there else ABSENT):
                    raise self._conflict(key)
            done = self._client.complete_multipart_upload(
                MultipartUpload={"Parts": parts}, **upload, **_condition(expect)
            )
        except BaseException:
            with suppress(GraphwrightError), explained(self.uri(key), "write"):
                self._client.abort_multipart_upload(**upload)
            raise
        # The others belong to killed runs, or to runs whose condition can no longer hold.
        self._abort_uploads(target["Key"], lambda each: each["Key"] == target["Key"])
        return done["ETag"]

    def _abort_uploads(self, prefix: str, is_abandoned: Callable[[Any], bool]) -> None:
        """As far as permissions allow, since no result depends on it."""
        with suppress(GraphwrightError), explained(self.uri(), "write"):
            found = self._client.list_multipart_uploads(Bucket=self._bucket, Prefix=prefix)
            for each in filter(is_abandoned, found.get("Uploads", ())):
                self._client.abort_multipart_upload(
                    Bucket=self._bucket, Key=each["Key"], UploadId=each["UploadId"]
                )

    def _content(self, entry: Entry) -> Iterator[bytes]:
        try:
            yield from self._chunks(entry.key, **_condition(entry.token))
        except MissingError:
            raise self._conflict(entry.key) from None

    def _chunks(self, key: str, **condition: Any) -> Iterator[bytes]:
        with explained(self.uri(key), "read"):
            answer = self._client.get_object(**self._object(key), **condition)
            with closing(answer["Body"]) as body:
                yield from body.iter_chunks(CHUNK_BYTES)

    def _object(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + self._checked(key)}


def _retried(request: Callable[[], Answer]) -> Answer:
    """botocore retries neither a 409 nor a connection that drops in the middle of a body."""
    for pause in _PAUSES_SECONDS:
        try:
            return request()
        except ConflictError:
            raise
        except TransientError:
            time.sleep(pause)
    return request()


def _condition(expect: Expect | str) -> dict[str, Any]:
    if isinstance(expect, str):
        return {"IfMatch": f'"{expect.partition(":")[2]}"'}
    return {"IfNoneMatch": "*"} if expect is ABSENT else {}


def _token(etag: str, size: int) -> str:
    return f"{size}:" + etag.strip('"')


def _entry(key: str, size: int, etag: str, modified: Any) -> Entry:
    return Entry(key, size, _token(etag, size), modified.timestamp())
