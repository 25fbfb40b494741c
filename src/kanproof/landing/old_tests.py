"""Runs old tests against a candidate's code, to find expectations that it has changed.

The old tests are the base's, and those that earlier cards replaced.
"""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from msgspec import Struct

from kanproof.checks import execution
from kanproof.checks.execution import CheckContext, RunsByCheck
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
    """The runs of one old suite against the candidate's code."""

    suite: Suite
    runs: RunsByCheck


def run_suites(
    check_context: CheckContext, context: CandidateContext, new: RunsByCheck, base: RunsByCheck
) -> list[OldRun]:
    """Run each suite that differs from the candidate's own tests, the base's first."""
    candidate = context.candidate
    on_base = Suite(candidate.onto, tuple(context.allowed_tests))
    runs = (
        (suite, _run_suite(check_context, context, candidate.commit, suite))
        for suite in (on_base, *context.earlier)
    )
    return [OldRun(suite, by_check) for suite, by_check in runs if by_check]


def findings(
    check_context: CheckContext,
    context: CandidateContext,
    runs: Sequence[OldRun],
    new: RunsByCheck,
    base: RunsByCheck,
) -> Iterator[Finding]:
    """Yield a finding for each old test that the candidate's code breaks."""
    for old_run in runs:
        if old_run.suite.commit == context.candidate.onto:
            yield from _against_base(context, old_run.runs, new, base)
        else:
            before = (
                _run_suite(check_context, context, context.candidate.onto, old_run.suite) or base
            )
            yield from _against_earlier(context, old_run, before, new, base)


def _run_suite(
    check_context: CheckContext, context: CandidateContext, code: str, suite: Suite
) -> RunsByCheck:
    """Run the suite's tests on the commit `code`, unless it has exactly those tests already."""
    rules = context.rules
    edits = suites.overlay(
        rules, context.tree(code), context.tree(suite.commit), excused=suite.excused
    )
    with_hidden = suite.commit == context.candidate.onto and _edits_hidden_tests(context)
    checks = [
        check
        for check in context.candidate.checks
        if (with_hidden or check.name != HIDDEN_CHECK)
        and not CommandFiles(rules.base, [check.command]).is_static
    ]
    if not (edits and checks):
        return {}
    plain = {p: (e.mode, e.blob) if isinstance(e, TreeEntry) else e for p, e in edits.items()}
    return execution.run_cached(
        check_context,
        commits.variant(context.git, code, plain),
        checks,
        RunOptions(ignore_deprecations=True),
    )


def _edits_hidden_tests(context: CandidateContext) -> bool:
    """Whether the card edits committed tests that its hidden check names."""
    files = hidden_files(context.card.hidden_check or "", context.git.folder)
    return any(path in context.rules.base for path in files.among(context.changed_tests))


def _against_base(
    context: CandidateContext, old: RunsByCheck, new: RunsByCheck, base: RunsByCheck
) -> Iterator[Finding]:
    unreported = _any_unreported(context, context.changed_tests, new)
    for check, run in old.items():
        report = check.name != HIDDEN_CHECK and check in new and new[check].report
        base_run = base.get(check)
        failing: dict[str, str] = {}
        if report:
            before, after = _report(base_run), _report(run)
            failing = _broken(before, after) | junit.weakened(before, after, report)
            yield from (
                Finding("changed_expectation", *each, fails=True) for each in failing.items()
            )
        by_status = not report or (unreported and base_run and base_run.exited_zero)
        if by_status and not (
            run.exited_zero or failing or _awaits_its_test(context, check, base_run)
        ):
            yield _whole_check("changed_expectation", check, context.changed_tests)


def _against_earlier(
    context: CandidateContext,
    old_run: OldRun,
    before: RunsByCheck,
    new: RunsByCheck,
    base: RunsByCheck,
) -> Iterator[Finding]:
    """Yield an earlier suite's failures, except those on the base too: a person accepted them."""
    for check, run in old_run.runs.items():
        base_run = before.get(check)
        failing = _broken(_report(base_run), _report(run))
        if check in new and check in base:  # but a test that was red is not fixed by rewriting it
            weakened = junit.weakened(JUnitReport(), _report(run), _report(new[check]))
            failing |= {test: weakened[test] for test in base[check].failures if test in weakened}
        for test, change in failing.items():
            if test not in old_run.suite.excused:
                yield Finding("earlier_expectation", test, change)
        if not (failing or run.exited_zero) and (base_run is None or base_run.exited_zero):
            files = context.rules.changed_tests(context.tree(old_run.suite.commit), context.new)
            if not run.report or _any_unreported(context, files, new):
                yield _whole_check("earlier_expectation", check, files)


def _any_unreported(context: CandidateContext, paths: Sequence[str], new: RunsByCheck) -> bool:
    reporting = runners(new.values())
    return not all(is_reported(context.rules, path, reporting) for path in paths)


def _awaits_its_test(context: CandidateContext, check: Check, on_base: CheckRun | None) -> bool:
    """Whether the card's check fails on the old tests only because it names a new one."""
    rules, paths = context.rules, context.changed_tests
    texts = ((rules.tests_in(rules.base, p), rules.tests_in(context.new, p)) for p in paths)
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
    return {test: change for test, change in broken.items() if test not in forgiven}


def _report(run: CheckRun | None) -> JUnitReport:
    return (run and run.report) or JUnitReport()


def _whole_check(rule: Rule, check: Check, files: list[str]) -> Finding:
    name = "its hidden check" if check.name == HIDDEN_CHECK else f"`{check.command}`"
    return Finding(rule, some_of(files), f"{name} fails")
