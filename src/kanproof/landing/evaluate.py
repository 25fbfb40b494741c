"""Runs a candidate's checks and decides: accept it, send it back, hold it or wait."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Literal

from msgspec.structs import replace

from kanproof.checks import execution
from kanproof.checks.execution import CheckContext, RunsByCheck
from kanproof.checks.flaky import FlakyTests, lucky_failures
from kanproof.checks.hidden import hidden_files
from kanproof.checks.results import builds, describe_failure, last_output_line, result_of, runners
from kanproof.git.command import readable
from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.shell import SHELL, simple_commands
from kanproof.guard.static_checks import new_silencers
from kanproof.landing import old_tests, tests_first
from kanproof.landing.attempts import Accept, Outcome, Refusal, Wait, lost_race
from kanproof.landing.candidates import CandidateContext
from kanproof.landing.holds import (
    earlier_failures,
    former_ids,
    hold,
    in_files,
    in_runs,
    skipped_new_tests,
    without_allowed,
)
from kanproof.model.checker import describe_check
from kanproof.model.evidence import (
    HIDDEN_CHECK,
    OWN_CHECK,
    SETUP,
    Check,
    CheckResult,
    Finding,
    FlakyTest,
    Judged,
    SentBack,
    not_among,
)
from kanproof.proof.grading import grade
from kanproof.runners import junit
from kanproof.runners.junit import ANY_RUNNER

_CARD_CHECKS = (OWN_CHECK, HIDDEN_CHECK)
_OUTSIDE_PROJECT = ("/", "~", "$")


def evaluate(
    plain_context: CheckContext,
    context: CandidateContext,
    await_base: Callable[[], object],
    known_flaky: Sequence[FlakyTest],
) -> Outcome:
    """Test a candidate and return the outcome.

    It runs in its own thread and must not use the board. The base may be a candidate that is still
    being tested; `await_base` blocks until that one's runs are cached.
    """
    if context.carried and not context.trial:
        return tests_first.run_trial(plain_context, context)
    if context.card.examines and not tests_first.only_adds_tests(context):
        return Outcome(SentBack(reason=tests_first.ONLY_TESTS, output=""))
    candidate = context.candidate
    known_failures = chain(*context.known_failures.values())
    flaky = FlakyTests(
        plain_context, candidate.onto, known_flaky, known_failures, partial(former_ids, context)
    )
    check_context = flaky.settling_context()
    new = execution.run_and_cache(check_context, candidate.commit, candidate.checks)
    may_pass = all(
        run.exited_zero or check.name in context.known_failures for check, run in new.items()
    )
    base = _baseline(check_context, context, new, await_base) if may_pass else {}
    old = old_tests.run_suites(check_context, context, new, base) if may_pass else []
    results = _results(context, new, base)
    failures = [result for result in results if result.result != "pass"]
    # A red run may have ended before it could report, and is no reason to expect none.
    found = in_files(check_context, context, [ANY_RUNNER] if failures else runners(new.values()))
    if not failures:
        found += old_tests.findings(check_context, context, old, new, base)
        found += [*in_runs(context, new, base, old), *_flaky_checks(context)]
    findings = without_allowed(context, found)
    if unapproved := not_among(findings, context.approved):
        red_note = f"{describe_failure(failures[0])}, too." if failures else None
        return Outcome(hold(context, unapproved, red_note), results)
    if failures:
        refusal = _blame(check_context, context, failures, base, flaky)
        if isinstance(refusal, SentBack) and not (refusal.lost_race or flaky.unsteady):
            refusal = tests_first.as_carried(check_context, context, new, failures) or refusal
        return Outcome(refusal, results)
    if lucky := lucky_failures(plain_context, candidate.commit, new, base, flaky):
        results = tuple(lucky.get(result.check, result) for result in results)
        return Outcome(refusal_for(list(lucky.values())), results)
    judged = _judged(context, findings, new, base, [run.suite.commit for run in old])
    deleted = tuple(sorted({readable(each.subject) for each in found if each.deleted}))
    unsteady = {each.test for each in (*known_flaky, *flaky.met.values())}
    carried = context.trial.ids if context.trial else ()
    proof = grade(
        plain_context, candidate.onto, candidate.commit, new, base, carried=carried, flaky=unsteady
    )
    met = tuple(flaky.met.values())
    judged = replace(judged, deleted_tests=deleted, proof=proof, flaky_tests=met)
    return Outcome(Accept(), results, judged)


def refusal_for(failures: Sequence[CheckResult], when: str = "") -> Refusal:
    """Send the work back, or wait if the only failures are card checks that lack a tool."""
    if faults := [result for result in failures if not _lacks_tool(result)]:
        output = "\n\n".join(map(_transcript, faults))
        return SentBack(
            reason=f"{describe_failure(faults[0])}{',' if when and faults[0].fault else ''}{when}.",
            output=output,
        )
    return Wait(
        f"{describe_failure(failures[0])}{last_output_line(failures[0])}. Install what it needs, "
        "or cancel the card and create it again with a check that runs."
    )


def _transcript(result: CheckResult) -> str:
    if result.check.name == HIDDEN_CHECK:
        return "The hidden check is not shown. Meet the card in general, not for known cases only."
    return f"$ {result.check.command}\n{result.output}".strip()


def _lacks_tool(result: CheckResult) -> bool:
    """Whether a card's check cannot start. A missing project script is the worker's to write."""
    return (
        result.check.name in _CARD_CHECKS
        and result.result == "could_not_run"
        and not _starts_project_script(result.check.command)
    )


def _starts_project_script(command: str) -> bool:
    match next((each.words for each in simple_commands(command) if each.words), ()):
        case (shell, script, *_) if SHELL.fullmatch(shell):
            return not script.startswith((*_OUTSIDE_PROJECT, "-"))
        case (program, *_):
            return "/" in program and not program.startswith(_OUTSIDE_PROJECT)
    return False


def _blame(
    check_context: CheckContext,
    context: CandidateContext,
    failures: list[CheckResult],
    base: RunsByCheck,
    flaky: FlakyTests,
) -> Refusal:
    """Put the failures down to the base, to a race with other work, or to the card."""
    branch = context.card.base
    refusal = _fails_on_base_too(check_context, context, failures) or refusal_for(
        failures, f" once the work was merged into {branch}"
    )
    if not isinstance(refusal, SentBack):
        return refusal
    if flaky.made_flaky:
        tests = junit.some(sorted(flaky.made_flaky))
        why = f"These always pass on {branch}, but only sometimes with this work: {tests}."
        return replace(refusal, reason=f"{refusal.reason} {why}")
    if _passes_unmerged(check_context, context, failures, base):
        return lost_race(refusal)
    return refusal


def _passes_unmerged(
    check_context: CheckContext,
    context: CandidateContext,
    failures: list[CheckResult],
    base: RunsByCheck,
) -> bool:
    """Whether the hand-in, as its worker left it, passes the checks that the merge failed."""
    candidate, trial = context.candidate, context.trial
    commit = tests_first.unmerged(context, {*trial.passed, *trial.edited} if trial else ())
    if context.git.tree_of(commit) == candidate.tree:
        return False
    last = failures[-1].check
    checks = () if last.name == SETUP else candidate.checks[: candidate.checks.index(last) + 1]
    runs = execution.run_uncached(check_context, commit, checks)
    return all(each.result == "pass" for each in _results(context, runs, base))


def _fails_on_base_too(
    check_context: CheckContext, context: CandidateContext, failures: list[CheckResult]
) -> Wait | None:
    """Return a `Wait` if every project check that failed also fails without the card."""
    candidate, base = context.candidate, context.card.base
    shared = [result for result in failures if result.check.name not in _CARD_CHECKS]
    if not shared:
        return None
    if context.red_allowed and any(r.result == "fail" and r.check.name != SETUP for r in shared):
        return None  # fixing the base is then the cards' job
    checks = [] if shared[0].check.name == SETUP else candidate.checks
    # All of them, in order: a later check may need what an earlier one builds.
    runs = execution.run_and_cache(
        check_context, candidate.onto, [c for c in checks if c.name not in _CARD_CHECKS]
    )
    on_base = [result_of(each, each) for each in runs.values()]
    broken = {result.check: result for result in on_base if result.result != "pass"}
    if not all(result.check in broken for result in shared):
        return None
    example = broken[shared[0].check]
    fix = "Fix that, and the card is tried again"
    if example.result == "fail" and example.check.name != SETUP:
        fix += "; or `kanproof run --allow-red-base` lets the cards fix it"
    return Wait(
        f"{describe_failure(example)} on {base} even without this card"
        f"{last_output_line(example)}. {fix}."
    )


def _baseline(
    check_context: CheckContext,
    context: CandidateContext,
    new: RunsByCheck,
    await_base: Callable[[], object],
) -> RunsByCheck:
    """Return the base's runs of the same checks, except linters, which have no tests to compare."""
    onto, rules = context.candidate.onto, context.rules
    own = [check for check in new if check.name == OWN_CHECK]
    shared = [
        check
        for check in new
        if check.name not in _CARD_CHECKS
        and not CommandFiles(rules.base, [check.command]).is_static
    ]
    needed = builds((new[check] for check in shared), rules.base) if own else []
    runs = execution.run_cached(check_context, onto, [*needed, *own])
    own_runs = {check: run for check, run in runs.items() if check not in needed}
    await_base()
    return own_runs | execution.run_cached(check_context, onto, shared)


