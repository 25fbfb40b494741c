"""Merging a green pull request, and recording a merge, whoever made it.

Pushing a cleared candidate, and giving it its pull request. Doing it twice does no harm.

Before any agent starts: could a card's work get through the forge, and be verified?
"""

import re
from collections.abc import Callable
from pathlib import Path

from kanproof.board.proof import landing, pulls
from kanproof.forges import text
from kanproof.forges.base import Method, Pull, QueuePlace
from kanproof.forges.registry import connect
from kanproof.forges.text import issue_of
from kanproof.git import commits
from kanproof.git.locate import resolve_base
from kanproof.guard.secrets import holds_secret
from kanproof.landing.attempts import Wait
from kanproof.landing.pulls.ci_status import CiStatus, other_checks, required
from kanproof.landing.pulls.context import (
    A_MOMENT,
    TURN,
    ForgeSnapshot,
    LeftQueue,
    Pending,
    PullContext,
    Rebuild,
    Step,
)
from kanproof.model.checker import last_ci_read, last_trial, own_heads
from kanproof.model.ci import Requirement, colour_of, standings
from kanproof.model.errors import Denied, ForgeError, Outage, PreflightFailed
from kanproof.model.evidence import Candidate, CaughtUp, Enqueued, Merged, Proposed, Unbound
from kanproof.model.settings import Landing
from kanproof.model.text import one_line
from kanproof.sandbox.environment import granted_secrets
from kanproof.store import runs


def propose(visit: PullContext, candidate: Candidate, bound: Pull | None) -> Pull:
    """The stored candidate is the intent, so a crash at any point is made good by calling again."""
    branch = pulls.branch_of(visit.card)
    pull = bound or _left_by_a_crash(visit, branch, candidate)
    if pull is None or pull.state == "open":
        _push(visit, candidate, branch)
        title, body = text.headline(visit.card.title), _description(visit)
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


def heads_of(visit: PullContext) -> set[str]:
    """Every commit that the card's branch may be at with nobody else's work in it."""
    updates = (fact.head for fact in pulls.all_of(visit.history, CaughtUp))
    return {*(fact.commit for fact in pulls.all_of(visit.history, Candidate)), *updates}


def has_own_head(visit: PullContext, candidate: Candidate, pull: Pull) -> bool:
    """Someone may have pressed "Update branch". If git shows just that, the work is still ours."""
    if pull.head in own_heads(candidate, visit.since):
        return True
    git, tip = visit.round.git, visit.round.tip
    if pull.head in heads_of(visit) or visit.round.branches.fetch_pull(pull.number) != pull.head:
        return False
    onto = git.text("rev-list", "--parents", "-1", pull.head).split()[-1]
    if not (git.contains(tip, onto) and git.contains(onto, candidate.onto)):
        return False
    merged = commits.merge(git, candidate.commit, onto, built_on=candidate.onto)
    if merged.conflicts or merged.tree != git.tree_of(pull.head):
        return False
    visit.record(CaughtUp(commit=candidate.commit, head=pull.head))
    return True


def _left_by_a_crash(visit: PullContext, branch: str, candidate: Candidate) -> Pull | None:
    given_up = {fact.number for fact in pulls.all_of(visit.history, Unbound)}
    for pull in visit.forge.pulls_from(branch):
        is_open = pull.state == "open" and pull.head in heads_of(visit)
        has_ended = pull.head == candidate.commit and pull.number not in given_up
        if pull.base == visit.round.base and (is_open or has_ended):
            return pull
    return None


def _push(visit: PullContext, candidate: Candidate, branch: str) -> None:
    branches = visit.round.branches
    found = branches.head_of(branch)
    if found and found not in heads_of(visit):
        raise ForgeError(
            f"The branch {branch} on {visit.forge.title} is at {found[:12]}, which "
            "Kanproof did not push and will not overwrite. Keep what you need of it, and delete "
            "the branch."
        )
    if found != candidate.commit:
        branches.push_lfs_files(candidate.commit, candidate.onto)
        branches.push(candidate.commit, branch, over=found)


def _description(visit: PullContext) -> str:
    card, config = visit.card, visit.board.config
    run = runs.last_hand_off(visit.board.db, card.id)
    summary = run.summary if run else None
    granted = [*visit.rules.env, *config.granted_to_lanes]
    if holds_secret(summary or "", granted_secrets(granted)):
        summary = "(Left out, as it seems to hold a secret.)"
    return text.description(card.id, summary, issue_of(visit.forge, card.key))


_A_WHILE = 4 * A_MOMENT
_PASSING = r"(?i)try again|was modified|in progress|is working|out of date"


def merge(visit: PullContext, candidate: Candidate, pull: Pull) -> Step:
    is_behind = candidate.onto != visit.round.tip
    if pull.is_draft:
        return Wait(f"{pull.url} has been made a draft. Mark it as ready for it to be merged.")
    if visit.rules.merge == "manual":
        if is_behind and pull.must_catch_up and visit.take_turn():
            return Rebuild()
        return Wait(f"CI is green on {pull.url}. Merge it there, and it is verified.")
    if pull.lacks_approval and (step := other_checks(visit, pull)):
        return step
    if place := visit.forge.queue_place(pull.number, pull.base):
        return _through_queue(visit, pull, place, is_behind)
    if pull.lacks_approval:  # asking anyway would let an administrator's token bypass the rules
        rules = f"the rules of {pull.base} ask for more, such as an approving review"
        return Pending("rules", f"CI is green on {pull.url}, but {rules}.", A_MOMENT)
    if not visit.take_turn():
        return Pending(TURN, f"CI is green on {pull.url}. It merges after the cards ahead of it.")
    if is_behind:
        return Rebuild()
    if not pull.is_allowed:
        return Pending(
            "leave", f"The forge has yet to say that {pull.url} may be merged.", _A_WHILE
        )
    return _merge_now(visit, candidate, pull)


