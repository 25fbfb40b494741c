"""Tests that are written first: telling such a hand-in, and finding the card that lands each test.

A card to which tests are carried is tested twice. Its *trial* runs just those tests, to find out
which pass. Its candidate then has only the ones that did, and is judged like any other.
"""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from kanproof.checks import execution
from kanproof.checks.execution import CheckContext, RunsByCheck
from kanproof.guard import carried_tests, suites
from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.file_roles import CONTENT
from kanproof.guard.suites import OldCase
from kanproof.landing import old_tests
from kanproof.landing.attempts import Outcome, lost_race
from kanproof.landing.candidates import CandidateContext
from kanproof.landing.holds import hold, without_allowed
from kanproof.model.evidence import (
    HIDDEN_CHECK,
    OWN_CHECK,
    Carried,
    Check,
    CheckResult,
    Finding,
    HandIn,
    SentBack,
    Suite,
    Trial,
    not_among,
)
from kanproof.runners import junit
from kanproof.runners.base import RunOptions
from kanproof.syntax.source import Statement, read

_MOST_ALONE = 20  # tests that one trial runs one by one, as their file does not load

ONLY_TESTS = "An examiner only adds tests, which must parse. Undo any change to code or old tests."

Tests = dict[str, tuple[str, Statement | None]]  # each one's file and case, by name


def only_adds_tests(context: CandidateContext) -> bool:
    """Whether the candidate changes no code and no old test. It may tick a task off in the docs."""
    rules, base, new = context.rules, context.rules.base, context.new

    def is_addition(path: str) -> bool:
        source = read(path, new.text(path))
        if path not in context.changed_tests:
            return bool(CONTENT.fullmatch(path))
        if path not in new or (source.language and not source.parses):
            return False
        code = (read(path, tree.text(path)).without_inline_tests.split() for tree in (base, new))
        return rules.classify(path) == "tests" or next(code) == next(code)

    replaced = context.old_tests[0]
    return (
        bool(context.changed_tests)
        and not (replaced.cases or replaced.support)
        and all(map(is_addition, context.changed))
    )


def as_carried(
    check_context: CheckContext,
    context: CandidateContext,
    new: RunsByCheck,
    failures: Sequence[CheckResult],
) -> Carried | None:
    """Return the hand-in's tests, if it is only tests and they are all that fails.

    A linter may fail too, since they may use names that are not yet written.
    """
    checks = _test_checks(context)
    red = [new[result.check] for result in failures if result.check in checks]
    if not (red and only_adds_tests(context)) or any(
        result.was_stopped
        or result.result != "fail"
        or result.check.name in (OWN_CHECK, HIDDEN_CHECK)
        for result in failures
    ):
        return None
    hand_in = _hand_in(context)
    built_on, commit = str(hand_in.base_commit), context.candidate.hand_in
    tests = carried_tests.added(context.tree(built_on), context.tree(commit))
    results = _results(tests, new)
    failed = {test for run in red for test in run.failures}
    on_base = execution.run_cached(check_context, context.candidate.onto, checks).values()
    passed_before = {test for run in on_base if run.report for test in run.report.having("passed")}
    if failed.difference(*results.values()) & passed_before or all(r.exited_zero for r in red):
        return None  # they break other tests, or end the runner
    return Carried(
        commit=commit,
        built_on=built_on,
        files=hand_in.files,
        tests=tuple(tests),
        passing=tuple(test for test in tests if {*results[test].values()} == {"passed"}),
        skipped=tuple(test for test in tests if {*results[test].values()} == {"skipped"}),
    )


def run_trial(check_context: CheckContext, context: CandidateContext) -> Outcome:
    """Find out which carried tests the candidate passes."""
    trial = _Trial(check_context, context)
    findings = without_allowed(context, trial.findings())
    if unapproved := not_among(findings, context.approved):
        return Outcome(hold(context, unapproved, None))
    passed = trial.passing()
    required = [test for test in context.must_pass if test in trial.tests]
    if red := [test for test in required if test not in passed]:
        reason = (
            f"Its examiner's tests do not pass: {junit.some(red)}. "
            "If one of them is wrong, block and say why."
        )
        refusal = SentBack(reason=reason, output=trial.output(required))
        return Outcome(lost_race(refusal) if trial.passes_unmerged(required) else refusal)
    landing = trial.commit_with({*passed, *trial.edited}, context.candidate.commit)
    return Outcome(
        Trial(
            start=context.start,
            tree=context.git.tree_of(landing),
            passed=tuple(test for test in trial.tests if test in passed),
            ids=trial.ids(passed),
            edited=tuple(trial.edited),
        )
    )


def unmerged(context: CandidateContext, kept: Collection[str]) -> str:
    """Return the hand-in as its worker left it, with only these of the tests carried to it."""
    git, commit = context.git, context.candidate.hand_in
    start = str(_hand_in(context).base_commit)
    if not context.carried or git.contains(context.candidate.onto, start):
        return commit
    trees = [context.tree(each) for each in (git.text("rev-parse", f"{start}^"), start, commit)]
    then = carried_tests.added(*trees[:2])  # other cards may since have landed some
    carried = [*context.carried, replace(context.carried[0], tests=tuple(then), files=())]
    return carried_tests.with_edits(git, commit, carried_tests.keeping(git, kept, carried, *trees))


