"""Puts a verified output in its destination, so that a crash or a race at any step can be mended.

The order matters: the changes, a copy of the output that is replaced, a last look at the source,
the model's own files all together, the commit, and the row of results.
"""

import logging
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from graphwright.audit.kept import KeptFiles
from graphwright.audit.log import AuditLog
from graphwright.audit.rows import Result
from graphwright.audit.schema import DamagedError
from graphwright.errors import GraphwrightError, ModelError, StorageError
from graphwright.formats.files import is_shared
from graphwright.formats.listing import Paths, folder_of
from graphwright.graph.blob import Blob
from graphwright.graph.change import Change
from graphwright.pipeline.planning.outputs import own_files
from graphwright.pipeline.planning.placement import Placement, PublishedFile, published_files
from graphwright.pipeline.planning.sources import model_uri
from graphwright.storage.locations import open_store
from graphwright.storage.scratch import scratch_folder
from graphwright.storage.store import ABSENT, Entry, OverlapError, Replacement, Store, in_parallel

_log = logging.getLogger(__name__)
_VERIFIED = ("identical", "equivalent", "approximate")


class Publication:
    """`files` are local, by path relative to the graph file's folder. Any under `scratch` may be
    moved. With no files, it takes the output away."""

    def __init__(self, place: Placement, files: Mapping[str, Path], scratch: Path):
        self._place = place
        self._scratch = scratch
        self._store = open_store(place.destination)
        self._audit = None if place.audit is None else AuditLog(place.audit)
        self._existing = {entry.key: entry for entry in place.existing}
        self._own: dict[str, Path] = {}
        self._shared: dict[str, Path] = {}
        for name, path in files.items():
            key = posixpath.normpath(folder_of(place.output.main) + name)
            (self._shared if is_shared(name) else self._own)[key] = path
        places = {*own_files(place.output, Paths(self._own)), *place.output.along}
        for key in (self._own | self._shared).keys() - places:
            raise ModelError(f"{key} cannot be part of its output at {place.output.model}")
        for key in self._own.keys() & self._shared.keys():
            raise ModelError(f"{key} is part of its output, so `carry` must not match it")

    @property
    def uri(self) -> str:
        return model_uri(self._place.destination, self._place.output)

    @property
    def live_uri(self) -> str:
        """Where the output in use is, which differs after a change of format."""
        is_here = (each for each in self._previous if self._keys_of(each))
        return next((each.output_uri for each in is_here), None) or self.uri

    def replaces_verified(self) -> bool:
        """Whether the last output was verified, and is still there."""
        there = {*self._existing, *self._place.unclaimed}
        return any(
            result.verification in _VERIFIED and not there.isdisjoint(self._keys_of(result))
            for result in self._previous
        )

    def would_change(self) -> bool:
        """Whether any byte of the destination would differ afterwards."""
        if any(self._stale) or self._own.keys() - self._unchanged.keys():
            return True
        shared = self._shared.items()
        return not all(self._store.holds(key, path) for key, path in shared if self._decides(key))

    def publish(self, result: Result, changes: Sequence[Change], *, force: bool) -> Result | None:
        """The committed result, or None if another run made the same commit first.

        Raises ConflictError if the source or the destination is no longer as planned.
        """
        place = self._place
        if self._audit:
            self._audit.write_changes(result, changes)
            if place.keeps:
                self._keep_previous(self._audit, result)
        place.require_unchanged_source()
        written = self._write_files(result, force)
        if self._audit is None:
            return result
        # Outside a repository nothing is ever up to date, so no two commits are the same.
        state = result.result_id if place.repository is None else place.state(written)
        try:
            committed = self._audit.commit(result, place.generation, state)
        except StorageError as error:
            if place.output.main in self._existing or not self._own:
                raise StorageError(
                    f"{error}; the new output is already in place, and complete"
                ) from error
            with suppress(GraphwrightError):
                self._store.delete([place.output.main, *self._own])
            raise
        if committed:
            try:
                self._audit.write_result(committed)
            except GraphwrightError as error:
                _log.warning("%s; the next run writes that row from its commit", error)
            if place.repository is not None and place.output.main in self._existing:
                self._require_no_rival(self._audit)
        return committed

    def _require_no_rival(self, audit: AuditLog) -> None:
        """A run that found its bytes already there can commit while another replaces them. Then
        nothing says which output is live, so whoever commits second must publish again."""
        place, newest = self._place, []
        with suppress(GraphwrightError):
            newest = audit.commits(place.repository, place.model).get(place.model, [])
        if len(newest) > 1 and newest[0].generation == place.generation:
            raise OverlapError(f"{self.uri}: another run published it at the same time")

    def _write_files(self, result: Result, force: bool) -> dict[str, Entry]:
        """A model needs its shared files to exist, and the last good one needs them unchanged."""
        stale_own, stale_shared = self._stale
        origin = {"result-id": result.result_id, "source-sha256": result.source_sha256}
        metadata = {name: value for name, value in origin.items() if value}
        for key in self._shared:
            if self._store.stat(key) is None:
                self._write_shared(key, metadata)
        entries = self._replace_own(stale_own, metadata, force)
        entries |= {key: self._write_shared(key, metadata) for key in self._shared}
        self._store.delete(stale_shared)
        return entries

    def _replace_own(
        self, stale: list[str], metadata: dict[str, str], force: bool
    ) -> dict[str, Entry]:
        place, main = self._place, self._place.output.main
        is_conditional = place.repository is not None
        # Left alone, a file keeps its token, so overlapping runs arrive at the same commit.
        unchanged = self._unchanged if is_conditional and not force else {}
        files = {key: path for key, path in self._own.items() if key not in unchanged}
        if not (files or stale):
            return dict(unchanged)
        strays = filter(None, (self._store.stat(key) for key in stale if key not in self._existing))
        seen = self._existing | {entry.key: entry for entry in strays} | unchanged
        replacement = Replacement(
            model=place.model if is_conditional else main,
            main=main,
            files=files | ({main: self._own[main]} if files else {}),
            parts=place.output.defined_files(Paths([*self._own, *self._existing])),
            owns_folder=place.output.is_folder,
            remove=stale,
            seen=seen if is_conditional else None,
            scratch=self._scratch,
            metadata=metadata,
        )
        return unchanged | {entry.key: entry for entry in self._store.replace(replacement)}

    def _write_shared(self, key: str, metadata: dict[str, str]) -> Entry:
        """Other versions write these too, so the condition comes from a fresh look."""
        there = self._store.stat(key)
        if there and (not self._decides(key) or self._store.holds(key, self._shared[key])):
            return there
        expect = there.token if there else ABSENT
        return self._store.put(key, self._shared[key], expect=expect, metadata=metadata)

    def _keep_previous(self, audit: AuditLog, result: Result) -> None:
        place = self._place
        kept = KeptFiles(audit.store, place.repository, place.model)

        def keep(file: PublishedFile) -> bool:
            if kept.has(file.sha256):
                return True
            with scratch_folder() as scratch:
                if path := fetch_as_published(self._store, file, scratch):
                    kept.add(file.sha256, path)
                return path is not None

        for previous in self._previous:
            files = published_files(previous, place.destination)
            if not files or previous.output_files == result.output_files:
                continue
            outcomes = dict(zip(files, in_parallel(keep, files), strict=True))
            # Another version may have changed a shared file since.
            if all(is_kept or is_shared(file.name) for file, is_kept in outcomes.items()):
                hashes = (file.sha256 for file, is_kept in outcomes.items() if is_kept)
                kept.record(previous, place.generation - 1, hashes)

    def _decides(self, key: str) -> bool:
        return self._owns_shared or not self._place.output.is_contested(key)

    @cached_property
    def _owns_shared(self) -> bool:
        return not any(map(self._store.stat, self._place.newer))

    @cached_property
    def _unchanged(self) -> dict[str, Entry]:
        keys = self._own.keys() & self._existing.keys()
        entries = in_parallel(lambda key: self._store.holds(key, self._own[key]), keys)
        return {entry.key: entry for entry in entries if entry}

    @cached_property
    def _stale(self) -> tuple[list[str], list[str]]:
        """What the last output had and this one has not: its own, graph files first, and shared."""
        place, own, shared = self._place, self._existing.keys() - self._own.keys(), set[str]()
        if self._owns_shared:
            dropped = (key for key in place.output.along if key not in self._shared)
            shared.update(filter(self._store.stat, dropped))
        for result in self._previous if place.unclaimed else ():
            for file in published_files(result, place.destination):
                if file.key not in place.unclaimed or file.key in self._own | self._shared:
                    continue
                if not is_shared(file.name):
                    own.add(file.key)
                elif self._owns_shared:
                    shared.add(file.key)
        graphs = (".pb", ".pbtxt", ".meta")
        return sorted(own, key=lambda key: (not key.endswith(graphs), key)), sorted(shared)

    @cached_property
    def _previous(self) -> list[Result]:
        return previous_results(self._place)

    def _keys_of(self, result: Result) -> list[str]:
        files = published_files(result, self._place.destination)
        return [file.key for file in files if not is_shared(file.name)]


def previous_results(place: Placement) -> list[Result]:
    """What the model's newest commits hold. A damaged one must not stop a new output."""
    results = []
    for commit in place.commits if place.audit else ():
        try:
            results.append(AuditLog(place.audit or "").read_commit(commit))
        except DamagedError as error:
            _log.warning("%s", error)
    return results


def fetch_as_published(destination: Store, file: PublishedFile, into: Path) -> Path | None:
    """None if the file has gone, or is no longer what was published."""
    if (entry := destination.stat(file.key)) is None:
        return None
    path = destination.fetch(entry, into)
    return path if Blob.of_file(path, keep_open=False).sha256() == file.sha256 else None
