"""Grades a change, by running chosen tests on versions of it.

A witness passes on the control version, which only reads differently, and fails on the undone one.
So it does not fail for being run alone, for running on another commit, or for the source's text.
"""

import posixpath
import re
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from kanproof.checks import execution
from kanproof.checks.execution import CheckContext, Interrupted, RunsByCheck
from kanproof.checks.results import CheckRun, builds, result_of, runners
from kanproof.git.command import Git
from kanproof.guard.static_checks import is_reported
from kanproof.guard.trees import tree_of
from kanproof.model.evidence import HIDDEN_CHECK, Check
from kanproof.model.limits import format_duration
from kanproof.model.proof import Grade, Part, Proof
from kanproof.proof.candidates import Candidate, Candidates
from kanproof.proof.changes import Change, shown
from kanproof.runners.base import RunOptions
from kanproof.runners.linters import LINTERS, STARTED_BY_TEST
from kanproof.runners.registry import CODE
from kanproof.syntax.assertions import is_crash

# Each time limit is some seconds, and a multiple of what the checks took on the merge.
RUN_LIMIT = (20, 2)
WITNESS_BUDGET = (60, 4)
PARTS_BUDGET = (10, 0.5)

_REPEATS = 3  # of a test that may depend on chance
_MOST_LISTED = 100
_NOT_LOADED = re.compile(
    r"\b(Import|ModuleNotFound|Indentation)Error\b|Cannot find module|module '.*' has no attribute"
    r"|does not provide an export|\[build failed]|could not compile|Couldn't compile"
)


def grade(
    context: CheckContext,
    onto: str,
    commit: str,
    new: RunsByCheck,
    base: RunsByCheck,
    *,
    carried: Collection[str] = (),
    flaky: Collection[str] = (),
) -> Proof:
    """Grade `commit` against `onto`, which `context.rules` come from. No fault escapes.

    `new` and `base` are the checks' runs on the two. `carried` are the ids of tests that someone
    other than the worker wrote for this change, and `flaky` of those that prove nothing.
    """
    try:
        git = Git(Path(context.landing.repo))
        change = Change(git, context.rules, commit, tree_of(git, commit))
        if not change.paths:
            return Proof("no-code")
        return _Grading(context, onto, change, new, base, carried).proof(flaky)
    except Interrupted:
        raise
    except Exception as error:  # its message could quote a hidden check
        return Proof("unknown", reason=f"Grading failed ({type(error).__name__}).")


