"""Where the user's credentials lie, and the sockets through which one could act as the user."""

import os
from pathlib import Path

from kanproof.system import posix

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
        return {*_named("HOME"), Path(posix.getpwuid(posix.getuid()).pw_dir)}
    except KeyError:  # a container's user may have no account
        return {*_named("HOME")}


def _named(variable: str) -> list[Path]:
    value = os.environ.get(variable, "")
    return [Path(value)] if os.path.isabs(value) else []
