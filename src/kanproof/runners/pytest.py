"""Support for pytest and Python."""

import ast
import configparser
import re
import shlex
import tomllib
from collections.abc import Callable
from pathlib import Path

from kanproof.runners.base import (
    Commands,
    ReportedCase,
    Runner,
    RunOptions,
    SectionReader,
    Sections,
    pick,
)
from kanproof.runners.python_hooks import reporting_variables
from kanproof.runners.results import CUT_SHORT, Results, read_junit_xml
from kanproof.syntax.python import python_statements

# The parts of manifests and of Python files that configure pytest.

_TOOL_TABLES = {"ruff", "mypy", "pyright", "flake8", "pylint", "black", "isort", "tox", "poe"}
_PYPROJECT = """
    tool.pytest tool.coverage tool.hatch.envs tool.pdm.scripts tool.taskipy
    project.entry-points.pytest11 tool.poetry.plugins.pytest11 build-system.backend-path
    project.scripts.pytest project.scripts.python
"""
_PLUGIN = re.compile(
    r"(?im)(?:^[ \t]*|[\"'])(pytest[-_][\w-]+|pytest(?=\s*@))"
    r"((?:\[.*?\])?\s*@[^\"'\n]*|': [{[].*?\})?"  # from somewhere else than the index
)
# Common plugins that cannot turn a failure into a pass.
_PLAIN_PLUGIN = re.compile(r"pytest[-_](asyncio|benchmark|cov|httpx|mock|timeout|xdist)")


def _plugins(text: str) -> Sections:
    """pytest loads every plugin that is installed, so asking for one is runner config."""
    found = ((name.lower(), source) for name, source in _PLUGIN.findall(text))
    return {name: source for name, source in found if source or not _PLAIN_PLUGIN.fullmatch(name)}


def _pyproject(text: str, commands: Commands) -> Sections:
    document = tomllib.loads(text)
    tables = [f"tool.{tool}" for tool in commands.may_start(_TOOL_TABLES)]
    lists = "project.dependencies project.optional-dependencies dependency-groups tool.uv"
    needs = pick(document, [*lists.split(), "tool.poetry"])
    return pick(document, [*_PYPROJECT.split(), *tables]) | _plugins(repr(needs))


def _ini(text: str, commands: Commands) -> Sections:
    parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    parser.read_string(text)
    tools = "|".join(["(tool:)?pytest", "coverage", *commands.may_start(_TOOL_TABLES)])
    parts: Sections = {name: dict(parser[name]) for name in parser if re.match(tools, name)}
    return parts | {"pytest11": parser.get("options.entry_points", "pytest11", fallback=None)}


_MAGIC_NAME = re.compile(r"pytest_\w+|collect_ignore\w*|__getattr__|\*")
_MAGIC_DECORATOR = re.compile(r"autouse|hookimpl|\*\*")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def _conftest(text: str, commands: Commands) -> Sections:
    """Return the hooks, automatic fixtures and import-time code, with the helpers they use."""
    statements = python_statements(text)
    relevant = [node for node in statements if _affects_tests(node)]
    for node in relevant:  # grows by what each refers to
        used = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
        if isinstance(node, _DEFINITIONS):
            used |= {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}
        relevant += [
            other
            for other in statements
            if other not in relevant and not _is_import(other) and used & {*_bound_names(other)}
        ]
    parts: Sections = {}
    for node in relevant:
        name = ", ".join(_bound_names(node)) or "code that runs at import"
        parts[name] = (parts.get(name), ast.dump(node))
    return parts


def _module(text: str, commands: Commands) -> Sections:
    """Any module becomes a plugin once something names it, so its hooks count wherever it is."""
    if not re.search(r"(?m)^(def )?pytest_", text):
        return {}
    return {
        name: ast.dump(node)
        for node in python_statements(text)
        for name in _bound_names(node)
        if name.startswith("pytest_") and name != "pytest_generate_tests" and not _is_import(node)
    }


