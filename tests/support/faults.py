"""Kills and refusals within this process, for tests that need hundreds of them."""

import shutil
import threading
from contextlib import contextmanager
from copy import deepcopy

from graphwright.errors import GraphwrightError, StorageError
from graphwright.pipeline import process
from graphwright.storage import local
from graphwright.storage.s3 import S3Store

_BUILT = {}


class _Killed(BaseException):
    pass


class Faults:
    """Counts the changes to stores. After a kill nothing more is changed or cleared away."""

    def __init__(self, monkeypatch):
        self._kind, self._lock, self.has_struck = None, threading.Lock(), False
        self.before_each, self._is_watched = lambda: None, False
        for owner, name in [(local.LocalStore, "_rename"), (S3Store, "_put"), (S3Store, "copy")]:
            monkeypatch.setattr(owner, name, self._counted(getattr(owner, name)))
        for name in ("exchange", "graft", "_emptied"):
            monkeypatch.setattr(local, name, self._counted(getattr(local, name)))
        for owner in (local.LocalStore, S3Store):
            monkeypatch.setattr(owner, "delete", self._one_by_one(self._counted(owner.delete)))
        remove = shutil.rmtree
        monkeypatch.setattr(shutil, "rmtree", lambda *a, **k: self._is_dead or remove(*a, **k))

    @contextmanager
    def striking(self, kind, after, only=""):
        """Let `after` changes that mention `only` through. Then comes a "kill", one "refusal",
        or "refusals" of all such changes."""
        self._kind, self._left, self._only, self.has_struck = kind, after, only, False
        self._is_watched = True
        try:
            yield
        except (_Killed, GraphwrightError):
            if not self.has_struck:
                raise
        finally:
            self._kind, self._is_watched = None, False

    @property
    def _is_dead(self):
        return self._kind == "kill" and self.has_struck

    def _one_by_one(self, delete):
        return lambda store, keys: [delete(store, [key]) for key in keys]

    def _counted(self, change):
        def counted(*arguments, **options):
            with self._lock:
                self._strike(" ".join(str(each)[:300] for each in arguments[1:3]))
            return change(*arguments, **options)

        return counted

    def _strike(self, subject):
        if self._is_watched:
            self.before_each()
        if self._kind is None or not (self._is_dead or self._only in subject):
            return
        self._left -= 1
        if self._left == -1 or (self._left < 0 and self._kind != "refusal"):
            self.has_struck = True
            raise _Killed if self._kind == "kill" else StorageError("access denied")


def build_each_once(monkeypatch):
    """Converters take far longer than publishing does, so each output is remembered."""
    build = process.build

    def remembered(container, files, recipe, name, into, live):
        content = [(k, p.read_bytes()) for k, p in sorted({**files.side, "": files.main}.items())]
        if (key := repr((content, recipe.as_data(), name))) not in _BUILT:
            made = build(container, files, recipe, name, into, live)
            _BUILT[key] = made, {path: file.path.read_bytes() for path, file in made.files.items()}
        made, contents = deepcopy(_BUILT[key])
        for number, (path, data) in enumerate(contents.items()):
            (file := into / f"remembered-{number}").write_bytes(data)
            made.files[path] = made.files[path]._replace(path=file)
        return made

    monkeypatch.setattr(process, "build", remembered)
