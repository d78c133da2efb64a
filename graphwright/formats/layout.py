"""Which files make up which model, told from their names alone.

Paths are relative to one root and use `/`. A SavedModel that is the root itself is the model ".".
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
GRAPH_SUFFIXES = (".pb", ".pbtxt", ".graphdef")
META_SUFFIX = ".meta"
TRITON_CONFIG = "config.pbtxt"
TRITON_DATA_FOLDERS = ("warmup/", "initial_state/")

_OUTPUT_ARRAYS = ".output_arrays.txt"
_VARIABLES = "variables/variables"
_SAVED_MODEL_FILES = ("fingerprint.pb", "keras_metadata.pb", "tfhub_module.pb")
_SAVED_MODEL_FOLDERS = ("variables/", "variables_temp/", "assets/", "assets.extra/", "debug/")
_OTHER_KINDS = (
    *(".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z"),
    *(".h5", ".hdf5", ".keras", ".tflite", ".lite", ".onnx", ".cpb", ".index"),
    *(".pt", ".pth", ".safetensors", ".plan", ".engine"),
)
_SHARD = re.compile(r"\.data-(\d+)-of-(\d+)", re.ASCII)
_SERIES = re.compile(r"(.*)-(\d+)\.meta", re.ASCII | re.DOTALL)
# Before TensorFlow 0.12, a checkpoint was one file that had no suffix of its own.
_SINGLE_FILE_CHECKPOINT = re.compile(r"(\.ckpt|-\d+)$")
_LITTER = re.compile(r"(?:^|/)(?:\._[^/]*$|\.DS_Store$|\.git/)")


class Paths:
    """A set of paths that can be searched by prefix."""

    def __init__(self, paths: Iterable[str]):
        self._set = set(paths)
        self.sorted = sorted(self._set)

    def __contains__(self, path: str) -> bool:
        return path in self._set

    def starting(self, prefix: str) -> list[str]:
        start = end = bisect_left(self.sorted, prefix)
        while end < len(self.sorted) and self.sorted[end].startswith(prefix):
            end += 1
        return self.sorted[start:end]


@dataclass(frozen=True, slots=True)
class Layout:
    """One model's files. `model` is its graph file `main`, or a SavedModel's folder.

    `side` are its other files, and `shared` those of all the versions of a Triton model, whose
    folder is the prefix `triton`. `problem` says why the files cannot be a whole model.
    """

    model: str
    main: str
    side: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()
    triton: str | None = None
    problem: str | None = None

    @property
    def is_folder(self) -> bool:
        return self.model != self.main

    @property
    def files(self) -> tuple[str, ...]:
        return (self.main, *self.side, *self.shared)

    @property
    def version(self) -> int:
        """A Triton model's version."""
        return int(self.main.removeprefix(self.triton or "").partition("/")[0])

    @property
    def series(self) -> tuple[str, int] | None:
        """A numbered checkpoint's name and step."""
        match = None if self.is_folder else _SERIES.fullmatch(self.main)
        return (match[1], int(match[2])) if match else None


@dataclass
class Contents:
    """What a tree holds. `unfinished` maps what is only part of a model to what it lacks."""

    models: list[Layout] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    unfinished: dict[str, str] = field(default_factory=dict)


def folder_of(path: str) -> str:
    """The prefix of the files beside `path`: empty, or ending in a slash."""
    return path[: path.rfind("/") + 1]


def name_of(path: str) -> str:
    return path[path.rfind("/") + 1 :]


def saved_model_at(folder: str, name: str = SAVED_MODEL_NAMES[0]) -> Layout:
    return Layout(folder.removesuffix("/") or ".", folder + name)


def triton_folder(model: str) -> str | None:
    """The folder that would hold the config, if `model` lies in a version's folder."""
    version = folder_of(model)[:-1]
    return folder_of(version) if name_of(version).isascii() and name_of(version).isdigit() else None


def defined_files(layout: Layout, paths: Paths) -> list[str]:
    """The paths that TensorFlow's naming makes part of a model there, its graph file included."""
    names = [layout.main, layout.main + _OUTPUT_ARRAYS]
    if layout.is_folder:
        folder = folder_of(layout.main)
        names = [folder + name + end for name in SAVED_MODEL_NAMES for end in ("", _OUTPUT_ARRAYS)]
        names += (folder + name for name in _SAVED_MODEL_FILES)
        names += (path for part in _SAVED_MODEL_FOLDERS for path in paths.starting(folder + part))
    elif layout.main.endswith(META_SUFFIX):
        prefix = layout.main.removesuffix(META_SUFFIX)
        names += _checkpoint_files(prefix, paths)
    return [name for name in names if name in paths]


def find_models(
    listed: Iterable[str], included: Callable[[str], bool] = lambda path: False
) -> Contents:
    """Sort a tree's files into models. `included` names more graph files than suffixes do."""
    paths = Paths(path for path in listed if not _LITTER.search(path))
    contents = Contents()
    taken: set[str] = set()
    _find_saved_models(paths, contents, taken)
    _find_graph_files(paths, contents, taken, included)

    spare = Paths(path for path in paths.sorted if path not in taken)
    shared = _share_triton_files(contents.models, spare)
    spare_in = _spare_files_by_folder(contents.models, spare, shared)
    for index, layout in enumerate(contents.models):
        if layout.main in spare_in:
            contents.models[index] = replace(layout, side=(*layout.side, *spare_in[layout.main]))
    contents.models.sort(key=lambda layout: layout.model)
    return contents


