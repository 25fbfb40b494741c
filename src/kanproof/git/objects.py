"""The file versions that some work adds to a repository, read without holding them in memory.

Git LFS keeps a file's contents beside git's objects, where a fetch leaves them behind.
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

_PIECE_BYTES = MIB


class Edit(Struct, frozen=True):
    path: str
    old: tuple[str, ...]  # its object in each parent
    new: str | None


@contextmanager
def output(git: Git, *args: str, stdin: str = "") -> Iterator[IO[bytes]]:
    """What a command prints, as a temporary file. That is beside the objects: /tmp may be RAM."""
    with tempfile.TemporaryFile(dir=common_dir(git.folder)) as file:
        git.stream(*args, source=stdin.encode(), sink=file)
        file.seek(0)
        yield file


def sizes(git: Git, objects: Collection[str]) -> dict[str, int]:
    """Of those objects that are blobs."""
    if not objects:
        return {}
    listing = git.run("cat-file", "--batch-check", stdin="".join(f"{o}\n" for o in objects))
    rows = map(str.split, listing.splitlines())
    return {row[0]: int(row[2]) for row in rows if row[1] == "blob"}


def added(git: Git, base: str, tips: Sequence[str]) -> dict[str, int]:
    """The size of each blob that these commits or trees hold, and `base` does not."""
    span = (*tips, f"^{base}", f"^{base}^{{tree}}")
    return sizes(git, git.text("rev-list", "--objects", "--no-object-names", *span).split())


def read(git: Git, blobs: Collection[str]) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Each blob, with its contents in pieces, which must be taken before the next blob."""
    if blobs:
        with output(git, "cat-file", "--batch", stdin="".join(f"{b}\n" for b in blobs)) as file:
            while header := file.readline().split():
                end = file.tell() + int(header[2])
                yield header[0].decode(), pieces(file, end)
                file.seek(end + 1)


def pieces(file: IO[bytes], end: int = sys.maxsize) -> Iterator[bytes]:
    while piece := file.read(min(end - file.tell(), _PIECE_BYTES)):
        yield piece


def edits(git: Git, base: str, tips: Sequence[str]) -> list[Edit]:
    """What each commit since `base` does to each file, oldest first."""
    if not (commits := git.run("rev-list", "--reverse", *tips, f"^{base}")):
        return []
    options = ("--stdin", "--no-commit-id", "--root", "-c", "--raw", "-r", "-z")
    fields = git.run("diff-tree", *options, stdin=commits).split("\0")[:-1]
    found = []
    for facts, path in zip(map(str.split, fields[::2]), fields[1::2], strict=True):
        # A mode for each parent and for the result, then their objects, then a status.
        *old, new = facts[len(facts) // 2 : -1]
        found.append(Edit(path, tuple(old), new if new.strip("0") else None))
    return found


FILTER = "lfs"

_POINTER_BYTES = 1024  # a pointer is shorter, by LFS's specification
_POINTER = re.compile(rb"version \S+/spec/v1\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize \d+\n")


def lfs_settings(users: Mapping[str, str]) -> dict[str, str]:
    """What a clone needs to use LFS as the user's repository does."""
    return {key: value for key, value in users.items() if key.startswith(f"filter.{FILTER}.")}


def collect_lfs_objects(repo: Path, clone: Path, sizes: Mapping[str, int]) -> dict[str, bool]:
    """Copy from `clone` what these blobs point to. Says of each pointer whether `repo` has it."""
    git = Git(repo)
    if not (digests := _digests(git, sizes)):
        return {}
    store = _store(git)
    return {blob: _bring(clone, store, digest) for blob, digest in digests.items()}


def added_lfs_objects(git: Git, commit: str, onto: str) -> list[str]:
    """The ids of the LFS files that `commit` has brought since `onto`."""
    objects = git.text("rev-list", "--objects", "--no-object-names", commit, "--not", onto).split()
    digests = sorted(set(_digests(git, sizes(git, objects)).values()))
    search = ("grep", "-l", f"filter={FILTER}", commit, "--", "*.gitattributes")
    # In a project without LFS, a file that reads like a pointer is only a file.
    if digests and ((_store(git) / "objects").is_dir() or git.text(*search, accept=(0, 1))):
        return digests
    return []


def servers(git: Git, commit: str, remote: str) -> set[str]:
    """The LFS addresses that the user's config, or the commit's, names for `remote`."""
    shared = git.fields("config", "--list", "-z", "--blob", f"{commit}:.lfsconfig", accept=(0, 128))
    config = dict(entry.partition("\n")[::2] for entry in shared) | git.config()
    keys = ("lfs.url", "lfs.pushurl", f"remote.{remote}.lfsurl", f"remote.{remote}.lfspushurl")
    return {config[key].rstrip("/") for key in keys if key in config}


def _digests(git: Git, sizes: Mapping[str, int]) -> dict[str, str]:
    short = [blob for blob, size in sizes.items() if size < _POINTER_BYTES]
    matches = ((blob, _POINTER.fullmatch(b"".join(data))) for blob, data in read(git, short))
    return {blob: match[1].decode() for blob, match in matches if match}


def _store(git: Git) -> Path:
    return common_dir(git.folder) / git.config().get("lfs.storage", "lfs")


def _bring(clone: Path, store: Path, digest: str) -> bool:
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
