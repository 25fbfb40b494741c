"""Writing files atomically and privately, and telling when the disk is full."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kanproof.model.errors import KanproofError, StorageError
from kanproof.model.limits import MIB

_LEAST_ROOM = 4 * MIB  # others free a little as they fail, so a full disk is seldom at zero


def atomic_write(path: Path, content: bytes, *, overwrite: bool = True) -> None:
    with atomic_draft(path, overwrite=overwrite) as draft:
        draft.write_bytes(content)


@contextmanager
def atomic_draft(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Give an empty file to fill. It becomes `path` if the block succeeds, and is deleted if not.

    Without `overwrite`, the first of several writers wins and the others get FileExistsError.
    """
    draft = path.with_name(f".draft-{os.urandom(8).hex()}")
    descriptor = create_private(draft)
    try:
        yield draft
        os.fsync(descriptor)  # or a power cut could leave the new name on an empty file
        if overwrite:
            os.replace(draft, path)
        else:
            os.link(draft, path)
    finally:
        os.close(descriptor)
        draft.unlink(missing_ok=True)


def create_private(path: Path | str) -> int:
    """Open a new file. Changing its mode later would not stop whoever had already opened it."""
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)


def disk_shortage(*folders: str | Path | None) -> str | None:
    """A message, if one of these folders is on a full disk."""
    for folder in filter(None, folders):
        if _is_full(folder):
            return f"The disk that holds {folder} is full. Free some space, and the work goes on."
    return None


def check_disk_space(*folders: str | Path | None) -> None:
    if told := disk_shortage(*folders):
        raise StorageError(told)


def explain_os_error(error: OSError) -> KanproofError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return StorageError("The disk is full. Free some space and try again.")
    where = f"{error.filename}: " if error.filename else ""
    return KanproofError(f"{where}{error.strerror or error}.")


def _is_full(folder: str | Path) -> bool:
    try:
        disk = os.statvfs(folder)
    except OSError:  # whoever uses the folder will say what is wrong with it
        return False
    # A file system with no fixed size reports no blocks at all.
    return disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _LEAST_ROOM
