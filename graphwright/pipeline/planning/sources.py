"""A model's files in a store: finding them from one location, and noticing a change."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from graphwright.errors import ConfigError
from graphwright.formats.container import Container, Host
from graphwright.formats.listing import Paths
from graphwright.formats.mlflow import MLflow
from graphwright.formats.native import META_SUFFIX, SAVED_MODEL_NAMES, SavedModel
from graphwright.formats.registry import HOSTS, file_container, find_models
from graphwright.storage.locations import absolute, open_store, split
from graphwright.storage.store import Entry, MissingError, Store, is_safe_key


class NoModelError(MissingError, ConfigError):
    """A location that the user named holds no model."""


@dataclass(frozen=True, slots=True)
class ListedModel:
    """A model as listed, with an entry for each of its container's files and for its `samples`.

    `withheld` are paths that are no part of it, whatever the names around them suggest.
    """

    container: Container
    entries: tuple[Entry, ...]
    samples: str | None = None
    withheld: frozenset[str] = frozenset()

    @classmethod
    def among(cls, listed: Mapping[str, Entry], container: Container) -> Self:
        for key in container.files:
            if not is_safe_key(key):
                container = replace(
                    container, problem=f"the key {key!r} has an empty, '.' or '..' part"
                )
        return cls(container, tuple(listed[key] for key in container.files))

    @property
    def model(self) -> str:
        return self.container.model

    @property
    def problem(self) -> str | None:
        return self.container.problem

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.entries if entry.key != self.samples)

    @property
    def identity(self) -> list[tuple[str, str]]:
        return sorted((entry.key, entry.token) for entry in self.entries)

    def keeping(self, container: Container) -> Self:
        """The same listing, for a container with fewer files."""
        keys = {*container.files, self.samples}
        entries = tuple(entry for entry in self.entries if entry.key in keys)
        return replace(self, container=container, entries=entries)

    def without(self, paths: Iterable[str]) -> Self:
        withheld, model = self.withheld.union(paths), self.container
        side, shared, carried = (
            tuple(key for key in keys if key not in withheld)
            for keys in (model.side, model.shared, model.carried)
        )
        fewer = self.keeping(replace(model, side=side, shared=shared, carried=carried))
        return replace(fewer, withheld=withheld)

    def using(self, samples: Entry | None) -> Self:
        """The same model with other samples, or with none."""
        files = tuple(entry for entry in self.entries if entry.key != self.samples)
        if samples is None:
            return replace(self, entries=files, samples=None)
        return replace(self, entries=(*files, samples), samples=samples.key)

    def listed_again(self, store: Store) -> "ListedModel | None":
        """None if it has gone."""
        now, samples = relist(store, self.container), self.samples
        return now and now.without(self.withheld).using(store.stat(samples) if samples else None)


def model_uri(root: str, container: Container) -> str:
    return root if container.model == "." else f"{root.rstrip('/')}/{container.model}"


def locate(location: str) -> tuple[str, ListedModel]:
    """The model at a location, and the root that its keys are relative to."""
    location = absolute(location)
    parent, name = split(location)
    if name and open_store(parent).stat(name):
        if name in SAVED_MODEL_NAMES:
            root, found = _locate(parent, name)
            # Named by its file, it may be no more than a graph in a folder of other things.
            defined = set(found.container.defined_files(Paths(found.container.side)))
            side = tuple(key for key in found.container.side if key in defined)
            return root, found.keeping(replace(found.container, side=side))
        return _locate(location, None)
    for main in SAVED_MODEL_NAMES:
        if open_store(location).stat(main):
            return _locate(location, main)
    if open_store(location).stat(MLflow.marker):
        return location, _only_model(location)
    if name and open_store(parent).stat(name + META_SUFFIX):
        raise NoModelError(f"{location}: no such file; did you mean {name}{META_SUFFIX}?")
    if open_store(location).is_folder():
        raise NoModelError(f"{location}: a folder with no saved_model.pb; name one model in it")
    raise NoModelError(f"{location}: no such file or SavedModel")


def _only_model(folder: str) -> ListedModel:
    """The model that an MLflow folder is loaded by."""
    listed = {entry.key: entry for entry in open_store(folder).list()}
    models = find_models(listed).models or find_models(listed, formats=["keras"]).models
    if not models:
        raise NoModelError(f"{folder}: this MLflow model holds no TensorFlow graph")
    if len(models) > 1:
        names = " and ".join(each.model for each in models[:2])
        raise NoModelError(f"{folder} holds {names}; name one, or publish it as a repository")
    return ListedModel.among(listed, models[0])


def host_around(location: str) -> tuple[str, str, Host] | None:
    """If the place of a model suggests a host: its folder, the model's path there, and the host."""
    parent, name = split(location)
    root, folder = split(parent)
    model = f"{folder}/{name}"
    kinds = (kind for kind in HOSTS if not kind.takes_everything)
    hosts = (kind("") for kind in kinds if name and "" in kind.folders_for(model))
    return next(((root, model, host) for host in hosts), None)


def _locate(location: str, main: str | None) -> tuple[str, ListedModel]:
    """`main` is the graph file's name if the location is a SavedModel's folder."""
    root, model = (location, "") if main else split(location)
    host = None
    if (around := host_around(location)) and open_store(around[0]).stat(around[2].marker):
        root, model, host = around
    container = SavedModel.at(model and f"{model}/", main) if main else file_container(model)
    found = relist(open_store(root), replace(container, host=host))
    if found is None:
        raise NoModelError(f"{location}: no such file or SavedModel")
    return root, found


def relist(store: Store, container: Container) -> ListedModel | None:
    """A model as it is now, from listings of just its own surroundings. None if it has gone."""
    prefixes = [
        container.surroundings(),
        *(container.host.surroundings(container) if container.host else ()),
    ]
    entries = (entry for text, deep in prefixes for entry in store.list(text, recursive=deep))
    listed = {entry.key: entry for entry in entries}
    for found in find_models(listed, container.main.__eq__, [container.opt_in]).models:
        if found.model == container.model:
            others = (key for key in container.carried if key not in found.carried)
            carried = {entry.key: entry for entry in filter(None, map(store.stat, others))}
            found = replace(found, carried=(*found.carried, *carried))
            return ListedModel.among(listed | carried, found)
    # A file that a repository would not count as a model can still be named as one.
    if container.main in listed and not container.is_folder:
        return ListedModel.among(listed, type(container)(container.main))
    return None


def is_unchanged(store: Store, found: ListedModel) -> bool:
    """Whether the model is still as listed, with no variables or assets added to its folder."""
    now = found.listed_again(store) if found.container.is_folder else None
    if now is None:
        entries = filter(None, (store.stat(entry.key) for entry in found.entries))
        return found.identity == sorted((entry.key, entry.token) for entry in entries)
    defined = now.container.defined_files(Paths(now.container.files))
    return set(found.identity) <= set(now.identity) and set(defined) <= set(found.container.files)
