"""The checks and set-up of a Python project."""

import re
import shlex
import shutil
import tomllib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from kanproof.project.ci_files import Command, Job
from kanproof.project.recipes.base import Options, Project, Recipe, agreed, arguments_after
from kanproof.runners.base import dig
from kanproof.util.globs import Globs

_TEST_FILES = Globs(["test_*.py", "*_test.py", "tests.py"])
_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "pytest.ini")
_REQUIREMENTS = re.compile(
    r"(?:(?:dev|test)[-_]|tests?/)?requirements(?:[-_/](?:dev|tests?|testing))?\.txt"
)
_REQUIREMENT = re.compile(r"([A-Za-z][\w.-]*)(\[[\w,-]+\])?([<>=~!]=?[\w.*,<>=!]+)?")
_OWN_PROJECT = re.compile(r"\./?(?:\[([\w, -]+)\])?")

_PYTEST = Options(
    "--doctest-modules --strict-markers",
    "-m -W -c --ignore --deselect --doctest-glob --import-mode --ds",
    "--cov --cov-config --rootdir --benchmark-storage",
)
_RUFF = Options("--check --diff --preview", "--config --select --ignore --exclude --line-length")
_MYPY = Options(
    "--strict --ignore-missing-imports --check-untyped-defs --explicit-package-bases",
    "-p -m --package --module --config-file --exclude --python-version",
)
_LINTERS = {
    "lint": (("ruff", "check"), _RUFF),
    "format": (("ruff", "format"), _RUFF),
    "typecheck": (("mypy",), _MYPY),
}
_UV = Options("--locked --all-extras --all-groups --all-packages", "--extra --group")
_POETRY = Options("--all-extras --all-groups", "--extras -E --with")
_PIP = Options(
    "-e --editable -U --upgrade -q --quiet -v --user --system --no-cache-dir",
    "-r --requirement -c --constraint --group",
)
_LAUNCHER = re.compile(r"uvx?|poetry|pdm|pipenv|pipx|coverage|python[\d.]*|run|tool|-.*")
_LAUNCHER_TAKES_VALUE = re.compile(r"--(with|from|group|only-group|extra|python|source)|-[WX]")


def detect(project: Project, given: str | None) -> Recipe:
    manifest = project.parsed("pyproject.toml", tomllib.loads)
    if given:
        checks = {"tests": given}
    else:
        tests = _test_command(project)
        checks = ({"tests": tests} if tests else {}) | dict(_linters(project, manifest))
    named = (
        re.match(r"(?:python3? -m )?(pytest|unittest|ruff|mypy)\b", c) for c in checks.values()
    )
    tools = list(dict.fromkeys(match[1] for match in named if match))
    return Recipe(checks, _setup(project, manifest, tools) if tools else None)


def _runs(jobs: list[Job], *start: str) -> list[Command]:
    """List the arguments of each run of a tool, whether or not uv, python or the like starts it."""
    return arguments_after(start, (_unwrapped(command) for job in jobs for command in job))


def _unwrapped(command: Command) -> Command:
    while command and _LAUNCHER.fullmatch(command[0]):
        command = command[2 if _LAUNCHER_TAKES_VALUE.fullmatch(command[0]) else 1 :]
    return command


def _test_command(project: Project) -> str | None:
    if runs := _runs(project.jobs, "pytest"):
        return shlex.join(["pytest", "-q", *agreed(_PYTEST.pick(run, project.has) for run in runs)])
    found = (name for name in project.files if name in _TEST_FILES)
    tests = sorted(found, key=lambda name: (name.count("/"), name))
    if not tests:
        return None
    samples = [project.text(name) for name in tests[:20]]
    texts = [*samples, *map(project.text, [*_MANIFESTS, *_requirement_files(project)])]
    needs_pytest = any("pytest" in text for text in texts) or "unittest" not in "".join(samples)
    if needs_pytest or shutil.which("pytest"):
        return "pytest -q"
    folder = PurePosixPath(tests[0]).parent
    # Discovery enters only packages.
    packages = all(f"{up}/__init__.py" in project.files for up in [folder, *folder.parents][:-1])
    return "python3 -m unittest discover" + ("" if packages else f" -s {shlex.quote(str(folder))}")


