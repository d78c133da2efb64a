"""Which way each kind of container takes from its local files to its output's."""

from collections.abc import Callable, Sequence
from pathlib import Path

from graphwright.audit.rows import Candidate
from graphwright.config.recipe import Recipe
from graphwright.formats.archive import Archive
from graphwright.formats.container import Container
from graphwright.formats.files import ModelFiles
from graphwright.formats.keras_file import KerasFile
from graphwright.pipeline.transforming.from_archive import transform_archive
from graphwright.pipeline.transforming.transform import Live, Transformed, transform
from graphwright.pipeline.transforming.warnings import growth_warnings


def transform_container(
    source: Container,
    files: ModelFiles,
    recipe: Recipe,
    output_name: str,
    into: Path,
    last_outputs: Sequence[str] = (),
    fetch_live: Callable[[], ModelFiles] | None = None,
    is_forced: bool = False,
    last_candidates: Sequence[Candidate] = (),
) -> Transformed:
    live = Live(last_outputs, fetch_live, is_forced, last_candidates)
    if isinstance(source, KerasFile):
        # Imported here, because it brings in all that runs graphs, which most models never need.
        from graphwright.pipeline.transforming.from_keras import transform_keras

        made = transform_keras(files, recipe, output_name, into, live)
    elif isinstance(source, Archive):
        made = transform_archive(files, recipe, output_name, into, live)
    else:
        made = transform(files, recipe, output_name, into, live)
    made.changes += growth_warnings(made.bytes_before, made.bytes_after or 0)
    return made
