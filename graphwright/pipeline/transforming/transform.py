"""One model from local files to local files: read, rewrite, write, read back and verify."""

import gc
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path

from graphwright.audit.rows import Candidate, Export, Measurement
from graphwright.config.recipe import Recipe
from graphwright.errors import ModelError
from graphwright.formats.bundle import require_whole
from graphwright.formats.files import ModelFiles, combined_sha256, is_shared, side_path
from graphwright.formats.read import read_model
from graphwright.formats.write import Written, write_model
from graphwright.graph.blob import Blob
from graphwright.graph.change import Change
from graphwright.graph.interface import Claim
from graphwright.graph.model import Model
from graphwright.passes.sequence import InvalidOutputError, Rewritten, apply_rewrites, step
from graphwright.pipeline.transforming.exports import exported_from, make_exports, make_room
from graphwright.pipeline.transforming.scores import (
    OUTPUT,
    SOURCE,
    below_least_accuracy,
    measurements,
    regression,
)
from graphwright.pipeline.transforming.warnings import (
    source_outputs,
    warn_of_initialisers,
    warn_of_lost_outputs,
    warn_of_training,
)
from graphwright.runtime.keras_model import KerasExport
from graphwright.runtime.progress import stage
from graphwright.runtime.sandbox import warm_up
from graphwright.storage.locations import open_store, split
from graphwright.storage.scratch import scratch_folder
from graphwright.verify.check import Verifier
from graphwright.verify.verdict import VERIFIED, Verdict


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
    candidates: list[Candidate] = field(default_factory=list)


@dataclass(frozen=True)
class Live:
    """The output that a new one would replace, and whether the user says to replace it anyway.

    `source_outputs` and `candidates` are its result's. `fetch` gets its graph's files.
    """

    source_outputs: Sequence[str] = ()
    fetch: Callable[[], ModelFiles] | None = None
    is_forced: bool = False
    candidates: Sequence[Candidate] = ()


