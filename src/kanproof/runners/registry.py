"""Lists the known runners, and combines their tables."""

import re
from collections.abc import Iterable, Mapping

from kanproof.runners.base import Runner
from kanproof.runners.cargo import Cargo
from kanproof.runners.generic import Generic
from kanproof.runners.go import Go
from kanproof.runners.node import Node
from kanproof.runners.pytest import Pytest
from kanproof.runners.unittest import Unittest
from kanproof.util.globs import Globs

GENERIC = Generic()
RUNNERS: tuple[Runner, ...] = (Pytest(), Unittest(), Node(), Cargo(), Go(), GENERIC)
BY_NAME = {runner.name: runner for runner in RUNNERS}


def runner_for(path: str) -> Runner:
    """Return the runner of a file's language."""
    return next((each for each in RUNNERS if path.lower().endswith(each.suffixes)), GENERIC)


def words(lists: Iterable[str]) -> list[str]:
    return " ".join(lists).split()


def one_of(lists: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, words(lists))))


def merged(tables: Iterable[Mapping[str, str]], separator: str) -> dict[str, str]:
    """Merge tables, joining the values where several have one key."""
    result: dict[str, str] = {}
    for table in tables:
        for key, value in table.items():
            result[key] = result[key] + separator + value if key in result else value
    return result


TEST_FILES = Globs(words(runner.test_files for runner in RUNNERS))
CODE = Globs(f"*{suffix}" for runner in RUNNERS for suffix in runner.suffixes)
