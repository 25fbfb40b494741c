"""What a worker, a set-up or a check may read and write."""

import site
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from kanproof.model.settings import Config
from kanproof.system import addresses
from kanproof.system.caches import cache_environment
from kanproof.system.confinement import Confinement
from kanproof.system.credentials import credential_paths
from kanproof.system.places import Places, make_private
from kanproof.system.policy import Policy, real
from kanproof.system.repositories import survey
from kanproof.system.sandbox import containment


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
    hidden: Iterable[Path] = (),
    workdir_writable: bool = True,
) -> Rights:
    """The rights of a command in `workdir`.

    `private` is the caller's throw-away folder; only the `tmp` and `caches` made in it are opened.
    `hidden` adds to what is hidden, and `readable` re-opens parts of it. A missing `writable`
    path is made, as a folder.
    """
    temporary = real(make_private(private / "tmp"))
    env = {"TMPDIR": str(temporary)}
    backend = containment(config.sandbox).name
    if backend == "none":
        return Rights(None, env)
    caches = real(make_private(_cache_folder(places, workdir, private)))
    named = {repo, config.repo, config.landing.repo if config.landing else None}
    repos = [survey(path) for path in {real(path) for path in named if path}]
    policy = Policy(backend, _state_paths(config, places), repos, credential_paths(), hidden)
    policy.work_in(workdir, "write" if workdir_writable else "read")
    for path in (temporary, caches):
        policy.work_in(path, "write")
    for path in sorted(writable):
        policy.let_write(path)
    shared = [path for found in repos for path in found.shared]
    for path in (*shared, *_own_installation(), *readable):
        policy.let_read(path)
    return Rights(policy.confinement, env | cache_environment(caches, policy.may_write))


def _cache_folder(places: Places, workdir: Path, private: Path) -> Path:
    """Workspaces share one cache. All else starts empty, so nobody can leave a check a forgery.

    Checks cannot share one either: they run the candidate's code.
    """
    if real(workdir).is_relative_to(real(places.workspaces)):
        return Path(places.state, "caches")
    return private / "caches"


def _state_paths(config: Config, places: Places) -> Iterator[str]:
    yield from (places.home, places.state)
    if places.is_shared:
        yield from map(str, addresses.socket_paths(places.database))
    else:
        database = real(places.database)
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
