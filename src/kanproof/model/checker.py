"""The checker: a pure function from a hand-in's evidence to a verdict.

A card is verified when a merge of its hand-in is on the base, every check that the merge was to
pass, at least one, passed on that very commit, and a person was shown and accepted whatever was
found against it. Where a deploy was asked for, one that contains the commit must have succeeded
too. No review or approval stands in for a check. Work that has left the base again is not verified.

Through a forge, its pull request must have been merged with that merge as its head, and the forge's
required checks count as checks. If the forge merged it onto a newer base, the result must have
passed the local checks, a merge queue or those required checks, and have failed none of them.

Throughout, `since` is all that was recorded after the candidate.
"""

from collections.abc import Sequence

from msgspec import Struct

from kanproof.model.ci import colour_of, format_standings, standings
from kanproof.model.evidence import (
    HIDDEN_CHECK,
    OWN_CHECK,
    SETUP,
    Approval,
    Candidate,
    Carried,
    CaughtUp,
    Check,
    CheckResult,
    CiRead,
    Deployed,
    Enqueued,
    Evidence,
    Finding,
    ForgeDeployed,
    HandIn,
    Held,
    Judged,
    Landed,
    Located,
    Merged,
    Proposed,
    Reverted,
    Trial,
    format_findings,
    not_among,
)
from kanproof.model.text import code_line, one_line

_UNTESTED = "The commit that landed is not the one that was tested."


def own_heads(candidate: Candidate, since: Sequence[Evidence]) -> list[str]:
    """Return the commits that hold the candidate's work and nobody else's."""
    updates = (f.head for f in since if isinstance(f, CaughtUp) and f.commit == candidate.commit)
    kept = [f.kept for f in since if isinstance(f, Proposed) and f.commit == candidate.commit]
    return [candidate.commit, *updates, *filter(None, kept[-1:])]


def last_ci_read(since: Sequence[Evidence], head: str) -> CiRead | None:
    return next((f for f in reversed(since) if isinstance(f, CiRead) and f.commit == head), None)


class Verdict(Struct, frozen=True):
    verified: bool
    reason: str | None  # why not


def verdict(evidence: Sequence[Evidence]) -> Verdict:
    """Judge one hand-in. `evidence` is the hand-in and all that followed, oldest first."""
    candidate, since = latest_candidate(evidence)
    reason = _why_unverified(evidence) or (
        _why_deploy_unverified(candidate, since) if candidate else None
    )
    return Verdict(reason is None, reason)


def awaits_forge_deploy(evidence: Sequence[Evidence]) -> bool:
    """Whether a deploy on the forge is all that the hand-in lacks."""
    return _why_unverified(evidence) is None and not verdict(evidence).verified


def latest_candidate(evidence: Sequence[Evidence]) -> tuple[Candidate | None, Sequence[Evidence]]:
    """Return the latest candidate, and the evidence recorded since."""
    for index, fact in reversed(list(enumerate(evidence))):
        if isinstance(fact, Candidate):
            return fact, evidence[index + 1 :]
    return None, ()


def last_judgement(evidence: Sequence[Evidence]) -> Judged | None:
    """Return what was found about the latest candidate."""
    candidate, since = latest_candidate(evidence)
    judgements = (fact for fact in since if isinstance(fact, Judged))
    return next(
        (each for each in judgements if candidate and each.commit == candidate.commit), None
    )


def last_trial(evidence: Sequence[Evidence]) -> Trial | None:
    """Return the trial of carried tests from which the latest candidate was made."""
    candidate, _ = latest_candidate(evidence)
    trials = (fact for fact in reversed(evidence) if isinstance(fact, Trial))
    return next((each for each in trials if candidate and each.tree == candidate.tree), None)


def latest_location(evidence: Sequence[Evidence]) -> Reverted | Located | None:
    """What git last showed of landed work. None while it is where it landed."""
    return next((f for f in reversed(evidence) if isinstance(f, Reverted | Located)), None)


def describe_reverted(reverted: Reverted) -> str:
    if reverted.by:
        return f"Its work was reverted on {reverted.branch} by {reverted.by[:12]}."
    return f"Its work is no longer on {reverted.branch}, whose history has lost it."


def describe_located(now: Located, base: str, landed: str) -> str:
    if now.commit == landed:
        return f"It landed on {base}, and is now on {now.branch}."
    return (
        f"Its work is on {now.branch} as of {now.commit[:12]}. "
        f"The commit that was tested, {landed[:12]}, is no longer there."
    )


def approved_findings(evidence: Sequence[Evidence]) -> list[Finding]:
    """Return the findings that a person was shown before approving this hand-in."""
    commit = evidence[0].commit if evidence and isinstance(evidence[0], HandIn) else None
    approved: list[Finding] = []
    shown: tuple[Finding, ...] = ()
    for fact in evidence:
        if isinstance(fact, Held):
            shown = fact.findings
        elif isinstance(fact, Approval) and fact.commit == commit:
            approved += shown
    return approved


