"""Mixed files, in which only the parts that steer the checks are protected.

Reading a project's parsed manifests, which may have any shape.
"""

import configparser
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.makefiles import Makefile
from kanproof.runners.pytest import conftest_steering, plugin_steering


def dig(document: Any, *keys: str) -> Any:
    """The value at `keys`, or None."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


Parts = dict[str, object]

# A tool's own files and tables count only where a check starts that tool.
_TOOL_FILES = {
    "ruff": "ruff.toml .ruff.toml",
    "mypy": "mypy.ini .mypy.ini",
    "pyright": "pyrightconfig.json",
    "flake8": ".flake8",
    "pylint": ".pylintrc pylintrc",
    "tox": "tox.ini tox.toml",
    "nox": "noxfile.py",
    "just": "justfile .justfile",
    "task": "Taskfile.yml Taskfile.yaml",
    "pre-commit": ".pre-commit-config.yaml",
    "eslint": "eslint.config.* .eslintrc* .eslintignore",
    "biome": "biome.json*",
    "prettier": ".prettierrc* .prettierignore prettier.config.*",
    "tsc": "tsconfig*.json",
    "vitest": "vite.config.*",
    "jest": "babel.config.* .babelrc*",
    "golangci-lint": ".golangci.*",
    "clippy": "clippy.toml .clippy.toml",
    "cargo": "rust-toolchain rust-toolchain.toml",
}
_START_ANY_TOOL = {"tox", "nox", "just", "task", "pre-commit", "hatch", "poe"}
_TOOL_TABLES = {"ruff", "mypy", "pyright", "flake8", "pylint", "black", "isort", "tox", "poe"}
_PYPROJECT = """
    tool.pytest tool.coverage tool.hatch.envs tool.pdm.scripts tool.taskipy
    project.entry-points.pytest11 tool.poetry.plugins.pytest11 build-system.backend-path
    project.scripts.pytest project.scripts.python
"""
_PACKAGE = "jest mocha ava tap c8 nyc config scripts.preinstall scripts.install scripts.postinstall"
_CARGO = """
    test lib.test lib.doctest lib.harness package.autotests profile.test
    profile.dev.debug-assertions profile.dev.overflow-checks workspace.default-members
    workspace.exclude patch
"""
_PLUGIN = re.compile(
    r"(?im)(?:^[ \t]*|[\"'])(pytest[-_][\w-]+|pytest(?=\s*@))"
    r"((?:\[.*?\])?\s*@[^\"'\n]*|': [{[].*?\})?"  # from somewhere else than the index
)
# Common plugins that cannot turn a failure into a pass.
_PLAIN_PLUGIN = re.compile(r"pytest[-_](asyncio|benchmark|cov|httpx|mock|timeout|xdist)")


def tool_files(reach: CommandFiles) -> list[str]:
    """Globs for the configs of the tools that the checks start."""
    return [name for tool in _tools(reach, _TOOL_FILES) for name in _TOOL_FILES[tool].split()]


def changed_parts(name: str, old: str, new: str, reach: CommandFiles) -> list[str]:
    """The steering parts that differ between two versions of a file."""
    read = reader_for(name, reach)
    if read is None:
        return []
    try:
        before, after = read(old, reach), read(new, reach)
    except (ValueError, SyntaxError, RecursionError, configparser.Error):
        return ["it cannot be parsed"]
    return sorted(part for part in {*before, *after} if before.get(part) != after.get(part))


def reader_for(path: str, reach: CommandFiles) -> Callable[[str, CommandFiles], Parts] | None:
    if path in reach.goals:
        goals = reach.goals[path]
        return lambda text, _: {"what the checks make": Makefile(text).steering(goals)}
    name = posixpath.basename(path).lower()
    if re.fullmatch(r".*requirements.*\.(txt|in)", path.lower()):
        return lambda text, _: _plugins(text)
    if name.endswith(".py") and name != "conftest.py":
        return lambda text, _: plugin_steering(text)
    return MIXED_FILES.get(name)


def _tools(reach: CommandFiles, among: Iterable[str]) -> list[str]:
    any_tool = any(words[0] in _START_ANY_TOOL for words in reach.programs)
    return [tool for tool in among if any_tool or tool in reach.words]


def _pick(document: Any, keys: Iterable[str]) -> Parts:
    return {key: dig(document, *key.split(".")) for key in keys}


def _plugins(text: str) -> Parts:
    """pytest loads every plugin that is installed, so asking for one is runner config."""
    found = ((name.lower(), source) for name, source in _PLUGIN.findall(text))
    return {name: source for name, source in found if source or not _PLAIN_PLUGIN.fullmatch(name)}


def _pyproject(text: str, reach: CommandFiles) -> Parts:
    document = tomllib.loads(text)
    tables = [f"tool.{tool}" for tool in _tools(reach, _TOOL_TABLES)]
    lists = "project.dependencies project.optional-dependencies dependency-groups tool.uv"
    needs = _pick(document, [*lists.split(), "tool.poetry"])
    return _pick(document, [*_PYPROJECT.split(), *tables]) | _plugins(repr(needs))


def _ini(text: str, reach: CommandFiles) -> Parts:
    parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    parser.read_string(text)
    tools = "|".join(["(tool:)?pytest", "coverage", *_tools(reach, _TOOL_TABLES)])
    parts: Parts = {name: dict(parser[name]) for name in parser if re.match(tools, name)}
    return parts | {"pytest11": parser.get("options.entry_points", "pytest11", fallback=None)}


def _package(text: str, reach: CommandFiles) -> Parts:
    document = json.loads(text or "{}")
    lint = ["eslintConfig"] if "eslint" in reach.words else []
    parts = _pick(document, [*_PACKAGE.split(), *lint])
    for name, script in _table(document, "scripts"):
        if name in reach.package_scripts:
            parts[f"scripts.{name}"] = script
    # A program that a check starts can be swapped for a local one of the same name.
    for table in ("dependencies", "devDependencies", "overrides", "resolutions", "bin"):
        for name, source in _table(document, table):
            if name in reach.words and re.search("[:/]", str(source)):
                parts[f"{table}.{name}"] = source
    return parts


def _table(document: Any, key: str) -> Iterator[tuple[str, object]]:
    table = dig(document, key)
    yield from table.items() if isinstance(table, dict) else ()


def _cargo(text: str, reach: CommandFiles) -> Parts:
    lints = ["lints", "workspace.lints"] if "clippy" in reach.words else []
    return _pick(tomllib.loads(text), [*_CARGO.split(), *lints])


def _lines(label: str, pattern: str) -> Callable[[str, CommandFiles], Parts]:
    return lambda text, _: {label: re.findall(pattern, text, re.MULTILINE)}


MIXED_FILES: dict[str, Callable[[str, CommandFiles], Parts]] = {
    "pyproject.toml": _pyproject,
    "setup.cfg": _ini,
    "tox.ini": _ini,
    "package.json": _package,
    "cargo.toml": _cargo,
    "conftest.py": lambda text, _: conftest_steering(text),
    "go.mod": _lines("replace", r"^.*=>.*$"),
    # With these, the file that is checked out is not the file that was committed.
    ".gitattributes": _lines(
        "a filter", r"^.*(?:[\s!-]filter\b|\bworking-tree-encoding=|\bident\b).*$"
    ),
}
