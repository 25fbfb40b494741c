"""Judging one test report by another."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from kanproof.judge.junit import Report
from kanproof.model.text import code_line, count_of, first_few

_PARAMETERS = re.compile(r"\[.*\]$", re.DOTALL)
_NAMED = 3


def fault(
    report: Report | None, base: Report | None, *, promised: bool, known: Collection[str] = ()
) -> str | None:
    """Why a run is not green, whatever its exit status. It ends a sentence about the check."""
    expected = base.having("passed") if base else []
    if report is None:
        return _unseen("gave no test report", expected) if promised or base else None
    if report.fault:
        return _unseen(f"gave a test report that {report.fault}", _absent(expected, report))
    if failed := [test for test in report.having("failed") if test not in known]:
        return f"reported {count_of(len(failed), 'failure')}: {some(failed)}"
    if not report.having("passed"):
        return _unseen("ran no test that passed", expected)
    return None


def lost(base: Report, new: Report) -> dict[str, str]:
    """Tests that ran on the base, failing ones too, and now do not: each with what became of it."""
    ran = [test for test, outcome in base.outcomes.items() if outcome != "skipped"]
    files = {test.partition("::")[0] for test in new.outcomes if "::" in test}
    # A file that could not be collected is reported as one failure, and as its tests once mended.
    return {
        test: _fate(test, new)
        for test in ran
        if new.outcomes.get(test, "skipped") == "skipped" and test not in files
    }


def broken(before: Report, after: Report) -> dict[str, str]:
    """Tests that passed and, unchanged, now do not."""
    passed = before.having("passed")
    return {test: _fate(test, after) for test in passed if after.outcomes.get(test) != "passed"}


def weakened(base: Report, old_tests: Report, new: Report) -> dict[str, str]:
    """Tests that fail as the base has them, and pass only as the hand-in has them."""
    return {
        test: _fate(test, old_tests)
        for test in old_tests.having("failed")
        if new.outcomes.get(test) != "failed" and base.outcomes.get(test) != "skipped"
    }


def renumbered(tests: Collection[str], base: Report, new: Report) -> set[str]:
    """Vanished `[param]` ids whose function passes at least as many cases as it had."""
    before = Counter(_function(t) for t, outcome in base.outcomes.items() if outcome != "skipped")
    after = Counter(map(_function, new.having("passed")))
    return {
        test
        for test in tests
        if test not in new.outcomes and after[_function(test)] >= before[_function(test)]
    }


def skips(report: Report) -> dict[str, list[str]]:
    """The tests that did not run, by the reason given."""
    by_reason: dict[str, list[str]] = {}
    for test in report.having("skipped"):
        by_reason.setdefault(report.messages.get(test) or "no reason given", []).append(test)
    return by_reason


def some(tests: Sequence[str]) -> str:
    return first_few(tests, _NAMED, lambda test: code_line(test, 160))


def _function(test: str) -> str:
    return _PARAMETERS.sub("", test)


def _absent(tests: Sequence[str], report: Report) -> list[str]:
    return [test for test in tests if test not in report.outcomes]


def _unseen(what: str, tests: Sequence[str]) -> str:
    return f"{what}, with no pass for {some(tests)}" if tests else what


def _fate(test: str, report: Report) -> str:
    entry = test if test in report.outcomes else test.partition("::")[0]
    if entry not in report.outcomes:
        return "gone"
    outcome, message = report.outcomes[entry], report.messages.get(entry)
    return f"{outcome}: {message}" if message else outcome
