"""Replaces several files together, in a store that can only write one at a time.

Everything is uploaded, and the old files are copied aside, before a live file is touched. A lock
file then lists how to undo the swap, so that its owner, or any later run, can put the old files
back. All of it lies in the store itself:

    .graphwright-swaps/<model>/lock
    .graphwright-swaps/<model>/<swap>/{new/<key>, old/<key>, notice, alive}
"""

import hashlib
import json
import logging
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from graphwright.errors import GraphwrightError, StorageError, TransientError
from graphwright.storage.heartbeat import heartbeat
from graphwright.storage.store import (
    ABSENT,
    SWAPS,
    ConflictError,
    Entry,
    MissingError,
    OverlapError,
    Replacement,
    Store,
    in_parallel,
)

# A swap that shows no sign of life for this long is taken for a killed one. If it was only slow,
# it finds its lock and its uploads gone, and starts again.
SILENCE_SECONDS = 6.0
_BEAT_SECONDS = 2
_PATIENCE_SECONDS = 20
_CLOCK_ERROR_SECONDS = 60

# Stands in for the graph file while the others change. No protobuf parser accepts it.
_NOTICE = b"graphwright is replacing this model. If this lasts, `graphwright run` mends it.\n"

_log = logging.getLogger(__name__)


@dataclass
class _Journal:
    """A lock file. `tokens` has what each key held before, or None where there was no file."""

    folder: str
    main: str
    tokens: dict[str, str | None] = field(default_factory=dict)
    needs_notice: bool = False
    holder: str = field(default_factory=lambda: uuid.uuid4().hex)

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()


class _LockedError(Exception):
    """Another swap has the model's lock."""


def lock_key(model: str) -> str:
    return f"{SWAPS}{hashlib.sha256(model.encode(errors='backslashreplace')).hexdigest()[:16]}/lock"


def swap(store: Store, replacement: Replacement) -> list[Entry]:
    """`Store.replace`, from single writes."""
    area = lock_key(replacement.model).removesuffix("lock")
    try:
        return _Swap(store, replacement, area).run()
    except _LockedError:
        _mend(store, area, _PATIENCE_SECONDS)
        raise ConflictError(f"{store.uri(replacement.main)}: another run is replacing it") from None


def mend_swaps(store: Store) -> list[str]:
    """`Store.mend`. Swaps that are still going are left to their owners."""
    areas = sorted({f"{SWAPS}{entry.key.split('/')[1]}/" for entry in store.list(SWAPS)})
    return [main for main in in_parallel(lambda area: _mend(store, area, 0), areas) if main]


class _Swap:
    def __init__(self, store: Store, replacement: Replacement, area: str):
        self._store, self._replacement = store, replacement
        self._lock_key, self._folder = f"{area}lock", f"{area}{uuid.uuid4().hex[:16]}/"
        self._journal = _Journal(self._folder, replacement.main)
        self._lock: Entry | None = None

    def run(self) -> list[Entry]:
        try:
            with heartbeat(self._store, f"{self._folder}alive", _BEAT_SECONDS):
                staged = in_parallel(self._stage, self._replacement.files)
                self._take_lock()
                self._prepare()
                try:
                    written = self._apply(dict(zip(self._replacement.files, staged, strict=True)))
                    self._write_lock(_Journal(self._folder, self._replacement.main))
                except GraphwrightError as error:
                    self._recover_from(error)
                    raise
                return written
        finally:
            # While the journal lists files, it and the old files are needed to mend the model.
            if not self._journal.tokens:
                self._clear()

    def _stage(self, key: str) -> Entry:
        path, metadata = self._replacement.files[key], self._replacement.metadata
        move = self._replacement.may_move(path)
        return self._store.put(f"{self._folder}new/{key}", path, move=move, metadata=metadata)

    def _take_lock(self) -> None:
        try:
            self._lock = self._store.put(self._lock_key, self._journal.encode(), expect=ABSENT)
        except ConflictError:
            raise _LockedError from None

    def _prepare(self) -> None:
        """Copy aside all that will change, and say so in the lock."""
        store, replacement = self._store, self._replacement
        there = store.require_as_seen(replacement)
        touched = {key: there[key] for key in (*replacement.files, *replacement.remove)}
        old = list(filter(None, touched.values()))
        in_parallel(lambda entry: store.copy(entry, f"{self._folder}old/{entry.key}"), old)
        tokens = {key: entry and entry.token for key, entry in touched.items()}
        needs_notice = replacement.can_mix and bool(tokens.get(replacement.main))
        if needs_notice:
            store.put(f"{self._folder}notice", _NOTICE)
        self._write_lock(_Journal(self._folder, replacement.main, tokens, needs_notice))

    def _apply(self, staged: dict[str, Entry]) -> list[Entry]:
        def place(key: str) -> Entry:
            return self._store.copy(staged[key], key, move=True)

        main = self._replacement.main
        if self._journal.needs_notice:
            _put_up_notice(self._store, self._journal)
        written = in_parallel(place, [key for key in staged if key != main])
        written += [place(main)] if main in staged else []
        if self._replacement.remove:
            self._require_lock()
            self._store.delete(self._replacement.remove)
        return written

    def _recover_from(self, error: GraphwrightError) -> None:
        try:
            self._require_lock()
            _undo(self._store, self._journal)
        except OverlapError:
            raise
        except GraphwrightError as second:
            kind = TransientError if isinstance(second, TransientError) else StorageError
            raise kind(
                f"{error}; the old files could not be put back either, so the model is mixed "
                "until the next run mends it"
            ) from second
        self._journal = _Journal(self._folder, self._replacement.main)

    def _write_lock(self, journal: _Journal) -> None:
        # MinIO takes If-Match on a deleted key for a match, so look first.
        token = self._require_lock().token
        self._lock = self._store.put(self._lock_key, journal.encode(), expect=token)
        self._journal = journal

    def _require_lock(self) -> Entry:
        there = self._store.stat(self._lock_key)
        if there is None or self._lock is None or there.token != self._lock.token:
            self._lock = None
            uri = self._store.uri(self._replacement.main)
            raise OverlapError(f"{uri}: another run has started to replace it too")
        return there

    def _clear(self) -> None:
        try:
            keys = [entry.key for entry in self._store.list(self._folder)]
            self._store.delete([self._lock_key, *keys] if self._lock else keys)
        except GraphwrightError as error:
            _log.debug("%s; the next run removes it", error)


