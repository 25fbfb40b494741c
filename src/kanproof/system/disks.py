"""A full disk: no card's fault, and a reason to wait."""

import errno
import os
import sys
from pathlib import Path

from kanproof.model.errors import KanproofError, StorageError
from kanproof.model.limits import MIB

_LEAST_ROOM = 4 * MIB  # others free a little as they fail, so a full disk is seldom at zero


def shortage(*folders: str | Path | None) -> str | None:
    """Says so if one of these lies on a full disk."""
    for folder in filter(None, folders):
        if _is_full(folder):
            return f"The disk that holds {folder} is full. Free some space, and the work goes on."
    return None


def check_room(*folders: str | Path | None) -> None:
    if told := shortage(*folders):
        raise StorageError(told)


def explain(error: OSError) -> KanproofError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return StorageError("The disk is full. Free some space and try again.")
    where = f"{error.filename}: " if error.filename else ""
    return KanproofError(f"{where}{error.strerror or error}.")


def _is_full(folder: str | Path) -> bool:
    if sys.platform == "win32":
        return False
    try:
        disk = os.statvfs(folder)
    except OSError:  # whoever uses the folder will say what is wrong with it
        return False
    # A file system with no fixed size reports no blocks at all.
    return disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _LEAST_ROOM
