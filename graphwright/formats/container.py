"""What planning, fetching and publishing know of a model: which files it has, told by name."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple, Self, TypeVar

from graphwright.formats.files import ModelFiles, shared_name
from graphwright.formats.listing import Listing, Paths, folder_of, name_of

Value = TypeVar("Value")


class Prefix(NamedTuple):
    """One request for a listing."""

    text: str
    recursive: bool


@dataclass(frozen=True, slots=True)
class Container(ABC):
    """One model's files. Each kind of model is a subclass, listed in `formats.registry`.

    main: the file that holds the graph.
    side: its other files.
    shared: the files of its `host`, which a rewrite may have to edit.
    carried: files that are copied to the same place in the destination, unread.
    problem: why the files cannot be a whole model.
    """

    main: str
    side: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()
    carried: tuple[str, ...] = ()
    host: "Host | None" = None
    problem: str | None = None

    label: ClassVar[str]
    is_folder: ClassVar[bool] = False
    # The word in a repository's `formats` without which such files are passed over.
    opt_in: ClassVar[str | None] = None
    # Raised when the same files are opened or packed otherwise, to publish such models again.
    version: ClassVar[int] = 1

    @classmethod
    @abstractmethod
    def find(cls, listing: Listing) -> Iterator[Self]:
        """The models of this kind among the files not yet taken. Their `files` become taken."""

    @property
    def model(self) -> str:
        """The model's path, as globs and the audit log name it."""
        return self.main

    @property
    def stem(self) -> str:
        """The path less its suffix, with which the model's output starts in every format."""
        return posixpath.splitext(self.main)[0]

    @property
    def series(self) -> tuple[str, int] | None:
        """The name and the step of a model that is one of a numbered series."""
        return None

    @property
    def along(self) -> tuple[str, ...]:
        """The files that go along with this model, and perhaps with others too."""
        return (*self.shared, *self.carried)

    @property
    def files(self) -> tuple[str, ...]:
        return (self.main, *self.side, *self.along)

    def is_contested(self, key: str) -> bool:
        """Whether the host's other models may write this file with other content."""
        home = folder_of(self.model)
        has_own_folder = self.host is not None and home != self.host.folder
        return key in self.shared and not (has_own_folder and key.startswith(home))

    def defined_files(self, paths: Paths) -> list[str]:
        """The paths that their names alone make part of a model here, `main` included."""
        return [self.main] if self.main in paths else []

    def surroundings(self) -> Prefix:
        """The listing that shows all the model's own files."""
        return Prefix(self.main, recursive=False)

    def output_format(self, asked: str | None) -> str | None:
        """The format that names its output, given the recipe's. None keeps the name."""
        return asked

    def local_files(self, paths: Mapping[str, Path]) -> ModelFiles:
        """`paths` says where each of its files lies on this machine."""
        side = {key.removeprefix(folder_of(self.main)): paths[key] for key in self.side}
        side |= {shared_name(key, self.main): paths[key] for key in self.shared}
        return ModelFiles(paths[self.main], name_of(self.main), side)

    def replace_files(self, tree: dict[str, Value], new: Mapping[str, Value]) -> None:
        """Put `new`, which is by path from the graph file's folder, in place of its files."""
        for key in self.files:
            tree.pop(key, None)
        for name, value in new.items():
            tree[posixpath.normpath(folder_of(self.main) + name)] = value


@dataclass(frozen=True, slots=True)
class PackedFile(Container):
    """A single file, known by its suffix, that must be opened to get at a graph."""

    suffixes: ClassVar[tuple[str, ...]]

    @classmethod
    def is_named(cls, path: str) -> bool:
        return path.lower().endswith(cls.suffixes)

    @classmethod
    def find(cls, listing: Listing) -> Iterator[Self]:
        return (cls(path) for path in listing.free() if cls.is_named(path))


@dataclass(frozen=True, slots=True)
class Host(ABC):
    """The folder in which a server or a registry keeps models, with files that describe them."""

    folder: str

    marker: ClassVar[str]
    # Whether even files that look like models of other kinds are the host's.
    takes_everything: ClassVar[bool] = False

    @classmethod
    def is_config(cls, path: str, paths: Paths) -> bool:
        """Whether a file that is named like a model is one of such a host's own."""
        return False

    @classmethod
    @abstractmethod
    def folders_for(cls, model: str) -> Iterator[str]:
        """Where a `marker` file would make a host of this model."""

    @abstractmethod
    def files(self, model: Container, spare: Paths) -> list[str]:
        """Those that go along with this model, of the files that belong to none."""

    @abstractmethod
    def surroundings(self, model: Container) -> list[Prefix]:
        """The listings that show all those files."""

    def outlives(self, format: str) -> bool:
        """Whether its files still describe a model that a recipe puts in this format."""
        return True

    def keeps_name(self, format: str) -> bool:
        """Whether a graph file must keep its name when a recipe sets this format."""
        return False

    @abstractmethod
    def rank(self, model: Container) -> int:
        """Where a host's models disagree on its files, the one of the highest rank writes them."""
