"""Turns runners' results into an outcome for each test, and compares such reports."""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path
from typing import get_args

from msgspec import Struct

from kanproof.model.limits import REPORT_BYTES, format_size
from kanproof.model.text import code_line, count_of, first_few, one_line
from kanproof.runners.base import Runner
from kanproof.runners.registry import BY_NAME, GENERIC
from kanproof.runners.results import Outcome as Outcome
from kanproof.runners.results import Results
from kanproof.util.secrets import mask

ANY_RUNNER = GENERIC.name  # whichever wrote to $KANPROOF_JUNIT
_MESSAGE_WIDTH = 300
_ESCAPED_COLOUR = r"#x1B\[[\d;]*m"  # as pytest writes one
_WORST_LAST: tuple[Outcome, ...] = get_args(Outcome)

_PARAMETERS = re.compile(r"\[.*\]$", re.DOTALL)
_NAMED = 3


class JUnitReport(Struct, kw_only=True):
    """Every test that one run of a check reported. An expected failure counts as skipped."""

    outcomes: dict[str, Outcome] = {}
    messages: dict[str, str] = {}  # why a test failed or was skipped
    files: dict[str, str] = {}  # the file that holds each test, where its runner knows it
    retried: list[str] = []  # passed only when the runner tried again
    partly_skipped: set[str] = set()  # passed in one start of their runner, and skipped in another
    runners: list[str] = []  # by name
    fault: str | None = None  # why it cannot be trusted to be whole

    def having(self, outcome: Outcome) -> list[str]:
        return [test for test, each in self.outcomes.items() if each == outcome]


def read_report(
    written: dict[str, bytes], root: Path, secrets: Sequence[str] = ()
) -> JUnitReport | None:
    """Read what each runner wrote, in a checkout at `root`. None if nothing was written.

    A runner that was started twice reported twice. Any failure stands, and then any pass: a test
    that `go test -short` skips is still in force if a plain `go test` follows.
    """
    report = JUnitReport(runners=[runner for runner, data in written.items() if data.strip()])
    is_file = cache(lambda path: os.path.isfile(root / path))
    roots = (root.resolve(), root)

    def sanitize(text: str) -> str:
        for each in roots:
            text = text.replace(f"{each}/", "").replace(str(each), ".")
        return mask(text, secrets) if secrets else text

    for runner in report.runners:
        if len(written[runner]) > REPORT_BYTES:
            report.fault = f"is over the limit of {format_size(REPORT_BYTES)}"
            continue
        for results in BY_NAME[runner].read_results(written[runner]):
            _record(results, BY_NAME[runner], is_file, sanitize, report)
    return report if report.runners else None


def fault(
    report: JUnitReport | None,
    base: JUnitReport | None,
    *,
    expects_report: bool,
    known: Collection[str] = (),
) -> str | None:
    """Say why a run failed, whatever its exit status, as the end of a sentence about the check."""
    expected = base.having("passed") if base else []
    if report is None:
        return _with_missing("gave no test report", expected) if expects_report or base else None
    if report.fault:
        return _with_missing(f"gave a test report that {report.fault}", _absent(expected, report))
    if failed := [test for test in report.having("failed") if test not in known]:
        return f"reported {count_of(len(failed), 'failure')}: {some(failed)}"
    if not report.having("passed"):
        return _with_missing("ran no test that passed", expected)
    return None


def lost(base: JUnitReport, new: JUnitReport) -> dict[str, str]:
    """Map each test that ran on the base, and no longer does, to what became of it."""
    ran = [test for test, outcome in base.outcomes.items() if outcome != "skipped"]
    files = {test.partition("::")[0] for test in new.outcomes if "::" in test}
    runs_less = (new.partly_skipped - base.partly_skipped).intersection(ran)
    # A file that could not be collected is reported as one failure, and as its tests once fixed.
    return dict.fromkeys(sorted(runs_less), "skipped in one of its runs") | {
        test: _describe_outcome(test, new)
        for test in ran
        if new.outcomes.get(test, "skipped") == "skipped" and test not in files
    }


def broken(before: JUnitReport, after: JUnitReport) -> dict[str, str]:
    """Map each test that passed and, unchanged, no longer does, to what became of it."""
    passed = before.having("passed")
    return {
        test: _describe_outcome(test, after)
        for test in passed
        if after.outcomes.get(test) != "passed"
    }


def weakened(base: JUnitReport, old_tests: JUnitReport, new: JUnitReport) -> dict[str, str]:
    """Find the tests that fail as the base has them, and pass only as the hand-in has them."""
    return {
        test: _describe_outcome(test, old_tests)
        for test in old_tests.having("failed")
        if new.outcomes.get(test) != "failed" and base.outcomes.get(test) != "skipped"
    }


def renumbered(tests: Collection[str], base: JUnitReport, new: JUnitReport) -> set[str]:
    """Find vanished `[param]` ids whose function passes at least as many cases as it had."""
    before = Counter(_function(t) for t, outcome in base.outcomes.items() if outcome != "skipped")
    after = Counter(map(_function, new.having("passed")))
    return {
        test
        for test in tests
        if test not in new.outcomes and after[_function(test)] >= before[_function(test)]
    }


def skips(report: JUnitReport) -> dict[str, list[str]]:
    """Group the tests that did not run by the reason given."""
    by_reason: dict[str, list[str]] = {}
    for test in report.having("skipped"):
        by_reason.setdefault(report.messages.get(test) or "no reason given", []).append(test)
    return by_reason


def some(tests: Sequence[str]) -> str:
    return first_few(tests, _NAMED, lambda test: code_line(test, 160))


def _record(
    results: Results,
    runner: Runner,
    is_file: Callable[[str], bool],
    sanitize: Callable[[str], str],
    report: JUnitReport,
) -> None:
    report.fault = results.fault or report.fault
    seen, from_other_starts = Counter[str](), set(report.outcomes)
    for case in results.cases:
        test = sanitize(runner.test_id(case, is_file))
        seen[test] += 1
        if seen[test] > 1 and not runner.has_unique_ids:
            test = f"{test} #{seen[test]}"
        both = {case.outcome, report.outcomes.get(test, case.outcome)}
        report.outcomes[test] = max(both, key=_WORST_LAST.index)
        if test in from_other_starts and both == {"passed", "skipped"}:
            report.outcomes[test] = "passed"
            report.partly_skipped.add(test)
        if case.outcome != "passed" and case.outcome == report.outcomes[test]:
            message = re.sub(_ESCAPED_COLOUR, "", sanitize(case.message))
            report.messages[test] = one_line(message.strip().partition("\n")[0], _MESSAGE_WIDTH)
        if case.retried:
            report.retried.append(test)
        file = os.path.normpath(sanitize(runner.test_file(case, is_file)))
        if not file.startswith(("/", "../")) and is_file(file):
            report.files[test] = file


def _function(test: str) -> str:
    return _PARAMETERS.sub("", test)


def _absent(tests: Sequence[str], report: JUnitReport) -> list[str]:
    return [test for test in tests if test not in report.outcomes]


def _with_missing(what: str, tests: Sequence[str]) -> str:
    return f"{what}, with no pass for {some(tests)}" if tests else what


def _describe_outcome(test: str, report: JUnitReport) -> str:
    entry = test if test in report.outcomes else test.partition("::")[0]
    if entry not in report.outcomes:
        return "gone"
    outcome, message = report.outcomes[entry], report.messages.get(entry)
    return f"{outcome}: {message}" if message else outcome
