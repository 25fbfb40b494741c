"""What stays out of a hand-in even where the project has no .gitignore."""

import os
import re
from collections.abc import Iterable, Mapping, Set
from pathlib import Path

from kanproof.repo.locate import common_dir

# Only names that no project would use for its own source: `build` and `env` are not here.
LITTER = (
    *("__pycache__/", "*.py[co]", "*.egg-info/", ".eggs/", ".venv", "/venv/", ".tox/", ".nox/"),
    *(".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/", ".ipynb_checkpoints/"),
    *(".coverage", ".coverage.*", "/coverage.xml", "htmlcov/", ".nyc_output/"),
    *("node_modules", ".eslintcache", "*.tsbuildinfo", "npm-debug.log*", ".DS_Store", "*.swp"),
    *(".aider*.history*", ".aider.tags.cache*", "**/.claude/settings.local.json"),
)


def patterns(paths: Iterable[str]) -> bytes:
    """An exclude file that covers litter, and exactly these paths."""
    exact = ("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path) for path in paths)
    lines = (*LITTER, *(re.sub(r"[\r\n]", "?", line) for line in exact))
    return os.fsencode("".join(f"{line}\n" for line in lines))


def users_patterns(repo: Path, config: Mapping[str, str]) -> bytes:
    """What the user excludes outside the project's own .gitignore files."""
    default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
    everywhere = repo / os.path.expanduser(config.get("core.excludesfile") or default)
    files = (everywhere, common_dir(repo) / "info" / "exclude")
    return b"".join(
        file.read_bytes().removeprefix(b"\xef\xbb\xbf") + b"\n" for file in files if file.is_file()
    )


def tool_folders(added: Set[str]) -> list[str]:
    """New virtualenvs and caches, whatever they are called, by the files that mark them."""
    return [
        folder
        for folder, _, name in (path.rpartition("/") for path in added)
        if (name == "CACHEDIR.TAG" and folder)
        or (name == "pyvenv.cfg" and f"{folder}/bin/python" in added)
    ]


def is_under(path: str, roots: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(root.rstrip("/") + "/") for root in roots)
