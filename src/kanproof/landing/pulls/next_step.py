"""One look at one card: from what is stored and what the forge shows, to the next step."""

from kanproof.board.proof import landing, pulls
from kanproof.forges.base import Pull
from kanproof.git.commits import merge
from kanproof.landing import candidates
from kanproof.landing.attempts import Wait
from kanproof.landing.pulls import ci_status, merging
from kanproof.landing.pulls.context import A_MOMENT, LeftQueue, Pending, PullContext, Rebuild, Step
from kanproof.model.checker import last_trial
from kanproof.model.evidence import Candidate, Objected, Proposed, Unbound

MOST_CATCH_UPS = 8  # of one hand-in; each costs a run of CI


def next_step(visit: PullContext) -> Step:
    step = _next_step(visit)
    proposals = pulls.all_of(visit.facts, Proposed)
    if isinstance(step, Rebuild) and len(proposals) > MOST_CATCH_UPS:
        return Wait(
            f"{visit.round.base} moves faster than CI: {proposals[-1].url} has been brought up to "
            f"it {MOST_CATCH_UPS} times. Merge it yourself, or give the branch a merge queue."
        )
    return step


def _next_step(visit: PullContext) -> Step:
    bound, pull = pulls.binding(visit.history), None
    candidate = candidates.cleared_candidate(visit.facts)
    if bound:
        if bound.repo_id != visit.round.repository.id:
            name = visit.round.repository.name
            return _give_up(
                visit, bound, f"{name} is no longer the repository that has {bound.url}"
            )
        pull = visit.forge.pull(bound.number)
        if candidate and pull.head == candidate.commit and not pulls.all_of(visit.since, Proposed):
            pull = merging.propose(visit, candidate, pull)  # a crash came after the push
        if pull.state == "merged" and not pulls.all_of(visit.facts, Proposed):
            visit.record(Unbound(number=pull.number))  # that was earlier work; this is the rest
            pull = None
        elif step := _if_astray(visit, pull):
            return step
    if not (candidate and candidates.matches_config(candidate, visit.card, visit.rules)):
        return Rebuild()
    proposed_for = {each.base for each in pulls.all_of(visit.since, Proposed)}
    if pull is None or visit.round.base not in proposed_for:
        pull = merging.propose(visit, candidate, pull)
    return _if_astray(visit, pull) or _follow(visit, candidate, pull)


def _if_astray(visit: PullContext, pull: Pull) -> Step | None:
    """What to do unless it is open, and on its way to our base."""
    bound, base = pulls.binding(visit.history), visit.round.base
    assert bound is not None
    if pull.state == "closed":
        return _give_up(visit, bound, f"{pull.url} was closed without being merged")
    if pull.state == "merged":
        if pull.base != base:
            return _give_up(visit, bound, f"{pull.url} was merged into {pull.base}, not {base}")
        return merging.record_merge(visit, pull)
    if pull.base != base:
        return Wait(f"{pull.url} leads to {pull.base}. Change its base to {base}.")
    if pull.is_stacked:
        return Wait(f"{pull.url} is in a stack, and would merge others with it. Take it out.")
    return _if_tampered(visit, bound, pull)


def _if_tampered(visit: PullContext, bound: Proposed, pull: Pull) -> Step | None:
    candidate, _ = last_trial(visit.history[: visit.history.index(bound)])
    assert candidate is not None
    if pull.head in merging.heads_of(visit) or merging.has_own_head(visit, candidate, pull):
        return None
    return Wait(
        f"Someone else has pushed {pull.head[:12]} to {pull.url}, and Kanproof will neither "
        f"overwrite nor merge that. Put the branch back to {bound.commit[:12]}, or merge it "
        "yourself, which leaves the card unverified."
    )


def _follow(visit: PullContext, candidate: Candidate, pull: Pull) -> Step:
    on = visit.round
    if not merging.has_own_head(visit, candidate, pull):
        return Pending("push", f"{pull.url} does not show {candidate.commit[:12]} yet.", A_MOMENT)
    objections = visit.forge.objections(pull.number)
    if fresh := ci_status.unanswered(visit, objections):
        with visit.board.write():
            card = visit.current()
            pulls.record(visit.board, card, Objected(reviews=tuple(each.id for each in fresh)))
            landing.send_back(visit.board, card, ci_status.pass_on(pull, fresh))
        return LeftQueue()
    if candidate.onto != on.tip:
        merged = merge(on.git, candidate.commit, on.tip, built_on=candidate.onto)
        if merged.conflicts or merged.replayed:  # or else it would bring back what was taken out
            return Rebuild()
    elif len(pulls.all_of(visit.facts, Proposed)) > 1:
        visit.take_turn()  # it was brought up to the base in order to merge next
    if step := ci_status.CiStatus(visit, pull.head).obstacle(candidate, pull):
        return step
    if objections:
        return Wait(f"{pull.url} has been reworked; {ci_status.who(objections)} must look again.")
    return merging.merge(visit, candidate, pull)


def _give_up(visit: PullContext, bound: Proposed, what: str) -> LeftQueue:
    card_id = visit.card.id
    reason = (
        f"{what}. `kanproof unblock {card_id}` reworks the card for a new pull request, and "
        f"`kanproof cancel {card_id}` gives the card up."
    )
    with visit.board.write():
        card = visit.current()
        pulls.record(visit.board, card, Unbound(number=bound.number))
        landing.block(visit.board, card, reason)
    return LeftQueue()
