"""Gets at the graph of a model in any container, for the commands that only look at it."""

from pathlib import Path
from tempfile import mkdtemp

from graphwright.errors import ModelError
from graphwright.formats.files import ModelFiles
from graphwright.formats.registry import file_container
from graphwright.pipeline.fetch import fetch_model


def fetch_graph(location: str, scratch: Path) -> ModelFiles:
    return opened(fetch_model(location, scratch), scratch)


def opened(files: ModelFiles, scratch: Path) -> ModelFiles:
    """A Keras file's export, an archive's one model, or else the same files."""
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        with file_container(files.name).open(files, Path(mkdtemp(dir=scratch))) as container:
            parts = container.parts
    except ModelError as error:
        raise ModelError(f"{files.name}: {error}") from None
    # A SavedModel often has a frozen graph of the same network beside it.
    parts = [each for each in parts if each.member and each.member.is_folder] or parts
    if len(parts) != 1:
        raise ModelError(f"{files.name}: it holds {len(parts)} models; unpack it, and name one")
    return parts[0].files
