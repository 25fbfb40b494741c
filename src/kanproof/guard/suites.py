"""Works out which old tests a hand-in must still pass, and combines them with its code.

Replacing a test while the code is right shows in no run. So the old form of a test goes on judging
later hand-ins, until a person accepts its successor. A `Suite` names the commit that holds it.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from kanproof.guard import test_cases, test_edits
from kanproof.guard.renames import Renames, with_renames
from kanproof.guard.rules import ProtectionRules
from kanproof.guard.test_edits import FileEdit
from kanproof.guard.trees import Tree, TreeEntry
from kanproof.model.evidence import Suite
from kanproof.runners.registry import CODE, TEST_FILES
from kanproof.syntax.source import Statement, read

Edits = dict[str, TreeEntry | str | None]  # for each path: an entry, a text, or a removal


class OldCase(Struct, frozen=True):
    path: str
    form: Statement


class OldTests(Struct, kw_only=True):
    """What a suite has that the hand-in's own tests lack, and that no other suite stands for."""

    suite: Suite
    cases: list[OldCase] = []
    support: list[str] = []  # the files whose imports, helpers or data were changed
    needs_all: bool = False  # as when an added test patches the code, which can affect any other

    def __bool__(self) -> bool:
        return bool(self.cases or self.support or self.needs_all)


class Comparison:
    """Compares old suites with the tests of `new`, in which `renames` were made."""

    def __init__(
        self, rules: ProtectionRules, tree: Callable[[str], Tree], new: Tree, renames: Renames
    ) -> None:
        self._rules, self._tree, self._new, self._renames = rules, tree, new, renames
        self._edits: dict[object, FileEdit] = {}

    def old_tests(
        self, suites: Sequence[Suite], known: Iterable[OldCase] = (), *, with_inserted: bool = False
    ) -> list[OldTests]:
        """Share out among the suites, given oldest first, what differs and is not `known`.

        A case goes to the oldest suite that has it, so that few suites are needed. A helper goes to
        the newest, which has the most tests that use it. A case with an assertion inserted counts
        only `with_inserted`: once both forms have passed on the same code, the new one will do.
        """
        edits = [self._edits_since(suite) for suite in suites]
        last_with = {
            (path, edit.support): number
            for number, by_path in enumerate(edits)
            for path, edit in by_path.items()
        }
        seen = {_identity(case) for case in known}
        found: list[OldTests] = []
        for number, (suite, by_path) in enumerate(zip(suites, edits, strict=True)):
            cases = [
                OldCase(path, form)
                for path, edit in by_path.items()
                for form in (*edit.cases, *(edit.inserted_into if with_inserted else ()))
            ]
            cases = [case for case in self._in_force(suite, cases) if _identity(case) not in seen]
            seen.update(map(_identity, cases))
            paths = {case.path for case in cases}
            support = [
                path
                for path, edit in by_path.items()
                if edit.support is not None
                and (last_with[path, edit.support] == number or path in paths)
                and not self._is_all_accepted(suite, path)
            ]
            patches = any(edit.patches for edit in by_path.values())
            needs_all = patches and not any(earlier.needs_all for earlier in found)
            found.append(OldTests(suite=suite, cases=cases, support=support, needs_all=needs_all))
        return found

    def _edits_since(self, suite: Suite) -> dict[str, FileEdit]:
        old = self._tree(suite.commit)
        paths = self._rules.changed_tests(old, self._new)
        renames = (*suite.renames, *self._renames)
        return {path: self._edit(old, path, renames) for path in paths if path not in suite.excused}

    def _edit(self, old: Tree, path: str, renames: Renames) -> FileEdit:
        key = path, old.entries.get(path), renames
        if key not in self._edits:
            before = with_renames(path, self._rules.tests_in(old, path), renames)
            edit = test_edits.compare(path, before, self._rules.tests_in(self._new, path))
            if path not in old:
                edit = replace(edit, patches=edit.patches or self._may_shadow(path))
            elif self._is_opaque_change(old, path):
                edit = replace(edit, support=(old.entries[path].blob,))
            self._edits[key] = edit
        return self._edits[key]

    def _is_opaque_change(self, old: Tree, path: str) -> bool:
        """Whether the file's text does not tell how it changed, as with binary data or a link."""
        new = self._new.entries.get(path)
        return path not in CODE or new is None or new.mode != old.entries[path].mode

    def _may_shadow(self, path: str) -> bool:
        """Whether a new helper is named like other code, as a mock or a second conftest.py is."""
        is_helper = path in CODE and path not in TEST_FILES and bool(self._new.text(path).strip())
        return is_helper and self._module_names[_module_name(path)] > 1

    @cached_property
    def _module_names(self) -> Counter[str]:
        return Counter(_module_name(path) for path in self._new if path in CODE)

    def _is_all_accepted(self, suite: Suite, path: str) -> bool:
        text = self._rules.tests_in(self._tree(suite.commit), path) if suite.excused else ""
        cases = [OldCase(path, form) for form in read(path, text).cases]
        return bool(cases) and not self._in_force(suite, cases)

    def _in_force(self, suite: Suite, cases: Sequence[OldCase]) -> list[OldCase]:
        """Drop the cases whose successors a person has accepted."""
        accepted = set()
        for test in suite.excused:
            file, name = re.split("::| > ", test)[0], test_cases.case_name(test)
            named = [case for case in cases if case.form.name == name]
            if file in self._tree(suite.commit):
                named = [case for case in named if case.path == file]
            if len(named) == 1:
                accepted.add(named[0])
        return [case for case in cases if case not in accepted]


