"""What a worker, a set-up or a check may read and write.

Where the user's credentials lie, and the sockets through which one could act as the user.
"""

import os
import pwd
import site
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from kanproof.model.settings import Config
from kanproof.sandbox.backends import select_backend
from kanproof.sandbox.environment import cache_environment
from kanproof.sandbox.policy import PolicyBuilder, SandboxPolicy, real, repository_paths
from kanproof.util import postgres_url
from kanproof.util.paths import BoardPaths, make_private

_IN_HOME = (
    *(".ssh", ".gnupg", ".netrc", ".git-credentials", ".git-credential-cache", ".tea"),
    *(".cache/git/credential", ".local/share/keyrings", ".password-store", ".pypirc"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".ray/auth_token"),
    *(".pgpass", ".pg_service.conf", ".postgresql"),
)
_IN_CONFIG = ("gh", "hub", "glab-cli", "tea", "git/credentials")
_NAMED_BY = (
    *("GH_CONFIG_DIR", "GLAB_CONFIG_DIR", "GNUPGHOME", "NETRC"),
    *("SSH_AUTH_SOCK", "XDG_RUNTIME_DIR", "RAY_AUTH_TOKEN_PATH"),
    *("PGPASSFILE", "PGSERVICEFILE", "PGSSLKEY"),
)
_SERVICES = (
    *("/run/user", "/run/dbus", "/run/systemd/private", "/run/screen"),
    *("/run/docker.sock", "/run/containerd", "/run/podman"),
)
_SESSIONS_IN_TMP = ("tmux-[0-9]*", ".X11-unix", "ray")


def credential_paths() -> list[Path]:
    """Those that exist. A variable set to /tmp, a home or above one names no credential store."""
    homes = _homes()
    broad = {Path("/tmp"), *homes, *(parent for home in homes for parent in home.parents)}
    return [path for path in _usual_places(homes) if os.path.exists(path) and path not in broad]


def _usual_places(homes: set[Path]) -> list[Path]:
    configs = [home / ".config" for home in homes] + _named("XDG_CONFIG_HOME")
    return [
        *(home / name for home in homes for name in _IN_HOME),
        *(config / name for config in configs for name in _IN_CONFIG),
        *(path for name in _NAMED_BY for path in _named(name)),
        *map(Path, _SERVICES),
        *(path for pattern in _SESSIONS_IN_TMP for path in Path("/tmp").glob(pattern)),
        *(agent.parent for agent in Path("/tmp").glob("ssh-*/agent.[0-9]*")),
    ]


def _homes() -> set[Path]:
    """HOME, and the account's own home, where ssh looks whatever HOME says."""
    try:
        return {*_named("HOME"), Path(pwd.getpwuid(os.getuid()).pw_dir)}
    except KeyError:  # a container's user may have no account
        return {*_named("HOME")}


def _named(variable: str) -> list[Path]:
    value = os.environ.get(variable, "")
    return [Path(value)] if os.path.isabs(value) else []


class Rights(Struct, frozen=True):
    confinement: SandboxPolicy | None
    env: dict[str, str]  # TMPDIR and the caches; merge it over the command's environment


def confine(
    config: Config,
    places: BoardPaths,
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
    backend = select_backend(config.sandbox).name
    if backend == "none":
        return Rights(None, env)
    caches = real(make_private(_cache_folder(places, workdir, private)))
    named = {repo, config.repo, config.landing.repo if config.landing else None}
    repos = [repository_paths(path) for path in {real(path) for path in named if path}]
    policy = PolicyBuilder(backend, _state_paths(config, places), repos, credential_paths(), hidden)
    policy.work_in(workdir, "write" if workdir_writable else "read")
    for path in (temporary, caches):
        policy.work_in(path, "write")
    for path in sorted(writable):
        policy.let_write(path)
    shared = [path for found in repos for path in found.shared]
    for path in (*shared, *_own_installation(), *readable):
        policy.let_read(path)
    return Rights(policy.confinement, env | cache_environment(caches, policy.may_write))


def _cache_folder(places: BoardPaths, workdir: Path, private: Path) -> Path:
    """Workspaces share one cache. All else starts empty, so nobody can leave a check a forgery.

    Checks cannot share one either: they run the candidate's code.
    """
    if real(workdir).is_relative_to(real(places.workspaces)):
        return Path(places.state, "caches")
    return private / "caches"


def _state_paths(config: Config, places: BoardPaths) -> Iterator[str]:
    yield from (places.home, places.state)
    if places.is_shared:
        yield from map(str, postgres_url.socket_paths(places.database))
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