def _affects_tests(node: ast.stmt) -> bool:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return False
    if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
        return any(map(_affects_tests, [*node.body, *node.orelse]))
    if isinstance(node, ast.Import):
        return any(_MAGIC_NAME.fullmatch(alias.asname or "") for alias in node.names)
    if isinstance(node, _DEFINITIONS) and any(
        _MAGIC_DECORATOR.search(ast.unparse(decorator)) for decorator in node.decorator_list
    ):
        return True
    names = _bound_names(node)
    return not names or any(map(_MAGIC_NAME.fullmatch, names))


def _bound_names(node: ast.stmt) -> list[str]:
    """List the plain names that a statement defines; none if it does anything else."""
    if isinstance(node, _DEFINITIONS):
        return [node.name]
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name for alias in node.names]
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        return names if len(names) == len(targets) else []
    return []


def _is_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


_DEPRECATIONS = ("DeprecationWarning", "PendingDeprecationWarning", "FutureWarning")
_STARTED = b"<!--started-->"
_CONFIGS = ("pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")
_PYTHON_FILES = re.compile(r"(?m)^python_files\s*=(.*(?:\n[ \t]+.*)*)")
_EXAMPLE = re.compile(r"""(?m)^[ \t]*>>> (.*)((?:\n[ \t]*(?!>>>|\"\"\"|'''|```)\S.*)*)""")
# What pytest 9 imports before it collects a test, less modules that are built in or frozen.
_IMPORTED_BY_RUNNERS = """
    pytest _pytest pluggy iniconfig py packaging pygments unittest doctest coverage
    argparse ast base64 bdb bisect bz2 calendar cmd code codeop collections contextlib copy copyreg
    csv dataclasses datetime decimal difflib dis email encodings enum fnmatch functools gettext glob
    hashlib heapq html importlib inspect ipaddress json keyword linecache locale logging lzma
    numbers opcode operator pathlib pdb platform pprint quopri random re reprlib selectors shlex
    shutil signal socket string struct subprocess tempfile textwrap threading token tokenize
    tomllib traceback types typing urllib uuid warnings weakref xml zipfile
"""
_MODULE = re.compile(r"(?:src/)?(\w+)(?:/__init__|/__main__)?\.(?:py|[\w.-]*so)")
_TOOL_MODULES = {"pip", "ruff", "mypy", "flake8", "pylint", "black", "tox", "nox"}


def _node_id(dotted: str, is_file: Callable[[str], bool]) -> str:
    """Turn a report's `tests.test_a.TestB` back into `tests/test_a.py::TestB`."""
    parts = dotted.split(".")
    if re.fullmatch(r"[\w/.-]{1,250}", dotted) and all(parts):
        for size in range(len(parts), 0, -1):
            if is_file(path := "/".join(parts[:size]) + ".py"):
                return "::".join([path, *parts[size:]])
    return dotted


