"""Writing and deleting in folders where someone else's code may have left links and traps."""

import os
import shutil
import stat
from pathlib import Path

from kanproof.model.errors import Refused


def remove_path(path: Path) -> None:
    """Delete a file, link or folder, even one that a tool such as Go has made read-only."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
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
    if source.is_dir():
        shutil.copytree(source, make_room(folder, name), symlinks=True)
    elif source.is_file():
        shutil.copy2(source, make_room(folder, name))
