"""Makes unittest report each test to Kanproof as JSON lines, and run only the chosen tests."""

from __future__ import annotations

import os
import sys
import unittest
import warnings
from contextlib import contextmanager

TYPE_CHECKING = False  # importing typing would slow every start
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

VARIABLE = "KANPROOF_UNITTEST"
OUTCOMES = {
    "addSuccess": "passed",
    "addSkip": "skipped",
    "addExpectedFailure": "skipped",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSubTest": "failed",
}
MESSAGE_WIDTH = 600  # so that a line is written to the pipe in one piece


def install() -> None:
    """Wrap the loading and the running of tests, whichever runner asks for them."""
    program: Any = unittest.TestProgram
    suite: Any = unittest.TestSuite
    create_tests, run = program.createTests, suite.run

    def create_reported_tests(self: Any, *args: Any, **keywords: Any) -> None:
        with reporting():  # so that an exit during an import leaves a report that is cut short
            create_tests(self, *args, **keywords)

    def run_reported(self: Any, result: Any, *args: Any, **keywords: Any) -> Any:
        with reporting() as report:
            if report is None:
                return run(self, result, *args, **keywords)
            with report.watching(self, result):
                return run(self, result, *args, **keywords)

    program.createTests, suite.run = create_reported_tests, run_reported


@contextmanager
def reporting() -> Iterator[Report | None]:
    """Start and end a report. Inner suites, and any that a test runs, get none of their own."""
    if VARIABLE not in os.environ or "PYTEST_CURRENT_TEST" in os.environ:
        yield None
        return
    path = os.environ.pop(VARIABLE)
    os.environ.pop("KANPROOF_SKIP", None)
    try:
        with open(path, "wb", buffering=0) as pipe:
            report = Report(pipe)
            report.write()
            yield report
            report.write(end=True)
    finally:
        os.environ[VARIABLE] = path


class Report:
    def __init__(self, pipe: Any) -> None:
        import json

        self.pipe, self.run = pipe, os.urandom(8).hex()
        self.encode = json.JSONEncoder(ensure_ascii=False).encode  # tests may patch json.dumps
        with open(f"{pipe.name}.json", encoding="utf-8") as file:
            self.options = json.load(file)
        self.tests: dict[str, dict[str, str]] = {}  # by unittest's own id

    def write(self, **fields: Any) -> None:
        self.pipe.write(f"{self.encode({'run': self.run, **fields})}\n".encode(errors="replace"))

    @contextmanager
    def watching(self, suite: Any, result: Any) -> Iterator[None]:
        self.keep_chosen(suite, {*self.options["only"]})
        if self.options["fail_fast"]:
            result.failfast = True
        if self.options["ignore_deprecations"]:
            for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning):
                warnings.simplefilter("default", category)
        events = [event for event in OUTCOMES if hasattr(result, event)]
        for event in events:
            setattr(result, event, self.recording(event, getattr(result, event)))
        yield
        for event in events:
            vars(result).pop(event, None)
        if self.options["only"] and not self.tests:
            # Python 3.12 fails a run of no tests, and a later command may hold the chosen ones.
            result.testsRun += 1

    def keep_chosen(self, suite: Any, only: set[str]) -> None:
        kept = []
        for test in suite:
            if isinstance(test, unittest.BaseTestSuite):
                self.keep_chosen(test, only)
            elif isinstance(test, unittest.TestCase):
                case = describe(test)
                if only and not is_chosen(case, only):
                    continue
                self.tests[test.id()] = case
            kept.append(test)
        suite._tests = kept

    def recording(self, event: str, original: Any) -> Any:
        def record(test: Any, *details: Any, **keywords: Any) -> Any:
            if event != "addSubTest" or details[1] is not None:
                message = explain(event, test, details)[:MESSAGE_WIDTH]
                for case in self.affected(getattr(test, "test_case", test)):
                    self.write(case={**case, "outcome": OUTCOMES[event], "message": message})
            return original(test, *details, **keywords)

        return record

    def affected(self, test: Any) -> list[dict[str, str]]:
        """A fixture such as `setUpClass (module.Class)` stands for all the tests that it serves."""
        if isinstance(test, unittest.TestCase):
            return [self.tests.get(test.id()) or describe(test)]
        scope = test.id().partition("(")[2].rstrip(")")
        served = [case for name, case in self.tests.items() if name.startswith(f"{scope}.")]
        return served or [{"name": test.id()}]


def describe(test: Any) -> dict[str, str]:
    """Name a test by its file, class and method. A module that did not load has only a file."""
    kind = type(test)
    if kind.__module__ == "unittest.loader":
        file = find_module(test._testMethodName)
        return {"file": file, "name": "" if file else test._testMethodName}
    if hasattr(test, "_dt_test"):
        return {"file": os.path.abspath(test._dt_test.filename or ""), "name": test.id()}
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    prefix = f"{kind.__module__}.{kind.__qualname__}."
    if not (file and test.id().startswith(prefix)):
        return {"name": test.id()}
    name = test.id()[len(prefix) :]
    return {"file": os.path.abspath(file), "classname": kind.__qualname__, "name": name}


def find_module(name: str) -> str:
    """Find a module's file without importing it. Given as an argument, it may lack its package."""
    stem = name.replace(".", os.sep)
    for folder in sys.path:
        for file in (f"{stem}.py", os.path.join(stem, "__init__.py")):
            if os.path.isfile(os.path.join(folder, file)):
                return os.path.abspath(os.path.join(folder, file))
    return ""


def is_chosen(case: dict[str, str], only: set[str]) -> bool:
    """The chosen paths start at the checkout, which may be any folder above the file."""
    names = [case[key] for key in ("classname", "name") if case.get(key)]
    if not case.get("file"):
        return "::".join(names) in only
    parts = case["file"].split(os.sep)
    paths = ["/".join(parts[start:]) for start in range(len(parts))]
    if not names:  # the file did not load, which is why its chosen tests have no result
        return any(entry.partition("::")[0] in paths for entry in only)
    return any(path in only or "::".join([path, *names]) in only for path in paths)


def explain(event: str, test: Any, details: tuple[Any, ...]) -> str:
    if event == "addUnexpectedSuccess":
        return "unexpected success"
    if event == "addExpectedFailure":
        return "expected failure"
    if event == "addSkip" or not details:
        return "".join(map(str, details))
    import traceback

    lines = "".join(traceback.format_exception_only(*details[-1][:2])).strip().splitlines()
    # The loader's error quotes the whole traceback of the import, which ends with the cause.
    error = lines[-1] if type(test).__module__ == "unittest.loader" else lines[0]
    return f"{details[0]._subDescription()} {error}" if event == "addSubTest" else error