def _linters(project: Project, manifest: Any) -> Iterator[tuple[str, str]]:
    """Yield each linter that CI runs, or that the project both configures and depends on."""
    mypy_settings = "\n".join(map(project.text, ["mypy.ini", "setup.cfg"])).partition("[mypy]")[2]
    is_configured = {
        "lint": dig(manifest, "tool", "ruff") is not None or "ruff.toml" in project.files,
        "typecheck": dig(manifest, "tool", "mypy", "files") or "\nfiles" in mypy_settings,
    }
    for kind, (start, options) in _LINTERS.items():
        runs = [options.pick(run, project.has) for run in _runs(project.jobs, *start)]
        if kind == "format":  # without one of these it rewrites the files
            runs = [run for run in runs if {"--check", "--diff"} & {*run}]
        if not runs and is_configured.get(kind) and _is_declared(project, manifest, start[0]):
            runs = [()]
        if runs:
            # ruff's own settings can switch fixing on.
            fixes = dig(manifest, "tool", "ruff", "fix") or re.search(
                r"(?m)^fix *= *true", project.text("ruff.toml") + project.text(".ruff.toml")
            )
            no_fix = ["--no-fix"] if fixes and kind == "lint" else []
            yield kind, shlex.join([*start, *no_fix, *runs[0]])


def _setup(project: Project, manifest: Any, tools: list[str]) -> str | None:
    """Install the project and the tools, as the jobs that run those tools do."""
    tools_to_install = [tool for tool in tools if tool != "unittest"]
    jobs = [job for job in project.jobs if any(_runs([job], tool) for tool in tools)]
    commands = [command for job in jobs for command in job]
    with_uv = arguments_after(("uv", "sync"), commands) + arguments_after(("uv", "run"), commands)
    if shutil.which("uv") and (
        "uv.lock" in project.files or (with_uv and dig(manifest, "project"))
    ):
        return _uv_setup(manifest, tools_to_install, with_uv)
    if "poetry.lock" in project.files and shutil.which("poetry"):
        options = agreed(map(_POETRY.pick, arguments_after(("poetry", "install"), commands)))
        return shlex.join(["POETRY_VIRTUALENVS_IN_PROJECT=true", "poetry", "install", *options])
    installs = _runs(jobs, "pip", "install") + _runs(jobs, "pip3", "install")
    return _pip_setup(project, manifest, tools_to_install, installs)


def _uv_setup(manifest: Any, tools: list[str], in_ci: list[Command]) -> str:
    options = [option for words in in_ci for option in _paired(_UV.pick(words))]
    defaults = dig(manifest, "tool", "uv", "default-groups") or ["dev"]
    by_default = [("--group", name) for name in defaults] if isinstance(defaults, list) else []
    undeclared = []
    for tool in tools:
        lists = _lists_with(manifest, tool)
        if not lists:
            undeclared.append(tool)
        elif not any(_covers([*options, *by_default], each) for each in lists):
            options.append(lists[0])
    sync = shlex.join(["uv", "sync", *_flattened(options)])
    return f"{sync} && uv pip install -q {' '.join(undeclared)}" if undeclared else sync


def _covers(options: list[Command], wanted: Command) -> bool:
    return wanted in options or (f"--all-{wanted[0][2:]}s",) in options


