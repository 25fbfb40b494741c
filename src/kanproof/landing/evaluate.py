"""Judging a candidate: its checks must be green, and must still mean what they did on the base.

Whose fault a red check is.
"""

from collections.abc import Callable, Sequence
from typing import Literal

from kanproof.checks import execution
from kanproof.checks.execution import CheckContext, Observations
from kanproof.checks.hidden import hidden_files
from kanproof.checks.results import describe_failure, grade, last_output_line, runners
from kanproof.git.command import readable
from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.shell import SHELL, simple_commands
from kanproof.landing import old_tests
from kanproof.landing.attempts import Accept, Outcome, Refusal, Wait
from kanproof.landing.candidates import CandidateContext
from kanproof.landing.findings import earlier_failures, hold, not_allowed, of_files, of_runs
from kanproof.model.checker import describe_check
from kanproof.model.evidence import (
    HIDDEN_CHECK,
    OWN_CHECK,
    SETUP,
    Check,
    CheckResult,
    Finding,
    Judged,
    SentBack,
    not_among,
)
from kanproof.runners.junit import ANY_RUNNER

_CARDS_OWN = (OWN_CHECK, HIDDEN_CHECK)
_OUTSIDE_PROJECT = ("/", "~", "$")


def blame(failures: Sequence[CheckResult], when: str = "") -> Refusal:
    """Send the work back, unless all that is wrong is a check of the card's that cannot run."""
    if faults := [result for result in failures if not _is_misspelt(result)]:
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


