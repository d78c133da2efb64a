"""The models in an archive. One result stands for them all, and marks each one's rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from graphwright.errors import ModelError
from graphwright.formats.container import Container, Opened, Part, Tree
from graphwright.formats.files import ModelFiles
from graphwright.formats.native import GraphFile
from graphwright.formats.packing import Unpacked, pack, unpack
from graphwright.formats.read import read_model
from graphwright.formats.replay import replayed_hashes
from graphwright.formats.write import Written
from graphwright.graph.blob import Blob
from graphwright.graph.change import Change

_ARCHIVE, _MEMBER = "archive", "member/"
_row = partial(Change, rewrite=_ARCHIVE, rewrite_version="1")


class OpenedArchive(Opened):
    """Its models come lowest rank first, so that the highest writes the files which they share."""

    def __init__(self, source: Unpacked, find_models: Callable[[Iterable[str]], Tree]):
        self._source, self._find_models, tree = source, find_models, find_models(source.files)
        reasons = tree.passed_over | {path: f"it {lack}" for path, lack in tree.unfinished.items()}
        self._kept = {path: why.partition(";")[0] for path, why in reasons.items()}
        self._kept |= dict(self._unreadable(tree.models))
        self._models = [each for each in tree.models if each.main not in self._kept]
        if not self._models:
            found = "".join(f"; {path}: {why}" for path, why in list(self._kept.items())[:3])
            raise ModelError(f"the archive holds no SavedModel, checkpoint or graph file{found}")
        self._models.sort(key=lambda each: each.host.rank(each) if each.host else 0)
        self.parts = [Part(each.local_files(source.files), each) for each in self._models]

    def _unreadable(self, models: list[Container]) -> Iterator[tuple[str, str]]:
        """No glob can exclude a member such as label_map.pbtxt, that only looks like a graph."""
        for model in (each for each in models if isinstance(each, GraphFile)):
            try:
                read_model(ModelFiles(self._source.files[model.main], "it"))
            except ModelError as error:
                yield model.main, str(error)

    def rows(self, changes: Sequence[Sequence[Change]]) -> list[Change]:
        rows = [
            _row(action="declined", reason=f"The member {path!r} stays as it is: {cause}.")
            for path, cause in self._kept.items()
        ]
        for model, own in zip(self._models, changes, strict=False):
            reason = f"The next rows change the model {model.model!r} in the archive."
            mark = _row(action="modified", fields=[_MEMBER + model.model], reason=reason)
            rows += [mark, *own] if own else []
        return rows

    def pack(
        self, outputs: Sequence[dict[str, Written]], is_changed: bool, path: Path
    ) -> dict[str, Written]:
        members, packed = dict(self._source.files), self._source.path
        for model, files in zip(self._models, outputs, strict=True):
            model.replace_files(members, {name: each.path for name, each in files.items()})
        if is_changed or members.keys() != self._source.files.keys():
            pack(self._source, members, packed := path)
        return {path.name: Written.of(packed)}

    def replay(self, rows: Sequence[Change], output: ModelFiles, scratch: Path) -> str:
        """Compares the members, since another zlib may compress the same ones to other bytes."""
        before, after = self._source.files, unpack(output.main, scratch).files
        expected = _hashes(before)
        models = {each.model: each for each in self._models}
        rewritten = {each.model: each for each in self._find_models(after).models}
        marks = [at for at, row in enumerate(rows) if row.rewrite == _ARCHIVE and row.fields]
        for mark, end in zip(marks, [*marks[1:], len(rows)], strict=False):
            name = (rows[mark].fields or [""])[0].removeprefix(_MEMBER)
            if name not in models or name not in rewritten:
                raise ModelError(f"the source or the output has no model {name!r}")
            member, published = models[name].local_files(before), rewritten[name].local_files(after)
            hashes = replayed_hashes(member, rows[mark + 1 : end], published, with_shared=True)
            models[name].replace_files(expected, hashes)
        if differing := sorted({key for key, _ in expected.items() ^ _hashes(after).items()}):
            raise ModelError(f"replaying them gives another {differing[0]!r} than it holds")
        return Blob.of_file(output.main).sha256()


def _hashes(files: dict[str, Path]) -> dict[str, str]:
    return {key: Blob.of_file(path).sha256() for key, path in files.items()}
