"""Caches that package managers can write inside the sandbox, in place of the user's own."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

# Each variable, and where the tool keeps its cache without it.
_CACHES = {
    "XDG_CACHE_HOME": "~/.cache",
    "PIP_CACHE_DIR": "~/.cache/pip",
    "UV_CACHE_DIR": "~/.cache/uv",
    "POETRY_CACHE_DIR": "~/.cache/pypoetry",
    "npm_config_cache": "~/.npm",
    "PNPM_HOME": "~/.local/share/pnpm",
    "YARN_GLOBAL_FOLDER": "~/.yarn/berry",
    "BUN_INSTALL_CACHE_DIR": "~/.bun/install/cache",
    "CARGO_HOME": "~/.cargo",
    "GOPATH": "~/go",
    "GOCACHE": "~/.cache/go-build",
    "GRADLE_USER_HOME": "~/.gradle",
}


def cache_environment(folder: Path, may_write: Callable[[Path], bool]) -> dict[str, str]:
    """Point each tool into `folder`, unless the operator has made its usual cache writable."""
    env = {
        "GOFLAGS": f"{os.environ.get('GOFLAGS', '')} -modcacherw".strip()
    }  # so it can be removed
    for name in _CACHES:
        usual = _usual(name)
        env[name] = str(usual if may_write(usual) else folder / name.lower())
    _share_cargo_settings(folder / "cargo_home")
    return env


def _usual(name: str) -> Path:
    return Path(os.path.expanduser(os.environ.get(name) or _CACHES[name]))


def _share_cargo_settings(home: Path) -> None:
    """Cargo keeps its settings, such as a mirror's address, in the same folder as its cache."""
    settings = _usual("CARGO_HOME") / "config.toml"
    if os.path.exists(settings):
        with suppress(FileExistsError):  # then it is the workers', and we write nothing through it
            home.mkdir()
            (home / settings.name).symlink_to(settings)
