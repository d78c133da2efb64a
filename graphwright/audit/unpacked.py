"""Replays a result whose source is a Keras file or an archive, by unpacking it again."""

from collections.abc import Sequence
from pathlib import Path

from graphwright.errors import GraphwrightError, ModelError
from graphwright.formats.archive import unpack
from graphwright.formats.files import ModelFiles, hash_files
from graphwright.formats.origin import ARCHIVE, KERAS, by_member, recorded_export
from graphwright.formats.registry import find_models
from graphwright.formats.replay import replay, replayed_hashes
from graphwright.graph.blob import Blob
from graphwright.graph.change import Change
from graphwright.storage.scratch import scratch_folder


class OtherExportError(GraphwrightError):
    """Other versions of Keras and TensorFlow give a graph that the rows do not describe."""


def replay_any(source: ModelFiles, changes: Sequence[Change], output: ModelFiles) -> str:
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
        raise OtherExportError(f"{exporter} exported it, and this is {keras.exporter}")
    raise ModelError("Keras's export of the source is not the one that was recorded")


def _replay_archive(source: Path, changes: Sequence[Change], output: Path) -> str:
    """Compares the members, since another zlib may compress the same ones to other bytes."""
    with scratch_folder() as scratch:
        before, after = unpack(source, scratch / "source"), unpack(output, scratch / "output")
        expected, found = _hashes(before.files), _hashes(after.files)
        models, rewritten = (
            {each.model: each for each in find_models(side.files).models}
            for side in (before, after)
        )
        for name, rows in by_member(changes):
            if name not in models or name not in rewritten:
                raise ModelError(f"the source or the output has no model {name!r}")
            ours = models[name].local_files(before.files)
            theirs = rewritten[name].local_files(after.files)
            hashes = replayed_hashes(ours, rows, theirs, with_shared=True)
            models[name].replace_files(expected, hashes)
    if differing := sorted({key for key, _ in expected.items() ^ found.items()}):
        raise ModelError(f"replaying them gives another {differing[0]!r} than the archive holds")
    return Blob.of_file(output).sha256()


def _hashes(files: dict[str, Path]) -> dict[str, str]:
    return {key: Blob.of_file(path).sha256() for key, path in files.items()}
