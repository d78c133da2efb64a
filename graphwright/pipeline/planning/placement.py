"""Where one model's output goes, and what planning saw there."""

import posixpath
from abc import ABC, abstractmethod
from dataclasses import dataclass

from graphwright.audit.keys import Commit
from graphwright.audit.rows import Result
from graphwright.formats.container import Container
from graphwright.formats.listing import folder_of
from graphwright.storage.store import Entry


@dataclass(frozen=True, kw_only=True)
class Placement(ABC):
    """Keys are relative to `destination`. One with no repository replaces whatever is there.

    existing: the files now where the output goes, on which its writes are conditional.
    unclaimed: files nearby that no model's output accounts for. The last output's are removed.
    newer: the graph files of the models that outrank it in its host, the highest first.
    commits: those of the newest generation.
    keeps: whether the output that is replaced is first copied into the audit log.
    """

    repository: str | None
    model: str
    destination: str
    output: Container
    audit: str | None
    existing: tuple[Entry, ...] = ()
    unclaimed: tuple[str, ...] = ()
    newer: tuple[str, ...] = ()
    commits: tuple[Commit, ...] = ()
    keeps: bool = False

    @property
    def generation(self) -> int:
        """The number that the next commit takes."""
        return self.commits[0].generation + 1 if self.commits else 1

    @abstractmethod
    def state(self, destination: dict[str, Entry]) -> str:
        """What a commit vouches for, given the output's files."""

    def require_unchanged_source(self) -> None:  # noqa: B027
        """Raise ConflictError if the output was made from files that have changed since."""


@dataclass(frozen=True)
class PublishedFile:
    """One line of a result's `output_files`, and its key in the destination."""

    key: str
    name: str
    sha256: str


def published_files(result: Result, destination: str) -> list[PublishedFile]:
    """A result's output, with the graph file last. Empty if it went somewhere else."""
    root, uri = destination.rstrip("/") + "/", f"{result.output_uri}/"
    if not uri.startswith(root) or not result.output_files:
        return []
    model, lines = uri.removeprefix(root), [line.split("  ", 1) for line in result.output_files]
    folder = folder_of(model[:-1]) if f"/{model}".endswith(f"/{lines[-1][1]}/") else model
    return [PublishedFile(posixpath.normpath(folder + name), name, sha) for sha, name in lines]
