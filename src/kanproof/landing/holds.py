"""Finds the reasons to hold a hand-in for a person, and writes the hold.

A hand-in is held for a deleted or skipped test (`_lost_tests`), a changed expectation (see also
`old_tests`), tampering or a secret. The hold shows old and new side by side.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache

from msgspec.structs import replace

from kanproof.checks.execution import CheckContext, RunsByCheck
from kanproof.git.command import readable
from kanproof.guard import suites, test_cases
from kanproof.guard.renamed_tests import Version, renamed_tests
from kanproof.guard.renames import with_renames
from kanproof.guard.secrets import find_secrets
from kanproof.guard.static_checks import inspect, unparsed
from kanproof.guard.trees import Tree
from kanproof.landing.candidates import CandidateContext
from kanproof.landing.old_tests import OldRun
from kanproof.model.evidence import (
    ABOUT_A_TEST,
    HIDDEN_CHECK,
    Candidate,
    CheckResult,
    Finding,
    Held,
    SentBack,
    format_findings,
)
from kanproof.model.limits import NOTE_BYTES
from kanproof.model.text import clip, code_line
from kanproof.runners import junit
from kanproof.runners.junit import JUnitReport
from kanproof.runners.registry import CODE
from kanproof.sandbox.environment import allowed_environment, granted_secrets
from kanproof.syntax.source import read
from kanproof.util.secrets import is_secret_name

_COMPARED = 8
_LISTED = 200


def in_files(
    check_context: CheckContext, context: CandidateContext, runners: Collection[str]
) -> list[Finding]:
    """Return the findings that show in the changed files, whatever the checks say."""
    found = inspect(context.rules, context.new, runners, context.renames)
    return [*_secrets(check_context, context), *found]


def in_runs(
    context: CandidateContext, new: RunsByCheck, base: RunsByCheck, old: Sequence[OldRun]
) -> Iterator[Finding]:
    """Yield the findings that show when green runs are compared with the base's."""
    # A base that cannot load its tests shows which there are only once the code is fixed.
    on_new_code = [each.runs for each in old if each.suite.commit == context.candidate.onto]
    if context.reverts:  # there, a file that imports the undone code would count as a lost test
        on_new_code = []
    for check, run in new.items():
        if check.name == HIDDEN_CHECK:
            continue
        for before in (base, *on_new_code):
            if run.report and check in before and (report := before[check].report):
                yield from _lost_tests(context, report, run.report)
        if check in base and (report := base[check].report):
            yield from _changed_doctests(context, report)
        usual = base[check].rewritten if check in base else ()
        for path in sorted({*run.rewritten} - {*usual}):
            yield Finding("tampering", path, "it was rewritten while the checks ran")
    # On a red run this is a plain syntax error, and the card is sent back for it.
    yield from unparsed(context.rules, context.new)


def skipped_new_tests(new: RunsByCheck, base: RunsByCheck) -> tuple[str, ...]:
    """Return the tests that the card adds and that no check runs."""
    reports = [run.report for check, run in new.items() if run.report and check in base]
    old = {test for run in base.values() if run.report for test in run.report.outcomes}
    skipped = {test for report in reports for test in report.having("skipped")}
    passed = {test for report in reports for test in report.having("passed")}
    return tuple(sorted(map(readable, skipped - passed - old)))


def former_ids(
    context: CandidateContext, before: JUnitReport, after: JUnitReport
) -> dict[str, str]:
    """Map each test that the card renamed to its id on the base."""
    gone = [test for test in junit.lost(before, after) if test not in after.outcomes]
    return {new: old for old, new in _renamed(context, gone, before, after)} if gone else {}


def earlier_failures(context: CandidateContext) -> Iterator[tuple[CheckResult, bool]]:
    """Yield each check that the card failed before, and whether it was sent back on this tree."""
    red: list[CheckResult] = []
    tree = None
    for fact in context.history:
        if isinstance(fact, Candidate):
            yield from ((result, False) for result in red)
            red, tree = [], fact.tree
        elif isinstance(fact, CheckResult) and fact.result == "fail":
            red.append(fact)
        elif isinstance(fact, SentBack):
            yield from ((result, tree == context.candidate.tree) for result in red)
            red = []
    yield from ((result, False) for result in red)


def without_allowed(context: CandidateContext, found: Iterable[Finding]) -> list[Finding]:
    """Drop duplicates, and findings in files that the card's author allowed it to edit."""
    unique: dict[tuple[str, str], Finding] = {}
    for finding in _without_undone(context, found) if context.reverts else found:
        if finding.path is None or finding.path not in context.rules.may_edit:
            # A test that the old form fails has often been renamed, or fails in several old forms.
            topic = "test" if finding.rule in ABOUT_A_TEST else finding.rule
            subject, note = readable(finding.subject), readable(finding.note)
            first = unique.setdefault(
                (topic, subject), replace(finding, subject=subject, note=note, path=None)
            )
            if finding.deleted:
                unique[topic, subject] = replace(first, deleted=True)
    return list(unique.values())