class _Trial:
    def __init__(self, check_context: CheckContext, context: CandidateContext) -> None:
        self._check_context, self._context = check_context, context
        self._start = context.tree(context.start)
        self._skipped = {test for each in context.carried for test in each.skipped}
        comparison = suites.Comparison(context.rules, context.tree, context.new, ())
        (self._replaced,) = comparison.old_tests([Suite(context.start)])
        written: Tests = {}
        for each in context.carried:
            added = carried_tests.added(context.tree(each.built_on), context.tree(each.commit))
            written |= {test: added[test] for test in each.tests}
        changed = {carried_tests.name_of(case.path, case.form) for case in self._replaced.cases}
        files = self._start.changed_from(context.rules.base)
        self._edited_files = [path for path in files if path in self._replaced.support]
        changed.update(self._edited_files)
        self.edited = {t: p for t, (p, _) in written.items() if t in changed}
        self.tests = {test: written[test] for test in written if test not in self.edited}

    def findings(self) -> Iterator[Finding]:
        for test, path in self.edited.items():
            yield Finding("carried_test", test, path=path)
        for path in self._edited_files:
            yield Finding("carried_test", path, path=path)

    def passing(self) -> set[str]:
        """Return tests that pass together. One that does not load must not hide the others."""
        passed, unknown = self._run(self.tests)
        for path in dict.fromkeys(self.tests[test][0] for test in unknown):
            in_file = [test for test in unknown if self.tests[test][0] == path]
            now_passed, still_unknown = self._run({*passed, *in_file})
            passed |= now_passed
            unknown = [test for test in unknown if test not in in_file or test in still_unknown]
        for test in self._naming_new_code(unknown)[:_MOST_ALONE]:
            passed |= self._run({*passed, test})[0]
        while (again := self._run(passed)[0]) != passed:
            passed = again
        return passed

    def ids(self, passed: Collection[str]) -> tuple[str, ...]:
        """Return the reported ids of those that are all their authors' own: none was added to."""
        extended = carried_tests.added(self._start, self._context.new)
        tests = {test: self.tests[test] for test in passed if test not in extended}
        results = _results(tests, self._runs(passed)) if tests else {}
        return tuple(sorted(set[str]().union(*results.values())))

    def passes_unmerged(self, tests: Collection[str]) -> bool:
        context = self._context
        if _hand_in(context).base_commit == context.start:
            return False
        runs = self._run_chosen(unmerged(context, tests), tests)
        return all(run.exited_zero for run in runs.values())

    def output(self, tests: Collection[str]) -> str:
        red = (run.result for run in self._runs(tests).values() if not run.exited_zero)
        return "\n\n".join(f"$ {result.check.command}\n{result.output}" for result in red)

    def commit_with(self, tests: Collection[str], commit: str) -> str:
        context = self._context
        trees = context.rules.base, self._start, context.tree(commit)
        edits = carried_tests.keeping(context.git, tests, context.carried, *trees)
        return carried_tests.with_edits(context.git, commit, edits)

    def _run(self, tests: Collection[str]) -> tuple[set[str], list[str]]:
        """Return the tests that pass, and those that got no result in a run that failed."""
        runs = self._runs(tests) if tests else {}
        results = _results({test: self.tests[test] for test in self.tests if test in tests}, runs)
        reports = [run.report for run in runs.values() if run.report]
        is_green = all(run.exited_zero for run in runs.values()) and not any(
            r.fault for r in reports
        )
        # Some tests are reported under names that are not in their source.
        ran = {report.files.get(test) for report in reports for test in report.having("passed")}
        passed, unknown = set(), []
        for test, by_id in results.items():
            outcomes, (path, case) = {*by_id.values()}, self.tests[test]
            if not outcomes and is_green and (path in ran or not (case and reports)):
                passed.add(test)
            elif not outcomes:
                unknown.append(test)
            elif "failed" not in outcomes and ("passed" in outcomes or test in self._skipped):
                passed.add(test)
        return passed, unknown

    def _runs(self, tests: Collection[str]) -> RunsByCheck:
        """Run the tests among their authors' helpers, so that no change to those can pass them."""
        context, commit = self._context, self._context.candidate.commit
        if self._replaced.support or self._replaced.needs_all:
            allowed = {*context.allowed_tests, *self.edited.values(), *self._edited_files}
            edits = suites.overlay(context.rules, context.new, self._start, excused=allowed)
            commit = carried_tests.with_edits(context.git, commit, edits)
        return self._run_chosen(self.commit_with(tests, commit), tests)

    def _run_chosen(self, commit: str, tests: Collection[str]) -> RunsByCheck:
        chosen = [self.tests[test] for test in tests]
        only = sorted({path for path, _ in chosen}) if all(case for _, case in chosen) else ()
        checks, options = _test_checks(self._context), RunOptions(only=tuple(only))
        return execution.run_cached(self._check_context, commit, checks, options)

    def _naming_new_code(self, tests: Sequence[str]) -> list[str]:
        """Return the tests that may load now: they use a name that the card's files define."""
        new = self._context.new
        code = (path for path in new.changed_from(self._start) if path in new)
        names = {name for path in code for name in read(path, new.text(path)).defined_names}
        return [
            t for t in tests if (case := self.tests[t][1]) and not names.isdisjoint(case.tokens)
        ]


def _hand_in(context: CandidateContext) -> HandIn:
    return next(fact for fact in reversed(context.history) if isinstance(fact, HandIn))


def _test_checks(context: CandidateContext) -> list[Check]:
    return [
        check
        for check in context.candidate.checks
        if check.name not in (OWN_CHECK, HIDDEN_CHECK)
        and not CommandFiles(context.rules.base, [check.command]).is_static
    ]


def _results(tests: Tests, runs: RunsByCheck) -> dict[str, dict[str, junit.Outcome]]:
    reported = old_tests.by_name(runs)
    return {
        test: old_tests.results_of(OldCase(path, case), reported) if case else {}
        for test, (path, case) in tests.items()
    }
