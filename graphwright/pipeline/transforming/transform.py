"""One model from local files to local files: read, rewrite, write, read back and verify."""

import gc
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

from graphwright.audit.rows import Export, Measurement
from graphwright.config.recipe import Recipe
from graphwright.errors import ModelError
from graphwright.formats.bundle import require_whole
from graphwright.formats.files import ModelFiles, combined_sha256, is_shared, side_path
from graphwright.formats.read import read_model
from graphwright.formats.write import Written, write_model
from graphwright.graph.blob import Blob
from graphwright.graph.change import Change
from graphwright.graph.model import Model
from graphwright.passes.sequence import InvalidOutputError, Rewritten, apply_rewrites
from graphwright.pipeline.transforming.exports import export_rejection, make_exports, make_room
from graphwright.pipeline.transforming.warnings import (
    source_outputs,
    warn_of_initialisers,
    warn_of_lost_outputs,
    warn_of_training,
)
from graphwright.runtime.sandbox import warm_up
from graphwright.storage.locations import open_store, split
from graphwright.storage.scratch import scratch_folder
from graphwright.verify.check import verify


@dataclass(kw_only=True)
class Transformed:
    """With a `rejection`, nothing may be published. `files` are in the order to publish in."""

    source_sha256: str
    nodes_before: int
    bytes_before: int
    changes: list[Change]
    files: dict[str, Written] = field(default_factory=dict)
    output_sha256: str | None = None
    nodes_after: int | None = None
    bytes_after: int | None = None
    verification: str | None = None
    verification_detail: str | None = None
    max_abs_error: float | None = None
    rejection: str | None = None
    source_outputs: list[str] | None = None
    exports: list[Export] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)


def transform(
    files: ModelFiles,
    recipe: Recipe,
    output_name: str,
    into: Path,
    last_outputs: Sequence[str] = (),
) -> Transformed:
    """Write the output under `into`. Raises ModelError where there can be none.

    `last_outputs` are the `source_outputs` of the result that is live.
    """
    if _will_need_tensorflow(files, recipe):
        warm_up()
        import_module("graphwright.verify.loading.check")  # Now, while there is time to spare.
    with _no_garbage_collection(), ThreadPoolExecutor(1) as thread:
        source = read_model(files)
        require_whole(source, files.name)
        main = source.original or Blob.of_file(files.main)
        own = {
            side_path(key, files.name): b for key, b in source.files.items() if not is_shared(key)
        }
        # The writer needs the side files' hashes too, and a blob remembers its own.
        side_hashes = thread.submit(lambda: {path: blob.sha256() for path, blob in own.items()})
        main_hash = thread.submit(main.sha256)
        outcome = Transformed(
            source_sha256="",
            nodes_before=source.node_count(),
            bytes_before=main.size + sum(blob.size for blob in own.values()),
            changes=[],
        )
        try:
            rewritten = apply_rewrites(
                source,
                recipe.rewrites,
                recipe.outputs,
                recipe.inputs,
                recipe.format,
                recipe.signatures,
            )
            if recipe.verify.mode != "off" and any(map(_alters_a_computation, rewritten.changes)):
                warm_up()
            make_room(rewritten, recipe, output_name)
            outcome.source_outputs = source_outputs(source)
            warn_of_lost_outputs(rewritten, outcome.source_outputs, last_outputs)
            warn_of_training(rewritten)
            warn_of_initialisers(rewritten)
            outcome.changes = rewritten.changes
            side_hashes.result()
            outcome.files = write_model(rewritten.model, output_name, into)
            _judge(outcome, source, rewritten, recipe, output_name)
        except InvalidOutputError as error:
            outcome.changes = outcome.changes or error.changes
            outcome.verification, outcome.verification_detail = "different", str(error)
            outcome.rejection = str(error)
        hashes = {**side_hashes.result(), files.name: main_hash.result()}
        outcome.source_sha256 = combined_sha256(hashes)
    return outcome


def _will_need_tensorflow(files: ModelFiles, recipe: Recipe) -> bool:
    """A guess. Where the result is `identical`, loading it would only cost time and memory."""
    names = {rewrite.name for rewrite in recipe.rewrites}
    is_tf2 = "fingerprint.pb" in files.side
    return bool(recipe.export or names & {"fold", "freeze_variables"} or (names and is_tf2))


def _alters_a_computation(change: Change) -> bool:
    """Then both graphs will most likely be run."""
    is_other_op = change.op_before != change.op_after
    return change.action == "modified" and (is_other_op or "input" in (change.fields or ()))


def _judge(
    outcome: Transformed, source: Model, rewritten: Rewritten, recipe: Recipe, name: str
) -> None:
    written = outcome.files
    outcome.output_sha256 = combined_sha256({path: file.sha256 for path, file in written.items()})
    outcome.bytes_after = sum(file.size for path, file in written.items() if not is_shared(path))
    side = {path: file.path for path, file in written.items() if path != name}
    try:
        output = read_model(ModelFiles(written[name].path, name, side), like=rewritten.model)
        require_whole(output, name)
    except ModelError as error:
        raise InvalidOutputError(f"the output cannot be read back: {error}") from None
    outcome.nodes_after = output.node_count()
    with local_samples(recipe.verify.samples) as samples:
        verdict = verify(source, output, rewritten.claims, recipe.verify, samples=samples)
        outcome.verification, outcome.verification_detail = verdict.kind, verdict.detail
        outcome.max_abs_error, outcome.rejection = verdict.max_abs_error, verdict.rejection
        if recipe.export and not verdict.rejection:
            main = written[name].path
            outcome.exports, files = make_exports(source, output, rewritten, recipe, main, samples)
            outcome.files = files | written
            outcome.rejection = export_rejection(outcome.exports, recipe)


@contextmanager
def local_samples(location: str | None) -> Iterator[Path | None]:
    if location is None:
        yield None
        return
    folder, name = split(location)
    store = open_store(folder)
    if (entry := store.stat(name)) is None:
        raise ModelError(f"verify: the samples {location} do not exist")
    with scratch_folder() as scratch:
        yield store.fetch(entry, scratch)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """The collector would walk every node again and again, and find next to nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