def _pip_setup(
    project: Project, manifest: Any, tools: list[str], in_ci: list[Command]
) -> str | None:
    wanted = [each for words in in_ci for each in _pip_arguments(project, words)]
    follows_ci = any(len(each) > 1 for each in wanted)
    if not follows_ci:
        wanted += [("-r", name) for name in _requirement_files(project)]
    # An application may list its needs in a manifest that cannot be built.
    is_package = "setup.py" in project.files or dig(manifest, "build-system")
    has_files = any(len(each) > 1 for each in wanted)
    needs = dig(manifest, "project", "dependencies") or dig(manifest, "project", "dynamic")
    if is_package or (needs and not has_files):
        wanted.append(("-e", "."))
    if not wanted and all(_is_installed(project, tool) for tool in tools):
        return None
    listed = [project.text(each[1]) if len(each) > 1 else each[0] for each in wanted]
    requirements = "\n".join(listed).splitlines()
    is_complete = follows_ci or _names("pytest", requirements) or _lists_with(manifest, "pytest")
    for tool in tools:
        lists = _lists_with(manifest, tool)
        if not (_names(tool, requirements) or {*lists} & {*wanted}):
            wanted.append(lists[0] if lists else (tool,))
    if extras := dict.fromkeys(each[1] for each in wanted if each[0] == "--extra"):
        wanted = [each for each in wanted if each[0] != "--extra" and each != ("-e", ".")]
        wanted.append(("-e", f".[{','.join(extras)}]"))
    # Where nothing lists what the tests need, they are left to see the user's own packages too.
    steps = ["python3 -m venv .venv"] if is_complete else []
    if any(each[0] == "--group" for each in wanted):
        steps.append("pip install -q 'pip>=25.1'")  # the first to know dependency groups
    return " && ".join([*steps, shlex.join(["pip", "install", "-q", *_flattened(wanted)])])


def _pip_arguments(project: Project, words: Command) -> Iterator[Command]:
    """Yield the project's own files and extras, and packages that are named plainly."""
    if _PIP.pick(words, lambda word: True) != words:
        return  # with another option, such as a private index, a name may mean something else
    for argument in _paired(words, _PIP):
        if len(argument) > 1:
            if argument[0] == "--group" or project.has(argument[1]):
                yield argument
        elif own := _OWN_PROJECT.fullmatch(argument[0]):
            yield "-e", "."
            yield from (("--extra", name) for name in re.findall(r"[\w-]+", own[1] or ""))
        elif (named := _REQUIREMENT.fullmatch(argument[0])) and not (
            named[1] in ("pip", "uv") or project.has(named[1]) or named[1].endswith((".whl", ".gz"))
        ):
            yield argument


def _paired(words: Command, options: Options = _UV) -> Iterator[Command]:
    """Group each option with its value."""
    rest = iter(words)
    for word in rest:
        name, equals, value = word.partition("=")
        if name in options.with_value.split():
            yield name, value if equals else next(rest)
        else:
            yield (word,)


def _flattened(arguments: list[Command]) -> list[str]:
    return [word for argument in dict.fromkeys(arguments) for word in argument]


def _lists_with(manifest: Any, tool: str) -> list[Command]:
    """List the groups and extras that hold a tool, as options, with the shortest first."""
    old_style = dig(manifest, "tool", "uv", "dev-dependencies")
    tables = [
        ("--group", dig(manifest, "dependency-groups")),
        ("--group", {"dev": old_style}),
        ("--extra", dig(manifest, "project", "optional-dependencies")),
    ]
    found = [
        (len(needs), (option, name))
        for option, table in tables
        for name, needs in (table.items() if isinstance(table, dict) else ())
        if isinstance(needs, list) and _names(tool, needs)
    ]
    return [option for _, option in sorted(found)]


def _names(tool: str, requirements: list[Any]) -> bool:
    """Whether the requirements bring a tool. Each of pytest's plug-ins brings pytest."""
    pattern = r"pytest\b" if tool == "pytest" else rf"{tool}(?![\w-])"
    return any(isinstance(each, str) and re.match(pattern, each) for each in requirements)


def _is_declared(project: Project, manifest: Any, tool: str) -> bool:
    lines = "\n".join(map(project.text, _requirement_files(project))).splitlines()
    return bool(_lists_with(manifest, tool)) or _names(tool, lines)


def _is_installed(project: Project, tool: str) -> bool:
    """Whether a check would find the tool: on PATH, or else in the project's `.venv`."""
    return bool(shutil.which(tool)) or (project.repo / ".venv" / "bin" / tool).exists()


def _requirement_files(project: Project) -> list[str]:
    return sorted(filter(_REQUIREMENTS.fullmatch, project.files))
