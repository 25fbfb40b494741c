"""Turning a hand-in into a candidate: the very merge commit that is tested, and then lands."""

from collections.abc import Sequence
from pathlib import Path

from kanproof.forges.wording import headline
from kanproof.landing.decisions import Block, Refusal
from kanproof.landing.hidden import hidden_check
from kanproof.landing.trials import configured_checks
from kanproof.model.cards import TRAILER, Card
from kanproof.model.checker import last_trial
from kanproof.model.evidence import (
    OWN_CHECK,
    Approval,
    Candidate,
    Check,
    Cleared,
    Evidence,
    HandIn,
    Held,
    SentBack,
)
from kanproof.model.settings import Landing
from kanproof.model.text import one_line
from kanproof.repo import pins
from kanproof.repo.commits import commit_tree, merge
from kanproof.repo.git import Git, some_of

_CONFLICTS_LISTED = 100


def required_checks(card: Card, rules: Landing) -> tuple[Check, ...]:
    return (*configured_checks(rules), *own_checks(card))


def own_checks(card: Card) -> tuple[Check, ...]:
    """The hidden one is last: no check whose output is shown may run beside its files."""
    own = (Check(OWN_CHECK, card.check_command),) if card.check_command else ()
    return (*own, *hidden_check(card))


def cleared_candidate(evidence: Sequence[Evidence]) -> Candidate | None:
    """One that was found fit to land, but is not recorded as landed yet."""
    candidate, since = last_trial(evidence)
    return candidate if candidate and Cleared(commit=candidate.commit) in since else None


def still_stands(candidate: Candidate, card: Card, rules: Landing, onto: str) -> bool:
    """Whether testing it again would only repeat what was done, or it has landed unrecorded."""
    if candidate.onto == onto and is_by_these_rules(candidate, card, rules):
        return True
    return Git(Path(rules.repo)).contains(onto, candidate.commit)


def is_by_these_rules(candidate: Candidate, card: Card, rules: Landing) -> bool:
    return (
        (candidate.setup, candidate.checks) == (rules.setup, required_checks(card, rules))
        and (candidate.needs_deploy, candidate.by_pull) == (bool(rules.deploy), bool(rules.remote))
        and candidate.environment == rules.environment
    )


def build(
    card: Card, evidence: Sequence[Evidence], rules: Landing, onto: str
) -> Candidate | Refusal:
    hand_in = evidence[0] if evidence else None
    if not (isinstance(hand_in, HandIn) and hand_in.commit and hand_in.base_commit):
        return Block(f"It has no hand-in to land; `kanproof unblock {card.id}` runs it again.")
    checks = required_checks(card, rules)
    if not (checks or rules.remote) and not any(_approves(fact, hand_in) for fact in evidence):
        return Held(reason=f"no check covers this change; `kanproof approve {card.id}` lands it.")
    git = Git(Path(rules.repo))
    merged = merge(git, hand_in.commit, onto, built_on=hand_in.base_commit)
    if conflicts := merged.conflicts:
        return SentBack(
            reason=f"The work conflicts with changes on {card.base}, in {some_of(conflicts)}.",
            output=f"Merge conflict in {some_of(conflicts, _CONFLICTS_LISTED)}",
        )
    if merged.tree == git.tree_of(onto):
        return Block(
            f"Its work changes nothing on {card.base}, which has the same changes already. If "
            f"that is as it should be, `kanproof cancel {card.id}` closes it."
        )
    title = one_line(card.title, 200)
    if rules.remote:  # the agent's own commits stay at home: their messages could close issues
        parents, subject = [onto], headline(title)
    else:
        work = commit_tree(git, merged.tree, [onto], title) if merged.replayed else hand_in.commit
        parents, subject = [onto, work], f"Merge {card.id}: {title}"
    message = f"{subject}\n\n{TRAILER}: {card.id}"
    commit = commit_tree(git, merged.tree, parents, message, may_sign=True)
    pins.keep_candidate(git, card.id, commit)
    return Candidate(
        commit=commit,
        hand_in=hand_in.commit,
        onto=onto,
        setup=rules.setup,
        checks=checks,
        tree=merged.tree,
        needs_deploy=bool(rules.deploy),
        by_pull=bool(rules.remote),
        environment=rules.environment,
    )


def _approves(fact: Evidence, hand_in: HandIn) -> bool:
    return isinstance(fact, Approval) and fact.commit == hand_in.commit
