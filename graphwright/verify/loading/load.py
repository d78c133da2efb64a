"""What one real loader makes of one side. The side is loaded only when that is first asked."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from graphwright.formats.files import is_shared
from graphwright.formats.write import model_pieces
from graphwright.graph.blob import Blob, Piece, stream
from graphwright.graph.dtypes import Array
from graphwright.graph.model import OWN_NAME, Side
from graphwright.runners.loaders import Outcome, load_together
from graphwright.runners.measure import Limits
from graphwright.runners.runner import RunError
from graphwright.runtime.child import ChildLostError
from graphwright.verify.loading.requests import Request

# Larger models are loaded one at a time, so that only one is in memory.
_MOST_BYTES_TOGETHER = 512 << 20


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


class Load:
    """In place of a folder, `folder` may give why no loader may open that side."""

    def __init__(
        self,
        folder: Callable[[], Folder | str],
        loader: Callable[..., list[Outcome]],
        calls: Mapping[Request, Any],
        limits: Limits,
    ) -> None:
        self._folder, self._loader, self._limits = folder, loader, limits
        self._calls = {request: call for request, call in calls.items() if call is not None}
        self._found: dict[Request, Outcome] | str | None = None

    @staticmethod
    def ahead(loads: Sequence["Load"], limits: Limits) -> None:
        """Make these at the same time. Any that meets a fault is left to be made alone."""
        ready = [(each, folder) for each in loads if isinstance(folder := each._folder(), Folder)]
        if (size := sum(folder.size for _, folder in ready)) > _MOST_BYTES_TOGETHER or not ready:
            return
        with suppress(ChildLostError):
            found = limits.call(size, load_together, [each._job(folder) for each, folder in ready])
            for (each, folder), outcomes in zip(ready, found, strict=True):
                if outcomes is not None:
                    each._found = each._paired(folder, outcomes)

    @property
    def is_asked(self) -> bool:
        return bool(self._calls)

    @property
    def failure(self) -> str | None:
        """Why the side does not load."""
        return found if isinstance(found := self._outcomes(), str) else None

    def outcome(self, request: Request) -> Outcome | None:
        if request not in self._calls or isinstance(found := self._outcomes(), str):
            return None
        return found[request]

    def values(self, request: Request) -> list[Array] | None:
        outcome = self.outcome(request)
        return None if isinstance(outcome, RunError) else outcome

    def answer(self, request: Request) -> list[Array] | None:
        """Its values, or else those of the request that it repeats."""
        if (found := self.values(request)) is not None or not request.repeats:
            return found
        whole = self.answer(request.repeats[0])
        return whole and [whole[at] for at in request.repeats[1]]

    def _outcomes(self) -> dict[Request, Outcome] | str:
        if self._found is None:
            self._found = self._alone()
        return self._found

    def _alone(self) -> dict[Request, Outcome] | str:
        if isinstance(folder := self._folder(), str):
            return folder
        try:
            return self._paired(folder, self._limits.call(folder.size, self._job(folder)))
        except RunError as error:
            return str(error)
        except ChildLostError as error:
            return f"the loader {error}"

    def _job(self, folder: Folder) -> Callable[[], list[Outcome]]:
        return partial(self._loader, folder.path, folder.tags, list(self._calls.values()))

    def _paired(self, folder: Folder, outcomes: list[Outcome]) -> dict[Request, Outcome]:
        folder.hide_path(outcomes)
        return dict(zip(self._calls, outcomes, strict=True))
