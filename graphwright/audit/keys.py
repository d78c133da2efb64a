"""Where each thing lives under the audit location.

results/date=<day>/<commit digest>-<result_id>.parquet    no digest unless published
changes/date=<day>/<result_id>.parquet
<table>/date=<day>/z-merged-<generation>.parquet          what compaction leaves
commits/<repository>/<model>/<generation>-<state>
attempts/, kept/, alerts/ <repository>/<model>/...        see the modules of those names
damaged/<key>.<id>, damaged/lost/<result_id>              what `audit repair` leaves
"""

import hashlib
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import unquote

from graphwright.audit.rows import Result

COMMIT_NAME = re.compile(r"(\d+)-(.+)")

# Sorts after every other name, so a listing that misses a deleted source meets its replacement.
_MERGED = re.compile(r"z-merged-(\d+)\.parquet")

# No escaped name can be either of these.
_NO_REPOSITORY = "%rewrite"
_EMPTY = "%empty"
# Ends each piece but the last of a name that is too long for one folder.
_CONTINUED = "%+"
_NAME_BYTES = 255
_PIECE_CHARACTERS = 60


@dataclass(frozen=True, slots=True)
class Commit:
    """A commit record, as far as a listing shows it."""

    generation: int
    state: str
    key: str


def changes_key(result: Result) -> str:
    return f"{_partition('changes', result)}/{result.result_id}.parquet"


def result_key(result: Result) -> str:
    """Starts with the commit's digest, so that listings alone show which commits have a row."""
    digest = f"{commit_digest(result.commit)}-" if result.commit else ""
    return f"{_partition('results', result)}/{digest}{result.result_id}.parquet"


def lost_key(result_id: str) -> str:
    return f"damaged/lost/{result_id}"


def commit_digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()[:24]


def digest_in(result_name: str) -> str:
    """The commit digest that the name of a results file starts with, if it has one."""
    return result_name.partition("-")[0]


def generation_of(commit: str | None) -> int:
    """The generation in a commit record's key, or 0 for no key."""
    match = COMMIT_NAME.fullmatch(name_of(commit or ""))
    return int(match[1]) if match else 0


def merged_key(partition: str, generation: int) -> str:
    return f"{partition}/z-merged-{generation:08d}.parquet"


def merged_generation(key: str) -> int:
    """A merged file's generation, or 0 for any other file."""
    match = _MERGED.fullmatch(name_of(key))
    return int(match[1]) if match else 0


def name_of(key: str) -> str:
    return key.rpartition("/")[2]


def model_folder(area: str, repository: str | None, model: str | None = None) -> str:
    """The prefix of a repository's records in an area such as `commits`, or of one model's."""
    parts = [area, _NO_REPOSITORY if repository is None else _escape(repository)]
    if model is not None:
        parts += map(_escape, model.split("/"))
    return "/".join(parts) + "/"


def split_record(key: str) -> tuple[str, str]:
    """The model and the file name in a key under `model_folder`."""
    *parts, name = key.replace(f"{_CONTINUED}/", "").split("/")[2:]
    return "/".join("" if part == _EMPTY else unquote(part) for part in parts), name


def repository_of(key: str) -> str:
    """The repository in a key under `model_folder`."""
    name = key.replace(f"{_CONTINUED}/", "").split("/")[1]
    return "" if name == _EMPTY else unquote(name)


def _escape(part: str) -> str:
    if len(_quote(part).encode(errors="surrogateescape")) <= _NAME_BYTES:
        return _quote(part)
    starts = range(0, len(part), _PIECE_CHARACTERS)
    return f"{_CONTINUED}/".join(_quote(part[at : at + _PIECE_CHARACTERS]) for at in starts)


def _quote(part: str) -> str:
    part = part.replace("%", "%25").replace("/", "%2F")
    return f"%2E{part[1:]}" if part.startswith(".") else part or _EMPTY


def day_folder(moment: datetime) -> str:
    return f"date={moment.astimezone(UTC):%Y-%m-%d}"


def _partition(table: str, result: Result) -> str:
    return f"{table}/{day_folder(result.finished_at)}"
