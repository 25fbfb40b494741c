"""Chooses the tests and checks that may turn out to be witnesses, and says whose they are."""

import posixpath
from collections.abc import Callable, Collection, Iterator
from functools import cache, cached_property

from msgspec import Struct

from kanproof.checks.execution import RunsByCheck
from kanproof.checks.results import CheckRun
from kanproof.guard import test_cases, test_edits
from kanproof.guard.command_analysis import CommandFiles
from kanproof.model.evidence import HIDDEN_CHECK, OWN_CHECK, Check
from kanproof.proof.changes import Change
from kanproof.runners.junit import JUnitReport
from kanproof.runners.registry import CODE, TEST_FILES
from kanproof.syntax.assertions import TestCode
from kanproof.syntax.source import Source, Statement, language_of


class Candidate(Struct, frozen=True):
    """One test of a check, or a card's check as a whole."""

    check: Check
    test: str | None
    is_independent: bool
    file: str | None = None

    @property
    def name(self) -> str:
        """What evidence may call it. A hidden check's tests are never named."""
        return self.test if self.test and self.check.name != HIDDEN_CHECK else self.check.name


class Candidates:
    """Goes by the runs of the checks on the merge and on the base, and by the changed tests."""

    def __init__(
        self, change: Change, new: RunsByCheck, base: RunsByCheck, carried: Collection[str]
    ) -> None:
        self._change, self._new, self._base, self._carried = change, new, base, carried
        self._rules = change.rules
        self._sources: dict[tuple[str, bool], Source] = {}
        self._code = cache(TestCode)  # a case is reported once for each of its parameters
        self._is_undisturbed: dict[str, bool] = {}
        self.changed_tests = self._rules.changed_tests(self._rules.base, change.new)
        self._on_base = {t: o for run in base.values() for t, o in _report(run).outcomes.items()}

    def find(self, fails_on_base: Callable[[Check], bool]) -> Iterator[Candidate]:
        seen: set[str] = set()
        for check, run in self._new.items():
            report = _report(run)
            tests = [test for test in report.having("passed") if test not in seen]
            seen.update(tests)
            found = [self._candidate(check, test, report.files.get(test)) for test in tests]
            yield from filter(None, found)
            if check.name in (OWN_CHECK, HIDDEN_CHECK) and not any(found):
                is_all_tests = run.report and (check.name == HIDDEN_CHECK or self.changed_tests)
                if not is_all_tests and self._stands_alone(check, fails_on_base):
                    yield Candidate(check, None, is_independent=True)

    def code_of(self, candidate: Candidate) -> TestCode | None:
        """Return a test's code, if it can be found. A doctest's is taken as a test of its own."""
        test, file = candidate.test, candidate.file
        if not (test and file):
            return None
        source = self._source(file)
        if cases := _cases(source, test):
            return self._code(source, tuple(cases))
        if examples := test_cases.rust_examples(file, source.text, test):
            return TestCode(examples, examples.statements)
        return None

    def _candidate(self, check: Check, test: str, file: str | None) -> Candidate | None:
        if test in self._carried:
            return Candidate(check, test, True, file)
        before, base_run = self._on_base.get(test), self._base.get(check)
        file = file or self._file_by_name(test)
        is_edited = file is not None and self._is_edited(test, file)
        if before == "passed" and not is_edited:
            return None
        was_red = before == "failed" or not (before or (base_run and base_run.exited_zero))
        is_theirs = (
            not self.changed_tests
            if file is None
            else not is_edited and self._runs_as_on_base(file)
        )
        is_tracked = file is not None and file in self._rules.base
        is_hidden = check.name == HIDDEN_CHECK and not is_tracked and file not in self._change.new
        return Candidate(check, test, is_hidden or (was_red and is_theirs), file)

    def _is_edited(self, test: str, file: str) -> bool:
        """Whether the card wrote or changed the test, or a helper, table or file that it names."""
        old, new = self._rules.base, self._change.new
        is_changed = old.entries.get(file) != new.entries.get(file)
        if not (is_changed or any(_is_named(p, new.text(file), file) for p in self._support)):
            return False
        source = self._source(file)
        if not (cases := _cases(source, test)):  # a doctest, or its name is computed
            return is_changed and (
                self._rules.classify(file) == "tests"
                or test_cases.doctests(file, old.text(file))
                != test_cases.doctests(file, new.text(file))
            )
        text = self._code(source, tuple(cases)).text
        if any(_is_named(path, text, file) for path in self._support):
            return True
        before = self._source(file, old=True)
        return is_changed and text != self._code(before, tuple(_cases(before, test))).text

    def _runs_as_on_base(self, file: str) -> bool:
        """Whether the card left alone all that may decide how the file's old tests come out."""
        if file not in self._is_undisturbed:
            rules, new = self._rules, self._change.new
            edits = {
                path: test_edits.compare(
                    path, *(rules.tests_in(t, path) for t in (rules.base, new))
                )
                for path in self.changed_tests
            }
            self._is_undisturbed[file] = not any(
                edit.patches or (edit.support is not None and path in (file, *self._support))
                for path, edit in edits.items()
            )
        return self._is_undisturbed[file]

    def _stands_alone(self, check: Check, fails_on_base: Callable[[Check], bool]) -> bool:
        """Whether a card's check can fail with no help from anything that the worker wrote."""
        rules = self._rules
        if check.name == OWN_CHECK and CommandFiles(rules.base, [check.command]).is_static:
            return False
        changed = self._change.new.changed_from(rules.base)
        written = {*self.changed_tests, *(p for p in changed if rules.classify(p) == "protected")}
        named = {*rules.commands.started, *rules.commands.named, *rules.commands.expected}
        if any(path in named or _is_named(path, check.command) for path in written):
            return False
        return (check.name == HIDDEN_CHECK and not written) or fails_on_base(check)

    @cached_property
    def _support(self) -> list[str]:
        """The changed helpers and data of tests."""
        return [
            path
            for path in self.changed_tests
            if self._rules.classify(path) == "tests"
            and (path not in CODE or not (path in TEST_FILES or self._source(path).cases))
        ]

    def _file_by_name(self, test: str) -> str | None:
        return next((p for p in self.changed_tests if _cases(self._source(p), test)), None)

    def _source(self, path: str, *, old: bool = False) -> Source:
        if (path, old) not in self._sources:
            tree = self._rules.base if old else self._change.new
            self._sources[path, old] = Source(language_of(path), tree.text(path))
        return self._sources[path, old]


def _cases(source: Source, test: str) -> list[Statement]:
    """Return the cases that may be this test, or that hold it as a subtest."""
    names = {test_cases.case_name(test), *test.partition("::")[2].split(" > ")[:-1]}
    return [
        case
        for case in source.cases
        if case.name in names and all(group in test for group in case.groups)
    ]


def _is_named(path: str, text: str, test_file: str = "") -> bool:
    """Whether the text names a file or its folder, or the file is a test file's snapshot."""
    folder, name = posixpath.split(path)
    is_snapshot = name == f"{posixpath.basename(test_file)}.snap"
    words = filter(None, (name.partition(".")[0], posixpath.basename(folder)))
    return is_snapshot or any(word in text for word in words)


def _report(run: CheckRun) -> JUnitReport:
    return run.report or JUnitReport()
