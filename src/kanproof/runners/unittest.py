"""Support for Python's unittest. What is known of the language is with pytest."""

from collections.abc import Callable, Iterable
from pathlib import Path

from kanproof.runners.base import Commands, Runner, RunOptions
from kanproof.runners.pytest import Pytest
from kanproof.runners.python_hooks import loading_variables, reporting_variables
from kanproof.runners.results import ReportedCase, Results, read_json_lines


class Unittest(Runner):
    name = "unittest"
    language = Pytest.language
    suspicious = {"names the test report": "KANPROOF_UNITTEST"}

    report_pipe = "unittest"
    has_unique_ids = True  # a test is reported again for each subtest that fails

    def report_options(self, pipe: Path, commands: Commands, options: RunOptions) -> dict[str, str]:
        """Every check gets these, so they load pytest's hook as well."""
        loading = loading_variables(pipe.with_name("python"), commands)
        return loading | reporting_variables("KANPROOF_UNITTEST", pipe, options)

    def read_results(self, data: bytes) -> Iterable[Results]:
        return read_json_lines(data)

    def reports_on(self, path: str) -> bool:
        return path.endswith(Pytest.suffixes)

    def test_id(self, case: ReportedCase, is_file: Callable[[str], bool]) -> str:
        return "::".join(filter(None, [case.file, case.classname, case.name]))