def _results(
    context: CandidateContext, runs: RunsByCheck, base: RunsByCheck
) -> tuple[CheckResult, ...]:
    return tuple(
        result_of(run, base.get(check), _tolerated_failures(context, check, base))
        for check, run in runs.items()
    )


def _tolerated_failures(context: CandidateContext, check: Check, base: RunsByCheck) -> set[str]:
    """Return the tests that failed at preflight and still fail on the base.

    The base may include a queued card that fixes one; that test must then pass.
    """
    return {*context.known_failures.get(check.name, ())} & {
        *(base[check].failures if check in base else ())
    }


def _flaky_checks(context: CandidateContext) -> list[Finding]:
    """Report each check that passes now but failed earlier on the same tree."""
    return [
        Finding(
            "flaky", describe_check(red.check), f"on these very files, it {red.fault or 'failed'}"
        )
        for red, same_files in earlier_failures(context)
        if same_files
    ]


def _judged(
    context: CandidateContext,
    findings: Sequence[Finding],
    new: RunsByCheck,
    base: RunsByCheck,
    old_suites: Sequence[str],
) -> Judged:
    """Build the evidence that records how an accepted candidate was tested."""
    rules = context.rules
    shown = {check: run for check, run in new.items() if check.name != HIDDEN_CHECK}
    retried = [test for run in shown.values() if run.report for test in run.report.retried]
    flaky = [f"{each.subject} failed and then passed" for each in findings if each.rule == "flaky"]
    flaky += [f"{test} passed when its runner tried again" for test in retried]
    return Judged(
        commit=context.candidate.commit,
        findings=tuple(findings),
        may_edit=tuple(context.card.may_edit),
        edited_with_leave=tuple(readable(p) for p in context.changed if p in rules.may_edit),
        known_failures=tuple(sorted({test for run in shown.values() for test in run.failures})),
        exit_status_only=tuple(c.name for c in base if c in shown and not shown[c].report),
        own_check_on_base=_own_check_on_base(base),
        old_tests=tuple(old_suites),
        suites=context.suites,
        skipped_new_tests=skipped_new_tests(new, base),
        renames=context.renames,
        ci_files=tuple(readable(path) for path in context.changed if rules.classify(path) == "ci"),
        silenced=tuple(map(readable, new_silencers(rules, context.new))),
        flaky=tuple(flaky),
        failed_before=tuple(dict.fromkeys(red.check.name for red, _ in earlier_failures(context))),
        hidden_files_tracked=_hidden_tests_are_tracked(context),
    )


def _own_check_on_base(base: RunsByCheck) -> Literal["red", "green"] | None:
    for check, run in base.items():
        if check.name == OWN_CHECK:
            return "green" if result_of(run, run).result == "pass" else "red"
    return None


def _hidden_tests_are_tracked(context: CandidateContext) -> bool:
    files, rules = hidden_files(context.card.hidden_check or "", context.git.folder), context.rules
    return any(rules.classify(path) != "source" for path in files.among(rules.base))
