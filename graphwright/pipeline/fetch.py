"""Makes a model's files local, exactly as they were listed."""

from pathlib import Path

from graphwright.errors import ModelError
from graphwright.formats.container import Container
from graphwright.formats.files import ModelFiles, shared_name
from graphwright.formats.write import Written
from graphwright.graph.blob import Blob
from graphwright.pipeline.planning.sources import ListedModel, locate
from graphwright.storage.locations import open_store
from graphwright.storage.store import Store, in_parallel


def fetch(store: Store, found: ListedModel, into: Path) -> ModelFiles:
    """The files as listed. Raises ConflictError if one has changed since."""
    if found.problem:
        raise ModelError(found.problem)
    model = found.container
    entries = found.entries[: len(model.files) - len(model.carried)]
    paths = in_parallel(lambda entry: store.fetch(entry, into), entries)
    return model.local_files(dict(zip(model.files, paths, strict=False)))


def fetch_carried(
    store: Store, found: ListedModel, output: Container, into: Path
) -> dict[str, Written]:
    """The files that are copied unread, by their paths from the output's graph file."""
    entries = {entry.key: entry for entry in found.entries}

    def copy(key: str) -> Written:
        path = store.fetch(entries[key], into)
        return Written(path, Blob.of_file(path).sha256(), entries[key].size)

    names = (shared_name(key, output.main) for key in output.carried)
    return dict(zip(names, in_parallel(copy, output.carried), strict=True))


def fetch_model(location: str, into: Path) -> ModelFiles:
    """The model at a path or URI: a graph file, a `.meta` file or a SavedModel's folder.

    Local files are read where they are. Raises NoModelError if no model is there.
    """
    root, found = locate(location)
    if found.problem:
        raise ModelError(f"{location}: {found.problem}")
    return fetch(open_store(root), found, into)
