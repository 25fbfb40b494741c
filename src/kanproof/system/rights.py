"""The policy: what a worker, a set-up or a check may read and write."""

import os
import site
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from kanproof.model.settings import Config
from kanproof.system.caches import cache_environment
from kanproof.system.confinement import Access, Backend, Confinement
from kanproof.system.credentials import credential_paths
from kanproof.system.places import Places
from kanproof.system.repositories import Repository, survey
from kanproof.system.sandbox import containment

_LINK_DEPTH = 16


class Rights(Struct, frozen=True):
    confinement: Confinement | None
    env: dict[str, str]  # TMPDIR and the caches; merge it over the command's environment


def confine(
    config: Config,
    places: Places,
    *,
    workdir: Path,
    private: Path,
    repo: Path | None,
    writable: Iterable[Path] = (),
    readable: Iterable[Path] = (),
    workdir_writable: bool = True,
) -> Rights:
    """The rights of a command in `workdir`.

    `private` is the caller's throw-away folder; only the `tmp` and `caches` made in it are opened.
    `readable` re-opens hidden paths. A missing `writable` path is made, as a folder.
    """
    temporary = _made(private / "tmp")
    env = {"TMPDIR": str(temporary)}
    backend = containment(config.sandbox).name
    if backend == "none":
        return Rights(None, env)
    caches = _made(_cache_folder(places, workdir, private))
    named = (repo, config.repo, config.landing and config.landing.repo)
    policy = _Policy(backend, config, places, [survey(Path(path)) for path in {*named} if path])
    for path in (*_own_installation(), *readable):
        policy.let_read(path)
    for path in writable:
        policy.let_write(path)
    policy.open(workdir, "write" if workdir_writable else "read")
    policy.open(temporary, "write")
    policy.open(caches, "write")
    return Rights(policy.confinement, env | cache_environment(caches, policy.may_write))


def _cache_folder(places: Places, workdir: Path, private: Path) -> Path:
    """Workspaces share one cache. All else starts empty, so nobody can leave a check a forgery.

    Checks cannot share one either: they run the candidate's code.
    """
    if _real(workdir).is_relative_to(_real(places.workspaces)):
        return Path(places.state, "caches")
    return private / "caches"


class _Policy:
    """Starts with everything hidden that should be, and opens paths one at a time."""

    def __init__(
        self, backend: Backend, config: Config, places: Places, repos: list[Repository]
    ) -> None:
        self._state = {_real(path) for path in _state_paths(config, places)}
        self._git = {_real(path) for repo in repos for path in repo.private}
        self._working = {_real(path) for repo in repos for path in repo.working}
        # A variable that names a folder above the home, such as /tmp, is no credential store.
        broad = {Path("/tmp"), *_real("~/any").parents}
        credentials = {_real(path) for path in credential_paths() if os.path.exists(path)} - broad
        hidden = self._state | self._git | self._working | credentials
        self.confinement = Confinement(backend, {str(path): "hidden" for path in sorted(hidden)})
        for repo in repos:
            for path in repo.shared:
                self.let_read(path)

    def may_write(self, path: Path) -> bool:
        return self.confinement.access(_real(path)) == "write"

    def let_read(self, path: Path) -> None:
        self._keep_links(path)
        if self.confinement.access(_real(path)) == "hidden":
            self.open(path, "read")

    def let_write(self, path: Path) -> None:
        real = _real(path)
        if real in self._state | self._git | self._working:
            return
        if self._is_in_repo(real):
            self.let_read(path)
            return
        with suppress(OSError):  # it is a file, or cannot be made and so is left out
            real.mkdir(parents=True, exist_ok=True)
        self.open(path, "write")

    def open(self, path: Path, access: Access) -> None:
        self._keep_links(path)
        self.confinement.rules[str(_real(path))] = access

    def _is_in_repo(self, path: Path) -> bool:
        """The nearer one decides, as our state may be inside a repository, or hold one."""
        guarded = self._state | self._git | self._working
        nearest = next((parent for parent in path.parents if parent in guarded), None)
        return nearest is not None and nearest not in self._state

    def _keep_links(self, path: Path, depth: int = _LINK_DEPTH) -> None:
        """A path must still lead where it did, even through a link in a hidden folder."""
        path = Path(os.path.expanduser(path)).absolute()
        for step in (path, *path.parents):
            if depth and os.path.islink(step):
                link, target = _real(step.parent) / step.name, os.readlink(step)
                self.confinement.links[str(link)] = target
                self._keep_links(link.parent / target, depth - 1)


def _state_paths(config: Config, places: Places) -> Iterator[str]:
    yield from (places.home, places.state)
    if "://" not in places.database:
        database = _real(places.database)
        yield from (f"{database}{suffix}" for suffix in ("", "-wal", "-shm", "-journal"))
    if config.path:
        yield config.path


def _own_installation() -> Iterator[Path]:
    """What the keeper and a worker's `kanproof` command need, wherever it is installed."""
    yield Path(__file__).parents[1]
    yield from map(Path, site.getsitepackages())
    for prefix in {sys.prefix, sys.base_prefix}:  # by parts: the prefix may be the repo itself
        yield from (Path(prefix, part) for part in ("bin", "lib", "lib64", "pyvenv.cfg"))
    yield Path(sys.executable)


def _made(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return _real(folder)


def _real(path: Path | str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))