def hold(context: CandidateContext, findings: Sequence[Finding], red_note: str | None) -> Held:
    """Build the hold that explains the findings. `red_note` says that a check failed as well."""
    card = context.card.id
    verb, effect = ("cancel", "drops it") if context.card.undoes else ("unblock", "sends it back")
    options = f"`kanproof approve {card}` accepts that; `kanproof {verb} {card}` {effect}."
    reason = " ".join(filter(None, ["; ".join(format_findings(findings)) + ".", red_note, options]))
    listed = [f"- {clause}" for clause in format_findings(findings, _LISTED)]
    pairs = list(dict.fromkeys(_comparisons(context, findings)))[: 2 * _COMPARED]
    detail = clip("\n\n".join(["\n".join(listed), *pairs]), NOTE_BYTES)
    return Held(reason=reason, detail=detail, findings=tuple(findings))


def _without_undone(context: CandidateContext, found: Iterable[Finding]) -> Iterator[Finding]:
    """Drop what an undo must do to tests. It counts only if it loses one that came later."""

    @cache
    def came_later(name: str, file: str | None) -> bool:
        return not any(
            case.name == name
            for landed in context.reverts
            for path in ([file] if file else context.mentioning(name, landed))
            for case in read(path, context.rules.tests_in(context.tree(landed), path)).cases
        )

    for finding in found:
        if finding.rule == "lost_test":
            if came_later(test_cases.case_name(finding.subject), finding.path):
                yield finding
        # These two compare the base's test files with the undo's, which differ only by the card's.
        elif finding.rule not in ("changed_expectation", "removed_lines"):
            yield finding


def _secrets(check_context: CheckContext, context: CandidateContext) -> Iterator[Finding]:
    """Search every new commit: all of them land, even if a later one removes the secret."""
    candidate = context.candidate
    granted = [*check_context.landing.env, *check_context.config.granted_to_lanes]
    known = granted_secrets(filter(is_secret_name, allowed_environment(granted)))
    for secret in find_secrets(context.git, candidate.onto, candidate.commit, known):
        yield Finding("secret", secret.path, f"{secret.kind}, on line {secret.line}")


def _lost_tests(
    context: CandidateContext, before: JUnitReport, after: JUnitReport
) -> Iterator[Finding]:
    """Yield the tests that the base ran and the candidate has deleted or skipped."""
    rules, lost = context.rules, junit.lost(before, after)
    forgiven = junit.renumbered(lost, before, after)
    if gone := [test for test in lost if test not in after.outcomes and test not in forgiven]:
        # The old form of a renamed test is run as well, and goes on judging later cards.
        forgiven.update(test for test, _ in _renamed(context, gone, before, after))
    files = {*context.changed_tests, *filter(CODE.__contains__, context.changed)} if lost else ()
    texts = {path: rules.base.text(path) for path in files}
    for test, change in lost.items():
        if test not in forgiven:
            path = suites.file_of(test, texts)
            is_deleted = test not in after.outcomes and path is not None
            yield Finding("lost_test", test, change, path, deleted=is_deleted)


def _renamed(
    context: CandidateContext, gone: Iterable[str], before: JUnitReport, after: JUnitReport
) -> Iterator[tuple[str, str]]:
    rules, paths = context.rules, context.changed_tests
    old = {p: with_renames(p, rules.tests_in(rules.base, p), context.renames) for p in paths}
    new = {path: rules.tests_in(context.new, path) for path in paths}
    return renamed_tests(gone, Version(before, old), Version(after, new))


def _changed_doctests(context: CandidateContext, base: JUnitReport) -> Iterator[Finding]:
    """Compare doctests as text: they sit in the source, so the old ones cannot be rerun."""
    rules = context.rules
    # pytest names a module's doctests after its path, and a text file's after the file.
    files = {part for test in base.having("passed") for part in test.split("::")[:2]}
    for path in context.changed:
        is_run = path in files or path.rpartition("/")[2] in files
        if is_run and rules.classify(path) == "source":
            examples = test_cases.changed_examples(rules.base.text(path), context.new.text(path))
            if examples:
                yield Finding("changed_expectation", path, f"the doctest `{examples[0]}`", path)


def _comparisons(context: CandidateContext, findings: Sequence[Finding]) -> Iterator[str]:
    base, new = context.rules.base, context.new
    if any(finding.rule == "secret" for finding in findings):
        return  # showing the files could show the secret
    if any(finding.rule == "changed_expectation" for finding in findings):
        yield from (_whole_file(path, base, new) for path in context.changed_support)
    for finding in findings[:_COMPARED]:
        if finding.rule == "flaky":
            continue
        if finding.rule == "carried_test":
            yield from _old_and_new(context, finding.subject, context.tree(context.start))
        elif finding.subject in context.changed:
            yield _whole_file(finding.subject, base, new)
        elif finding.rule == "earlier_expectation":
            for suite in context.earlier:
                yield from _old_and_new(context, finding.subject, context.tree(suite.commit))
        else:
            yield from _old_and_new(context, finding.subject, base)


def _old_and_new(context: CandidateContext, test: str, old: Tree) -> Iterator[str]:
    """Show a changed test side by side, or else the changed files that it may rely on."""
    new = context.new
    texts = {path: old.text(path) for path in context.rules.changed_tests(old, new)}
    path = suites.file_of(test, texts)
    if path and (columns := test_cases.for_test(test, path, texts[path], new.text(path))):
        yield f"{code_line(test.partition('[')[0])}\n{columns}"
    else:
        yield from (
            _whole_file(each, old, new) for each in ([path] if path else [*texts][:_COMPARED])
        )


def _whole_file(path: str, old: Tree, new: Tree) -> str:
    return f"{code_line(readable(path))}\n{test_cases.side_by_side(old.text(path), new.text(path))}"
