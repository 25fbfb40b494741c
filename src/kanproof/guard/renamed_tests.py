"""Tells a test that is gone because it was renamed, moved or rewritten from one that was deleted.

This only decides whether a person must look. The old form is run either way, and goes on judging
later hand-ins.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from itertools import chain

from kanproof.guard.suites import OldCase as Case
from kanproof.guard.test_cases import case_name
from kanproof.runners.junit import JUnitReport
from kanproof.syntax.examples import Example, ExampleReader
from kanproof.syntax.source import Statement, Tokens, read

_SHARED_WORDS = 0.8  # of an old test's names and values, for a new test to be its successor


class Version:
    """The changed test files of one commit, and the report of its tests."""

    def __init__(self, report: JUnitReport, texts: Mapping[str, str]) -> None:
        self.report = report
        self.sources = {path: read(path, text) for path, text in texts.items()}
        self.cases = [Case(p, case) for p, source in self.sources.items() for case in source.cases]
        self._unnamed = [*filter(_has_made_title, self.cases)]
        self._named: dict[str, list[Case]] = {}
        for case in self.cases:
            self._named.setdefault(case.form.name, []).append(case)
        self._reader = cache(lambda path: ExampleReader(self.sources[path]))
        self.cases_of, self.code = cache(self._cases_of), cache(self._code)
        self.examples = cache(lambda case: self._reader(case.path).read(case.form))

    def _cases_of(self, test: str) -> list[Case]:
        """Return the cases that may make a reported test: by their titles, or else as they run."""

        def fits(case: Case) -> bool:
            in_groups = all(title in test for title in _fixed(case.form.groups))
            return in_groups and self.report.files.get(test, case.path) == case.path

        outer = (self._named.get(name, ()) for name in re.split("::| > ", test)[1:-1])
        named = [*filter(fits, self._named.get(case_name(test), ()))]
        return named or [*filter(fits, chain(*outer, self._unnamed))]

    def _code(self, case: Case) -> object:
        code = self._reader(case.path).code_of(case.form)
        return case.path, *((each.tokens, each.rows) for each in code)

    def words(self, test: str) -> list[set[str]]:
        named = (case.form for case in self.cases_of(test))
        return [_words(f) for f in named if f.name == case_name(test) or not _fixed([f.name])]

    def shows_all_rows(self, test: str) -> bool:
        """Whether its case makes no more tests than it has rows, as a fixture elsewhere could."""
        cases = self.cases_of(test)
        made = {each for case in cases for each in self.passing.get(case, ())} - self.parents
        examples = [*map(self.examples, cases)]
        rows = sum(1 if found.whole else len(found.each) for found in examples)
        return len(made) <= rows or any(found.has_unseen_rows for found in examples)

    @cached_property
    def passing(self) -> dict[Case, list[str]]:
        """The passing tests that each case may have made."""
        found: dict[Case, list[str]] = {}
        for test in self.report.having("passed"):
            for case in self.cases_of(test):
                found.setdefault(case, []).append(test)
        return found

    @cached_property
    def parents(self) -> set[str]:
        """The tests that have subtests."""
        tests = self.report.outcomes
        return {test[: found.start()] for test in tests for found in re.finditer(r"\[| > ", test)}

    def statements(self, paths: Iterable[str]) -> Counter[object]:
        """Count what these files say, whatever their groups are called."""
        found = (each for path in paths for each in self.sources[path].statements)
        return Counter((_untitled(each), each.rows) for each in found if each.kind != "import")


def renamed_tests(gone: Iterable[str], old: Version, new: Version) -> Iterator[tuple[str, str]]:
    """Pair each test that is gone with the passing test of `new` that stands for it, if any."""
    passed = new.report.having("passed")
    gained = {test: new.words(test) for test in passed if test not in old.report.outcomes}
    tests_of, rewrites, left = new.passing, _Rewrites(old, new), []
    for test in gone:
        cases = rewrites.of(test)
        if cases and test in old.parents:
            yield test, tests_of[cases[0]][0]
            continue
        heirs = (each for case in cases for each in tests_of[case] if each not in new.parents)
        heir = next(filter(gained.__contains__, heirs), "")
        gained.pop(heir, None)
        # A test that holds the rows itself can stand for many. Where each has a test, they count.
        is_merged = all([*map(_title, tests_of[case])] == [case.form.name] for case in cases)
        if heir or (cases and is_merged and old.shows_all_rows(test)):
            yield test, heir or tests_of[cases[0]][0]
        else:
            left.append(test)
    yield from _with_likeness(left, gained, old, new)


def _with_likeness(
    gone: Iterable[str], gained: dict[str, list[set[str]]], old: Version, new: Version
) -> Iterator[tuple[str, str]]:
    """Pair tests one to one: by their words, or by their titles where only groups were renamed."""
    is_intact = cache(lambda path: old.statements([path]) <= new.statements(new.sources))
    for test in gone:
        path, forms = old.report.files.get(test), old.words(test)
        is_regrouped = path in old.sources and is_intact(path)
        successors = (
            other
            for other, new_forms in gained.items()
            if (is_regrouped and _title(other) == _title(test))
            or any(len(a & b) >= _SHARED_WORDS * len(a) for a in forms for b in new_forms)
        )
        if successor := next(successors, None):
            del gained[successor]
            yield test, successor


class _Rewrites:
    """Finds the new cases that check every example of an old one."""

    def __init__(self, old: Version, new: Version) -> None:
        self._old, self._new = old, new
        old_code, self._new_code = set(map(old.code, old.cases)), set(map(new.code, new.cases))
        self._written = [case for case in new.passing if new.code(case) not in old_code]
        self._changes_data = any(each.text and not each.cases for each in old.sources.values())
        self._successors = cache(self._covering)

    def of(self, test: str) -> list[Case]:
        """Where a title does not tell which case made the test, all that changed must be kept."""
        cases = self._old.cases_of(test)
        found = [self._successors(c) for c in cases if self._old.code(c) not in self._new_code]
        return [*dict.fromkeys(chain(*found))] if all(found) else []

    def _covering(self, case: Case) -> list[Case]:
        examples = self._old.examples(case)
        if examples.has_unseen_rows and self._changes_data:
            return []
        found = []
        for example in examples.each:
            covering = (
                other
                for other, offer, is_whole in self._offers.get(frozenset(example.words), ())
                if offer.covers(example) and not (is_whole and examples.whole)
            )
            if (successor := next(covering, None)) is None:
                return []
            found.append(successor)
        return found

    @cached_property
    def _offers(self) -> dict[frozenset[str], list[tuple[Case, Example, bool]]]:
        """Index the new examples. A row with several assertions may have become a whole test."""
        offers: dict[frozenset[str], list[tuple[Case, Example, bool]]] = {}
        for case in self._written:
            examples = self._new.examples(case)
            for offer in filter(None, [*examples.each, examples.whole]):
                for key in offer.keys:
                    offers.setdefault(key, []).append((case, offer, offer is examples.whole))
        return offers


def _title(test: str) -> str:
    return re.split("::| > ", test)[-1]


def _fixed(titles: Iterable[str]) -> list[str]:
    """Leave out the titles that are templates."""
    return [title for title in titles if not re.search(r"[%$]", title)]


def _has_made_title(case: Case) -> bool:
    """Whether its title is a template or an expression, and so is known only as it runs."""
    name, tokens = case.form.name, case.form.own_tokens
    is_declared = case.path.endswith((".py", ".go", ".rs"))
    return not (is_declared or (_fixed([name]) and {f'"{name}"', f"`{name}`"}.intersection(tokens)))


def _untitled(statement: Statement) -> Tokens:
    title = statement.name if statement.kind == "group" else None
    return tuple(token for token in statement.own_tokens if token.strip('"`') != title)


def _words(case: Statement) -> set[str]:
    words = {token.strip("\"'`") for token in case.tokens if re.search(r"\w", token)}
    return words - {case.name, *case.groups}
