"""Parses what test runners write: JUnit XML, or the JSON lines of one of our own hooks."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal
from xml.etree import ElementTree

import msgspec
from msgspec import Struct

Outcome = Literal["passed", "skipped", "failed"]

# Each fault ends a sentence about the report.
CUT_SHORT = "is cut short, as the runner exited before its tests had ended"

_DEPTH = 64
_RAISED = re.compile(r"(?m)^E   (\w.*)")
# A declaration starts a document, but not inside CDATA or a comment, where test output is quoted.
_DECLARATION = re.compile(rb"(?s)<!\[CDATA\[.*?(?:\]\]>|\Z)|<!--.*?(?:-->|\Z)|(<\?xml\s)")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
# Values of a case's `status` or `result`. One that is in neither set counts as skipped.
_PASSING = {"", "run", "completed", "pass", "passed", "success", "successful", "ok"}
_FAILING = {"fail", "failed", "failure", "error", "errored", "timeout"}


class ReportedCase(Struct, frozen=True):
    """One test, as its runner reported it."""

    suites: tuple[str, ...] = ()
    classname: str = ""
    name: str = ""
    file: str = ""  # absolute, or relative to the checkout
    outcome: Outcome = "passed"
    message: str = ""  # why it failed or was skipped
    retried: bool = False  # it passed only when the runner tried again


class Results(Struct):
    """What one start of a runner reported."""

    cases: list[ReportedCase] = []
    fault: str | None = None  # why it cannot be trusted to be whole


class _Line(Struct):
    run: str  # tells apart runners that write to the pipe at the same time
    case: ReportedCase | None = None
    end: bool = False


def read_json_lines(data: bytes) -> list[Results]:
    """Read a hook's lines: `{"run": ID}` first, then one with each `case`, then one with `end`.

    A hook keeps each line under 512 bytes where it can, which a pipe never mixes with another.
    """
    runs: dict[str, Results] = {}
    for text in data.splitlines():
        try:
            line = msgspec.json.decode(text, type=_Line)
        except (ValueError, RecursionError):
            return [*runs.values(), Results(fault="has a line that cannot be read")]
        results = runs.setdefault(line.run, Results())
        results.fault = None if line.end else CUT_SHORT
        if line.case:
            results.cases.append(line.case)
    return list(runs.values())


def read_junit_xml(data: bytes) -> Iterator[Results]:
    """Read one document, or several that follow each other."""
    starts = [found.start() for found in _DECLARATION.finditer(data) if found[1]]
    for start, end in pairwise([0, *starts, len(data)]):
        if document := data[start:end].removesuffix(_BYTE_ORDER_MARK).strip():
            yield _read_document(document)


def _read_document(document: bytes) -> Results:
    try:
        top = ElementTree.fromstring(document)  # expat bounds how far entities may expand
    except (ElementTree.ParseError, ValueError, LookupError):
        return Results(fault="is cut short, or is not XML")
    cases = list(_cases(top, ()))
    named = [case for case in cases if case.name]
    # pytest gives no name to the test during which it was stopped.
    return Results(named, "ends in the middle of a test" if len(named) < len(cases) else None)


def _cases(element: ElementTree.Element, suites: tuple[str, ...]) -> Iterator[ReportedCase]:
    if element.tag == "testcase":
        yield _case(element, suites)
    elif len(suites) < _DEPTH:
        name = element.get("name", "") if element.tag == "testsuite" else ""
        for child in element:
            yield from _cases(child, (*suites, name))


def _case(element: ElementTree.Element, suites: tuple[str, ...]) -> ReportedCase:
    notes = {child.tag: child for child in element}
    outcome: Outcome = "passed"
    message = ""
    # CTest and GoogleTest mark a disabled test by an attribute alone.
    for status in (element.get(name, "").lower() for name in ("result", "status")):
        if status not in _PASSING and outcome != "failed":
            outcome = "failed" if status in _FAILING else "skipped"
            message = status
    # node gives a failing `todo` test both marks, and does not count it as a failure.
    for tag in ("skipped", "failure", "error"):
        if tag in notes:
            outcome = "skipped" if tag == "skipped" and outcome != "failed" else "failed"
            message = notes[tag].get("message") or notes[tag].text or ""
            if message == "collection failure":  # pytest gives the cause only in the traceback
                message = [message, *_RAISED.findall(notes[tag].text or "")][-1]
            break
    return ReportedCase(
        suites=suites,
        classname=element.get("classname", ""),
        name=element.get("name", ""),
        file=element.get("file", ""),
        outcome=outcome,
        message=message,
        retried="flakyFailure" in notes or "flakyError" in notes,
    )