class _Grading:
    def __init__(
        self,
        context: CheckContext,
        onto: str,
        change: Change,
        new: RunsByCheck,
        base: RunsByCheck,
        carried: Collection[str],
    ) -> None:
        self._context, self._onto, self._change = context, onto, change
        self._new, self._base = new, base
        self._candidates = Candidates(change, new, base, carried)
        self._code_of = self._candidates.code_of
        self._is_wide = False  # whole files are run, after the checks that may build for them
        self._doubt: str | None = None  # why some candidate could not be measured
        self._cut_short: str | None = None  # set once a budget has kept a check from running
        self._slowest = 0.0  # of the runs that ended by themselves
        self._start(WITNESS_BUDGET)

    def proof(self, flaky: Collection[str]) -> Proof:
        found = self._candidates.find(self._fails_on_base)
        found = (each for each in found if each.test not in flaky and not self._lints(each))
        candidates = [each for each in found if not self._reads_source(each)]
        if witnesses := self._witnesses(candidates):
            untested = self._unnoticed(witnesses)
            witnesses.sort(key=lambda each: (not each.is_independent, each.name))
            names = tuple(dict.fromkeys(each.name for each in witnesses))[:_MOST_LISTED]
            best: Grade = "independent" if witnesses[0].is_independent else "tested"
            return Proof(best, names, untested, self._cut_short)
        if doubt := self._cut_short or self._doubt or self._unreported():
            return Proof("unknown", reason=doubt)
        parts = tuple(shown(part) for part, _ in self._change.parts)
        return Proof("untested", untested=parts[:_MOST_LISTED])

    def _witnesses(self, candidates: list[Candidate]) -> list[Candidate]:
        change = self._change
        if candidates and not change.undoing.is_whole:
            self._doubt = "Some of the change cannot be undone, as the tests would not compile."
        if not (candidates and change.can_be_undone):
            return []
        control = change.control()
        steady = self._passing(control, candidates)
        if not steady:
            self._is_wide = True
            steady = self._passing(control, candidates)
        if not steady:
            return []
        undone = change.undone()
        failures = self._failures(undone, steady)
        witnesses = [each for each in failures if self._checks_behaviour(each, failures[each])]
        doubtful = [c for c in witnesses if (code := self._code_of(c)) and code.may_be_flaky]
        lucky = set(doubtful)
        for _ in range(_REPEATS):
            doubtful = self._passing(control, list(self._failures(undone, doubtful)))
        return [each for each in witnesses if each not in lucky or each in doubtful]

    def _passing(self, commit: str, candidates: Sequence[Candidate]) -> list[Candidate]:
        runs = self._run(commit, candidates)
        outcomes = {each: _outcome(each, runs.get(each.check)) for each in candidates}
        if None in outcomes.values() and self._is_wide:
            self._doubt = self._doubt or "Its tests could not be run apart from the others."
        return [each for each in candidates if outcomes[each] == "passed"]

    def _failures(self, commit: str, candidates: Sequence[Candidate]) -> dict[Candidate, str]:
        """Return what each candidate that fails has to say. One that hangs has failed."""
        failures: dict[Candidate, str] = {}
        batches = [list(candidates)] if candidates else []
        for batch in batches:  # grows by those that a crash or a hang kept from running
            runs, left = self._run(commit, batch), []
            hung = {check for check, run in runs.items() if self._hangs(run)}
            for each in batch:
                run = runs.get(each.check)
                outcome, message = _outcome(each, run), _message(each, run)
                if outcome == "failed" and not _NOT_LOADED.search(message):
                    failures[each] = message
                elif outcome is None and each.check in hung and len(batch) == 1:
                    failures[each] = ""
                elif outcome in (None, "failed"):
                    left.append(each)
            unrun = [each for each in left if _outcome(each, runs.get(each.check)) is None]
            if unrun and hung and len(batch) > 1:
                batches += [[each] for each in unrun]
            elif unrun and len(unrun) < len(batch) and any(map(_broke_off, runs.values())):
                batches.append(unrun)
            elif left:
                self._doubt = self._doubt or "Its tests do not load or compile without it."
        return failures

    def _unnoticed(self, witnesses: Sequence[Candidate]) -> tuple[Part, ...]:
        """Undo one part at a time, and return those that no witness notices."""
        parts, untested = self._change.parts, list[Part]()
        self._start(PARTS_BUDGET)
        for tried, (part, hunk) in enumerate(parts if len(parts) > 1 else ()):
            runs = self._run(self._change.without(part, hunk), witnesses, fail_fast=True)
            if self._cut_short and any(each.check not in runs for each in witnesses):
                self._cut_short += f" It tried {tried} of {len(parts)} parts."
                break
            if all(_outcome(each, runs.get(each.check)) == "passed" for each in witnesses):
                untested.append(shown(part))
        return tuple(untested[:_MOST_LISTED])

    def _run(
        self, commit: str, candidates: Sequence[Candidate], *, fail_fast: bool = False
    ) -> RunsByCheck:
        """Run each check by itself, so that none is told of another's tests."""
        runs: RunsByCheck = {}
        for check in dict.fromkeys(each.check for each in candidates):
            if time.monotonic() >= self._deadline:
                self._cut_short = f"Grading was cut short at its budget of {self._budget}."
                break
            own = [each for each in candidates if each.check == check]
            only = {(self._is_wide and each.file) or each.test for each in own}
            options = RunOptions(
                only=() if None in only else tuple(sorted(filter(None, only))),
                fail_fast=fail_fast,
                skip_linters=True,
                timeout=min(self._seconds(RUN_LIMIT), self._context.landing.timeout),
            )
            checks = [*(self._builds_before(check) if self._is_wide else ()), check]
            if run := execution.run_uncached(self._context, commit, checks, options).get(check):
                runs[check] = run
                if not run.result.timed_out:
                    self._slowest = max(self._slowest, run.result.seconds)
        return runs

    def _hangs(self, run: CheckRun) -> bool:
        """A busy machine is no hang, so the run must have taken far longer than the others."""
        return run.result.timed_out and run.result.seconds > 4 * self._slowest

    def _builds_before(self, check: Check) -> list[Check]:
        earlier = list(self._new.values())[: list(self._new).index(check)]
        return builds(earlier, self._change.rules.base)

    def _fails_on_base(self, check: Check) -> bool:
        run = self._base.get(check)
        if check.name == HIDDEN_CHECK:
            run = execution.run_uncached(self._context, self._onto, [check]).get(check)
        return run is not None and result_of(run, run).result != "pass"

    def _lints(self, candidate: Candidate) -> bool:
        """Whether the test starts a linter, or is one that a plug-in of the runner made up."""
        if code := self._code_of(candidate):
            return bool(STARTED_BY_TEST.search(code.text))
        return (candidate.test or "").rpartition("::")[2].lower() in LINTERS

    def _reads_source(self, candidate: Candidate) -> bool:
        code, change = self._code_of(candidate), self._change
        files = {posixpath.basename(path) for path in change.paths if path in CODE}
        data = {posixpath.basename(path) for path in change.paths} - files
        return code is not None and code.reads_source(files, data, change.functions)

    def _checks_behaviour(self, candidate: Candidate, failure: str) -> bool:
        code, added = self._code_of(candidate), self._change.undoing.added
        if code:
            return code.checks_behaviour(added, failure)
        return candidate.is_independent or not (added and is_crash(failure))

    def _unreported(self) -> str | None:
        rules, reporting = self._change.rules, runners(self._new.values())
        changed = [path for path in self._candidates.changed_tests if path in self._change.new]
        if all(is_reported(rules, path, reporting) for path in changed):
            return None
        return "No check reports on the tests that it changed, so they cannot be judged."

    def _start(self, budget: tuple[float, float]) -> None:
        self._budget = format_duration(self._seconds(budget))
        self._deadline = time.monotonic() + self._seconds(budget)

    def _seconds(self, limit: tuple[float, float]) -> float:
        return limit[0] + limit[1] * sum(run.result.seconds for run in self._new.values())


def _outcome(candidate: Candidate, run: CheckRun | None) -> str | None:
    """Return None where the candidate did not get to run."""
    if run is None:
        return None
    if candidate.test:
        return run.report.outcomes.get(candidate.test) if run.report else None
    if run.result.was_stopped or run.result.result == "could_not_run":
        return None
    return "passed" if run.exited_zero else "failed"


def _message(candidate: Candidate, run: CheckRun | None) -> str:
    if run and candidate.test:
        return run.report.messages.get(candidate.test, "") if run.report else ""
    return run.result.output if run else ""


def _broke_off(run: CheckRun) -> bool:
    return bool(run.report and run.report.fault)
