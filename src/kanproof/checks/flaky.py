"""Runs chosen tests again, to tell flaky tests from broken ones and to catch lucky new ones.

No failure is waved through. Once all that a check failed is known to be flaky on the base, the
whole check is run again and must pass: the failure may have kept the rest of it from running.

The odds below are for a test that fails one time in three.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from kanproof.checks import execution
from kanproof.checks.execution import CheckContext, RunsByCheck
from kanproof.checks.results import CheckRun, builds
from kanproof.model.evidence import (
    HIDDEN_CHECK,
    OWN_CHECK,
    STEADY_RUNS,
    Check,
    CheckResult,
    FlakyTest,
)
from kanproof.runners import junit
from kanproof.runners.base import DEFAULT_OPTIONS, RunOptions

_RUNS_TO_PASS = 5  # it fails them all, and is taken for broken, 1 time in 243
_WHOLE_RERUNS = 9  # it fails them all 1 time in 19,683
_NEW_TEST_REPEATS = 3


class FlakyTests:
    """Finds out which tests are flaky on the commit `base`, as far as failures call for it.

    `expected` are tests whose failure the caller accepts, so they are not looked into.
    """

    def __init__(
        self,
        context: CheckContext,
        base: str,
        known: Iterable[FlakyTest] = (),
        expected: Iterable[str] = (),
    ) -> None:
        self._context = context
        self._base = base
        self._flaky = {each.test: each for each in known}
        self._expected = set(expected)
        self.unsteady: set[str] = set()  # they failed, then passed, and the base is not why
        self.met: dict[str, FlakyTest] = {}  # the flaky tests that have failed in a run
        self.made_flaky: set[str] = set()  # they never fail on the base, but come and go elsewhere

    def settling_context(self) -> CheckContext:
        """Return a context in which every run is settled before it is returned or cached."""
        return replace(self._context, executor=self._run_and_settle)

    def settle(
        self, commit: str, runs: Sequence[CheckRun], options: RunOptions = DEFAULT_OPTIONS
    ) -> list[CheckRun]:
        """Replace each run that failed only by flaky tests with a later run of its check."""
        return [self._settle(commit, runs[:at], run, options) for at, run in enumerate(runs)]

    def _run_and_settle(
        self, context: CheckContext, commit: str, checks: Sequence[Check], options: RunOptions
    ) -> list[CheckRun]:
        plain = replace(context, executor=self._context.executor)
        return self.settle(commit, execution.run_on_commit(plain, commit, checks, options), options)

    def _settle(
        self, commit: str, earlier: Sequence[CheckRun], run: CheckRun, options: RunOptions
    ) -> CheckRun:
        check = run.result.check
        # A hidden check's tests must not be named, and a card's own is meant to fail on the base.
        if check.name == HIDDEN_CHECK or (check.name == OWN_CHECK and commit == self._base):
            return run
        checks = [*(each.result.check for each in earlier), check]
        for _ in range(_WHOLE_RERUNS):
            if not (failed := set(run.failures) - self._expected):
                break
            needed = [*builds(earlier, self._context.rules.base), check]
            self._look_into(commit, needed, failed, options)
            flaky = failed & self._flaky.keys()
            self.met |= {test: self._flaky[test] for test in sorted(flaky)}
            if not flaky:
                break
            if flaky != failed:  # another run would give the other failures a second chance
                return _without_failures(run, flaky - self._broken(commit, needed, flaky, options))
            run = execution.run_uncached(self._context, commit, checks, options).get(check, run)
        return run

    def _broken(
        self, commit: str, checks: Sequence[Check], tests: set[str], options: RunOptions
    ) -> set[str]:
        """Return those of the tests that never pass on `commit`."""
        failing = set(tests)
        for run in _repeats(self._context, commit, checks, failing, _RUNS_TO_PASS, options):
            failing -= _passes(run)
        return failing

    def _look_into(
        self, commit: str, checks: Sequence[Check], failed: set[str], options: RunOptions
    ) -> None:
        """Sort the failed tests that are not yet known. A broken one costs no run of the base."""
        unknown = failed - self._flaky.keys() - self.unsteady
        failing = self._broken(commit, checks, unknown, options)
        undecided, passed, failures = unknown - failing, Counter[str](), Counter[str]()
        for run in _repeats(self._context, self._base, checks, undecided, STEADY_RUNS):
            passed.update(undecided & _passes(run))
            failures.update(undecided.intersection(run.failures))
            for test in undecided & passed.keys() & failures.keys():
                self._flaky[test] = FlakyTest(test, self._base, passed[test], failures[test])
            undecided -= self._flaky.keys()
            undecided &= passed.keys() | failures.keys()  # the base does not run the others
        self.unsteady |= unknown - failing - self._flaky.keys()
        self.made_flaky |= undecided - failures.keys()


def lucky_failures(
    context: CheckContext, commit: str, new: RunsByCheck, base: RunsByCheck
) -> dict[Check, CheckResult]:
    """Repeat the tests that the base lacks. Return a failure for each check in which one fails."""
    seen = {test for run in base.values() if run.report for test in run.report.outcomes}
    failures = {}
    for count, (check, run) in enumerate(new.items(), 1):
        tests = _passes(run) - seen if check in base else set()
        seen |= tests
        if failure := _first_lucky_failure(context, commit, list(new)[:count], tests):
            failures[check] = failure
    return failures


def _first_lucky_failure(
    context: CheckContext, commit: str, checks: Sequence[Check], tests: set[str]
) -> CheckResult | None:
    runs = list(_repeats(context, commit, checks[-1:], tests, _NEW_TEST_REPEATS))
    # A test that never passes alone may only need other tests, or earlier checks, to run first.
    dependent = set(tests)
    for run in runs:
        dependent &= set(run.failures) if run.exited_zero else tests - _passes(run)
    whole = _repeats(context, commit, checks, dependent, _NEW_TEST_REPEATS, whole=True)
    for repeats, judged in ((runs, tests - dependent), (whole, dependent)):
        for run in repeats:
            if lucky := [test for test in run.failures if test in judged]:
                fault = f"a new test passes only by luck: {junit.some(lucky)}"
                return replace(run.result, result="fail", fault=fault)
    return None


def _repeats(
    context: CheckContext,
    commit: str,
    checks: Sequence[Check],
    tests: set[str],
    most: int,
    options: RunOptions = DEFAULT_OPTIONS,
    *,
    whole: bool = False,
) -> Iterator[CheckRun]:
    """Run the tests until the caller has emptied `tests`, or one check's time is used up.

    They are those of the last of `checks`, which may need what the others build.
    """
    seconds = 0.0
    for _ in range(most):
        if not tests or seconds >= context.landing.timeout:
            return
        chosen = replace(options, only=tuple(sorted(tests)), skip_linters=True)
        runs = execution.run_uncached(context, commit, checks, options if whole else chosen)
        if checks[-1] not in runs:  # set-up failed
            return
        seconds += sum(run.result.seconds for run in runs.values())
        yield runs[checks[-1]]


def _passes(run: CheckRun) -> set[str]:
    return set(run.report.having("passed") if run.report else ())


def _without_failures(run: CheckRun, tests: Iterable[str]) -> CheckRun:
    """Keep flaky tests from being named in a run that has failed anyway."""
    assert run.report is not None
    outcomes = run.report.outcomes | dict.fromkeys(tests, "passed")
    return replace(run, report=replace(run.report, outcomes=outcomes))
