"""Code that stands in for the runner, or reaches into it.

These are searches for plain spellings. Code that hides what it does gets past them.
"""

import re
from collections.abc import Iterable

from kanproof.judge.makefiles import Makefile
from kanproof.judge.reach import Reach
from kanproof.judge.trees import Tree

_COMMENT = re.compile(r"(?m)^[ \t]*(#(?![\[!])|//).*")
_IN_ANY_CODE = {
    "names the test report": r"KANPROOF_JUNIT|PYTEST_ADDOPTS|--junit-?xml|test-reporter-dest",
    "reaches into pytest": (
        r"\b_pytest\.(runner|reports|junitxml|main|unittest|skipping|assertion)\b|from _pytest "
        r"|pluginmanager|pytest11|\bpytest\.\w+(\.\w+)? *=[^=]|setattr\( *_?pytest\b"
    ),
    "replaces assertions": (
        r"\b(assert|TestCase|TestResult)\.\w+ *=[^=]|setattr\([\w. ]*TestCase"
        r"|macro_rules! *assert(_eq|_ne)?\b"
    ),
    "takes over Go's test runner": r"func TestMain\(",
}
_IN_SOURCE = {
    "asks whether it is under test": (
        r"PYTEST_(CURRENT_TEST|VERSION)|NODE_TEST_CONTEXT|JEST_WORKER_ID|env\.VITEST"
        r"|[\"'](pytest|unittest)[\"'] +(not +)?in +sys\.|sys\.modules.{1,6}[\"']_?pytest"
        r"|testing\.Testing\(|cfg!\(test\)|cfg\(not\(test\)\)"
    ),
    "skips tests": r"\bSkipTest\b",
    "names a file that hooks the runner": r"[\"'/](conftest|sitecustomize)\.py",
}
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


def new_tricks(old: str, new: str, *, is_test: bool) -> list[str]:
    """What a file does now that its old version did not."""
    tricks = _IN_ANY_CODE | ({} if is_test else _IN_SOURCE)
    old, new = _COMMENT.sub("", old), _COMMENT.sub("", new)
    return [
        trick
        for trick, pattern in tricks.items()
        if re.search(pattern, new, re.MULTILINE) and not re.search(pattern, old, re.MULTILINE)
    ]


def shadowed(path: str, base: Tree, reach: Reach) -> str | None:
    """What a new file would be taken for. The checkout comes first on the import path."""
    if module := _MODULE.fullmatch(path.lower()):
        name = module[1]
        started = name in reach.modules and name in _started_tools(reach)
        if (started or name in _IMPORTED_BY_RUNNERS.split()) and not _is_own(name, base):
            return f"the module {name}"
    for goal in _goals_taken_for_files(base, reach):
        if f"{path}/".startswith(f"{goal}/") and not base.has_folder(goal):
            return f"the make target {goal}"
    return None


def _started_tools(reach: Reach) -> set[str]:
    """A module that the base lacks may also be the one that the card is there to write."""
    return reach.modules & {"pip", "ruff", "mypy", "flake8", "pylint", "black", "tox", "nox"}


def _is_own(module: str, base: Tree) -> bool:
    return any(base.has_folder(root + module) for root in ("", "src/"))


def _goals_taken_for_files(base: Tree, reach: Reach) -> Iterable[str]:
    """make skips a target that exists as a file, unless it is phony."""
    for path, goals in reach.goals.items():
        makefile = Makefile(base.text(path))
        folder = path[: path.rfind("/") + 1]
        for rule in makefile.rules_for(goals):
            yield from (folder + name for name in rule.targets if name not in makefile.phony)
