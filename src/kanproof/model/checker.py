"""The checker: a pure function from a hand-in's evidence to a verdict.

A card is verified when a merge of its hand-in is on the base, and every check that the merge was
to pass, at least one, passed on that very commit. Where a deploy was asked for, one that contains
the commit must have succeeded too. Reviews and approvals count for nothing here.
"""

from collections.abc import Sequence

from msgspec import Struct

from kanproof.model.evidence import (
    OWN_CHECK,
    SETUP,
    Candidate,
    Check,
    CheckResult,
    Deployed,
    Evidence,
    HandIn,
    Landed,
)
from kanproof.model.text import one_line


class Verdict(Struct, frozen=True):
    verified: bool
    reason: str | None  # why not


def verdict(evidence: Sequence[Evidence]) -> Verdict:
    """`evidence` is one hand-in, and then all that was recorded about it, oldest first."""
    reason = _doubt(evidence)
    return Verdict(reason is None, reason)


def last_trial(evidence: Sequence[Evidence]) -> tuple[Candidate | None, Sequence[Evidence]]:
    """The latest candidate, and what has been recorded since."""
    for place, fact in reversed(list(enumerate(evidence))):
        if isinstance(fact, Candidate):
            return fact, evidence[place + 1 :]
    return None, ()


def spell_check(check: Check) -> str:
    """A check as the subject of a sentence, with no capital."""
    names = {SETUP: "set-up", OWN_CHECK: "the card's own check"}
    name = names.get(check.name) or f"the check '{one_line(check.name, 40)}'"
    return f"{name} (`{one_line(check.command, 60)}`)"


def _doubt(evidence: Sequence[Evidence]) -> str | None:
    if not evidence or not isinstance(hand_in := evidence[0], HandIn):
        return "Nothing was handed in, so there is nothing to verify."
    if any(isinstance(fact, HandIn) for fact in evidence[1:]):
        return "A later hand-in has replaced this one."
    if hand_in.commit is None:
        if any(isinstance(fact, CheckResult) and fact.result == "pass" for fact in evidence):
            return "Its check passed, but it landed no code, so there is no commit to verify."
        return "It landed no code, so there is nothing to verify."
    candidate, since = last_trial(evidence)
    landed = {fact.commit for fact in evidence if isinstance(fact, Landed)}
    if not landed:
        return "Its work has not landed."
    if candidate is None or candidate.hand_in != hand_in.commit or landed != {candidate.commit}:
        return "The commit that landed is not the one that was tested."
    if not candidate.checks:
        return "It landed with no check to prove it; add one to `checks` under [landing]."
    results = [f for f in since if isinstance(f, CheckResult) and f.commit == candidate.commit]
    for check in candidate.checks:
        if {fact.result for fact in results if fact.check == check} != {"pass"}:
            return f"There is no clean pass of {spell_check(check)} on the commit that landed."
    deployed = {fact.landed for fact in since if isinstance(fact, Deployed)}
    if candidate.needs_deploy and candidate.commit not in deployed:
        return "It has landed, and waits for a deploy that contains it to succeed."
    return None
