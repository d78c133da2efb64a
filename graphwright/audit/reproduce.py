"""Holds one published result against its source and its output, as they are now."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from graphwright.audit.rows import Result
from graphwright.errors import GraphwrightError, ModelError
from graphwright.formats.archive import unpack
from graphwright.formats.files import ModelFiles, combined_sha256, hash_files, is_shared
from graphwright.formats.origin import ARCHIVE, KERAS, by_member, recorded_export
from graphwright.formats.registry import find_models
from graphwright.formats.replay import replay, replayed_hashes
from graphwright.graph.blob import Blob
from graphwright.graph.change import Change
from graphwright.storage.locations import open_store, split
from graphwright.storage.scratch import scratch_folder
from graphwright.storage.store import MissingError

Conclusion = Literal["replayed", "not_replayable", "sealed", "fault"]

# Makes the model at a location local, in a folder if it must be downloaded.
Fetch = Callable[[str, Path], ModelFiles]


def reproduce(
    result: Result, changes: Sequence[Change], fetch: Fetch, *, is_current: bool
) -> tuple[Conclusion, str]:
    """Whether the changes turn the source into the output, and a sentence that says so.

    `is_current` is false if the model has since been published somewhere else.
    """
    if result.source_uri is None or result.output_uri is None:
        return "fault", "it is published, and names no source or no output"
    with scratch_folder() as scratch:
        try:
            output = _fetch(fetch, result.output_uri, scratch / "output")
            if output is None and not is_current:
                return "not_replayable", "a later result has replaced its output"
            if output and (fault := _export_fault(result, scratch / "exports")):
                return "fault", fault
            if output:
                exported = {name for each in result.exports for name in each["files"]}
                output = replace(
                    output, side={k: v for k, v in output.side.items() if k not in exported}
                )
            if output and (difference := _output_difference(result, _hashes(output))):
                return "fault", f"its output was changed: {difference}"
            source = _fetch(fetch, result.source_uri, scratch / "source")
            return _replay(result, changes, source, output)
        except (GraphwrightError, OSError) as error:
            return "fault", f"it cannot be checked: {error}"


def _export_fault(result: Result, into: Path) -> str | None:
    """No row describes a conversion, so an export is held to its recorded checksums alone."""
    recorded = {line[66:]: line[:64] for line in result.output_files}
    for export in result.exports:
        for name in export["files"] if export["uri"] else ():
            store = open_store(split(export["uri"] or "")[0])
            which = f"its {export['name']} export {store.uri(name)}"
            if (entry := store.stat(name)) is None:
                return f"{which} is missing"
            if (found := Blob.of_file(store.fetch(entry, into)).sha256()) != recorded.get(name):
                return f"{which} was changed: it now has SHA-256 {found}"
    return None


def _fetch(fetch: Fetch, uri: str, into: Path) -> ModelFiles | None:
    into.mkdir()
    try:
        return fetch(uri, into)
    except (MissingError, ModelError):
        return None


def _replay(
    result: Result, changes: Sequence[Change], source: ModelFiles | None, output: ModelFiles | None
) -> tuple[Conclusion, str]:
    # The source comes first, since a model that is retired loses its output too.
    if source is None:
        return "not_replayable", f"its source has gone from {result.source_uri}"
    if combined_sha256(_hashes(source)) != result.source_sha256:
        return "not_replayable", f"its source {result.source_uri} has been replaced"
    if output is None:
        return "fault", f"its output {result.output_uri} is missing or incomplete"
    try:
        replayed = _replay_any(source, changes, output)
    except _OtherExporterError as error:
        return "not_replayable", str(error)
    except ModelError as error:
        return "fault", f"its changes do not replay: {error}"
    if replayed != result.output_sha256:
        return "fault", f"its changes give SHA-256 {replayed}, and not its output's"
    return "replayed", f"its changes give SHA-256 {replayed}"


def _hashes(files: ModelFiles) -> dict[str, str]:
    paths = {**files.side, files.name: files.main}
    return {
        name: Blob.of_file(path).sha256() for name, path in paths.items() if not is_shared(name)
    }


def _output_difference(result: Result, hashes: dict[str, str]) -> str | None:
    found = combined_sha256(hashes)
    if found == result.output_sha256:
        return None
    recorded = {line[66:]: line[:64] for line in result.output_files if not is_shared(line[66:])}
    for name in (name for each in result.exports for name in each["files"]):
        recorded.pop(name, None)
    names = sorted({name for name, _ in recorded.items() ^ hashes.items()})
    which = f" (see {', '.join(names)})" if recorded and len(hashes | recorded) > 1 else ""
    return f"{result.output_uri} now has SHA-256 {found}{which}"


class _OtherExporterError(GraphwrightError):
    """Other versions of Keras and TensorFlow give a graph that the rows do not describe."""


def _replay_any(source: ModelFiles, changes: Sequence[Change], output: ModelFiles) -> str:
    """As `replay`, whatever the container."""
    origin = changes[0].rewrite if changes and changes[0].patch is None else None
    if origin == KERAS:
        return _replay_keras(source, changes, output)
    if origin == ARCHIVE:
        return _replay_archive(source.main, changes, output.main)
    if not (changes or source.side):  # Such as an archive that is published as it is.
        return hash_files(source)
    return replay(source, changes, output)


def _replay_keras(source: ModelFiles, changes: Sequence[Change], output: ModelFiles) -> str:
    from graphwright.runtime.keras_model import keras_export

    sha256, exporter = recorded_export(changes[0])
    with scratch_folder() as scratch, keras_export(source.main, scratch) as keras:
        if hash_files(keras.files) == sha256:
            return replay(keras.files, changes[1:], output)
    if keras.exporter != exporter:
        raise _OtherExporterError(f"{exporter} exported it, and this is {keras.exporter}")
    raise ModelError("Keras's export of the source is not the one that was recorded")


def _replay_archive(source: Path, changes: Sequence[Change], output: Path) -> str:
    """Compares the members, since another zlib may compress the same ones to other bytes."""
    with scratch_folder() as scratch:
        before, after = unpack(source, scratch / "source"), unpack(output, scratch / "output")
        expected, found = _member_hashes(before.files), _member_hashes(after.files)
        models, rewritten = (
            {each.model: each for each in find_models(side.files).models}
            for side in (before, after)
        )
        for name, rows in by_member(changes):
            if name not in models or name not in rewritten:
                raise ModelError(f"the source or the output has no model {name!r}")
            member = models[name].local_files(before.files)
            published = rewritten[name].local_files(after.files)
            hashes = replayed_hashes(member, rows, published, with_shared=True)
            models[name].replace_files(expected, hashes)
    if differing := sorted({key for key, _ in expected.items() ^ found.items()}):
        raise ModelError(f"replaying them gives another {differing[0]!r} than the archive holds")
    return Blob.of_file(output).sha256()


def _member_hashes(files: dict[str, Path]) -> dict[str, str]:
    return {key: Blob.of_file(path).sha256() for key, path in files.items()}
