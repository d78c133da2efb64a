"""A Keras file's way through the pipeline: export, the usual steps, and a comparison with Keras."""

from pathlib import Path

from graphwright.config.recipe import Recipe
from graphwright.formats.files import ModelFiles, hash_files
from graphwright.formats.origin import export_row
from graphwright.pipeline.transforming.scores import SOURCE, resized
from graphwright.pipeline.transforming.transform import Live, Transformed, transform
from graphwright.runtime.keras_model import keras_export


def transform_keras(
    files: ModelFiles, recipe: Recipe, output_name: str, into: Path, live: Live
) -> Transformed:
    with keras_export(files.main, into.with_name(f"{into.name}.keras")) as keras:
        made = transform(keras.files, recipe, output_name, into, live, keras)
        made.changes.insert(0, export_row(made.source_sha256, keras.exporter))
        made.source_sha256, made.bytes_before = hash_files(files), files.main.stat().st_size
        made.measurements = resized(made.measurements, {SOURCE: made.bytes_before})
    return made
