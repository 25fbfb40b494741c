"""What a sandboxed command may do with each path, in terms that every backend can enforce.

Which rule wins when what must be hidden and what is asked for overlap.

Which parts of the user's repository a sandbox hides, and which it needs.

Read from git's files, since starting git would slow the start of every run.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from kanproof.model.errors import InvalidInput

Backend = Literal["bubblewrap", "landlock"]
Access = Literal["hidden", "read", "write"]

SHARED_LIMITS = (
    "The network is shared, and files outside the board, the repository and the usual "
    "credential stores stay readable."
)


class SandboxPolicy(Struct, frozen=True):
    """A rule covers a real path and all below it. The deepest wins; with none, it is `read`."""

    backend: Backend
    rules: dict[str, Access]
    links: dict[str, str] = {}  # symbolic links on the way to what is open, and their targets

    def access(self, path: Path) -> Access:
        place = str(path)  # each start asks some eighty times, and `parents` is slow
        while place not in self.rules and place != (parent := os.path.dirname(place)):
            place = parent
        return self.rules.get(place, "read")


_ALTERNATES_DEPTH = 5  # git's own limit


class RepositoryPaths(Struct, frozen=True):
    working: list[Path]  # every working tree
    private: list[Path]  # git's own folders: settings, refs, hooks
    shared: list[Path]  # objects and virtualenvs


def repository_paths(repo: Path) -> RepositoryPaths:
    own = _git_folder(repo)
    common = next(_paths_in(own / "commondir", own), own)
    working = [repo, *([common.parent] if common.name == ".git" else [])]
    linked = list(common.glob("worktrees/*"))
    working += [file.parent for folder in linked for file in _paths_in(folder / "gitdir", folder)]
    embedded = [folder for tree in set(working) for folder in _embedded_submodules(tree)]
    folders = (common, *linked, *embedded)
    stores = [store for folder in folders for store in _object_stores(folder)]
    return RepositoryPaths(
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


_Guard = Literal["state", "git", "working files", "credentials", "withheld"]
_LINK_DEPTH = 16


def real(path: Path | str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


class PolicyBuilder:
    """Starts with all that is guarded hidden. Open what is written first, then what is read."""

    def __init__(
        self,
        backend: Backend,
        state: Iterable[str],
        repos: list[RepositoryPaths],
        credentials: Iterable[Path],
        withheld: Iterable[Path],
    ) -> None:
        self._guards: dict[Path, _Guard] = {}
        self._guard("credentials", credentials)
        self._guard("withheld", withheld)
        self._guard("working files", (path for repo in repos for path in repo.working))
        self._guard("git", (path for repo in repos for path in repo.private))
        self._guard("state", state)
        self.confinement = SandboxPolicy(backend, {str(path): "hidden" for path in self._guards})

    def may_write(self, path: Path) -> bool:
        return self.confinement.access(real(path)) == "write"

    def work_in(self, folder: Path, access: Access) -> None:
        """Open a folder that we or the operator chose, even among the user's working files."""
        place = real(folder)
        if self._guards.get(place) in ("state", "withheld") or self._guard_of(place) == "git":
            raise InvalidInput(
                f"Nothing may run in {folder}: it holds Kanproof's state, git's own files or a "
                "hidden check's. Choose another workspace."
            )
        self._keep_links(folder)
        self.confinement.rules[str(place)] = access

    def let_write(self, path: Path) -> None:
        place = real(path)
        guard = self._guard_of(place)
        if place in self._guards and guard != "credentials":
            return
        if guard in ("git", "working files", "withheld") or self._may_be_planted(path):
            self.let_read(path)
            return
        with suppress(OSError):  # it is a file, or cannot be made and so is left out
            place.mkdir(parents=True, exist_ok=True)
        self._keep_links(path)
        self.confinement.rules[str(place)] = "write"

    def let_read(self, path: Path) -> None:
        place = real(path)
        if self.confinement.access(place) == "hidden":
            if self._guards.get(place) in ("state", "git", "withheld"):
                return
            if self._guard_of(place) != "working files" and self._may_be_planted(path):
                return
            self.confinement.rules[str(place)] = "read"
        self._keep_links(path)

    def _guard(self, guard: _Guard, paths: Iterable[Path | str]) -> None:
        self._guards |= {real(path): guard for path in paths}

    def _guard_of(self, place: Path) -> _Guard | None:
        """The nearest decides, as our state may be inside a repository, or hold one."""
        return next(filter(None, map(self._guards.get, (place, *place.parents))), None)

    def _may_be_planted(self, path: Path) -> bool:
        """Whether it leads through a link that an earlier worker could have made, or landed."""
        return any(
            self.may_write(link.parent) or self._guard_of(link) == "working files"
            for link in _links(path)
        )

    def _keep_links(self, path: Path) -> None:
        """A path must still lead where it did, even through a link in a hidden folder."""
        self.confinement.links.update((str(link), os.readlink(link)) for link in _links(path))


def _links(path: Path, depth: int = _LINK_DEPTH) -> Iterator[Path]:
    """The real place of each symbolic link that is followed on the way to `path`."""
    path = Path(os.path.expanduser(path)).absolute()
    for step in (path, *path.parents):
        if depth and os.path.islink(step):
            link = real(step.parent) / step.name
            yield link
            yield from _links(link.parent / os.readlink(link), depth - 1)
