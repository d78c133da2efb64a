"""Locations as users write them: a local path or an `s3://` URI."""

import os
import re
from pathlib import Path

from graphwright.errors import ConfigError
from graphwright.storage.local import LocalStore
from graphwright.storage.store import Store, is_safe_key

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_BUCKET = re.compile(r"[A-Za-z0-9._-]{1,255}")


def _is_s3(location: str) -> bool:
    return location[:5].lower() == "s3://"


def local_path(location: str) -> Path | None:
    """None for a location that only its store can reach."""
    return None if _is_s3(location) else Path(location)


def absolute(location: str, base: Path | None = None) -> str:
    """The one spelling of a location: absolute, with no trailing slash.

    A refusal does not quote the location, which may hold a password.
    """
    if not location.strip() or "\0" in location:
        raise ConfigError("a location must be a local path or an s3:// URI, and not empty")
    if _is_s3(location):
        bucket, _, prefix = location[5:].rstrip("/").partition("/")
        if not _BUCKET.fullmatch(bucket):
            raise ConfigError(
                "an S3 location is s3://BUCKET/PREFIX; credentials and the endpoint come from "
                "the AWS settings"
            )
        if prefix and not is_safe_key(prefix):
            raise ConfigError(f"s3://{bucket}/{prefix} has an empty, '.' or '..' part")
        return f"s3://{bucket}/{prefix}".removesuffix("/")
    if scheme := _SCHEME.match(location):
        raise ConfigError(f"{scheme[0]} is not supported; give a local path or an s3:// URI")
    path = (base or Path()) / os.path.expanduser(location)  # noqa: PTH111
    # After a link to a folder, `..` is that folder's parent, which the text alone cannot tell.
    if ".." in path.parts:
        after = len(path.parts) - path.parts[::-1].index("..")
        path = Path(*path.parts[:after]).resolve().joinpath(*path.parts[after:])
    return str(path.absolute())


def open_store(location: str) -> Store:
    location = absolute(location)
    if not _is_s3(location):
        return LocalStore(Path(location))
    from graphwright.storage.s3 import S3Store

    bucket, _, prefix = location[5:].partition("/")
    return S3Store(bucket, prefix)


def split(uri: str) -> tuple[str, str]:
    """A location's folder and its name there. A bucket or `/` is its own folder, with no name."""
    location = absolute(uri)
    if _is_s3(location) and "/" not in location[5:]:
        return location, ""
    folder, _, name = location.rpartition("/")
    return folder or "/", name


def contains(outer: str, inner: str) -> bool:
    """Whether `inner` is `outer` or lies under it, once links are followed."""
    return _real(inner).startswith(_real(outer))


def key_in(root: str, location: str) -> str | None:
    """A file's key under `root`, or None if it lies elsewhere. The file itself may be a link."""
    folder, name = split(location)
    return _real(folder).removeprefix(_real(root)) + name if contains(root, folder) else None


def _real(location: str) -> str:
    location = absolute(location)
    # Not `real_uri`: opening an S3 store imports boto3, which reading a file of settings need not.
    return (location if _is_s3(location) else os.path.realpath(location)).rstrip("/") + "/"