def overlay(
    rules: ProtectionRules,
    code: Tree,
    tests: Tree,
    *,
    excused: Collection[str] = (),
    renames: Renames = (),
) -> Edits:
    """Return the edits that give `code` all the tests of `tests`, and no others."""
    edits: Edits = {}
    for path in rules.changed_tests(tests, code):
        if path in excused:
            continue
        old = rules.tests_in(tests, path)
        renamed = with_renames(path, old, renames)
        if rules.classify(path) == "tests":
            edits[path] = tests.entries.get(path) if renamed == old else renamed
        elif path in code:
            source = read(path, code.text(path)).without_inline_tests.rstrip()
            edits[path] = f"{source}\n\n{renamed}\n"
    return edits


def batches(cases: Iterable[OldCase]) -> list[list[OldCase]]:
    """Group old cases so that each batch can run at once: it has at most one form of a test."""
    found: list[list[OldCase]] = []
    forms: Counter[object] = Counter()
    for case in cases:
        test = case.path, test_edits.key_of(case.form)
        if forms[test] == len(found):
            found.append([])
        found[forms[test]].append(case)
        forms[test] += 1
    return found


def with_cases(code: Tree, cases: Sequence[OldCase]) -> Edits:
    """Return the edits that put old cases back into the test files of `code`."""
    return {
        path: test_edits.put_back(path, code.text(path), (c.form for c in cases if c.path == path))
        for path in {case.path for case in cases}
    }


def files_to_run(
    old: OldTests, tree: Tree, mentioning: Callable[[str], Iterable[str]]
) -> set[str] | None:
    """Return the test files that the differences can affect, or None if that may be any.

    `mentioning` lists the test files of the suite's `tree` that hold a word.
    """
    if old.needs_all:
        return None
    files = {case.path for case in old.cases}
    for path in old.support:
        folder, name = posixpath.split(path)
        owner = posixpath.join(posixpath.dirname(folder), name.removesuffix(".snap"))
        if name.endswith(".snap") and owner in tree:
            files.add(owner)
        elif path.endswith("_test.go"):  # a package's files share their helpers
            files |= {p for p in tree if posixpath.dirname(p) == folder and p.endswith("_test.go")}
        else:
            files |= {path, *mentioning(posixpath.splitext(name)[0])}
    return files if all(read(path, tree.text(path)).cases for path in files) else None


def file_of(test: str, texts: Mapping[str, str]) -> str | None:
    """Find which of these files holds a test, by its id or else by its name."""
    path = re.split("::| > ", test)[0]
    if path in CODE or path in texts:
        return path if path in texts else None
    name = test_cases.case_name(test)
    holders = [path for path, text in texts.items() if name in text]
    return holders[0] if len(holders) == 1 else None


def _identity(case: OldCase) -> object:
    return case.path, case.form.groups, case.form.tokens, case.form.rows


def _module_name(path: str) -> str:
    folder, name = posixpath.split(posixpath.splitext(path)[0])
    return posixpath.basename(folder) if name in ("__init__", "index", "mod") else name
