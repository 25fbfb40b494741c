"""Which parts of the user's repository a sandbox hides, and which it needs.

Read from git's files, since starting git would slow the start of every run.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

_ALTERNATES_DEPTH = 5  # git's own limit


class Repository(Struct, frozen=True):
    working: list[Path]  # every working tree
    private: list[Path]  # git's own folders: settings, refs, hooks
    shared: list[Path]  # objects and virtualenvs


def survey(repo: Path) -> Repository:
    own = _git_folder(repo)
    common = next(_paths_in(own / "commondir", own), own)
    working = [repo, *([common.parent] if common.name == ".git" else [])]
    linked = list(common.glob("worktrees/*"))
    working += [file.parent for folder in linked for file in _paths_in(folder / "gitdir", folder)]
    embedded = [folder for tree in set(working) for folder in _embedded_submodules(tree)]
    folders = (common, *linked, *embedded)
    stores = [store for folder in folders for store in _object_stores(folder)]
    return Repository(
        working=working,
        private=[own, common, *(tree / ".git" for tree in working)],
        shared=[
            *(found for store in stores for found in _with_alternates(store, _ALTERNATES_DEPTH)),
            common / "lfs" / "objects",
            *(environment for tree in working for environment in _virtualenvs(tree)),
        ],
    )


def _git_folder(tree: Path) -> Path:
    """In a linked worktree or a submodule, `.git` is a file that names the folder."""
    return next(_paths_in(tree / ".git", tree, prefix="gitdir: "), tree / ".git")


def _embedded_submodules(tree: Path) -> Iterator[Path]:
    """A clone that was made a submodule where it stood keeps its git folder there."""
    for line in _lines(tree / ".gitmodules"):
        key, _, value = line.partition("=")
        inner = Path(os.path.realpath(tree / value.strip().strip('"')))
        if key.strip() == "path" and tree.resolve() in inner.parents:
            yield from [inner / ".git"] if os.path.isdir(inner / ".git") else []
            yield from _embedded_submodules(inner)


def _object_stores(git_folder: Path) -> Iterator[Path]:
    yield git_folder / "objects"
    for folder, inner, files in os.walk(git_folder / "modules"):
        if "HEAD" in files:  # a submodule's name may span several folders
            inner.clear()
            yield from _object_stores(Path(folder))


def _with_alternates(store: Path, depth: int) -> Iterator[Path]:
    yield store
    if depth:
        for other in _paths_in(store / "info" / "alternates", store):
            yield from _with_alternates(other, depth - 1)


def _virtualenvs(tree: Path) -> Iterator[Path]:
    """Those at the top of the tree, and the active one wherever in it that lies."""
    yield from (marker.parent for marker in tree.glob("*/pyvenv.cfg"))
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if (active := os.environ.get(variable)) and tree.resolve() in Path(
            active
        ).resolve().parents:
            yield Path(active)


def _paths_in(file: Path, base: Path, prefix: str = "") -> Iterator[Path]:
    """The paths that a file of git's lists, one a line."""
    for line in _lines(file):
        if line and not line.startswith("#"):
            yield Path(os.path.realpath(base / line.removeprefix(prefix)))


def _lines(file: Path) -> list[str]:
    try:
        return os.fsdecode(file.read_bytes()).splitlines()
    except OSError:  # most of these files are optional
        return []
