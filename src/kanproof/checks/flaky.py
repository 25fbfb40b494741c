"""Runs chosen tests again, to tell flaky tests from broken ones and to catch lucky new ones.

No failure is waved through. Once all that a check failed is known to be flaky on the base, the
whole check is run again and must pass: the failure may have kept the rest of it from running.

The odds below are for a test that fails one time in three.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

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
from kanproof.runners.junit import JUnitReport

_RUNS_TO_PASS = 5  # it fails them all, and is taken for broken, 1 time in 243
_WHOLE_RERUNS = 9  # it fails them all 1 time in 19,683
_NEW_TEST_REPEATS = 3
_NEW_TEST_SECONDS = 60  # for repeats that pass, besides half the time of their check


class FlakyTests:
    """Finds out which tests are flaky on the commit `base`, as far as failures call for it.

    `expected` are tests whose failure the caller accepts, so they are not looked into. Given the
    base's report and a later one, `former_ids` maps each renamed test to its id on the base.
    """

    def __init__(
        self,
        context: CheckContext,
        base: str,
        known: Iterable[FlakyTest] = (),
        expected: Iterable[str] = (),
        former_ids: Callable[[JUnitReport, JUnitReport], dict[str, str]] | None = None,
    ) -> None:
        self._context = context
        self._base = base
        self._flaky = {each.test: each for each in known}
        self._expected = set(expected)
        self._former_ids = former_ids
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
            unknown = failed - self._flaky.keys() - self.unsteady
            self._look_into(needed, unknown - self._broken(commit, needed, unknown, options), run)
            if not (flaky := self._meet(failed)):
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

    def renamed_flaky(self, checks: Sequence[Check], tests: set[str], run: CheckRun) -> set[str]:
        """Return those of the tests, which come and go, that are flaky under their former ids."""
        self._look_into(checks, tests & self._renames(checks, tests, run).keys(), run)
        return self._meet(tests)

    def _meet(self, failed: set[str]) -> set[str]:
        flaky = failed & self._flaky.keys()
        self.met |= {test: self._flaky[test] for test in sorted(flaky)}
        return flaky

    def _look_into(self, checks: Sequence[Check], tests: set[str], run: CheckRun) -> None:
        """Sort tests of `run` that have both failed and passed, by what they do on the base."""
        on_base = {test: test for test in tests} | self._renames(checks, tests, run)
        undecided = {*on_base.values()} - self._flaky.keys()
        passed, failures = Counter[str](), Counter[str]()
        for repeat in _repeats(self._context, self._base, checks, undecided, STEADY_RUNS):
            passed.update(undecided & _passes(repeat))
            failures.update(undecided.intersection(repeat.failures))
            for test in undecided & passed.keys() & failures.keys():
                self._flaky[test] = FlakyTest(test, self._base, passed[test], failures[test])
            undecided -= self._flaky.keys()
            undecided &= passed.keys() | failures.keys()  # the base does not run the others
        for test, former in on_base.items():
            if former in self._flaky:
                self._flaky[test] = replace(self._flaky[former], test=test)
            elif former in undecided - failures.keys():
                self.made_flaky.add(test)
        self.unsteady |= tests - self._flaky.keys()

    def _renames(self, checks: Sequence[Check], tests: set[str], run: CheckRun) -> dict[str, str]:
        if not (tests and self._former_ids) or run.result.commit == self._base:
            return {}
        base = execution.run_cached(self.settling_context(), self._base, checks).get(checks[-1])
        after = _without_failures(run, tests).report
        found = self._former_ids(base.report, after) if base and base.report and after else {}
        return {test: found[test] for test in tests & found.keys()}


def lucky_failures(
    context: CheckContext, commit: str, new: RunsByCheck, base: RunsByCheck, flaky: FlakyTests
) -> dict[Check, CheckResult]:
    """Repeat the tests that the base lacks. Return a failure for each check in which one fails."""
    seen = {test for run in base.values() if run.report for test in run.report.outcomes}
    failures = {}
    for count, (check, run) in enumerate(new.items(), 1):
        tests = _passes(run) - seen if check in base else set()
        seen |= tests
        checks = list(new)[:count]
        for repeat, lucky in _unlucky_repeats(context, commit, checks, tests - {*flaky.met}, run):
            needed = [*builds([*new.values()][: count - 1], context.rules.base), check]
            if lucky := lucky - flaky.renamed_flaky(needed, lucky, run):
                fault = f"a new test passes only by luck: {junit.some(sorted(lucky))}"
                failures[check] = replace(repeat.result, result="fail", fault=fault)
                break
    return failures


def _unlucky_repeats(
    context: CheckContext, commit: str, checks: Sequence[Check], tests: set[str], first: CheckRun
) -> Iterator[tuple[CheckRun, set[str]]]:
    """Yield each repeat in which some of the tests fail, with those."""

    def repeat(checks: Sequence[Check], tests: set[str], *, whole: bool) -> list[CheckRun]:
        runs: list[CheckRun] = []
        for run in _repeats(context, commit, checks, tests, _NEW_TEST_REPEATS, whole=whole):
            runs.append(run)
            seconds = sum(each.result.seconds for each in runs)
            if tests <= _passes(run) and seconds >= _NEW_TEST_SECONDS + first.result.seconds / 2:
                break
        return runs

    alone = repeat(checks[-1:], tests, whole=False)
    # A test that never passes alone may only need other tests, or earlier checks, to run first.
    dependent = set(tests)
    for run in alone:
        dependent &= set(run.failures) if run.exited_zero else tests - _passes(run)
    yield from _with_failures(alone, tests - dependent)
    yield from _with_failures(repeat(checks, dependent, whole=True), dependent)


def _with_failures(runs: list[CheckRun], tests: set[str]) -> Iterator[tuple[CheckRun, set[str]]]:
    return ((run, failed) for run in runs if (failed := tests.intersection(run.failures)))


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
