"""Guessing a project's agent, checks and set-up from its files and from PATH.

A look at a repository's files. Nothing in it is ever run.

Guessing how a Python project is tested.
"""

import json
import re
import shlex
import shutil
import tomllib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec import Struct

from kanproof.checks.setup import VENV
from kanproof.config.values import BUILT_IN_AGENTS, read_text
from kanproof.git.command import Git
from kanproof.guard import makefiles
from kanproof.guard.config_sections import dig
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import CONFIG_BYTES
from kanproof.model.settings import Landing

_NOT_THE_PROJECT = re.compile(r"(?:^|/)(?:\.[^/]*|site-packages|node_modules)/")


class Recipe(Struct, frozen=True):
    """How to test one language's part of a project in a fresh checkout."""

    check: str | None = None
    setup: str | None = None
    copy: tuple[str, ...] = ()


class ProjectFiles:
    def __init__(self, repo: Path) -> None:
        self.repo = repo
        self.tracked = self._list("--cached")
        # A project that is new may have committed nothing yet.
        self.files = self.tracked or self._list("--others", "--exclude-standard")

    def text(self, name: str) -> str:
        """Empty where the file is missing or unreadable, which only costs a guess."""
        try:
            return read_text(self.repo / name, CONFIG_BYTES) if name in self.files else ""
        except InvalidInput:
            return ""

    def parsed(self, name: str, parse: Callable[[str], Any]) -> Any:
        try:
            return parse(self.text(name))
        except ValueError:
            return None

    def is_loose(self, name: str) -> bool:
        """Whether the file is here but would be missing from a fresh checkout."""
        return name not in self.tracked and (self.repo / name).is_file()

    def _list(self, *options: str) -> set[str]:
        names = Git(self.repo).fields("ls-files", "-z", *options)
        return {name for name in names if not _NOT_THE_PROJECT.search(name)}


_TEST_FILE = re.compile(r"(?:^|/)(?:test_[^/]*|tests|[^/]*_test)\.py$")
_REQUIREMENTS = re.compile(r"(?:(?:dev|test)[-_])?requirements(?:[-_](?:dev|tests?))?\.txt")
_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "pytest.ini")
_VERSION_FILES = (
    ("setuptools_scm", "version_file"),
    ("setuptools_scm", "write_to"),
    ("hatch", "build", "hooks", "vcs", "version-file"),
    ("versioningit", "write", "file"),
)


def python_recipe(survey: ProjectFiles, given: str | None) -> Recipe:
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


def _check(survey: ProjectFiles) -> str | None:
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


def _can_already_run(survey: ProjectFiles, project: Any, check: str) -> bool:
    name = check.split()[0]
    program = shutil.which(name)
    if program is None:  # a check then falls back on the project's own environment
        return (survey.repo / VENV / "bin" / name).exists()
    is_active = Path(program).parent.with_name("pyvenv.cfg").exists()
    needs_more = dig(project, "project", "dependencies") or dig(project, "tool", "poetry")
    kept_apart = {"uv.lock", "poetry.lock"} & survey.files or (survey.repo / VENV).is_dir()
    return is_active or not (kept_apart and (needs_more or _requirements(survey)))


def _setup(survey: ProjectFiles, project: Any, *, with_pytest: bool) -> str | None:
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


def _requirements(survey: ProjectFiles) -> list[str]:
    return sorted(filter(_REQUIREMENTS.fullmatch, survey.files))


def _version_files(project: Any) -> list[str]:
    """The files that a build writes from git's tags."""
    named = (dig(project, "tool", *keys) for keys in _VERSION_FILES)
    paths = {PurePosixPath(name) for name in named if isinstance(name, str)}
    return sorted(str(path) for path in paths if not path.is_absolute() and ".." not in path.parts)


# The file that gives a package manager away, and its way to install without changing that file.
_NODE_INSTALLS = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    ".yarnrc.yml": "yarn install --immutable",
    "yarn.lock": "yarn install --frozen-lockfile",
    "package-lock.json": "npm ci",
    "npm-shrinkwrap.json": "npm ci",
    "package.json": "npm install --no-package-lock",
}


def guess_agent() -> str | None:
    """Goes by the name alone: an agent is never started to find out more."""
    return next(filter(shutil.which, BUILT_IN_AGENTS), None)


def guess_landing(repo: Path, *, base: str | None, check: str | None) -> Landing:
    survey = ProjectFiles(repo)
    recipes = {
        "python": python_recipe(survey, check),
        "node": _node_recipe(survey),
        "rust": Recipe("cargo test" if "Cargo.toml" in survey.files else None),
        "go": Recipe("go test ./..." if "go.mod" in survey.files else None),
    }
    checks = {name: recipe.check for name, recipe in recipes.items() if recipe.check}
    if check or len(checks) < 2:
        only = check or next(iter(checks.values()), None) or _make_test(survey)
        checks = {"tests": only} if only else {}
    # A package.json often serves only a project's docs or hooks, and its install is slow.
    in_use = [recipe for recipe in recipes.values() if recipe.check] or [recipes["node"]]
    if check and re.search(r"\b(npm|npx|pnpm|yarn|node)\b", check):
        in_use = [recipes["python"], recipes["node"]]
    copy = [".env"] if survey.is_loose(".env") else []
    return Landing(
        repo=str(repo),
        base=base,
        checks=checks,
        setup=" && ".join(recipe.setup for recipe in in_use if recipe.setup and checks) or None,
        copy=(*copy, *(name for recipe in in_use for name in recipe.copy)),
    )


def _node_recipe(survey: ProjectFiles) -> Recipe:
    package = survey.parsed("package.json", json.loads)
    if package is None:
        return Recipe()
    install = next(line for name, line in _NODE_INSTALLS.items() if name in survey.files)
    script = dig(package, "scripts", "test")
    has_tests = isinstance(script, str) and "no test specified" not in script  # from `npm init`
    needs = any(dig(package, key) for key in ("dependencies", "devDependencies", "workspaces"))
    return Recipe(
        check=f"{install.split()[0]} test" if has_tests else None,
        setup=install if needs or "pnpm-workspace.yaml" in survey.files else None,
    )


def _make_test(survey: ProjectFiles) -> str | None:
    rules = "\n".join(map(survey.text, makefiles.NAMES))
    targets = (name for name in ("test", "check") if re.search(rf"(?m)^{name} *:(?!=)", rules))
    return next((f"make {target}" for target in targets), None)
