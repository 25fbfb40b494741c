"""Guessing how a Python project is tested."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path, PurePosixPath
from typing import Any

from kanproof.judge.manifests import dig
from kanproof.project.survey import Recipe, Survey
from kanproof.repo.environments import VENV

_TEST_FILE = re.compile(r"(?:^|/)(?:test_[^/]*|tests|[^/]*_test)\.py$")
_REQUIREMENTS = re.compile(r"(?:(?:dev|test)[-_])?requirements(?:[-_](?:dev|tests?))?\.txt")
_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "pytest.ini")
_VERSION_FILES = (
    ("setuptools_scm", "version_file"),
    ("setuptools_scm", "write_to"),
    ("hatch", "build", "hooks", "vcs", "version-file"),
    ("versioningit", "write", "file"),
)


def python_recipe(survey: Survey, given: str | None) -> Recipe:
    """`given` is the check that the user chose, if they did."""
    project = survey.parsed("pyproject.toml", tomllib.loads)
    check = given or _check(survey)
    if check is None:
        return Recipe()
    unbuilt = [name for name in _version_files(project) if name not in survey.files]
    # Copying the user's version file is far cheaper than building the project in each checkout.
    copy = tuple(filter(survey.is_loose, unbuilt))
    runs_tests = re.match(r"(python3? -m )?(pytest|unittest)\b", check)
    if runs_tests and (len(copy) < len(unbuilt) or not _can_already_run(survey, project, check)):
        return Recipe(check, _setup(survey, project, with_pytest="pytest" in check))
    return Recipe(check, copy=copy)


def _check(survey: Survey) -> str | None:
    tests = sorted(
        filter(_TEST_FILE.search, survey.files), key=lambda name: (name.count("/"), name)
    )
    if not tests:
        return None
    samples = [survey.text(name) for name in tests[:20]]
    texts = [*samples, *map(survey.text, [*_MANIFESTS, *_requirements(survey)])]
    needs_pytest = any("pytest" in text for text in texts) or "unittest" not in "".join(samples)
    if needs_pytest or shutil.which("pytest"):
        return "pytest -q"
    folder = PurePosixPath(tests[0]).parent
    # Discovery enters only packages.
    packages = all(f"{up}/__init__.py" in survey.files for up in [folder, *folder.parents][:-1])
    return "python3 -m unittest discover" + ("" if packages else f" -s {shlex.quote(str(folder))}")


def _can_already_run(survey: Survey, project: Any, check: str) -> bool:
    name = check.split()[0]
    program = shutil.which(name)
    if program is None:  # a check then falls back on the project's own environment
        return (survey.repo / VENV / "bin" / name).exists()
    is_active = Path(program).parent.with_name("pyvenv.cfg").exists()
    needs_more = dig(project, "project", "dependencies") or dig(project, "tool", "poetry")
    kept_apart = {"uv.lock", "poetry.lock"} & survey.files or (survey.repo / VENV).is_dir()
    return is_active or not (kept_apart and (needs_more or _requirements(survey)))


def _setup(survey: Survey, project: Any, *, with_pytest: bool) -> str | None:
    extra = _with_pytest(dig(project, "project", "optional-dependencies"))
    group = _with_pytest(dig(project, "dependency-groups"))
    if "uv.lock" in survey.files and shutil.which("uv"):
        chosen = ["--group", group] if group else ["--extra", extra] if extra else []
        return shlex.join(["uv", "sync", *([] if group == "dev" else chosen)])
    if "poetry.lock" in survey.files and shutil.which("poetry"):
        return "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install"
    wanted = [part for name in _requirements(survey) for part in ("-r", name)]
    if "setup.py" in survey.files or dig(project, "project") or dig(project, "build-system"):
        wanted += ["-e", f".[{extra}]" if extra else "."]
    if with_pytest:
        listed = dig(project, "dependency-groups", group) if group else ["pytest"]
        wanted += [name for name in listed if isinstance(name, str)]
    return f"python3 -m venv .venv && pip install -q {shlex.join(wanted)}" if wanted else None


def _with_pytest(groups: Any) -> str | None:
    """The name of the shortest list of requirements that has pytest in it."""
    lists = groups.items() if isinstance(groups, dict) else ()
    found = [(len(n), name) for name, n in lists if isinstance(n, list) and "pytest" in str(n)]
    return min(found)[1] if found else None


def _requirements(survey: Survey) -> list[str]:
    return sorted(filter(_REQUIREMENTS.fullmatch, survey.files))


def _version_files(project: Any) -> list[str]:
    """The files that a build writes from git's tags."""
    named = (dig(project, "tool", *keys) for keys in _VERSION_FILES)
    paths = {PurePosixPath(name) for name in named if isinstance(name, str)}
    return sorted(str(path) for path in paths if not path.is_absolute() and ".." not in path.parts)
