"""Reads git objects without holding them in memory, and the Git LFS files that they point to.

LFS keeps a file's contents beside git's objects, so a fetch does not bring them.
"""

import hashlib
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from msgspec import Struct

from kanproof.git.command import Git
from kanproof.git.locate import common_dir
from kanproof.model.limits import MIB
from kanproof.util.files import atomic_draft
from kanproof.util.untrusted_folders import is_inside

_CHUNK_BYTES = MIB

FILTER = "lfs"

_POINTER_BYTES = 1024  # a pointer is shorter, by LFS's specification
_POINTER = re.compile(rb"version \S+/spec/v1\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize \d+\n")


class Change(Struct, frozen=True):
    """One path that differs between two trees. An absent side has a mode and an id of zeros."""

    path: str
    old_mode: str
    new_mode: str
    old: str
    new: str
    status: str


class Edit(Struct, frozen=True):
    path: str
    old: tuple[str, ...]  # its object in each parent
    new: str | None


@contextmanager
def output(git: Git, *args: str, stdin: str = "") -> Iterator[IO[bytes]]:
    """Yield a command's output as a temporary file, kept beside the objects as /tmp may be RAM."""
    with tempfile.TemporaryFile(dir=common_dir(git.folder)) as file:
        git.stream(*args, source=stdin.encode(), sink=file)
        file.seek(0)
        yield file


def sizes(git: Git, objects: Collection[str]) -> dict[str, int]:
    """Return the size of each of these objects that is a blob."""
    if not objects:
        return {}
    listing = git.run("cat-file", "--batch-check", stdin="".join(f"{o}\n" for o in objects))
    rows = map(str.split, listing.splitlines())
    return {row[0]: int(row[2]) for row in rows if row[1] == "blob"}


def added(git: Git, base: str, tips: Sequence[str]) -> dict[str, int]:
    """Return the size of each blob that these commits or trees hold, and `base` does not."""
    span = (*tips, f"^{base}", f"^{base}^{{tree}}")
    return sizes(git, git.text("rev-list", "--objects", "--no-object-names", *span).split())


def read(git: Git, blobs: Collection[str]) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Yield each blob with its contents in chunks, which must be read before the next blob."""
    if blobs:
        with output(git, "cat-file", "--batch", stdin="".join(f"{b}\n" for b in blobs)) as file:
            while header := file.readline().split():
                end = file.tell() + int(header[2])
                yield header[0].decode(), pieces(file, end)
                file.seek(end + 1)


def pieces(file: IO[bytes], end: int = sys.maxsize) -> Iterator[bytes]:
    while chunk := file.read(min(end - file.tell(), _CHUNK_BYTES)):
        yield chunk


def changes(git: Git, old: str, new: str) -> list[Change]:
    fields = git.fields("diff-tree", "-r", "-z", "--ignore-submodules=none", old, new)
    rows = zip(fields[::2], fields[1::2], strict=True)
    return [Change(path, *row.removeprefix(":").split()) for row, path in rows]


def edits(git: Git, base: str, tips: Sequence[str]) -> list[Edit]:
    """List what each commit since `base` does to each file, oldest first."""
    if not (commits := git.run("rev-list", "--reverse", *tips, f"^{base}")):
        return []
    options = ("--stdin", "--no-commit-id", "--root", "-c", "--raw", "-r", "-z")
    fields = git.run("diff-tree", *options, stdin=commits).split("\0")[:-1]
    found = []
    for row, path in zip(map(str.split, fields[::2]), fields[1::2], strict=True):
        # A mode for each parent and for the result, then their objects, then a status.
        *old, new = row[len(row) // 2 : -1]
        found.append(Edit(path, tuple(old), new if new.strip("0") else None))
    return found


def lfs_settings(user_config: Mapping[str, str]) -> dict[str, str]:
    """Return the settings that a clone needs to use LFS as the user's repository does."""
    return {key: value for key, value in user_config.items() if key.startswith(f"filter.{FILTER}.")}


def collect_lfs_objects(repo: Path, clone: Path, sizes: Mapping[str, int]) -> dict[str, bool]:
    """Copy these blobs' LFS files from `clone`. Return, by pointer, whether `repo` has its file."""
    git = Git(repo)
    if not (digests := _pointer_digests(git, sizes)):
        return {}
    store = _lfs_store(git)
    return {blob: _copy_lfs_object(clone, store, digest) for blob, digest in digests.items()}


def added_lfs_objects(git: Git, commit: str, onto: str) -> list[str]:
    """Return the ids of the LFS files that `commit` has added since `onto`."""
    digests = sorted(set(_pointer_digests(git, added(git, onto, [commit])).values()))
    search = ("grep", "-l", f"filter={FILTER}", commit, "--", "*.gitattributes")
    # In a project without LFS, a file that reads like a pointer is only a file.
    if digests and ((_lfs_store(git) / "objects").is_dir() or git.text(*search, accept=(0, 1))):
        return digests
    return []


def servers(git: Git, commit: str, remote: str) -> set[str]:
    """Return the LFS addresses that the user's config, or the commit's, names for `remote`."""
    shared = git.fields("config", "--list", "-z", "--blob", f"{commit}:.lfsconfig", accept=(0, 128))
    config = dict(entry.partition("\n")[::2] for entry in shared) | git.config()
    keys = ("lfs.url", "lfs.pushurl", f"remote.{remote}.lfsurl", f"remote.{remote}.lfspushurl")
    return {config[key].rstrip("/") for key in keys if key in config}


def _pointer_digests(git: Git, sizes: Mapping[str, int]) -> dict[str, str]:
    short = [blob for blob, size in sizes.items() if size < _POINTER_BYTES]
    matches = ((blob, _POINTER.fullmatch(b"".join(data))) for blob, data in read(git, short))
    return {blob: match[1].decode() for blob, match in matches if match}


def _lfs_store(git: Git) -> Path:
    return common_dir(git.folder) / git.config().get("lfs.storage", "lfs")


def _copy_lfs_object(clone: Path, store: Path, digest: str) -> bool:
    name = f"objects/{digest[:2]}/{digest[2:4]}/{digest}"
    source, target = clone / ".git/lfs" / name, store / name
    if not target.exists() and is_inside(clone, f".git/lfs/{name}") and source.is_file():
        target.parent.mkdir(parents=True, exist_ok=True)
        with suppress(ValueError), atomic_draft(target) as draft:
            with shutil.copyfile(source, draft).open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != digest:
                    raise ValueError("its content does not match its name")
            draft.chmod(target.parent.stat().st_mode & 0o666)  # others may share the repository
    return target.exists()