def describe_check(check: Check) -> str:
    """Name a check for use inside a sentence."""
    if check.name == HIDDEN_CHECK:
        return "the card's hidden check"
    names = {SETUP: "set-up", OWN_CHECK: "the card's own check"}
    name = names.get(check.name) or f"the check '{one_line(check.name, 40)}'"
    return f"{name} (`{code_line(check.command, 60)}`)"


def _why_merge_unverified(candidate: Candidate, since: Sequence[Evidence]) -> str | None:
    merged = next((fact for fact in since if isinstance(fact, Merged)), None)
    proposed = {(f.repo_id, f.number, f.base, f.commit) for f in since if isinstance(f, Proposed)}
    if merged is None or Landed(commit=merged.commit, base=merged.base) not in since:
        return "The forge did not show its pull request merged as the commit that landed."
    is_ours = (merged.repo_id, merged.number, merged.base, candidate.commit) in proposed
    if not is_ours or merged.head not in own_heads(candidate, since):
        return f"What was merged, {merged.head[:12]}, is not the work that Kanproof last tested."
    read = last_ci_read(since, merged.head)
    if read is None or not read.required:
        return "It was merged with no required check to prove it."
    if colour_of(found := standings(read.required, read.reports)) != "green":
        return f"It was merged though CI was not green: {format_standings(found)}."
    read = last_ci_read(since, merged.commit)
    colour = colour_of(found := standings(read.required, read.reports) if read else [])
    if colour == "red" or (merged.needs_ci and colour != "green"):
        return (
            f"CI passed on {merged.head[:12]}, but that was merged onto a newer base, and CI has "
            f"not passed on the result, {merged.commit[:12]}: {format_standings(found)}."
        )
    return None


def describe_newer_base(evidence: Sequence[Evidence]) -> str | None:
    """Say what was tested, where verified work landed with other files than its pull request's."""
    candidate, since = latest_candidate(evidence)
    merged = next((fact for fact in since if isinstance(fact, Merged)), None)
    read = merged and not merged.same_tree and last_ci_read(since, merged.commit)
    if not (candidate and merged and read):
        return None
    others = "the merge queue" if Enqueued(commit=merged.head) in since else "the local checks"
    is_green = colour_of(standings(read.required, read.reports)) == "green"
    passed = " and ".join([others] * (not merged.needs_ci) + ["CI"] * is_green)
    return f"CI passed on {merged.head[:12]}, and its merge onto a newer base passed {passed}"


def _why_deploy_unverified(candidate: Candidate, since: Sequence[Evidence]) -> str | None:
    if (wanted := candidate.environment) is None:
        return None
    landed = {fact.commit for fact in since if isinstance(fact, Landed)}
    reports = (f.report for f in since if isinstance(f, ForgeDeployed) and f.landed in landed)
    is_deployed = any(report.answers(wanted) and report.colour == "green" for report in reports)
    if is_deployed:
        return None
    return "It has merged, and waits for the forge to show a deploy that contains it."


def _why_unverified(evidence: Sequence[Evidence]) -> str | None:
    if not evidence or not isinstance(hand_in := evidence[0], HandIn):
        return "Nothing was handed in, so there is nothing to verify."
    if any(isinstance(fact, HandIn) for fact in evidence[1:]):
        return "A later hand-in has replaced this one."
    if hand_in.no_change:
        return f"It ended with no change. The reason given: {one_line(hand_in.no_change, 400)}"
    if hand_in.commit is None:
        if any(isinstance(fact, CheckResult) and fact.result == "pass" for fact in evidence):
            return "Its check passed, but it landed no code, so there is no commit to verify."
        return "It landed no code, so there is nothing to verify."
    candidate, since = latest_candidate(evidence)
    landed = {fact.commit for fact in evidence if isinstance(fact, Landed)}
    if not landed and any(isinstance(fact, Carried) for fact in evidence):
        return "It wrote tests that fail on the base. Each lands with the card that makes it pass."
    if not landed:
        return "Its work has not landed."
    if isinstance(latest := latest_location(evidence), Reverted):
        return describe_reverted(latest)
    if candidate is None or candidate.hand_in != hand_in.commit or len(landed) > 1:
        return _UNTESTED
    if candidate.by_pull:
        if reason := _why_merge_unverified(candidate, since):
            return reason
    elif landed != {candidate.commit}:
        return _UNTESTED
    elif not candidate.checks:
        return "It landed with no check to prove it; add one to `checks` under [landing]."
    results = [f for f in since if isinstance(f, CheckResult) and f.commit == candidate.commit]
    for check in candidate.checks:
        if {fact.result for fact in results if fact.check == check} != {"pass"}:
            return f"There is no clean pass of {describe_check(check)} on the commit that landed."
    if (judged := last_judgement(evidence)) is None:
        return "The commit that landed was not examined for changes to the tests or checks."
    if unapproved := not_among(judged.findings, approved_findings(evidence)):
        return f"No person has accepted that {format_findings(unapproved)[0]}."
    deployed = {fact.landed for fact in since if isinstance(fact, Deployed)}
    if candidate.needs_deploy and candidate.commit not in deployed:
        return "It has landed, and waits for a deploy that contains it to succeed."
    return None
