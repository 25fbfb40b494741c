"""Merging a green pull request, and recording a merge, whoever made it."""

import re

from kanproof.board.proof import landing, pulls
from kanproof.forges.errors import Denied, ForgeError
from kanproof.forges.records import Method, Pull, QueuePlace
from kanproof.landing.decisions import Wait
from kanproof.landing.pulls import proposing
from kanproof.landing.pulls.readings import Reading, other_checks
from kanproof.landing.pulls.steps import A_MOMENT, TURN, Expect, Over, Rebuild, Step
from kanproof.landing.pulls.visits import Round, Visit
from kanproof.model.checker import last_trial
from kanproof.model.ci import colour_of, standings
from kanproof.model.evidence import Candidate, Enqueued, Merged
from kanproof.model.pull_rules import last_reading
from kanproof.model.text import one_line
from kanproof.repo import versions

_A_WHILE = 4 * A_MOMENT
_PASSING = r"(?i)try again|was modified|in progress|is working|out of date"


def merge(visit: Visit, candidate: Candidate, pull: Pull) -> Step:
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
        return Expect("rules", f"CI is green on {pull.url}, but {rules}.", A_MOMENT)
    if not visit.take_turn():
        return Expect(TURN, f"CI is green on {pull.url}. It merges after the cards ahead of it.")
    if is_behind:
        return Rebuild()
    if not pull.is_allowed:
        return Expect("leave", f"The forge has yet to say that {pull.url} may be merged.", _A_WHILE)
    return _merge_now(visit, candidate, pull)


def method_for(on: Round) -> Method:
    asked, barred = on.rules.merge, on.forge.barred_methods(on.base)
    allowed = [method for method in on.repository.methods if method not in barred]
    for method in allowed:
        if asked in ("auto", method):
            return method
    raise ForgeError(
        f'{on.repository.name} does not allow merge = "{asked}" into {on.base}. Under [landing] '
        f"in kanproof.toml, set it to one of: {', '.join([*allowed, 'manual'])}."
    )


def arrive(visit: Visit, pull: Pull, *, has_just_read: bool = False) -> Step:
    """The forge says that it is merged. Git must agree, and CI must have had its say."""
    on, (candidate, _) = visit.round, last_trial(visit.facts)
    assert candidate is not None
    on.fetch()
    landed = pull.landed
    if not (landed and versions.exists(on.git, landed) and on.git.contains(on.tip, landed)):
        what = f"its commit {landed[:12]} is not on {on.base}" if landed else "names no commit"
        return Expect("arrival", f"{pull.url} is marked as merged, but {what}.", A_MOMENT)
    is_own = proposing.has_own_head(visit, candidate, pull)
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
    return Over()


def _merge_now(visit: Visit, candidate: Candidate, pull: Pull) -> Step:
    method, refusal = method_for(visit.round), None
    with visit.board.write():
        landing.begin_move(visit.board, visit.current(), candidate.commit)
    try:
        visit.forge.merge(pull, method)
    except Denied as denial:
        refusal = denial
    after = visit.forge.pull(pull.number)  # a refusal may only mean that it is merged already
    if after.state == "merged" and after.base == pull.base:
        return arrive(visit, after, has_just_read=after.head == pull.head)
    reason = f"{visit.forge.address.title} has not merged {pull.url}"
    reason += f" ({refusal.words})." if refusal else "."
    if refusal and "status check" in refusal.words:  # which may have passed since
        return other_checks(visit, pull) or Expect("merge", reason, _A_WHILE)
    if refusal is None or refusal.status == 409 or re.search(_PASSING, refusal.words):
        return Expect("merge", reason, _A_WHILE)
    return Wait(f"{reason} See to that there, and it is tried again.")


def _through_queue(visit: Visit, pull: Pull, place: QueuePlace, is_behind: bool) -> Step:
    """The forge's queue does the catching up, and being in it is not being merged."""
    waiting = Expect("queue", f"{pull.url} is in the merge queue of {pull.base}.")
    enqueued = Enqueued(commit=pull.head)
    if enqueued not in visit.since:
        if not place.is_taken:
            try:
                visit.forge.enqueue(pull)
            except Denied as refusal:  # as for a merge, the forge may be slow to see that CI passed
                return Expect("joining", f"CI is green on {pull.url}, but {refusal}", A_MOMENT)
        visit.record(enqueued)
        return waiting
    if place.is_taken:
        return waiting
    why = one_line(place.dropped_for or "no reason given", 120)
    if is_behind and "manual" not in why.lower():
        return Rebuild()  # its own CI will then show whether the fault is this card's
    return Wait(f"{pull.url} was taken out of the merge queue ({why}). Put it back, or close it.")


def _await_ci(visit: Visit, pull: Pull) -> Step | None:
    """A merge can start jobs of its own, so only a failure overrules the green read before it."""
    reading, before = Reading(visit, pull.head), last_reading(visit.since, pull.head)
    was_green = before and colour_of(standings(before.required, before.reports)) == "green"
    if was_green and reading.colour != "red":
        return None
    if reading.colour == "pending" and not visit.watch.has_run_out("late ci"):
        return Expect("late ci", f"{pull.url} was merged before CI had ended: {reading}.")
    reading.store()
    return None


def _tidy(visit: Visit) -> None:
    branch = pulls.branch_of(visit.card)
    try:
        if visit.round.branches.head_of(branch) in proposing.heads_of(visit):
            visit.forge.delete_branch(branch)
    except ForgeError:
        return  # the card is done, and a branch left behind harms nothing
