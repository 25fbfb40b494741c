"""Pushing a cleared candidate, and giving it its pull request. Doing it twice does no harm."""

from kanproof.board.proof import pulls
from kanproof.forges import wording
from kanproof.forges.errors import ForgeError
from kanproof.forges.issues import issue_of
from kanproof.forges.records import Pull
from kanproof.judge.secrets import holds_secret
from kanproof.landing.pulls.visits import Visit
from kanproof.model.evidence import Candidate, CaughtUp, Proposed, Unbound
from kanproof.model.pull_rules import own_heads
from kanproof.repo.commits import merge
from kanproof.store import runs
from kanproof.system.environment import granted_secrets


def propose(visit: Visit, candidate: Candidate, bound: Pull | None) -> Pull:
    """The stored candidate is the intent, so a crash at any point is made good by calling again."""
    branch = pulls.branch_of(visit.card)
    pull = bound or _left_by_a_crash(visit, branch, candidate)
    if pull is None or pull.state == "open":
        _push(visit, candidate, branch)
        title, body = wording.headline(visit.card.title), _description(visit)
        if pull is None:
            pull = visit.forge.open_pull(branch, visit.round.base, title, body)
        elif not pulls.all_of(visit.facts, Proposed):  # a mere catch-up keeps a person's edits
            visit.forge.describe(pull.number, title, body)
    proposed = Proposed(
        commit=candidate.commit,
        repo_id=visit.round.repository.id,
        number=pull.number,
        url=pull.url,
        branch=branch,
        base=visit.round.base,
    )
    with visit.board.write():
        pulls.propose(visit.board, visit.current(), proposed, is_new=bound is None)
    visit.remember(proposed)
    return visit.forge.pull(pull.number)


def heads_of(visit: Visit) -> set[str]:
    """Every commit that the card's branch may be at with nobody else's work in it."""
    updates = (fact.head for fact in pulls.all_of(visit.history, CaughtUp))
    return {*(fact.commit for fact in pulls.all_of(visit.history, Candidate)), *updates}


def has_own_head(visit: Visit, candidate: Candidate, pull: Pull) -> bool:
    """Someone may have pressed "Update branch". If git shows just that, the work is still ours."""
    if pull.head in own_heads(candidate, visit.since):
        return True
    git, tip = visit.round.git, visit.round.tip
    if pull.head in heads_of(visit) or visit.round.branches.fetch_pull(pull.number) != pull.head:
        return False
    onto = git.text("rev-list", "--parents", "-1", pull.head).split()[-1]
    if not (git.contains(tip, onto) and git.contains(onto, candidate.onto)):
        return False
    merged = merge(git, candidate.commit, onto, built_on=candidate.onto)
    if merged.conflicts or merged.tree != git.tree_of(pull.head):
        return False
    visit.record(CaughtUp(commit=candidate.commit, head=pull.head))
    return True


def _left_by_a_crash(visit: Visit, branch: str, candidate: Candidate) -> Pull | None:
    given_up = {fact.number for fact in pulls.all_of(visit.history, Unbound)}
    for pull in visit.forge.pulls_from(branch):
        is_open = pull.state == "open" and pull.head in heads_of(visit)
        has_ended = pull.head == candidate.commit and pull.number not in given_up
        if pull.base == visit.round.base and (is_open or has_ended):
            return pull
    return None


def _push(visit: Visit, candidate: Candidate, branch: str) -> None:
    branches = visit.round.branches
    found = branches.head_of(branch)
    if found and found not in heads_of(visit):
        raise ForgeError(
            f"The branch {branch} on {visit.forge.address.title} is at {found[:12]}, which "
            "Kanproof did not push and will not overwrite. Keep what you need of it, and delete "
            "the branch."
        )
    if found != candidate.commit:
        branches.push_lfs_files(candidate.commit, candidate.onto)
        branches.push(candidate.commit, branch, over=found)


def _description(visit: Visit) -> str:
    card, config = visit.card, visit.board.config
    run = runs.last_hand_off(visit.board.db, card.id)
    summary = run.summary if run else None
    granted = [*visit.rules.env, *config.granted_to_lanes]
    if holds_secret(summary or "", granted_secrets(granted)):
        summary = "(Left out, as it seems to hold a secret.)"
    return wording.description(card.id, summary, issue_of(visit.forge, card.key))
