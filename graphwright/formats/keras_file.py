"""A Keras model in one file. It holds no graph, so Keras exports it as a SavedModel first."""

from dataclasses import dataclass
from pathlib import Path

from graphwright.errors import ModelError
from graphwright.formats.archive import most_unpacked_bytes, unpack
from graphwright.formats.container import PackedFile
from graphwright.formats.foreign import foreign_kind
from graphwright.graph.blob import Blob

# Parsed JSON takes up to thirty times its size. Keras does not compress, so a larger config can
# only be in a file that is larger still.
_MOST_CONFIG_BYTES = 16 << 20
_MEMBERS = ("metadata.json", "config.json", "model.weights.h5")


@dataclass(frozen=True, slots=True)
class KerasFile(PackedFile):
    label = "Keras file"
    opt_in = "keras"
    version = 2
    suffixes = (".keras", ".h5", ".hdf5")

    @classmethod
    def is_named(cls, path: str) -> bool:
        return path.lower().endswith(cls.suffixes) and not path.lower().endswith(".weights.h5")

    def output_format(self, asked: str | None) -> str | None:
        return asked or "saved_model"


def loadable(path: Path, scratch: Path) -> tuple[Path, int]:
    """The HDF5 file, or a folder with the archive's members; and how large the weights may be."""
    content, source = Blob.of_file(path), scratch / "source"
    if content.read(0, 2) == b"\x89H":
        source.symlink_to(path.absolute())
    elif content.read(0, 2) == b"PK":
        limits = dict.fromkeys(_MEMBERS[:2], max(_MOST_CONFIG_BYTES, content.size))
        members = unpack(path, source, limits).files
        if missing := [name for name in _MEMBERS if name not in members]:
            raise ModelError(f"it is a zip archive with no {missing[0]}, so not a .keras file")
    else:
        kind = foreign_kind(content, path.name) if content.size else "empty"
        raise ModelError(f"it is {kind or 'neither a .keras archive nor an HDF5 file'}")
    return source, most_unpacked_bytes(path)
