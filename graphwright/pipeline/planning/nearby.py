"""Lists just the part of a source that decides what a few paths are, however large the rest is."""

import re
from collections.abc import Collection

from graphwright.config.pipeline import Repository
from graphwright.formats.container import Prefix
from graphwright.formats.files import OUTPUT_ARRAYS_SUFFIX
from graphwright.formats.listing import folder_of, folders_around, name_of
from graphwright.formats.native import SAVED_MODEL_FOLDERS, SAVED_MODEL_NAMES
from graphwright.formats.registry import HOSTS, file_container
from graphwright.storage.locations import open_store
from graphwright.storage.store import Entry, in_parallel, is_safe_key

# For more paths than this, one listing of everything is likely to take fewer requests.
MOST_PATHS = 64
# A folder with one of these files is a model, or a host of models.
MARKERS = (*SAVED_MODEL_NAMES, *(host.marker for host in HOSTS))

_SHARD = re.compile(r"\.data-\d+-of-\d+$")
_STEP = re.compile(r"(.*-)\d+(\.meta|\.index)?", re.DOTALL)


def list_near(repository: Repository, paths: Collection[str]) -> list[Entry]:
    """Enough for `discover` to find the models at these keys or names as a full listing would.

    Which models a carried file or samples go with depends on the whole tree.
    """
    store = open_store(repository.source)
    is_linked = repository.carry or repository.samples
    if is_linked or len(paths) > MOST_PATHS or not all(map(is_safe_key, paths)):
        return store.list()
    folders = {folder for path in paths for folder in folders_around(path)}
    probes = in_parallel(store.stat, [folder + name for folder in folders for name in MARKERS])
    marked = {folder_of(entry.key) for entry in probes if entry}
    # A SavedModel's graph file may be the last to arrive.
    marked |= {folder_of(f[:-1]) for f in folders if f"{name_of(f[:-1])}/" in SAVED_MODEL_FOLDERS}
    if "" in marked:
        return store.list()

    stems, prefixes = set(), set()
    for path in paths:
        if around := [folder for folder in folders_around(path) if folder in marked]:
            stems.add(around[-1].removesuffix("/"))
            continue
        file = _SHARD.sub(".meta", path.removesuffix(OUTPUT_ARRAYS_SUFFIX))
        stems |= {path, file_container(file).stem}
        if series := _STEP.fullmatch(file):
            prefixes.add(Prefix(series[1], recursive=False))
    listings = in_parallel(store.list_named, stems)
    listings += (store.list(text, recursive=deep) for text, deep in prefixes)
    return sorted({entry for entries in listings for entry in entries})
