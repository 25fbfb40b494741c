"""Support for any other runner, which reports by writing JUnit XML to $KANPROOF_JUNIT."""

import re
from collections.abc import Callable

from kanproof.runners.base import ReportedCase, Runner
from kanproof.runners.pytest import Pytest

_USUAL_TEST_NAME = re.compile(
    r"(.*/)?(test_[^/]*|[^/]*([._-](test|spec)|Tests?|Spec)\.\w+|[^/]*\.(bats|t))"
)


class Generic(Runner):
    name = language = "other"

    test_files = "*.test.* *.bats"
    test_data = """
        **/tests/** **/test/** testdata /testing/** *.snap *.golden expected*.txt *.expected
    """
    tool_files = {
        "just": "justfile .justfile",
        "task": "Taskfile.yml Taskfile.yaml",
        "pre-commit": ".pre-commit-config.yaml",
    }
    linters = "shellcheck pre-commit codespell"
    suspicious = {"names the test report": "KANPROOF_JUNIT"}
    caches = {"XDG_CACHE_HOME": "~/.cache", "GRADLE_USER_HOME": "~/.gradle"}

    def test_id(self, case: ReportedCase, is_file: Callable[[str], bool]) -> str:
        return Pytest().test_id(case, is_file)  # a check may point pytest's report at that file

    def reports_on(self, path: str) -> bool:
        return True


def may_be_test(path: str) -> bool:
    """Guess from its name whether a file is a test. Use it where a wrong yes does no harm."""
    return _USUAL_TEST_NAME.fullmatch(path) is not None
