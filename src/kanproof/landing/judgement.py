"""Judging a candidate: its checks must be green, and must still mean what they did on the base."""

from collections.abc import Callable, Sequence
from typing import Literal

from kanproof.judge.hidden import hidden_files
from kanproof.judge.junit import ANY_RUNNER
from kanproof.judge.reach import Reach
from kanproof.landing import baselines, old_tests, scrutiny
from kanproof.landing.baselines import Observations
from kanproof.landing.blame import blame, excuse
from kanproof.landing.decisions import Accept, Outcome, tell
from kanproof.landing.holds import hold
from kanproof.landing.inquiries import Inquiry
from kanproof.landing.observations import grade, runners
from kanproof.landing.trials import Rig
from kanproof.model.checker import spell_check
from kanproof.model.evidence import HIDDEN_CHECK, OWN_CHECK, Check, CheckResult, Judged
from kanproof.model.findings import Finding, not_among
from kanproof.repo.git import readable


def judge(rig: Rig, inquiry: Inquiry, await_base: Callable[[], object]) -> Outcome:
    """Runs in a thread of its own, so it may take long, but must not use the board.

    Where the base is a candidate too, its runs are wanted only after `await_base`.
    """
    candidate = inquiry.candidate
    new = baselines.observe(rig, candidate.commit, candidate.checks)
    may_pass = all(seen.exited_zero or check.name in inquiry.known for check, seen in new.items())
    old = old_tests.run_suites(rig, inquiry) if may_pass else []
    base = _baseline(rig, inquiry, new, await_base) if may_pass else {}
    results = tuple(grade(new[c], base.get(c), _known(inquiry, c, base)) for c in new)
    failures = [result for result in results if result.result != "pass"]
    # A red run may have ended before it could report, and is no reason to expect none.
    found = scrutiny.of_files(rig, inquiry, [ANY_RUNNER] if failures else runners(new.values()))
    if not failures:
        found += old_tests.findings(rig, inquiry, old, new, base)
        found += [*scrutiny.of_runs(inquiry, new, base, old), *_flaky(inquiry)]
    findings = scrutiny.not_allowed(inquiry, found)
    if unapproved := not_among(findings, inquiry.approved):
        aside = f"{tell(failures[0])}, too." if failures else None
        return Outcome(hold(inquiry, unapproved, aside), results)
    if failures:
        when = f" once the work was merged into {inquiry.card.base}"
        return Outcome(excuse(rig, inquiry, failures) or blame(failures, when), results)
    judged = _judged(inquiry, findings, new, base, [run.suite.commit for run in old])
    return Outcome(Accept(), results, judged)


def _baseline(
    rig: Rig, inquiry: Inquiry, new: Observations, await_base: Callable[[], object]
) -> Observations:
    """A linter's run on the base would tell nothing."""
    onto, book = inquiry.candidate.onto, inquiry.book
    own = [check for check in new if check.name == OWN_CHECK]
    shared = [
        check
        for check in new
        if check.name not in (OWN_CHECK, HIDDEN_CHECK)
        and not Reach(book.base, [check.command]).is_static
    ]
    seen = baselines.recall(rig, onto, own)
    await_base()
    return seen | baselines.recall(rig, onto, shared)


def _known(inquiry: Inquiry, check: Check, base: Observations) -> set[str]:
    """A test that the base passes is known no more, though its mender may not have landed yet."""
    return {*inquiry.known.get(check.name, ())} & {*(base[check].failures if check in base else ())}


def _flaky(inquiry: Inquiry) -> list[Finding]:
    return [
        Finding("flaky", spell_check(red.check), f"on these very files, it {red.fault or 'failed'}")
        for red, same_files in scrutiny.earlier_failures(inquiry)
        if same_files
    ]


def _judged(
    inquiry: Inquiry,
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
        failed_before=_names([red for red, _ in scrutiny.earlier_failures(inquiry)]),
        hidden_files_tracked=_hides_nothing(inquiry),
    )


def _own_check_on_base(base: Observations) -> Literal["red", "green"] | None:
    for check, seen in base.items():
        if check.name == OWN_CHECK:
            return "green" if grade(seen, seen).result == "pass" else "red"
    return None


def _hides_nothing(inquiry: Inquiry) -> bool:
    files, book = hidden_files(inquiry.card.hidden_check or "", inquiry.git.folder), inquiry.book
    return any(book.classify(path) != "source" for path in files.among(book.base))


def _names(results: Sequence[CheckResult]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(result.check.name for result in results))
