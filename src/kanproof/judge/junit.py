"""Reading JUnit XML into an outcome for each test."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Literal, get_args
from xml.etree import ElementTree

from msgspec import Struct

from kanproof.model.limits import REPORT_BYTES, spell_size
from kanproof.model.text import one_line
from kanproof.system.masks import mask

ANY_RUNNER = "other"  # whichever wrote to $KANPROOF_JUNIT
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


class Report(Struct, kw_only=True):
    """Every test that one run of a check reported. An expected failure counts as skipped."""

    outcomes: dict[str, Outcome] = {}
    messages: dict[str, str] = {}  # why a test failed or was skipped
    retried: list[str] = []  # passed only when the runner tried again
    runners: list[str] = []  # "pytest", "node" or ANY_RUNNER
    fault: str | None = None  # why it cannot be trusted to be whole

    def having(self, outcome: Outcome) -> list[str]:
        return [test for test, each in self.outcomes.items() if each == outcome]


def read_report(
    written: dict[str, bytes], root: Path, secrets: Sequence[str] = ()
) -> Report | None:
    """Read what each runner wrote, in a checkout at `root`. None if nothing was written.

    A runner that was started twice wrote two documents; a test's worse outcome stands.
    """
    report = Report(runners=[runner for runner, data in written.items() if data.strip()])
    for runner in report.runners:
        if len(written[runner]) > REPORT_BYTES:
            report.fault = f"is over the limit of {spell_size(REPORT_BYTES)}"
            continue
        for document in _documents(written[runner]):
            _read_document(document, _Namer(root, runner, secrets), report)
    return report if report.runners else None


def _documents(data: bytes) -> Iterator[bytes]:
    starts = [found.start() for found in _DECLARATION.finditer(data) if found[1]]
    for start, end in pairwise([0, *starts, len(data)]):
        if document := data[start:end].removesuffix(_BYTE_ORDER_MARK).strip():
            yield document


def _read_document(document: bytes, namer: "_Namer", report: Report) -> None:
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
        test = namer.name(suites, case)
        seen[test] += 1
        repeats = seen[test] > 1 and namer.runner != "pytest"  # its ids are unique
        _record(f"{test} #{seen[test]}" if repeats else test, case, namer, report)


def _cases(
    element: ElementTree.Element, suites: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], ElementTree.Element]]:
    if element.tag == "testcase":
        yield suites, element
    elif len(suites) < _DEPTH:
        name = element.get("name", "") if element.tag == "testsuite" else ""
        for child in element:
            yield from _cases(child, (*suites, name))


def _record(test: str, case: ElementTree.Element, namer: "_Namer", report: Report) -> None:
    notes = {child.tag: child for child in case}
    outcome: Outcome = "passed"
    # CTest and GoogleTest mark a disabled test by an attribute alone.
    for status in (case.get(name, "").lower() for name in ("result", "status")):
        if status not in _PASSING and outcome != "failed":
            outcome = "failed" if status in _FAILING else "skipped"
            report.messages[test] = one_line(namer.tidy(status), _MESSAGE_WIDTH)
    # node gives a failing `todo` test both marks, and does not count it as a failure.
    for tag in ("skipped", "failure", "error"):
        if tag in notes:
            outcome = "skipped" if tag == "skipped" and outcome != "failed" else "failed"
            message = namer.tidy(notes[tag].get("message") or notes[tag].text or "")
            message = re.sub(_ESCAPED_COLOUR, "", message)
            report.messages[test] = one_line(message.strip().partition("\n")[0], _MESSAGE_WIDTH)
            break
    if "flakyFailure" in notes or "flakyError" in notes:
        report.retried.append(test)
    earlier = report.outcomes.get(test, "passed")
    report.outcomes[test] = max(outcome, earlier, key=_WORST_LAST.index)


class _Namer:
    """Ids that are the same in every checkout, and that a person can hand to the runner."""

    def __init__(self, root: Path, runner: str, secrets: Sequence[str]) -> None:
        self._secrets = secrets
        self.runner = runner
        self._root = root
        self._node_path = cache(self._find_node_path)

    def tidy(self, text: str) -> str:
        for root in (self._root.resolve(), self._root):
            text = text.replace(f"{root}/", "").replace(str(root), ".")
        return mask(text, self._secrets) if self._secrets else text

    def name(self, suites: tuple[str, ...], case: ElementTree.Element) -> str:
        group, name = case.get("classname", ""), case.get("name", "")
        if self.runner == "node":  # its classname is always "test"
            return self.tidy(" > ".join(filter(None, (*suites, name))))
        if not group:  # pytest's entry for a file that could not be collected
            return self._node_path(self.tidy(name))
        return self.tidy(f"{self._node_path(group)}::{name}")

    def _find_node_path(self, dotted: str) -> str:
        """Turn pytest's `tests.test_a.TestB` back into `tests/test_a.py::TestB`."""
        parts = dotted.split(".")
        if re.fullmatch(r"[\w/.-]{1,250}", dotted) and all(parts):
            for size in range(len(parts), 0, -1):
                path = "/".join(parts[:size]) + ".py"
                if (self._root / path).is_file():
                    return "::".join([path, *parts[size:]])
        return dotted
