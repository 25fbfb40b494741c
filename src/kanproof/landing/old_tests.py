"""Runs old tests against a candidate's code, to find expectations that it has changed.

The old tests are the base's, and those that earlier cards replaced. Only those that differ from the
candidate's own are run. Old cases are put back into its test files and run together, whichever
commits they come from. If one does not pass there, or it needs its old helpers, it is run among its
own commit's tests, and that run decides.
"""

from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath

from msgspec import Struct
from msgspec.structs import replace

from kanproof.checks import execution
from kanproof.checks.execution import CheckContext, RunsByCheck
from kanproof.checks.hidden import hidden_files
from kanproof.checks.results import CheckRun, runners
from kanproof.git import commits
from kanproof.git.command import some_of
from kanproof.guard import suites, test_cases
from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.static_checks import is_reported
from kanproof.guard.suites import Edits, OldCase, OldTests
from kanproof.guard.trees import TreeEntry
from kanproof.landing.candidates import CandidateContext
from kanproof.model.evidence import HIDDEN_CHECK, OWN_CHECK, Check, Finding, Rule, Suite
from kanproof.runners import junit
from kanproof.runners.base import RunOptions
from kanproof.runners.junit import JUnitReport


class OldRun(Struct, frozen=True):
    """The runs of one old suite against the candidate's code."""

    suite: Suite
    runs: RunsByCheck  # empty if its cases passed in the candidate's own test files
    only: tuple[str, ...] = ()  # the test files that were run, if not all


def run_suites(
    check_context: CheckContext, context: CandidateContext, new: RunsByCheck, base: RunsByCheck
) -> list[OldRun]:
    """Run the old tests that differ from the candidate's own, the base's first."""
    on_base, *earlier = context.old_tests
    # Without a report, nothing shows that an addition has left the other tests running.
    is_unseen = _any_unreported(context, context.changed_tests, new) or _edits_hidden_tests(context)
    if is_unseen:
        on_base = replace(on_base, needs_all=True)
    differing = [old for old in (on_base, *earlier) if old]
    is_red = any(run.failures for run in base.values())
    cases = [
        case
        for old in differing
        if not (old.support or old.needs_all or (is_red and old is on_base))
        for case in old.cases
    ]
    passed = {
        case
        for batch in suites.batches(cases)
        for case in _passing(check_context, context, batch, new, base)
    }
    return [
        OldRun(old.suite, {})
        if old.cases and passed.issuperset(old.cases)
        else _run_on_its_own(check_context, context, old, new, base)
        for old in differing
    ]


def findings(
    check_context: CheckContext,
    context: CandidateContext,
    runs: Sequence[OldRun],
    new: RunsByCheck,
    base: RunsByCheck,
) -> Iterator[Finding]:
    """Yield a finding for each old test that the candidate's code breaks."""
    onto = context.candidate.onto
    for old_run in runs:
        if old_run.suite.commit == onto:
            yield from _against_base(context, old_run, new, base)
        elif old_run.runs:
            before = _run_suite(check_context, context, onto, old_run.suite, old_run.only)
            yield from _against_earlier(context, old_run, before, new, base)


def _passing(
    check_context: CheckContext,
    context: CandidateContext,
    cases: Sequence[OldCase],
    new: RunsByCheck,
    base: RunsByCheck,
) -> list[OldCase]:
    """Put the cases back into the candidate's test files, and return those that pass there."""
    on_base = by_name(base)
    only = {test for case in cases for test in results_of(case, on_base) or [case.path]}
    edits = suites.with_cases(context.new, cases)
    runs = _run(check_context, context, context.candidate.commit, edits, sorted(only))
    for check, run in runs.items():
        if not (run.report and not run.report.fault if _reports(new, check) else run.exited_zero):
            return []
    now, reporting = by_name(runs), runners(new.values())

    def passes(case: OldCase) -> bool:
        results, expected = results_of(case, now), results_of(case, on_base)
        if not is_reported(context.rules, case.path, reporting):
            return all(run.exited_zero for run in runs.values()) and not reporting
        return bool(results) and all(
            results.get(test) == expected.get(test, "passed") != "failed"
            for test in results | expected
        )

    return list(filter(passes, cases))


_ByName = dict[str, list[tuple[str, str | None, junit.Outcome]]]  # each test's id, file and outcome


def by_name(runs: RunsByCheck) -> _ByName:
    found: _ByName = {}
    for report in map(_report, runs.values()):
        for test, outcome in report.outcomes.items():
            entry = test, report.files.get(test), outcome
            found.setdefault(test_cases.case_name(test), []).append(entry)
    return found


def results_of(case: OldCase, reported: _ByName) -> dict[str, junit.Outcome]:
    """Return the outcome of each reported test that may be this case. Any failure stands."""
    entries = sorted(reported.get(case.form.name, ()), key=lambda entry: entry[2] == "failed")
    return {
        test: outcome
        for test, file, outcome in entries
        if file in (None, case.path) and all(group in test for group in case.form.groups)
    }


