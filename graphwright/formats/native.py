"""The containers that TensorFlow itself writes: a graph file, a checkpoint and a SavedModel."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from graphwright.formats.container import Container, Prefix
from graphwright.formats.files import OUTPUT_ARRAYS_SUFFIX
from graphwright.formats.listing import Listing, Paths, folder_of, name_of
from graphwright.graph.variables import SAVED_MODEL_CHECKPOINT

GRAPH_SUFFIXES = (".pb", ".pbtxt", ".graphdef")
META_SUFFIX = ".meta"
_SHARD = re.compile(r"\.data-(\d+)-of-(\d+)", re.ASCII)
_SERIES = re.compile(r"(.*)-(\d+)\.meta", re.ASCII | re.DOTALL)
# Before TensorFlow 0.12, a checkpoint was one file that had no suffix of its own.
_SINGLE_FILE = re.compile(r"(\.ckpt|-\d+)$")
SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
_FILES = ("fingerprint.pb", "keras_metadata.pb", "tfhub_module.pb")
SAVED_MODEL_FOLDERS = ("variables/", "variables_temp/", "assets/", "assets.extra/", "debug/")


@dataclass(frozen=True, slots=True)
class GraphFile(Container):
    """One GraphDef, MetaGraph or SavedModel message in a file of its own."""

    label = "graph file"

    @classmethod
    def find(cls, listing: Listing) -> Iterator[Self]:
        for path in listing.free():
            if path.lower().endswith(GRAPH_SUFFIXES) or listing.is_included(path):
                yield cls(path, tuple(cls(path).defined_files(listing)[1:]))

    def defined_files(self, paths: Paths) -> list[str]:
        return [name for name in (self.main, self.main + OUTPUT_ARRAYS_SUFFIX) if name in paths]


@dataclass(frozen=True, slots=True)
class Checkpoint(Container):
    """Of TF1: `X.meta` holds the graph, and `X.index` and `X.data-*` the variables."""

    label = "checkpoint"

    @classmethod
    def find(cls, listing: Listing) -> Iterator[Self]:
        for path in listing.free():
            if not path.endswith(META_SUFFIX):
                continue
            prefix = path.removesuffix(META_SUFFIX)
            if _variable_files(prefix, listing) or listing.is_included(path):
                side = tuple(cls(path).defined_files(listing)[1:])
                yield cls(path, side, problem=_missing_file(prefix, listing, folder_of(path)))
                continue
            listing.taken.add(path)
            if prefix not in listing:  # Unity keeps a .meta file beside each of a project's files.
                listing.unfinished[path] = "has no .index and .data files beside it"

    @property
    def series(self) -> tuple[str, int] | None:
        match = _SERIES.fullmatch(self.main)
        return (match[1], int(match[2])) if match else None

    def defined_files(self, paths: Paths) -> list[str]:
        variables = _variable_files(self.main.removesuffix(META_SUFFIX), paths)
        return [*GraphFile(self.main).defined_files(paths), *variables]

    def surroundings(self) -> Prefix:
        return Prefix(self.main.removesuffix(META_SUFFIX), recursive=False)


def _variable_files(prefix: str, paths: Paths) -> list[str]:
    names = [f"{prefix}.index", *shards(prefix, paths)]
    names += [prefix] if _SINGLE_FILE.search(prefix) else []
    return [name for name in names if name in paths]


def shards(prefix: str, paths: Paths) -> list[str]:
    found = paths.starting(f"{prefix}.data-")
    return [path for path in found if _SHARD.fullmatch(path, len(prefix))]


def _missing_file(prefix: str, paths: Paths, folder: str) -> str | None:
    """Shards of an earlier save may lie beside a whole set, so any whole set will do."""
    present: dict[int, set[int]] = {}
    for path in shards(prefix, paths):
        number, count = map(int, path[len(prefix) :].split("-")[1::2])
        present.setdefault(count, set()).add(number)
    if f"{prefix}.index" not in paths:
        missing = ".index" if present else None
    elif not present:
        missing = ".data-*"
    else:
        gaps = {
            count: min(set(range(len(numbers) + 1)) - numbers) for count, numbers in present.items()
        }
        count = max(gaps)
        is_whole = any(gap >= each for each, gap in gaps.items())
        missing = None if is_whole else f".data-{gaps[count]:05d}-of-{count:05d}"
    if missing is None:
        return None
    return f"{prefix.removeprefix(folder)}{missing} is missing: still uploading, or broken"


@dataclass(frozen=True, slots=True)
class SavedModel(Container):
    """A folder with `saved_model.pb`. One that is the root itself is the model "."."""

    label = "SavedModel"
    is_folder = True

    @classmethod
    def at(cls, folder: str, name: str = SAVED_MODEL_NAMES[0]) -> Self:
        return cls(folder + name)

    @classmethod
    def find(cls, listing: Listing) -> Iterator[Self]:
        """A folder counts from its first tell-tale file, so its parts never pass for models."""
        signs: dict[str, list[str]] = {}
        for path in listing.sorted:
            folder, name = folder_of(path), name_of(path)
            if name in SAVED_MODEL_NAMES or name in _FILES:
                signs.setdefault(folder, []).append(path)
            elif name.startswith("variables.") and name_of(folder[:-1]) == "variables":
                signs.setdefault(folder_of(folder[:-1]), []).append(path)
        for folder in sorted(signs):
            if listing.taken.issuperset(signs[folder]):
                continue  # Among another model's assets.
            files = cls.at(folder).defined_files(listing)
            listing.taken.update(files)
            # TensorFlow ignores a text graph that lies beside a binary one.
            graphs = [path for path in files if path.removeprefix(folder) in SAVED_MODEL_NAMES]
            if not graphs:
                listing.unfinished[cls.at(folder).model] = f"has no {SAVED_MODEL_NAMES[0]}"
                continue
            side = tuple(path for path in files if path not in graphs)
            problem = _missing_file(folder + SAVED_MODEL_CHECKPOINT, listing, folder)
            yield cls(graphs[0], side, problem=problem)

    @property
    def model(self) -> str:
        return self.stem or "."

    @property
    def stem(self) -> str:
        return folder_of(self.main).removesuffix("/")

    def defined_files(self, paths: Paths) -> list[str]:
        folder, ends = folder_of(self.main), ("", OUTPUT_ARRAYS_SUFFIX)
        names = [folder + name + end for name in SAVED_MODEL_NAMES for end in ends]
        names += (folder + name for name in _FILES)
        names += (path for part in SAVED_MODEL_FOLDERS for path in paths.starting(folder + part))
        return [name for name in names if name in paths]

    def surroundings(self) -> Prefix:
        return Prefix(folder_of(self.main), recursive=True)