def method_for(on: ForgeSnapshot) -> Method:
    asked, barred = on.rules.merge, on.forge.barred_methods(on.base)
    allowed = [method for method in on.repository.methods if method not in barred]
    for method in allowed:
        if asked in ("auto", method):
            return method
    raise ForgeError(
        f'{on.repository.name} does not allow merge = "{asked}" into {on.base}. Under [landing] '
        f"in kanproof.toml, set it to one of: {', '.join([*allowed, 'manual'])}."
    )


def record_merge(visit: PullContext, pull: Pull, *, has_just_read: bool = False) -> Step:
    """The forge says that it is merged. Git must agree, and CI must have had its say."""
    on, (candidate, _) = visit.round, last_trial(visit.facts)
    assert candidate is not None
    on.fetch()
    landed = pull.landed
    if not (landed and commits.exists(on.git, landed) and on.git.contains(on.tip, landed)):
        what = f"its commit {landed[:12]} is not on {on.base}" if landed else "names no commit"
        return Pending("arrival", f"{pull.url} is marked as merged, but {what}.", A_MOMENT)
    is_own = has_own_head(visit, candidate, pull)
    if is_own and not has_just_read and (pending := _await_ci(visit, pull)):
        return pending
    merged = Merged(
        repo_id=pull.repo_id,
        number=pull.number,
        base=pull.base,
        head=pull.head,
        commit=landed,
        same_tree=is_own and on.git.tree_of(landed) == on.git.tree_of(pull.head),
    )
    with visit.board.write():
        card = visit.current()
        pulls.record(visit.board, card, merged)
        landing.land(visit.board, card, landed)
    _tidy(visit)
    return LeftQueue()


def _merge_now(visit: PullContext, candidate: Candidate, pull: Pull) -> Step:
    method, refusal = method_for(visit.round), None
    with visit.board.write():
        landing.begin_move(visit.board, visit.current(), candidate.commit)
    try:
        visit.forge.merge(pull, method)
    except Denied as denial:
        refusal = denial
    after = visit.forge.pull(pull.number)  # a refusal may only mean that it is merged already
    if after.state == "merged" and after.base == pull.base:
        return record_merge(visit, after, has_just_read=after.head == pull.head)
    reason = f"{visit.forge.title} has not merged {pull.url}"
    reason += f" ({refusal.words})." if refusal else "."
    if refusal and "status check" in refusal.words:  # which may have passed since
        return other_checks(visit, pull) or Pending("merge", reason, _A_WHILE)
    if refusal is None or refusal.status == 409 or re.search(_PASSING, refusal.words):
        return Pending("merge", reason, _A_WHILE)
    return Wait(f"{reason} See to that there, and it is tried again.")


def _through_queue(visit: PullContext, pull: Pull, place: QueuePlace, is_behind: bool) -> Step:
    """The forge's queue does the catching up, and being in it is not being merged."""
    waiting = Pending("queue", f"{pull.url} is in the merge queue of {pull.base}.")
    enqueued = Enqueued(commit=pull.head)
    if enqueued not in visit.since:
        if not place.is_taken:
            try:
                visit.forge.enqueue(pull)
            except Denied as refusal:  # as for a merge, the forge may be slow to see that CI passed
                return Pending("joining", f"CI is green on {pull.url}, but {refusal}", A_MOMENT)
        visit.record(enqueued)
        return waiting
    if place.is_taken:
        return waiting
    why = one_line(place.dropped_for or "no reason given", 120)
    if is_behind and "manual" not in why.lower():
        return Rebuild()  # its own CI will then show whether the fault is this card's
    return Wait(f"{pull.url} was taken out of the merge queue ({why}). Put it back, or close it.")


def _await_ci(visit: PullContext, pull: Pull) -> Step | None:
    """A merge can start jobs of its own, so only a failure overrules the green read before it."""
    reading, before = CiStatus(visit, pull.head), last_ci_read(visit.since, pull.head)
    was_green = before and colour_of(standings(before.required, before.reports)) == "green"
    if was_green and reading.colour != "red":
        return None
    if reading.colour == "pending" and not visit.watch.has_run_out("late ci"):
        return Pending("late ci", f"{pull.url} was merged before CI had ended: {reading}.")
    reading.store()
    return None


def _tidy(visit: PullContext) -> None:
    branch = pulls.branch_of(visit.card)
    try:
        if visit.round.branches.head_of(branch) in heads_of(visit):
            visit.forge.delete_branch(branch)
    except ForgeError:
        return  # the card is done, and a branch left behind harms nothing


def examine(rules: Landing) -> tuple[ForgeSnapshot, tuple[Requirement, ...]]:
    """Raises the first obstacle. It fetches the base, and changes nothing else."""
    on = ForgeSnapshot(connect(rules), rules, resolve_base(Path(rules.repo), rules.base))
    if not on.repository.may_push:
        raise ForgeError(f"The token may only read {on.repository.name}. Use one that may write.")
    if rules.merge != "manual":
        method_for(on)
    on.forge.reports(on.tip)  # a token that may write need not be one that may read CI
    return on, required(on.forge, rules, on.base)


def ensure(rules: Landing, warn: Callable[[str], None]) -> None:
    """An outage keeps no agent from working."""
    try:
        examine(rules)
    except Outage as outage:
        warn(f"{outage} Work starts from the base as it was last fetched.")
    except ForgeError as obstacle:
        raise PreflightFailed(str(obstacle), reason=str(obstacle)) from None
