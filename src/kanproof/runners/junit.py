"""Reads JUnit XML into an outcome for each test, and compares such reports."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Literal, get_args
from xml.etree import ElementTree

from msgspec import Struct

from kanproof.model.limits import REPORT_BYTES, format_size
from kanproof.model.text import code_line, count_of, first_few, one_line
from kanproof.runners.base import ReportedCase, Runner
from kanproof.runners.registry import BY_NAME, GENERIC
from kanproof.util.secrets import mask

ANY_RUNNER = GENERIC.name  # whichever wrote to $KANPROOF_JUNIT
_MESSAGE_WIDTH = 300
_ESCAPED_COLOUR = r"#x1B\[[\d;]*m"  # as pytest writes one
_DEPTH = 64
# A declaration starts a document, but not inside CDATA or a comment, where test output is quoted.
_DECLARATION = re.compile(rb"(?s)<!\[CDATA\[.*?(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)|(<\?xml\s)")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
# Values of a case's `status` or `result`. One that is in neither set counts as skipped.
_PASSING = {"", "run", "completed", "pass", "passed", "success", "successful", "ok"}
_FAILING = {"fail", "failed", "failure", "error", "errored", "timeout"}

Outcome = Literal["passed", "skipped", "failed"]
_WORST_LAST: tuple[Outcome, ...] = get_args(Outcome)

_PARAMETERS = re.compile(r"\[.*\]$", re.DOTALL)
_NAMED = 3


class JUnitReport(Struct, kw_only=True):
    """Every test that one run of a check reported. An expected failure counts as skipped."""

    outcomes: dict[str, Outcome] = {}
    messages: dict[str, str] = {}  # why a test failed or was skipped
    retried: list[str] = []  # passed only when the runner tried again
    runners: list[str] = []  # by name
    fault: str | None = None  # why it cannot be trusted to be whole

    def having(self, outcome: Outcome) -> list[str]:
        return [test for test, each in self.outcomes.items() if each == outcome]


def read_report(
    written: dict[str, bytes], root: Path, secrets: Sequence[str] = ()
) -> JUnitReport | None:
    """Read what each runner wrote, in a checkout at `root`. None if nothing was written.

    A runner that was started twice wrote two documents; a test's worse outcome stands.
    """
    report = JUnitReport(runners=[runner for runner, data in written.items() if data.strip()])
    is_file = cache(lambda path: (root / path).is_file())
    roots = (root.resolve(), root)

    def sanitize(text: str) -> str:
        for each in roots:
            text = text.replace(f"{each}/", "").replace(str(each), ".")
        return mask(text, secrets) if secrets else text

    for runner in report.runners:
        if len(written[runner]) > REPORT_BYTES:
            report.fault = f"is over the limit of {format_size(REPORT_BYTES)}"
            continue
        for document in _documents(written[runner]):
            _read_document(document, BY_NAME[runner], is_file, sanitize, report)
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
    # A file that could not be collected is reported as one failure, and as its tests once fixed.
    return {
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


def _documents(data: bytes) -> Iterator[bytes]:
    starts = [found.start() for found in _DECLARATION.finditer(data) if found[1]]
    for start, end in pairwise([0, *starts, len(data)]):
        if document := data[start:end].removesuffix(_BYTE_ORDER_MARK).strip():
            yield document


def _read_document(
    document: bytes,
    runner: Runner,
    is_file: Callable[[str], bool],
    sanitize: Callable[[str], str],
    report: JUnitReport,
) -> None:
    try:
        top = ElementTree.fromstring(document)  # expat bounds how far entities may expand
    except (ElementTree.ParseError, ValueError, LookupError):
        report.fault = "is cut short, or is not XML"
        return
    seen: Counter[str] = Counter()
    for suites, case in _cases(top, ()):
        if not case.get("name"):  # how pytest records the test during which it was stopped
            report.fault = "ends in the middle of a test"
            continue
        named = ReportedCase(suites, case.get("classname", ""), case.attrib["name"])
        test = sanitize(runner.test_id(named, is_file))
        seen[test] += 1
        repeats = seen[test] > 1 and not runner.has_unique_ids
        _record(f"{test} #{seen[test]}" if repeats else test, case, sanitize, report)


def _cases(
    element: ElementTree.Element, suites: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], ElementTree.Element]]:
    if element.tag == "testcase":
        yield suites, element
    elif len(suites) < _DEPTH:
        name = element.get("name", "") if element.tag == "testsuite" else ""
        for child in element:
            yield from _cases(child, (*suites, name))


def _record(
    test: str, case: ElementTree.Element, sanitize: Callable[[str], str], report: JUnitReport
) -> None:
    notes = {child.tag: child for child in case}
    outcome: Outcome = "passed"
    # CTest and GoogleTest mark a disabled test by an attribute alone.
    for status in (case.get(name, "").lower() for name in ("result", "status")):
        if status not in _PASSING and outcome != "failed":
            outcome = "failed" if status in _FAILING else "skipped"
            report.messages[test] = one_line(sanitize(status), _MESSAGE_WIDTH)
    # node gives a failing `todo` test both marks, and does not count it as a failure.
    for tag in ("skipped", "failure", "error"):
        if tag in notes:
            outcome = "skipped" if tag == "skipped" and outcome != "failed" else "failed"
            message = sanitize(notes[tag].get("message") or notes[tag].text or "")
            message = re.sub(_ESCAPED_COLOUR, "", message)
            report.messages[test] = one_line(message.strip().partition("\n")[0], _MESSAGE_WIDTH)
            break
    if "flakyFailure" in notes or "flakyError" in notes:
        report.retried.append(test)
    earlier = report.outcomes.get(test, "passed")
    report.outcomes[test] = max(outcome, earlier, key=_WORST_LAST.index)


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
