"""A Keras file's way through the pipeline: export, the usual steps, and a comparison with Keras."""

from collections.abc import Sequence
from pathlib import Path

from graphwright.config.recipe import Recipe
from graphwright.formats.files import ModelFiles, hash_files
from graphwright.formats.origin import export_row
from graphwright.formats.read import read_model
from graphwright.graph.interface import entry_points
from graphwright.graph.model import Model
from graphwright.pipeline.transforming.transform import Transformed, local_samples, transform
from graphwright.runtime.keras_model import KerasExport, keras_export
from graphwright.verify.keras_source import compare_with_keras


def transform_keras(
    files: ModelFiles, recipe: Recipe, output_name: str, into: Path, last_outputs: Sequence[str]
) -> Transformed:
    with keras_export(files.main, into.with_name(f"{into.name}.keras")) as keras:
        made = transform(keras.files, recipe, output_name, into, last_outputs)
        made.changes.insert(0, export_row(made.source_sha256, keras.exporter))
        made.source_sha256, made.bytes_before = hash_files(files), files.main.stat().st_size
        if recipe.verify.mode != "off" and made.verification not in ("different", "unverified"):
            _hold_against_keras(made, keras, recipe, output_name)
    return made


def _hold_against_keras(made: Transformed, keras: KerasExport, recipe: Recipe, name: str) -> None:
    """An output that cannot be called as the Keras model is, is held to it through the export."""
    export = read_model(keras.files)
    side = {path: each.path for path, each in made.files.items() if path != name}
    output = read_model(ModelFiles(made.files[name].path, name, side))
    is_direct = made.verification != "approximate" and _keys(output) == _keys(export)
    with local_samples(recipe.verify.samples) as samples:
        verdict = compare_with_keras(output if is_direct else export, keras, recipe.verify, samples)
    if verdict.kind == "equivalent":
        subject = "the output" if is_direct else "the export"
        against_export = f"Against Keras's export: {made.verification_detail}"
        made.verification_detail = f"Keras and {subject}: {verdict.detail} {against_export}"
        made.verification = "equivalent" if made.verification == "identical" else made.verification
        made.max_abs_error = max(made.max_abs_error or 0.0, verdict.max_abs_error or 0.0)
        return
    made.verification, made.verification_detail = verdict.kind, verdict.detail
    made.max_abs_error, made.rejection = verdict.max_abs_error, made.rejection or verdict.rejection
    if verdict.kind == "unverified" and recipe.verify.mode == "required":
        made.rejection = f"unverified, and verification is required: {verdict.detail}"


def _keys(model: Model) -> set[tuple[frozenset[str], frozenset[str]]]:
    signatures = entry_points(model.graphs[0]).values()
    return {(frozenset(each.inputs), frozenset(each.outputs)) for each in signatures}
