"""Every kind of container and host, and the sorting of a tree's files into models."""

from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from graphwright.formats.archive import OpenedArchive
from graphwright.formats.container import Container, Host, Opened, PackedFile, Tree
from graphwright.formats.files import ModelFiles
from graphwright.formats.keras_file import KerasFile
from graphwright.formats.listing import Listing, Paths, folder_of, folders_around, name_of
from graphwright.formats.mlflow import MLflow
from graphwright.formats.native import META_SUFFIX, Checkpoint, GraphFile, SavedModel, shards
from graphwright.formats.packing import unpack
from graphwright.formats.triton import Triton


@dataclass(frozen=True, slots=True)
class Archive(PackedFile):
    """A tree of its own, in which models of the other kinds are found."""

    label = "archive"
    opt_in = "archive"
    version = 2
    suffixes = (".tar.gz", ".tgz", ".tar", ".zip")

    def output_format(self, asked: str | None) -> str | None:
        return None

    def open(self, files: ModelFiles, scratch: Path) -> AbstractContextManager[Opened]:
        return nullcontext(OpenedArchive(unpack(files.main, scratch), find_models))


# Each takes its files before the next looks.
PACKED: tuple[type[PackedFile], ...] = (KerasFile, Archive)
CONTAINERS: tuple[type[Container], ...] = (SavedModel, Checkpoint, *PACKED, GraphFile)
HOSTS: tuple[type[Host], ...] = (Triton, MLflow)

_OTHER_KINDS = {
    (".gz", ".bz2", ".xz", ".zst", ".7z"): "a compressed file, other than .tar.gz or .zip",
    (".weights.h5",): "Keras weights with no model",
    (".tflite", ".lite"): "a LiteRT (TFLite) model",
    (".onnx",): "an ONNX model",
    (".cpb",): "a compressed graph",
    (".index",): "a checkpoint's variables with no .meta file",
    (".pt", ".pth", ".safetensors"): "a file of PyTorch or safetensors weights",
    (".plan", ".engine"): "a TensorRT engine",
}
_OTHER_SUFFIXES = tuple(chain(*_OTHER_KINDS, *(kind.suffixes for kind in PACKED)))


def find_models(
    paths: Iterable[str],
    is_included: Callable[[str], bool] = lambda path: False,
    formats: Collection[str | None] = (),
) -> Tree:
    """`formats` are the `opt_in` words of the further containers to look for."""
    listing = Listing(paths, is_included)
    names = set(map(name_of, listing.sorted))
    hosts = [kind for kind in HOSTS if kind.marker in names]
    configs = {path for kind in hosts for path in listing.sorted if kind.is_config(path, listing)}
    listing.taken |= configs
    models = []
    for kind in (each for each in CONTAINERS if each.opt_in in (None, *formats)):
        for model in kind.find(listing):
            listing.taken.update(model.files)
            models.append(model)
    owned = {path for model in models for path in (model.main, *model.side)}
    others = Paths(path for path in listing.sorted if path not in owned)
    passed_over = _other_kinds(listing)
    spare = Paths([*listing.free(), *configs - owned])
    models = [_hosted(model, hosts, spare, others) for model in models]
    along = {path for model in models for path in model.along}
    models = _with_spare_files(models, [path for path in spare.sorted if path not in along])
    passed_over = {path: why for path, why in passed_over.items() if path not in along}
    published = {path for model in models for path in model.files} if MLflow in hosts else ()
    for path in spare.sorted:
        if name_of(path) == MLflow.marker and path not in published:
            passed_over[path] = "its MLflow model holds no TensorFlow graph"
    models.sort(key=lambda each: each.model)
    return Tree(listing.sorted, models, passed_over, listing.unfinished)


def file_container(path: str) -> Container:
    """What a file is taken for when it is named as a model, whatever lies around it."""
    if packed := _packed_kind(path):
        return packed(path)
    return Checkpoint(path) if path.endswith(META_SUFFIX) else GraphFile(path)


def _packed_kind(path: str) -> type[PackedFile] | None:
    return next((kind for kind in PACKED if kind.is_named(path)), None)


def _other_kinds(listing: Listing) -> dict[str, str]:
    reasons = {}
    for path in (path for path in listing.free() if path.lower().endswith(_OTHER_SUFFIXES)):
        if packed := _packed_kind(path):
            advice = f"add {packed.opt_in} to the repository's `formats` to publish it"
            article = "an" if packed.label[0] in "aeiou" else "a"
            reasons[path] = f"it is {article} {packed.label}; {advice}"
        else:
            kind = next(kind for ends, kind in _OTHER_KINDS.items() if path.lower().endswith(ends))
            reasons[path] = f"it is {kind}, which graphwright does not read"
        listing.taken.update([path], shards(path.removesuffix(".index"), listing))
    return reasons


def _hosted(model: Container, hosts: list[type[Host]], spare: Paths, others: Paths) -> Container:
    """`others` are all the files of no model, and `spare` those that look like none."""
    for kind in hosts:
        for folder in kind.folders_for(model.model):
            if folder + kind.marker not in spare:
                continue
            host = kind(folder)
            files = tuple(host.files(model, others if host.takes_everything else spare))
            if model.opt_in is None:
                return replace(model, host=host, shared=files)
            # The host goes on loading the packed file, so a copy stays beside what is made of it.
            kept = (model.main,) if model.output_format(None) else ()
            return replace(model, carried=(*kept, *files) if host.takes_everything else ())
    return model


def _with_spare_files(models: list[Container], spare: list[str]) -> list[Container]:
    """Notes and the like belong to the nearest SavedModel around them."""
    notes: dict[str, list[str]] = {folder_of(each.main): [] for each in models if each.is_folder}
    for path in spare if notes else ():
        folder = next((each for each in folders_around(path) if each in notes), None)
        if folder is not None:
            notes[folder].append(path)
    return [
        replace(each, side=(*each.side, *notes[folder_of(each.main)]))
        if each.is_folder and notes[folder_of(each.main)]
        else each
        for each in models
    ]