def transform(
    files: ModelFiles,
    recipe: Recipe,
    output_name: str,
    into: Path,
    live: Live,
    keras: KerasExport | None = None,
) -> Transformed:
    """Write the output under `into`. Raises ModelError where there can be none.

    If the files are a Keras model's export, they are also compared with that model.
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
            rewritten = rewrite(source, recipe)
            if recipe.verify.mode != "off" and any(map(_alters_a_computation, rewritten.changes)):
                warm_up()
            make_room(rewritten, recipe, output_name)
            outcome.source_outputs = source_outputs(source)
            warn_of_lost_outputs(rewritten, outcome.source_outputs, live.source_outputs)
            warn_of_training(rewritten)
            warn_of_initialisers(rewritten)
            outcome.changes = rewritten.changes
            side_hashes.result()
            outcome.files, output = _written(rewritten, output_name, into)
            hashes = {path: file.sha256 for path, file in outcome.files.items()}
            outcome.output_sha256, outcome.nodes_after = (
                combined_sha256(hashes),
                output.node_count(),
            )
            sizes = (file.size for path, file in outcome.files.items() if not is_shared(path))
            outcome.bytes_after = sum(sizes)
            with local_samples(recipe.verify.samples) as samples, scratch_folder() as scratch:
                verifier = Verifier(source, recipe.verify, samples)
                exact = _exact_part(source, recipe, rewritten, output_name, scratch)
                with stage("verify"):
                    verdict = _verified(verifier, output, rewritten, exact, keras)
                    verdict = _gated_by_accuracy(verdict, verifier, rewritten, live)
                _record(outcome, verdict, verifier)
                if recipe.export and not verdict.rejection:
                    parent = exported_from(recipe, (output, rewritten.claims), exact)
                    path = outcome.files[output_name].path
                    made = make_exports(
                        verifier, *parent, recipe, rewritten, path, live.is_forced, live.candidates
                    )
                    outcome.exports, outcome.files = made.rows, made.files | outcome.files
                    outcome.measurements += made.measurements
                    outcome.candidates, outcome.rejection = made.candidates, made.rejection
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


def rewrite(source: Model, recipe: Recipe) -> Rewritten:
    return apply_rewrites(
        source, recipe.rewrites, recipe.outputs, recipe.inputs, recipe.format, recipe.signatures
    )


def _written(rewritten: Rewritten, name: str, into: Path) -> tuple[dict[str, Written], Model]:
    """The files, and the model as it is read back from them."""
    written = write_model(rewritten.model, name, into)
    side = {path: file.path for path, file in written.items() if path != name}
    try:
        output = read_model(ModelFiles(written[name].path, name, side), like=rewritten.model)
        require_whole(output, name)
    except ModelError as error:
        raise InvalidOutputError(f"the output cannot be read back: {error}") from None
    return written, output


def _exact_part(
    source: Model, recipe: Recipe, rewritten: Rewritten, name: str, scratch: Path
) -> tuple[Model, list[Claim]] | None:
    """If precision was given up, what the recipe makes without its lossy steps."""
    if not any(claim.intent.is_lossy for claim in rewritten.claims):
        return None
    steps = tuple(each for each in recipe.rewrites if not each.is_lossy)
    exact = rewrite(source, recipe.model_copy(update={"rewrites": steps}))
    return _written(exact, name, scratch / "version" / "model")[1], exact.claims


def _verified(
    verifier: Verifier,
    output: Model,
    rewritten: Rewritten,
    exact: tuple[Model, list[Claim]] | None,
    keras: KerasExport | None,
) -> Verdict:
    """The exact steps are held to the tolerance first, so that no fault hides inside a budget."""
    if exact and (verdict := verifier.verify(*exact, loads=False)).kind == "different":
        detail = f"Before any lossy step: {verdict.detail}"
        return Verdict("different", detail, verdict.max_abs_error, f"different: {detail}")
    verdict = verifier.verify(output, rewritten.claims)
    if keras is None or verdict.kind not in VERIFIED:
        return verdict
    from graphwright.verify.relatives import against_keras

    own = verifier.gated(against_keras(verifier, keras.run))
    if own.kind != "equivalent":
        return replace(own, rejection=verdict.rejection or own.rejection)
    return replace(
        verdict,
        kind="equivalent" if verdict.kind == "identical" else verdict.kind,
        detail=f"Keras and its export: {own.detail} The export and the output: {verdict.detail}",
        max_abs_error=max(verdict.max_abs_error or 0.0, own.max_abs_error or 0.0),
        evidence=own.evidence if verdict.evidence == "static" else verdict.evidence,
    )


def _gated_by_accuracy(
    verdict: Verdict, verifier: Verifier, rewritten: Rewritten, live: Live
) -> Verdict:
    options = verifier.options
    if verdict.rejection or live.is_forced or options.mode == "off":
        return verdict
    rejection = below_least_accuracy(verdict, options)
    if not rejection and live.fetch and verdict.evidence == "labelled":
        from graphwright.verify.relatives import live_accuracy

        try:
            before = live_accuracy(verifier, read_model(live.fetch()))
            rejection = regression(verdict, before, options)
        except ModelError as error:
            with step(context := rewritten.contexts[0], "verify"):
                reason = f"Its accuracy was not compared with the live output's: {error}."
                context.editor.warn(context.graph.main, None, reason)
    return replace(verdict, rejection=rejection)


def _record(outcome: Transformed, verdict: Verdict, verifier: Verifier) -> None:
    outcome.verification, outcome.verification_detail = verdict.kind, verdict.detail
    outcome.max_abs_error, outcome.rejection = verdict.max_abs_error, verdict.rejection
    with stage("measure"):
        costs = verifier.runs.costs() if verifier.runs and verdict.kind in VERIFIED else {}
    for name, size in ((SOURCE, outcome.bytes_before), (OUTPUT, outcome.bytes_after or 0)):
        outcome.measurements += measurements(name, verdict, size, costs.get(name))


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
