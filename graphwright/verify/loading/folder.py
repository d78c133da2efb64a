"""One side as a folder that a real loader can open."""

import os
from pathlib import Path

from graphwright.formats.files import is_shared
from graphwright.formats.write import model_pieces
from graphwright.graph.blob import Blob, Piece, stream
from graphwright.graph.model import OWN_NAME, Side
from graphwright.runners.loaders import Outcome


class Folder:
    """The model's files may lie apart, or under other names, so they are linked into one place."""

    def __init__(self, side: Side, path: Path) -> None:
        self.path, self.tags = path, side.graph.tags
        model = side.model
        files: dict[str, list[Piece]] = {
            key: [blob]
            for key, blob in model.files.items()
            if not (is_shared(key) or key.startswith(OWN_NAME))
        }
        files["saved_model.pbtxt" if model.is_text else "saved_model.pb"] = model_pieces(model)
        self.size = sum(len(piece) for pieces in files.values() for piece in pieces)
        for key, pieces in files.items():
            _place(path / key, pieces)

    def hide_path(self, outcomes: list[Outcome]) -> None:
        """A model may return the path of one of its assets, which is another on each side."""
        for array in (each for found in outcomes if isinstance(found, list) for each in found):
            if array.dtype == object:
                array.flat[:] = [text.replace(os.fsencode(self.path), b"") for text in array.flat]


def _place(path: Path, pieces: list[Piece]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    first = pieces[0]
    if len(pieces) == 1 and isinstance(first, Blob) and first.path:
        path.symlink_to(first.path.absolute())
    else:
        with path.open("wb") as file:
            file.writelines(stream(pieces))
