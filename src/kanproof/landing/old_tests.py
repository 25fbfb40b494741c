"""Running the base's tests, and those that earlier cards replaced, against a candidate's code."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from msgspec import Struct

from kanproof.checks import execution
from kanproof.checks.execution import CheckContext, Observations
from kanproof.checks.hidden import hidden_files
from kanproof.checks.results import CheckRun, runners
from kanproof.git import commits
from kanproof.git.command import some_of
from kanproof.guard import suites, test_cases
from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.static_checks import is_reported
from kanproof.guard.trees import TreeEntry
from kanproof.landing.candidates import CandidateContext
from kanproof.model.evidence import HIDDEN_CHECK, OWN_CHECK, Check, Finding, Rule, Suite
from kanproof.runners import junit
from kanproof.runners.base import RunOptions
from kanproof.runners.junit import JUnitReport


class OldRun(Struct, frozen=True):
    suite: Suite
    seen: Observations


def run_suites(rig: CheckContext, inquiry: CandidateContext) -> list[OldRun]:
    """Each suite that differs from the candidate's own tests, the base's first."""
    candidate = inquiry.candidate
    on_base = Suite(candidate.onto, tuple(inquiry.allowed_tests))
    runs = (
        (suite, _run(rig, inquiry, candidate.commit, suite))
        for suite in (on_base, *inquiry.earlier)
    )
    return [OldRun(suite, seen) for suite, seen in runs if seen]


def findings(
    rig: CheckContext,
    inquiry: CandidateContext,
    runs: Sequence[OldRun],
    new: Observations,
    base: Observations,
) -> Iterator[Finding]:
    for run in runs:
        if run.suite.commit == inquiry.candidate.onto:
            yield from _against_base(inquiry, run.seen, new, base)
        else:
            before = _run(rig, inquiry, inquiry.candidate.onto, run.suite) or base
            yield from _against_earlier(inquiry, run, before, new, base)


def _run(rig: CheckContext, inquiry: CandidateContext, code: str, suite: Suite) -> Observations:
    """Nothing, if the commit has just these tests already."""
    book = inquiry.book
    edits = suites.overlay(
        book, inquiry.tree(code), inquiry.tree(suite.commit), excused=suite.excused
    )
    with_hidden = suite.commit == inquiry.candidate.onto and _edits_hidden_tests(inquiry)
    checks = [
        check
        for check in inquiry.candidate.checks
        if (with_hidden or check.name != HIDDEN_CHECK)
        and not CommandFiles(book.base, [check.command]).is_static
    ]
    if not (edits and checks):
        return {}
    plain = {p: (e.mode, e.blob) if isinstance(e, TreeEntry) else e for p, e in edits.items()}
    return execution.run_cached(
        rig, commits.variant(inquiry.git, code, plain), checks, RunOptions(ignore_deprecations=True)
    )


def _edits_hidden_tests(inquiry: CandidateContext) -> bool:
    """A hidden check may name committed tests, which no other check runs."""
    files = hidden_files(inquiry.card.hidden_check or "", inquiry.git.folder)
    return any(path in inquiry.book.base for path in files.among(inquiry.changed_tests))


def _against_base(
    inquiry: CandidateContext, old: Observations, new: Observations, base: Observations
) -> Iterator[Finding]:
    unreported = _any_unreported(inquiry, inquiry.changed_tests, new)
    for check, seen in old.items():
        report = check.name != HIDDEN_CHECK and check in new and new[check].report
        was = base.get(check)
        failing: dict[str, str] = {}
        if report:
            before, after = _report(was), _report(seen)
            failing = _broken(before, after) | junit.weakened(before, after, report)
            yield from (Finding("changed_expectation", *each) for each in failing.items())
        by_status = not report or (unreported and was and was.exited_zero)
        if by_status and not (seen.exited_zero or failing or _awaits_its_test(inquiry, check, was)):
            yield _whole_check("changed_expectation", check, inquiry.changed_tests)


def _against_earlier(
    inquiry: CandidateContext,
    run: OldRun,
    before: Observations,
    new: Observations,
    base: Observations,
) -> Iterator[Finding]:
    """What fails on the base too has lapsed: it took a person to land the change that broke it."""
    for check, seen in run.seen.items():
        was = before.get(check)
        failing = _broken(_report(was), _report(seen))
        if check in new and check in base:  # but a test that was red is not mended by rewriting it
            weakened = junit.weakened(JUnitReport(), _report(seen), _report(new[check]))
            failing |= {test: weakened[test] for test in base[check].failures if test in weakened}
        for test, fate in failing.items():
            if test not in run.suite.excused:
                yield Finding("earlier_expectation", test, fate)
        if not (failing or seen.exited_zero) and (was is None or was.exited_zero):
            files = inquiry.book.changed_tests(inquiry.tree(run.suite.commit), inquiry.new)
            if not seen.report or _any_unreported(inquiry, files, new):
                yield _whole_check("earlier_expectation", check, files)


def _any_unreported(inquiry: CandidateContext, paths: Sequence[str], new: Observations) -> bool:
    reporting = runners(new.values())
    return not all(is_reported(inquiry.book, path, reporting) for path in paths)


def _awaits_its_test(inquiry: CandidateContext, check: Check, on_base: CheckRun | None) -> bool:
    """A card's check may name a test that the card is to write, which the base's tests lack."""
    book, paths = inquiry.book, inquiry.changed_tests
    texts = ((book.tests_in(book.base, p), book.tests_in(inquiry.new, p)) for p in paths)
    return (
        check.name == OWN_CHECK
        and not (on_base and on_base.exited_zero)
        and any(part in check.command for path in paths for part in _name_parts(path))
        and not any(test_cases.disturbed(*pair) for pair in texts)
    )


def _name_parts(path: str) -> tuple[str, ...]:
    return PurePosixPath(path).stem, *PurePosixPath(path).parts[:-1]


def _broken(before: JUnitReport, after: JUnitReport) -> dict[str, str]:
    broken = junit.broken(before, after)
    forgiven = junit.renumbered(broken, before, after)
    return {test: fate for test, fate in broken.items() if test not in forgiven}


def _report(seen: CheckRun | None) -> JUnitReport:
    return (seen and seen.report) or JUnitReport()


def _whole_check(rule: Rule, check: Check, files: list[str]) -> Finding:
    name = "its hidden check" if check.name == HIDDEN_CHECK else f"`{check.command}`"
    return Finding(rule, some_of(files), f"{name} fails")