def _run_on_its_own(
    check_context: CheckContext,
    context: CandidateContext,
    old: OldTests,
    new: RunsByCheck,
    base: RunsByCheck,
) -> OldRun:
    """Run the files that differ among their own commit's tests, or all if they cannot be chosen."""
    suite, rules = old.suite, context.rules
    files = suites.files_to_run(
        old,
        context.tree(suite.commit),
        lambda word: (
            p for p in context.mentioning(word, suite.commit) if rules.classify(p) == "tests"
        ),
    )
    reported = {file for run in base.values() for file in _report(run).files.values()}
    only = tuple(sorted(files or ()))
    if _any_unreported(context, only, new) or (
        suite.commit == context.candidate.onto and not reported.issuperset(only)
    ):
        only = ()
    runs = _run_suite(check_context, context, context.candidate.commit, suite, only)
    return OldRun(suite, runs, only)


def _run_suite(
    check_context: CheckContext,
    context: CandidateContext,
    code: str,
    suite: Suite,
    only: Sequence[str],
) -> RunsByCheck:
    """Run the suite's tests on the commit `code`."""
    renames = (*suite.renames, *(context.renames if code == context.candidate.commit else ()))
    edits = suites.overlay(
        context.rules,
        context.tree(code),
        context.tree(suite.commit),
        excused=suite.excused,
        renames=renames,
    )
    with_hidden = suite.commit == context.candidate.onto and _edits_hidden_tests(context)
    return _run(check_context, context, code, edits, only, with_hidden=with_hidden)


def _run(
    check_context: CheckContext,
    context: CandidateContext,
    code: str,
    edits: Edits,
    only: Sequence[str],
    *,
    with_hidden: bool = False,
) -> RunsByCheck:
    """Run the checks on `code` with the edits. A runner that gives no report ignores `only`."""
    checks = [
        check
        for check in context.candidate.checks
        if (with_hidden or check.name != HIDDEN_CHECK)
        and not CommandFiles(context.rules.base, [check.command]).is_static
    ]
    plain = {p: (e.mode, e.blob) if isinstance(e, TreeEntry) else e for p, e in edits.items()}
    commit = commits.variant(context.git, code, plain)
    options = RunOptions(ignore_deprecations=True, only=tuple(only))
    return execution.run_cached(check_context, commit, checks, options)


def _reports(new: RunsByCheck, check: Check) -> bool:
    return check.name != HIDDEN_CHECK and check in new and new[check].report is not None


def _edits_hidden_tests(context: CandidateContext) -> bool:
    """Whether the card edits committed tests that its hidden check names."""
    files = hidden_files(context.card.hidden_check or "", context.git.folder)
    return any(path in context.rules.base for path in files.among(context.changed_tests))


def _against_base(
    context: CandidateContext, old: OldRun, new: RunsByCheck, base: RunsByCheck
) -> Iterator[Finding]:
    unreported = _any_unreported(context, context.changed_tests, new)
    for check, run in old.runs.items():
        base_run, after = base.get(check), _report(run)
        failing: dict[str, str] = {}
        if _reports(new, check):
            before = _chosen(_report(base_run), old.only, after)
            failing = _broken(before, after) | junit.weakened(before, after, _report(new[check]))
            yield from _about_tests("changed_expectation", failing)
        by_status = not _reports(new, check) or (unreported and base_run and base_run.exited_zero)
        if by_status and not (
            run.exited_zero or failing or _awaits_its_test(context, check, base_run)
        ):
            yield _whole_check("changed_expectation", check, context.changed_tests)


def _against_earlier(
    context: CandidateContext,
    old: OldRun,
    before: RunsByCheck,
    new: RunsByCheck,
    base: RunsByCheck,
) -> Iterator[Finding]:
    """Yield an earlier suite's failures, except those on the base too: a person accepted them."""
    for check, run in old.runs.items():
        base_run = before.get(check)
        failing = _broken(_report(base_run), _report(run))
        if check in new and check in base:  # but a test that was red is not fixed by rewriting it
            weakened = junit.weakened(JUnitReport(), _report(run), _report(new[check]))
            failing |= {test: weakened[test] for test in base[check].failures if test in weakened}
        in_force = {test: failing[test] for test in failing if test not in old.suite.excused}
        yield from _about_tests("earlier_expectation", in_force)
        if not (failing or run.exited_zero) and (base_run is None or base_run.exited_zero):
            files = context.rules.changed_tests(context.tree(old.suite.commit), context.new)
            if not run.report or (not old.only and _any_unreported(context, files, new)):
                yield _whole_check("earlier_expectation", check, files)


def _chosen(whole: JUnitReport, only: Collection[str], ran: JUnitReport) -> JUnitReport:
    """Cut the report of a whole suite down to the tests that a run of chosen files should have."""
    outcomes = {
        test: outcome
        for test, outcome in whole.outcomes.items()
        if not only or whole.files.get(test) in only or ran.outcomes.get(test) == "failed"
    }
    return replace(whole, outcomes=outcomes)


def _about_tests(rule: Rule, changes: dict[str, str]) -> Iterator[Finding]:
    return (Finding(rule, test, change, fails=True) for test, change in changes.items())


def _any_unreported(context: CandidateContext, paths: Sequence[str], new: RunsByCheck) -> bool:
    reporting = runners(new.values())
    return not all(is_reported(context.rules, path, reporting) for path in paths)


def _awaits_its_test(context: CandidateContext, check: Check, on_base: CheckRun | None) -> bool:
    """Whether the card's check fails on the old tests only because it names a new one."""
    replaced = context.old_tests[0]
    return (
        check.name == OWN_CHECK
        and not (on_base and on_base.exited_zero)
        and any(
            part in check.command for path in context.changed_tests for part in _name_parts(path)
        )
        and not (replaced.cases or replaced.support)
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
