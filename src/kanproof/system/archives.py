"""Unpacking a tar file that nobody vouches for. Python's own filters came only with 3.11.4."""

import os
import shutil
import tarfile
from pathlib import Path
from typing import IO


def unpack(file: IO[bytes], folder: Path) -> None:
    """Into an empty folder. Raises `TarError` for anything but files, folders and links within it.

    Each entry must be new, and lie in a folder that an earlier one made. So a symbolic link may
    point anywhere, as a virtualenv's do, but nothing is ever written through one.
    """
    folders, files = {folder}, set()
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for member in archive:
            path = folder / member.name
            if path.parent not in folders or os.path.lexists(path):
                raise tarfile.TarError(f"{member.name!r} is not a new name inside the folder")
            if member.isdir():
                path.mkdir()
                folders.add(path)
            elif member.issym():
                path.symlink_to(member.linkname)
            elif member.islnk() and folder / member.linkname in files:
                path.hardlink_to(folder / member.linkname)
            elif member.isfile() and (content := archive.extractfile(member)):
                _write(path, content, member)
                files.add(path)
            else:
                raise tarfile.TarError(f"{member.name!r} is no file, folder or link within it")


def _write(path: Path, content: IO[bytes], member: tarfile.TarInfo) -> None:
    with path.open("xb") as file:
        shutil.copyfileobj(content, file)
    path.chmod(member.mode & 0o755 | 0o600)
    os.utime(path, (member.mtime, member.mtime))
