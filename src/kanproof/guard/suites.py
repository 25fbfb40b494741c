"""Combines older tests with newer code.

Replacing a test while the code is right shows in no run. So the tests that were replaced go on
judging later hand-ins, until a person accepts their successors.
"""

from collections.abc import Collection, Mapping, Sequence

from kanproof.guard import test_cases
from kanproof.guard.rules import ProtectionRules
from kanproof.guard.trees import Tree, TreeEntry
from kanproof.runners.registry import runner_for


def overlay(
    rules: ProtectionRules, code: Tree, tests: Tree, *, excused: Collection[str] = ()
) -> dict[str, TreeEntry | str | None]:
    """Return the edits that give `code` the tests of `tests`: an entry, a text, or a removal."""
    edits: dict[str, TreeEntry | str | None] = {}
    for path in rules.changed_tests(tests, code):
        if path in excused:
            continue
        if rules.classify(path) == "tests":
            edits[path] = tests.entries.get(path)
        elif path in code:
            runner = runner_for(path)
            source = runner.without_inline_tests(code.text(path)).rstrip()
            edits[path] = f"{source}\n\n{runner.inline_tests(tests.text(path))}\n"
    return edits


def replaced_files(
    rules: ProtectionRules,
    new: Tree,
    paths: Sequence[str],
    kept: Sequence[tuple[Tree, Collection[str]]],
    accepted: Collection[str] = (),
) -> list[str]:
    """Return those of `paths` in which the hand-in changes a test that no kept suite has.

    `kept` holds each earlier suite, with the files and tests that are excused from it.
    `accepted` names the tests whose change in this hand-in a person has approved.
    """
    found = []
    for path in paths:
        old = rules.tests_in(rules.base, path)
        at_risk = test_cases.disturbed(old, rules.tests_in(new, path)) & _in_force(old, accepted)
        for suite, excused in kept:
            if at_risk and path not in excused:
                at_risk -= _in_force(rules.tests_in(suite, path), excused)
        if at_risk:
            found.append(path)
    return found


def file_of(test: str, texts: Mapping[str, str]) -> str | None:
    """Find which of these files holds a test. Only pytest's ids name their file."""
    path = test.partition("::")[0]
    if path.endswith(".py") or path in texts:
        return path if path in texts else None
    name = test_cases.case_name(test)
    holders = [path for path, text in texts.items() if name in text]
    return holders[0] if len(holders) == 1 else None


def _in_force(text: str, excused: Collection[str]) -> set[str]:
    """Return a file's cases, less the excused ones."""
    by_name = test_cases.read_cases(text).by_name
    names = map(test_cases.case_name, excused)
    return test_cases.parts(text) - {body for name in names for body in by_name.get(name, [])}