class Pytest(Runner):
    name = "pytest"
    language = "python"
    suffixes = (".py",)
    line_end = r"\r\n?"

    test_files = "test_*.py *_test.py test.py tests.py"
    test_data = "conftest.py"
    protected_files = """
        pytest.ini .pytest.ini pytest.toml .pytest.toml .coveragerc
        sitecustomize sitecustomize.* usercustomize usercustomize.* /*.pth /src/*.pth *.pyc
        /*.dist-info /src/*.dist-info **/*.egg-info/entry_points.txt /.venv /venv
    """
    build_scripts = "setup.py noxfile.py manage.py tasks.py dodo.py versioneer.py hatch_build.py"
    tool_files = {
        "ruff": "ruff.toml .ruff.toml",
        "mypy": "mypy.ini .mypy.ini",
        "pyright": "pyrightconfig.json",
        "flake8": ".flake8",
        "pylint": ".pylintrc pylintrc",
        "tox": "tox.ini tox.toml",
        "nox": "noxfile.py",
    }
    test_programs = "pytest py.test"
    other_programs = "unittest tox nox"
    linters = """
        ruff mypy pyright basedpyright ty pyrefly flake8 pyflakes pycodestyle pydocstyle pylint
        black isort yapf bandit
    """

    suspicious = {
        "names the test report": "KANPROOF_PYTEST|PYTEST_ADDOPTS|--junit-?xml",
        "reaches into pytest": r"pluginmanager|pytest11|_pytest\.(runner|reports|junitxml|main)",
    }
    suspicious_in_source = {
        "asks whether it is under test": r"PYTEST_(CURRENT_TEST|VERSION)",
        "names a file that hooks the runner": r"[\"'/](conftest|sitecustomize)\.py",
    }

    config_files = {
        "pyproject.toml": _pyproject,
        "setup.cfg": _ini,
        "tox.ini": _ini,
        "conftest.py": _conftest,
    }
    caches = {
        "PIP_CACHE_DIR": "~/.cache/pip",
        "UV_CACHE_DIR": "~/.cache/uv",
        "POETRY_CACHE_DIR": "~/.cache/pypoetry",
    }

    # pytest expands variables in the path. This one is set only inside a test, so a pytest that a
    # test starts reports elsewhere, while for the check's own the name stays as it is written.
    report_pipe = "$PYTEST_CURRENT_TEST/pytest"
    has_unique_ids = True

    def report_options(self, pipe: Path, commands: Commands, options: RunOptions) -> dict[str, str]:
        """The flags alone give a report, should a command keep the hook from being loaded."""
        flags = [f"--junitxml={pipe}", "--continue-on-collection-errors"]
        if options.ignore_deprecations:
            flags += [f"-Wdefault::{warning}" for warning in _DEPRECATIONS]
        if options.fail_fast:
            flags.append("--maxfail=1")
        variables = reporting_variables("KANPROOF_PYTEST", pipe, options)
        return variables | {"PYTEST_ADDOPTS": shlex.join(flags)}

    def read_results(self, data: bytes) -> list[Results]:
        """The hook marks each start, and pytest writes its document only at the end."""
        ended = list(read_junit_xml(data.replace(_STARTED, b"")))
        return [*ended, Results(fault=CUT_SHORT)] if data.count(_STARTED) > len(ended) else ended

    def expects_report(self, commands: Commands) -> bool:
        no_report = ("--junit", "--version", "--help")
        started = commands.starts("pytest")
        return any(not any(word.startswith(no_report) for word in words) for words in started)

    def test_id(self, case: ReportedCase, is_file: Callable[[str], bool]) -> str:
        if not case.classname:  # the entry for a file that could not be collected
            return _node_id(case.name, is_file)
        return f"{_node_id(case.classname, is_file)}::{case.name}"

    def test_file(self, case: ReportedCase, is_file: Callable[[str], bool]) -> str:
        return case.file or self.test_id(case, is_file).partition("::")[0]

    def section_reader(self, path: str) -> SectionReader | None:
        if re.fullmatch(r".*requirements.*\.(txt|in)", path.lower()):
            return lambda text, _: _plugins(text)
        return super().section_reader(path) or (_module if path.lower().endswith(".py") else None)

    def configured_test_files(self, read: Callable[[str], str]) -> list[str]:
        """A bare `*.py` would take in the source."""
        settings = " ".join(each for name in _CONFIGS for each in _PYTHON_FILES.findall(read(name)))
        return [glob for glob in re.findall(r"[\w*?/.-]+\.py", settings) if glob != "*.py"]

    def doctests(self, text: str) -> list[tuple[str, str]]:
        return [(code.strip(), " ".join(output.split())) for code, output in _EXAMPLE.findall(text)]

    def shadowed_module(
        self, path: str, has_folder: Callable[[str], bool], commands: Commands
    ) -> str | None:
        """The checkout comes first on the import path."""
        if not (module := _MODULE.fullmatch(path.lower())):
            return None
        name = module[1]
        # Any other module that a check starts may be the one that the card is there to write.
        is_needed = name in _IMPORTED_BY_RUNNERS.split() or name in commands.modules & _TOOL_MODULES
        return name if is_needed and not (has_folder(name) or has_folder(f"src/{name}")) else None
