"""Trades a folder for another in one step, so that no reader sees a mixture of the two."""

import ctypes
import errno
import os
from collections.abc import Collection
from pathlib import Path

from graphwright.storage.access import copy_access
from graphwright.storage.scratch import SCRATCH_PREFIX

_AT_FDCWD = -100
_EXCHANGE = 2  # RENAME_EXCHANGE on Linux, and RENAME_SWAP on macOS.


def exchange(first: Path, second: Path) -> None:
    """Raises OSError where the file system cannot, as on NFS. `os` has no call for this."""
    libc = ctypes.CDLL(None, use_errno=True)
    if hasattr(libc, "renameat2"):
        failed = libc.renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _EXCHANGE)
    elif hasattr(libc, "renamex_np"):
        failed = libc.renamex_np(bytes(first), bytes(second), _EXCHANGE)
    else:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def link_rest(live: Path, staged: Path, changing: Collection[Path]) -> None:
    """Complete `staged` with hard links to all that is in `live` and is not `changing`.

    A folder that loses its last file goes too.
    """
    staged.mkdir(parents=True, exist_ok=True)
    paths = list(live.iterdir())
    for path in paths:
        if path in changing:
            continue
        if path.name.startswith(SCRATCH_PREFIX):
            raise OSError(errno.EBUSY, "something else is being written there")
        if path.is_symlink() or not path.is_dir():
            os.link(path, staged / path.name, follow_symlinks=False)
        else:
            link_rest(path, staged / path.name, changing)
    copy_access(live, staged)
    if paths and not any(staged.iterdir()):
        staged.rmdir()


def graft(staged: Path, live: Path, key: str) -> bool:
    """Rename the topmost folder of `key` that `live` lacks, whole. False if it lacks none."""
    for folder in reversed(Path(key).parents):
        if not os.path.lexists(live / folder):
            try:
                (staged / folder).rename(live / folder)
                return True
            except OSError as error:
                # Another model's worker has just made it.
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
    return False