def _is_misspelt(result: CheckResult) -> bool:
    """A missing script in the project is the worker's to write. A missing tool is not."""
    return (
        result.check.name in _CARDS_OWN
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


def fails_on_base_too(
    rig: CheckContext, inquiry: CandidateContext, failures: list[CheckResult]
) -> Wait | None:
    """The card is not to blame if all the project's checks that it fails also fail without it."""
    candidate, base = inquiry.candidate, inquiry.card.base
    shared = [result for result in failures if result.check.name not in _CARDS_OWN]
    if not shared:
        return None
    if inquiry.red_allowed and any(r.result == "fail" and r.check.name != SETUP for r in shared):
        return None  # mending the base is then the cards' job
    checks = [] if shared[0].check.name == SETUP else candidate.checks
    # All of them, in order: a later check may need what an earlier one builds.
    seen = execution.run_and_cache(
        rig, candidate.onto, [c for c in checks if c.name not in _CARDS_OWN]
    )
    on_base = [grade(each, each) for each in seen.values()]
    broken = {result.check: result for result in on_base if result.result != "pass"}
    if not all(result.check in broken for result in shared):
        return None
    example = broken[shared[0].check]
    fix = "Mend that, and the card is tried again"
    if example.result == "fail" and example.check.name != SETUP:
        fix += "; or `kanproof run --allow-red-base` leaves the mending to the cards"
    return Wait(
        f"{describe_failure(example)} on {base} even without this card"
        f"{last_output_line(example)}. {fix}."
    )


def evaluate(
    rig: CheckContext, inquiry: CandidateContext, await_base: Callable[[], object]
) -> Outcome:
    """Runs in a thread of its own, so it may take long, but must not use the board.

    Where the base is a candidate too, its runs are wanted only after `await_base`.
    """
    candidate = inquiry.candidate
    new = execution.run_and_cache(rig, candidate.commit, candidate.checks)
    may_pass = all(seen.exited_zero or check.name in inquiry.known for check, seen in new.items())
    old = old_tests.run_suites(rig, inquiry) if may_pass else []
    base = _baseline(rig, inquiry, new, await_base) if may_pass else {}
    results = tuple(grade(new[c], base.get(c), _known(inquiry, c, base)) for c in new)
    failures = [result for result in results if result.result != "pass"]
    # A red run may have ended before it could report, and is no reason to expect none.
    found = of_files(rig, inquiry, [ANY_RUNNER] if failures else runners(new.values()))
    if not failures:
        found += old_tests.findings(rig, inquiry, old, new, base)
        found += [*of_runs(inquiry, new, base, old), *_flaky(inquiry)]
    findings = not_allowed(inquiry, found)
    if unapproved := not_among(findings, inquiry.approved):
        aside = f"{describe_failure(failures[0])}, too." if failures else None
        return Outcome(hold(inquiry, unapproved, aside), results)
    if failures:
        when = f" once the work was merged into {inquiry.card.base}"
        return Outcome(fails_on_base_too(rig, inquiry, failures) or blame(failures, when), results)
    judged = _judged(inquiry, findings, new, base, [run.suite.commit for run in old])
    return Outcome(Accept(), results, judged)


def _baseline(
    rig: CheckContext,
    inquiry: CandidateContext,
    new: Observations,
    await_base: Callable[[], object],
) -> Observations:
    """A linter's run on the base would tell nothing."""
    onto, book = inquiry.candidate.onto, inquiry.book
    own = [check for check in new if check.name == OWN_CHECK]
    shared = [
        check
        for check in new
        if check.name not in (OWN_CHECK, HIDDEN_CHECK)
        and not CommandFiles(book.base, [check.command]).is_static
    ]
    seen = execution.run_cached(rig, onto, own)
    await_base()
    return seen | execution.run_cached(rig, onto, shared)


def _known(inquiry: CandidateContext, check: Check, base: Observations) -> set[str]:
    """A test that the base passes is known no more, though its mender may not have landed yet."""
    return {*inquiry.known.get(check.name, ())} & {*(base[check].failures if check in base else ())}


def _flaky(inquiry: CandidateContext) -> list[Finding]:
    return [
        Finding(
            "flaky", describe_check(red.check), f"on these very files, it {red.fault or 'failed'}"
        )
        for red, same_files in earlier_failures(inquiry)
        if same_files
    ]


def _judged(
    inquiry: CandidateContext,
    findings: Sequence[Finding],
    new: Observations,
    base: Observations,
    old_tests: Sequence[str],
) -> Judged:
    book = inquiry.book
    shown = {check: seen for check, seen in new.items() if check.name != HIDDEN_CHECK}
    retried = [test for seen in shown.values() if seen.report for test in seen.report.retried]
    return Judged(
        commit=inquiry.candidate.commit,
        findings=tuple(findings),
        may_edit=tuple(inquiry.card.may_edit),
        edited_with_leave=tuple(readable(p) for p in inquiry.changed if p in book.may_edit),
        known_failures=tuple(sorted({test for seen in shown.values() for test in seen.failures})),
        exit_status_only=tuple(c.name for c in base if c in shown and not shown[c].report),
        own_check_on_base=_own_check_on_base(base),
        old_tests=tuple(old_tests),
        suites=inquiry.suites,
        ci_files=tuple(readable(path) for path in inquiry.changed if book.classify(path) == "ci"),
        flaky=(
            *(
                f"{each.subject} failed and then passed"
                for each in findings
                if each.rule == "flaky"
            ),
            *(f"{test} passed when its runner tried again" for test in retried),
        ),
        failed_before=_names([red for red, _ in earlier_failures(inquiry)]),
        hidden_files_tracked=_hides_nothing(inquiry),
    )


def _own_check_on_base(base: Observations) -> Literal["red", "green"] | None:
    for check, seen in base.items():
        if check.name == OWN_CHECK:
            return "green" if grade(seen, seen).result == "pass" else "red"
    return None


def _hides_nothing(inquiry: CandidateContext) -> bool:
    files, book = hidden_files(inquiry.card.hidden_check or "", inquiry.git.folder), inquiry.book
    return any(book.classify(path) != "source" for path in files.among(book.base))


def _names(results: Sequence[CheckResult]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(result.check.name for result in results))
