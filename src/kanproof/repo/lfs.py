"""Git LFS keeps a file's contents beside git's objects, where a fetch leaves them behind."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from kanproof.repo import blobs
from kanproof.repo.files import is_inside
from kanproof.repo.git import Git
from kanproof.repo.locate import common_dir

FILTER = "lfs"

_POINTER_BYTES = 1024  # a pointer is shorter, by LFS's specification
_POINTER = re.compile(rb"version \S+/spec/v1\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize \d+\n")


def settings(users: Mapping[str, str]) -> dict[str, str]:
    """What a clone needs to use LFS as the user's repository does."""
    return {key: value for key, value in users.items() if key.startswith(f"filter.{FILTER}.")}


def collect(repo: Path, clone: Path, sizes: Mapping[str, int]) -> dict[str, bool]:
    """Copy from `clone` what these blobs point to. Says of each pointer whether `repo` has it."""
    git = Git(repo)
    if not (digests := _digests(git, sizes)):
        return {}
    store = _store(git)
    return {blob: _bring(clone, store, digest) for blob, digest in digests.items()}


def added(git: Git, commit: str, onto: str) -> list[str]:
    """The ids of the LFS files that `commit` has brought since `onto`."""
    objects = git.text("rev-list", "--objects", "--no-object-names", commit, "--not", onto).split()
    digests = sorted(set(_digests(git, blobs.sizes(git, objects)).values()))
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
    matches = ((blob, _POINTER.fullmatch(b"".join(data))) for blob, data in blobs.read(git, short))
    return {blob: match[1].decode() for blob, match in matches if match}


def _store(git: Git) -> Path:
    return common_dir(git.folder) / git.config().get("lfs.storage", "lfs")


def _bring(clone: Path, store: Path, digest: str) -> bool:
    name = f"objects/{digest[:2]}/{digest[2:4]}/{digest}"
    source, target = clone / ".git/lfs" / name, store / name
    if not target.exists() and is_inside(clone, f".git/lfs/{name}") and source.is_file():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=store) as scratch:
            draft = Path(shutil.copyfile(source, Path(scratch, digest)))
            with draft.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() == digest:
                    draft.replace(target)
    return target.exists()
