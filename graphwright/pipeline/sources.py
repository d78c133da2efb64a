"""A model's files in a store: finding them from one location, and fetching them."""

import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

from graphwright.errors import ConfigError, ModelError
from graphwright.formats.files import ModelFiles
from graphwright.formats.layout import (
    META_SUFFIX,
    SAVED_MODEL_NAMES,
    TRITON_CONFIG,
    TRITON_DATA_FOLDERS,
    Layout,
    Paths,
    defined_files,
    find_models,
    folder_of,
    name_of,
    saved_model_at,
    triton_folder,
)
from graphwright.storage.locations import absolute, is_s3, open_store, split
from graphwright.storage.store import Entry, MissingError, Store, is_safe_key

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_TRANSFERS_AT_ONCE = 4


class NoModelError(MissingError, ConfigError):
    """A location that the user named holds no model."""


@dataclass(frozen=True, slots=True)
class Found:
    """A model as listed, with an entry for each of its layout's files."""

    layout: Layout
    entries: tuple[Entry, ...]

    @classmethod
    def among(cls, listed: Mapping[str, Entry], layout: Layout) -> Self:
        for key in layout.files:
            if not is_safe_key(key):
                layout = replace(layout, problem=f"the key {key!r} has an empty, '.' or '..' part")
        return cls(layout, tuple(listed[key] for key in layout.files))

    @property
    def model(self) -> str:
        return self.layout.model

    @property
    def problem(self) -> str | None:
        return self.layout.problem

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.entries)

    @property
    def identity(self) -> list[tuple[str, str]]:
        return sorted((entry.key, entry.token) for entry in self.entries)

    def keeping(self, layout: Layout) -> Self:
        """The same listing, for a layout with fewer files."""
        return self.among({entry.key: entry for entry in self.entries}, layout)


def model_uri(root: str, layout: Layout) -> str:
    return root if layout.model == "." else f"{root.rstrip('/')}/{layout.model}"


def transfer_each(transfer: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer]:
    """`map`, with a few requests in flight."""
    if len(items) < 2:
        return list(map(transfer, items))
    with ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as pool:
        return list(pool.map(transfer, items))


def fetch(store: Store, found: Found, into: Path) -> ModelFiles:
    """The files as listed. Raises ConflictError if one has changed since."""
    if found.problem:
        raise ModelError(found.problem)
    main, *others = transfer_each(lambda entry: store.fetch(entry, into), found.entries)
    folder = "/" + folder_of(found.layout.main)
    names = (posixpath.relpath(f"/{key}", folder) for key in found.layout.files[1:])
    return ModelFiles(main, name_of(found.layout.main), dict(zip(names, others, strict=True)))


def fetch_model(location: str, into: Path) -> ModelFiles:
    """The model at a path or URI: a graph file, a `.meta` file or a SavedModel's folder.

    Local files are read where they are. Raises NoModelError if no model is there.
    """
    root, found = locate(location)
    if found.problem:
        raise ModelError(f"{location}: {found.problem}")
    return fetch(open_store(root), found, into)


def locate(location: str) -> tuple[str, Found]:
    """The model at a location, and the root that its keys are relative to."""
    location = absolute(location)
    parent, name = split(location)
    if name and open_store(parent).stat(name):
        if name in SAVED_MODEL_NAMES:
            root, found = _locate(parent, name)
            # Named by its file, it may be no more than a graph in a folder of other things.
            defined = set(defined_files(found.layout, Paths(found.layout.side)))
            side = tuple(key for key in found.layout.side if key in defined)
            return root, found.keeping(replace(found.layout, side=side))
        return _locate(location, None)
    for main in SAVED_MODEL_NAMES:
        if open_store(location).stat(main):
            return _locate(location, main)
    if name and open_store(parent).stat(name + META_SUFFIX):
        raise NoModelError(f"{location}: no such file; did you mean {name}{META_SUFFIX}?")
    if not is_s3(location) and Path(location).is_dir():
        raise NoModelError(f"{location}: a folder with no saved_model.pb; name one model in it")
    raise NoModelError(f"{location}: no such file or SavedModel")


def triton_root(location: str) -> tuple[str, str] | None:
    """If a model lies in a folder named like a version, the folder above, and its path there."""
    parent, name = split(location)
    root, version = split(parent)
    model = f"{version}/{name}"
    return (root, model) if name and triton_folder(model) == "" else None


def _locate(location: str, main: str | None) -> tuple[str, Found]:
    """`main` is the graph file's name if the location is a SavedModel's folder."""
    triton = triton_root(location)
    if triton and not open_store(triton[0]).stat(TRITON_CONFIG):
        triton = None
    root, model = triton or ((location, "") if main else split(location))
    layout = saved_model_at(model and f"{model}/", main) if main else Layout(model, model)
    found = relist(open_store(root), replace(layout, triton="" if triton else None))
    if found is None:
        raise NoModelError(f"{location}: no such file or SavedModel")
    return root, found


def relist(store: Store, layout: Layout) -> Found | None:
    """A model as it is now, from listings of just its own surroundings. None if it has gone."""
    listed = {entry.key: entry for entry in _surroundings(store, layout)}
    for found in find_models(listed, layout.main.__eq__).models:
        if found.model == layout.model:
            return Found.among(listed, found)
    # A file that a repository would not count as a model can still be named as one.
    if layout.main in listed and not layout.is_folder:
        return Found.among(listed, Layout(layout.main, layout.main))
    return None


def _surroundings(store: Store, layout: Layout) -> Iterable[Entry]:
    if layout.is_folder:
        yield from store.list(folder_of(layout.main))
    else:
        yield from store.list(layout.main.removesuffix(META_SUFFIX), recursive=False)
    if layout.triton is not None:
        yield from store.list(layout.triton, recursive=False)
        for folder in TRITON_DATA_FOLDERS:
            yield from store.list(layout.triton + folder)


def is_unchanged(store: Store, found: Found) -> bool:
    """Whether the model is still as listed, with no variables or assets added to its folder."""
    now = relist(store, found.layout) if found.layout.is_folder else None
    if now is None:
        entries = filter(None, (store.stat(entry.key) for entry in found.entries))
        return found.identity == sorted((entry.key, entry.token) for entry in entries)
    defined = defined_files(now.layout, Paths(now.layout.files))
    return set(found.identity) <= set(now.identity) and set(defined) <= set(found.layout.files)
