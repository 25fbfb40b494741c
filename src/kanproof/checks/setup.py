"""Points commands at the checkout's own virtualenv, tools and source instead of the user's."""

import os
import re
import shutil
from pathlib import Path

VENV = ".venv"

# Each of these would send an installer, or an import, to the user's environment.
_USER_ENV_VARIABLES = ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT", "PYTHONPATH")

_PYTHON_PROJECT = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "Pipfile")
_USES_PIP = r"\bpip3?\b"
_MAKES_ITS_OWN_VENV = r"\b(uv (sync|venv)|poetry|pdm|pipenv|virtualenv)\b|-m venv\b"


def project_environment(
    folder: Path, env: dict[str, str], *, repo: Path, for_setup: bool = False
) -> dict[str, str]:
    """Return `env` with the folder's own tools first on PATH, and its source first for Python."""
    venv = folder / VENV
    result = {name: value for name, value in env.items() if name not in _USER_ENV_VARIABLES}
    path = [str(venv / "bin"), str(folder / "node_modules" / ".bin"), env.get("PATH", os.defpath)]
    if venv.is_dir():
        result["VIRTUAL_ENV"] = str(venv)
    if for_setup:
        result["UV_VENV_CLEAR"] = "1"  # `uv venv` may replace the one that was made for it
    else:
        result["PYTHONPATH"] = os.pathsep.join(_import_path(folder, repo, env))
        if (repo / VENV).is_dir():  # the last resort, for a user who has not activated it
            path.append(str(repo / VENV / "bin"))
    return result | {"PATH": os.pathsep.join(path)}


def makes_own_venv(setup: str) -> bool:
    return re.search(_MAKES_ITS_OWN_VENV, setup) is not None


def venv_command(folder: Path, setup: str) -> tuple[str, ...] | None:
    """Return the command that makes a virtualenv for set-up, or None if none is needed."""
    is_python = any((folder / name).exists() for name in _PYTHON_PROJECT)
    python = shutil.which("python") or shutil.which("python3")
    if not (python and (is_python or re.search(_USES_PIP, setup))):
        return None
    if os.path.lexists(folder / VENV):
        return None
    options = ("--bare",) if makes_own_venv(setup) else ()
    script = Path(__file__).with_name("own_venv.py")
    return (python, "-I", str(script), str(folder / VENV), *options)


def _import_path(folder: Path, repo: Path, env: dict[str, str]) -> list[str]:
    source = folder / "src"
    roots = [source] if source.is_dir() and not (source / "__init__.py").exists() else []
    granted = [Path(entry) for entry in env.get("PYTHONPATH", "").split(os.pathsep) if entry]
    moved = [folder / e.relative_to(repo) if e.is_relative_to(repo) else e for e in granted]
    return list(dict.fromkeys(map(str, [*roots, folder, *moved])))