def _put_up_notice(store: Store, journal: _Journal) -> None:
    """A copy, as the last step is: if that will be refused, this is, with nothing yet changed."""
    if (notice := store.stat(f"{journal.folder}notice")) is None:
        raise store.conflict(journal.main)
    store.copy(notice, journal.main)


def _undo(store: Store, journal: _Journal) -> None:
    """Safe to repeat, from any point of a swap or of an earlier undoing."""
    copies = {entry.key: entry for entry in store.list(f"{journal.folder}old/")}
    keys, main = list(journal.tokens), journal.main
    created, old = [], {}
    for key, now in zip(keys, in_parallel(store.stat, keys), strict=True):
        token, copy = journal.tokens[key], copies.get(f"{journal.folder}old/{key}")
        if token is None:
            created += [key] if now else []
        elif copy and (now is None or now.token not in (token, copy.token)):
            old[key] = copy

    if main in created:
        store.delete([main])
    others = [key for key in old if key != main]
    if others and journal.needs_notice and (copy := copies.get(f"{journal.folder}old/{main}")):
        # The graph file may be refused from now on, which must not stop the rest.
        with suppress(StorageError):
            _put_up_notice(store, journal)
            old[main] = copy
    in_parallel(lambda key: store.copy(old[key], key, move=True), others)
    if main in old:
        store.copy(old[main], main, move=True)
    store.delete(key for key in created if key != main)


def _mend(store: Store, area: str, patience_seconds: float) -> str | None:
    """The graph file of the model, if a killed swap had to be undone."""
    entries = _abandoned(store, area, patience_seconds)
    lock = next((entry for entry in entries if entry.key == f"{area}lock"), None)
    if lock is None:
        store.delete(entry.key for entry in entries)
        return None
    try:
        journal = _Journal(**json.loads(store.read(lock.key)) | {"holder": uuid.uuid4().hex})
        store.put(lock.key, journal.encode(), expect=lock.token)
    except (ConflictError, MissingError):
        return None
    except (ValueError, TypeError):
        raise StorageError(f"{store.uri(lock.key)} is damaged; delete it and run again") from None
    # Without its uploads, an owner that was only slow can place no more of them.
    store.delete(entry.key for entry in entries if entry.key.startswith(f"{journal.folder}new/"))
    with heartbeat(store, f"{journal.folder}alive", _BEAT_SECONDS):
        _undo(store, journal)
    store.delete(dict.fromkeys([lock.key, f"{journal.folder}alive", *(e.key for e in entries)]))
    return journal.main if journal.tokens else None


def _abandoned(store: Store, area: str, patience_seconds: float) -> list[Entry]:
    """A model's swap files once they have stopped changing, or none if they go or keep changing."""
    entries = store.list(area)
    began = changed = time.monotonic()
    while entries:
        age = time.time() - max(entry.modified for entry in entries)
        if time.monotonic() - changed >= SILENCE_SECONDS or age > _CLOCK_ERROR_SECONDS:
            return entries
        time.sleep(0.2)
        if (now := store.list(area)) != entries:
            entries, changed = now, time.monotonic()
            if changed - began > patience_seconds:
                break
    return []
