"""Files that a worker names, which must lie inside its workspace."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path


def read(workspace: Path, path: str, limit: int, *, never: Iterable[str] = ()) -> bytes | None:
    """Up to `limit` bytes of a plain file in the workspace, or None if it is anything else.

    The worker is still running and we can read what it cannot, so no link is followed. The files
    in `never` are not even opened, by any name.
    """
    inside = locate(workspace, path)
    if inside is None:
        return None
    flags = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    opened = [os.open(workspace, os.O_RDONLY)]
    try:
        closed = [os.stat(name) for name in never if os.path.exists(name)]
        for part in inside.parts:
            found = os.stat(part, dir_fd=opened[-1], follow_symlinks=False)
            if any(os.path.samestat(found, other) for other in closed):
                return None
            opened.append(os.open(part, flags, dir_fd=opened[-1]))
        if not stat.S_ISREG(os.fstat(opened[-1]).st_mode):
            return None
        with open(opened[-1], "rb", closefd=False) as file:
            return file.read(limit)
    except OSError:
        return None
    finally:
        for descriptor in opened:
            os.close(descriptor)


def locate(workspace: Path, path: str) -> Path | None:
    root, target = os.path.realpath(workspace), Path(os.path.realpath(workspace / path))
    return target.relative_to(root) if target.parent.is_relative_to(root) else None