def _find_saved_models(paths: Paths, contents: Contents, taken: set[str]) -> None:
    """A folder counts from its first tell-tale file, so that its parts never pass for models."""
    signs: dict[str, list[str]] = {}
    for path in paths.sorted:
        folder, name = folder_of(path), name_of(path)
        if name in SAVED_MODEL_NAMES or name in _SAVED_MODEL_FILES:
            signs.setdefault(folder, []).append(path)
        elif name.startswith("variables.") and name_of(folder[:-1]) == "variables":
            signs.setdefault(folder_of(folder[:-1]), []).append(path)
    for folder in sorted(signs):
        if taken.issuperset(signs[folder]):
            continue  # Among another model's assets.
        name = next((name for name in SAVED_MODEL_NAMES if folder + name in paths), "")
        layout = saved_model_at(folder, name or SAVED_MODEL_NAMES[0])
        files = defined_files(layout, paths)
        taken.update(files)
        if not name:
            contents.unfinished[layout.model] = f"has no {SAVED_MODEL_NAMES[0]}"
            continue
        # TensorFlow ignores a text graph that lies beside a binary one.
        side = tuple(path for path in files if path.removeprefix(folder) not in SAVED_MODEL_NAMES)
        problem = _missing_from_checkpoint(folder + _VARIABLES, paths, folder)
        contents.models.append(replace(layout, side=side, problem=problem))


def _find_graph_files(
    paths: Paths, contents: Contents, taken: set[str], included: Callable[[str], bool]
) -> None:
    def take(main: str, problem: str | None = None) -> None:
        side = [path for path in defined_files(Layout(main, main), paths) if path != main]
        contents.models.append(Layout(main, main, tuple(side), problem=problem))
        taken.update(side, [main])

    for path in paths.sorted:
        if path.endswith(META_SUFFIX) and path not in taken:
            prefix = path.removesuffix(META_SUFFIX)
            if _checkpoint_files(prefix, paths):
                take(path, _missing_from_checkpoint(prefix, paths, folder_of(path)))
    for path in paths.sorted:
        if path in taken:
            continue
        lower = path.lower()
        if _is_triton_config(path, paths):
            continue
        if lower.endswith(GRAPH_SUFFIXES) or included(path):
            take(path)
        elif lower.endswith(_OTHER_KINDS):
            contents.passed_over.append(path)
            taken.update([path], _shards(path.removesuffix(".index"), paths))
        elif path.endswith(META_SUFFIX):
            taken.add(path)
            # Unity keeps a .meta file beside each of a project's files.
            if path.removesuffix(META_SUFFIX) not in paths:
                contents.unfinished[path] = "has no .index and .data files beside it"


def _is_triton_config(path: str, paths: Paths) -> bool:
    folder = folder_of(path)
    if name_of(folder[:-1]) == "configs" and path.endswith(".pbtxt"):
        return folder_of(folder[:-1]) + TRITON_CONFIG in paths
    return name_of(path) == TRITON_CONFIG


def _share_triton_files(models: list[Layout], spare: Paths) -> set[str]:
    """Only the config names the label files, so every spare file beside it is taken for one."""
    shared: dict[str, tuple[str, ...]] = {}
    for index, layout in enumerate(models):
        folder = triton_folder(layout.model)
        if folder is None or folder + TRITON_CONFIG not in spare:
            continue
        if folder not in shared:
            data = tuple(folder + name for name in TRITON_DATA_FOLDERS)
            shared[folder] = tuple(
                path
                for path in spare.starting(folder)
                if folder_of(path) == folder or path.startswith(data)
            )
        models[index] = replace(layout, shared=shared[folder], triton=folder)
    return {path for paths in shared.values() for path in paths}


def _spare_files_by_folder(
    models: list[Layout], spare: Paths, shared: set[str]
) -> dict[str, list[str]]:
    """Notes and the like, by the graph file of the nearest SavedModel around them."""
    mains = {folder_of(layout.main): layout.main for layout in models if layout.is_folder}
    found: dict[str, list[str]] = {}
    for path in spare.sorted if mains else ():
        folder = folder_of(path)
        while folder and folder not in mains:
            folder = folder_of(folder[:-1])
        if folder in mains and path not in shared:
            found.setdefault(mains[folder], []).append(path)
    return found


def _checkpoint_files(prefix: str, paths: Paths) -> list[str]:
    names = [f"{prefix}.index", *_shards(prefix, paths)]
    names += [prefix] if _SINGLE_FILE_CHECKPOINT.search(prefix) else []
    return [name for name in names if name in paths]


def _shards(prefix: str, paths: Paths) -> list[str]:
    found = paths.starting(f"{prefix}.data-")
    return [path for path in found if _SHARD.fullmatch(path, len(prefix))]


def _missing_from_checkpoint(prefix: str, paths: Paths, folder: str) -> str | None:
    """Shards of an earlier save may lie beside a whole set, so any whole set will do."""
    present: dict[int, set[int]] = {}
    for path in _shards(prefix, paths):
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
