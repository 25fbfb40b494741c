"""Reading, writing and deleting in folders where a worker's code may have left links."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from kanproof.model.errors import Refused


def remove_path(path: Path) -> None:
    """Delete a file, link or folder, even one that a tool such as Go has made read-only."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    import shutil  # slow to import, and `complete` needs only the readers here

    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        path.chmod(stat.S_IRWXU)
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(stat.S_IRWXU)
        shutil.rmtree(path)


def is_inside(folder: Path, name: str) -> bool:
    return Path(os.path.realpath(folder / name)).is_relative_to(folder.resolve())


def make_room(folder: Path, name: str) -> Path:
    """A vacant path for `name`, which no link leads out of `folder`."""
    path = folder / name
    if not is_inside(folder, str(Path(name).parent)):
        raise Refused(f"Cannot write {path}: a link on the way leads out of {folder}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_path(path)
    return path


def copy_in(source: Path, folder: Path, name: str) -> None:
    """Links inside a copied folder stay links: node_modules depends on that."""
    import shutil

    if source.is_dir():
        shutil.copytree(source, make_room(folder, name), symlinks=True)
    elif source.is_file():
        shutil.copy2(source, make_room(folder, name))


def read_inside(
    workspace: Path, path: str, limit: int, *, never: Iterable[str] = ()
) -> bytes | None:
    """Up to `limit` bytes of a plain file in the workspace, or None if it is anything else.

    The worker is still running and we can read what it cannot, so no link is followed. The files
    in `never` are not even opened, by any name.
    """
    inside = locate_inside(workspace, path)
    if inside is None:
        return None
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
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


def locate_inside(workspace: Path, path: str) -> Path | None:
    root, target = os.path.realpath(workspace), Path(os.path.realpath(workspace / path))
    return target.relative_to(root) if target.parent.is_relative_to(root) else None
