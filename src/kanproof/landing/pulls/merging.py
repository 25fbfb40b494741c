"""Takes one card's pull request from opening to merge, one step for each poll.

`examine` and `ensure` confirm beforehand that the forge would allow that.
"""

import re
from collections.abc import Callable
from pathlib import Path

from kanproof.board.evidence import landing, pulls
from kanproof.forges import text
from kanproof.forges.base import Method, Pull, QueuePlace
from kanproof.forges.branches import ForcePushRefused
from kanproof.forges.registry import connect
from kanproof.forges.text import issue_of
from kanproof.git import commits
from kanproof.git.locate import resolve_base
from kanproof.guard.secrets import holds_secret
from kanproof.landing import candidates
from kanproof.landing.attempts import Wait
from kanproof.landing.pulls import ci_status
from kanproof.landing.pulls.ci_status import CiStatus, other_checks, required
from kanproof.landing.pulls.context import (
    FORGE_LAG,
    TURN,
    CardMoved,
    ForgeSnapshot,
    LeftQueue,
    Pending,
    PullContext,
    Rebuild,
    Step,
)
from kanproof.model.checker import last_ci_read, latest_candidate, own_heads
from kanproof.model.ci import Requirement, colour_of, standings
from kanproof.model.errors import Denied, ForgeError, Outage, PreflightFailed
from kanproof.model.evidence import (
    Candidate,
    CaughtUp,
    Enqueued,
    Evidence,
    Merged,
    Objected,
    Proposed,
    Unbound,
)
from kanproof.model.settings import Landing
from kanproof.model.text import one_line
from kanproof.sandbox.environment import granted_secrets
from kanproof.store import evidence, runs

MOST_CATCH_UPS = 8  # of one hand-in; each costs a run of CI

_MERGE_LAG = 4 * FORGE_LAG  # seconds for a forge to find a pull request mergeable
_TRANSIENT_REFUSAL = r"(?i)try again|was modified|in progress|is working|out of date"


def next_step(context: PullContext) -> Step:
    """Advance the card's pull request as far as it can go now, and return what comes next."""
    step = _next_step(context)
    proposals = pulls.all_of(context.facts, Proposed)
    if isinstance(step, Rebuild) and len(proposals) > MOST_CATCH_UPS:
        return Wait(
            f"{context.snapshot.base} moves faster than CI: {proposals[-1].url} has been "
            f"brought up to it {MOST_CATCH_UPS} times. Merge it yourself, or give the branch a "
            "merge queue."
        )
    return step


def examine(config: Landing) -> tuple[ForgeSnapshot, tuple[Requirement, ...]]:
    """Fetch the base, and raise if work could not be merged and verified on the forge."""
    snapshot = ForgeSnapshot(connect(config), config, resolve_base(Path(config.repo), config.base))
    if not snapshot.repository.may_push:
        raise ForgeError(
            f"The token may only read {snapshot.repository.name}. Use one that may write."
        )
    if config.merge != "manual":
        _merge_method(snapshot)
    snapshot.forge.reports(snapshot.tip)  # a token that may write need not be one that may read CI
    return snapshot, required(snapshot)


def cautions(snapshot: ForgeSnapshot) -> list[str]:
    signs = commits.wants_signing(snapshot.git.config())
    return snapshot.forge.cautions(snapshot.base, signs=signs)


def ensure(config: Landing, warn: Callable[[str], None]) -> None:
    """Raise `PreflightFailed` if `examine` fails. An outage only warns, so agents can work."""
    try:
        for caution in cautions(examine(config)[0]):
            warn(caution)
    except Outage as outage:
        warn(f"{outage} Work starts from the base as it was last fetched.")
    except ForgeError as error:
        raise PreflightFailed(str(error), reason=str(error)) from None


def _next_step(context: PullContext) -> Step:
    bound, pull = pulls.binding(context.history), None
    candidate = candidates.cleared_candidate(context.facts)
    if bound:
        if bound.repo_id != context.snapshot.repository.id:
            name = context.snapshot.repository.name
            return _give_up(
                context, bound, f"{name} is no longer the repository that has {bound.url}"
            )
        pull = context.forge.pull(bound.number)
        if (
            candidate
            and pull.head == candidate.commit
            and not pulls.all_of(context.since, Proposed)
        ):
            pull = _propose(context, candidate, pull)  # a crash came after the push
        if pull.state == "merged" and not pulls.all_of(context.facts, Proposed):
            context.record(Unbound(number=pull.number))  # that was earlier work; this is the rest
            pull = None
        elif step := _check_state(context, pull):
            return step
    if not (candidate and candidates.matches_config(candidate, context.card, context.config)):
        return Rebuild()
    proposed_for = {each.base for each in pulls.all_of(context.since, Proposed)}
    if pull is None or context.snapshot.base not in proposed_for:
        pull = _propose(context, candidate, pull)
    return _check_state(context, pull) or _follow(context, candidate, pull)


def _check_state(context: PullContext, pull: Pull) -> Step | None:
    """Return the step to take unless the pull request is open, on our base and at our commit."""
    bound, base = pulls.binding(context.history), context.snapshot.base
    assert bound is not None
    if pull.state == "closed":
        return _give_up(context, bound, f"{pull.url} was closed without being merged")
    if pull.state == "merged":
        if pull.base != base:
            return _give_up(context, bound, f"{pull.url} was merged into {pull.base}, not {base}")
        return _record_merge(context, pull)
    if pull.base != base:
        return Wait(f"{pull.url} leads to {pull.base}. Change its base to {base}.")
    if pull.is_stacked:
        return Wait(f"{pull.url} is in a stack, and would merge others with it. Take it out.")
    return _check_head(context, bound, pull)


def _check_head(context: PullContext, bound: Proposed, pull: Pull) -> Step | None:
    candidate, _ = latest_candidate(context.history[: context.history.index(bound)])
    assert candidate is not None
    if pull.head in _own_commits(context) or _has_own_head(context, candidate, pull):
        return None
    return Wait(
        f"Someone else has pushed {pull.head[:12]} to {pull.url}, and Kanproof will neither "
        f"overwrite nor merge that. Put the branch back to {bound.commit[:12]}, or merge it "
        "yourself, which leaves the card unverified."
    )


def _follow(context: PullContext, candidate: Candidate, pull: Pull) -> Step:
    snapshot = context.snapshot
    if not _has_own_head(context, candidate, pull):
        return Pending("push", f"{pull.url} does not show {candidate.commit[:12]} yet.", FORGE_LAG)
    objections = context.forge.objections(pull.number)
    if fresh := ci_status.unanswered(context, objections):
        with context.board.write():
            card = context.current()
            pulls.record(context.board, card, Objected(reviews=tuple(each.id for each in fresh)))
            landing.send_back(context.board, card, ci_status.send_back_for_review(pull, fresh))
        return LeftQueue()
    if candidate.onto != snapshot.tip:
        merged = commits.merge(
            snapshot.git, candidate.commit, snapshot.tip, built_on=candidate.onto
        )
        # A rewritten base must not get back what was taken out, and a forge cannot merge ticks.
        if merged.conflicts or merged.replayed or merged.ticks_merged:
            return Rebuild()
    elif len(pulls.all_of(context.facts, Proposed)) > 1:
        context.take_turn()  # it was brought up to the base in order to merge next
    if step := CiStatus(context, pull.head).blocking_step(candidate, pull):
        return step
    if objections:
        return Wait(
            f"{pull.url} has been reworked; {ci_status.reviewers(objections)} must look again."
        )
    return _try_merge(context, candidate, pull)


def _give_up(context: PullContext, bound: Proposed, what: str) -> LeftQueue:
    card_id = context.card.id
    reason = (
        f"{what}. `kanproof unblock {card_id}` reworks the card for a new pull request, and "
        f"`kanproof cancel {card_id}` gives the card up."
    )
    with context.board.write():
        card = context.current()
        pulls.record(context.board, card, Unbound(number=bound.number))
        landing.block(context.board, card, reason)
    return LeftQueue()


def _propose(context: PullContext, candidate: Candidate, bound: Pull | None) -> Pull:
    """Push the candidate and open or update its pull request. This is safe to repeat."""
    branch = pulls.branch_of(context.card)
    pull = bound or _unrecorded_pull(context, branch, candidate)
    kept = bound.head if bound and _can_keep_head(context, candidate, bound) else None
    if not kept and (pull is None or pull.state == "open"):
        _push(context, candidate, branch)
        title, body = text.headline(context.card.title), _description(context)
        if pull is None:
            pull = context.forge.open_pull(branch, context.snapshot.base, title, body)
        elif not pulls.all_of(context.facts, Proposed):  # a mere catch-up keeps a person's edits
            context.forge.describe(pull.number, title, body)
    assert pull is not None
    proposed = Proposed(
        commit=candidate.commit,
        repo_id=context.snapshot.repository.id,
        number=pull.number,
        url=pull.url,
        branch=branch,
        base=context.snapshot.base,
        kept=kept,
    )
    with context.board.write():
        card = context.board.card(context.card.id)
        is_given_up = card.status in pulls.GIVEN_UP  # meanwhile: unrecorded, it would stay open
        card = card if is_given_up else context.current()
        pulls.propose(context.board, card, proposed, is_new=bound is None)
    if is_given_up:
        pulls.close_pull_request(context.board, card)
        raise CardMoved
    context.remember(proposed)
    return context.forge.pull(pull.number)


def _can_keep_head(context: PullContext, candidate: Candidate, pull: Pull) -> bool:
    """Whether a push would only cost an approval, as the newer base can be tested without one."""
    git = context.snapshot.git
    if not (
        _was_green(context.facts, pull.head)
        and not (pull.must_catch_up or git.contains(pull.head, candidate.onto))
        and Enqueued(commit=pull.head) not in context.facts
        and context.forge.push_risks_approval(pull)
        and (context.config.checks or not ci_status.absent_on_base(context))
        and not _was_base_rewritten(context, candidate)
    ):
        return False
    merged = commits.merge(git, pull.head, candidate.onto, built_on=candidate.onto)
    is_plain = not (merged.conflicts or merged.ticks_merged)
    return is_plain and merged.tree == git.tree_of(candidate.commit)


def _was_base_rewritten(context: PullContext, candidate: Candidate) -> bool:
    """If so, the branch's history would bring back what was taken out of the base."""
    pushed = {each.commit for each in pulls.all_of(context.history, Proposed)}
    earlier = (each for each in pulls.all_of(context.history, Candidate) if each.commit in pushed)
    return not all(context.snapshot.git.contains(candidate.onto, each.onto) for each in earlier)


def _own_commits(context: PullContext) -> set[str]:
    """Return every commit that the card's branch may be at with nobody else's work in it."""
    updates = (fact.head for fact in pulls.all_of(context.history, CaughtUp))
    return {*(fact.commit for fact in pulls.all_of(context.history, Candidate)), *updates}


def _has_own_head(context: PullContext, candidate: Candidate, pull: Pull) -> bool:
    """Whether the head is our candidate, perhaps merged with the base by "Update branch"."""
    if pull.head in own_heads(candidate, context.since):
        return True
    git, tip = context.snapshot.git, context.snapshot.tip
    if (
        pull.head in _own_commits(context)
        or context.snapshot.branches.fetch_pull(pull.number) != pull.head
    ):
        return False
    onto = git.text("rev-list", "--parents", "-1", pull.head).split()[-1]
    if not (git.contains(tip, onto) and git.contains(onto, candidate.onto)):
        return False
    merged = commits.merge(git, candidate.commit, onto, built_on=candidate.onto)
    if merged.conflicts or merged.tree != git.tree_of(pull.head):
        return False
    context.record(CaughtUp(commit=candidate.commit, head=pull.head))
    return True


def _unrecorded_pull(context: PullContext, branch: str, candidate: Candidate) -> Pull | None:
    given_up = {fact.number for fact in pulls.all_of(context.history, Unbound)}
    for pull in context.forge.pulls_from(branch):
        is_open = pull.state == "open" and pull.head in _own_commits(context)
        has_ended = pull.head == candidate.commit and pull.number not in given_up
        if pull.base == context.snapshot.base and (is_open or has_ended):
            return pull
    return None


def _push(context: PullContext, candidate: Candidate, branch: str) -> None:
    git, branches = context.snapshot.git, context.snapshot.branches
    found = branches.head_of(branch)
    if found and found not in _own_commits(context):
        raise ForgeError(
            f"The branch {branch} on {context.forge.title} is at {found[:12]}, which "
            "Kanproof did not push and will not overwrite. Keep what you need of it, and delete "
            "the branch."
        )
    if (
        found
        and found in own_heads(candidate, context.since)
        and git.contains(found, candidate.onto)
    ):
        return
    branches.push_lfs_files(candidate.commit, candidate.onto)
    try:
        branches.push(candidate.commit, branch, over=found)
    except ForcePushRefused:
        if not found or _was_base_rewritten(context, candidate):
            raise
        message = git.text("log", "-1", "--no-show-signature", "--format=%B", candidate.commit)
        tree = git.tree_of(candidate.commit)
        head = commits.commit_tree(git, tree, [found, candidate.onto], message, may_sign=True)
        context.record(CaughtUp(commit=candidate.commit, head=head))
        branches.push(head, branch, over=found)


def _description(context: PullContext) -> str:
    card, config = context.card, context.board.config
    run = runs.last_hand_off(context.board.db, card.id)
    summary = run.summary if run else None
    granted = [*context.config.env, *config.granted_to_lanes]
    if holds_secret(summary or "", granted_secrets(granted)):
        summary = "(Left out, as it seems to hold a secret.)"
    proof = evidence.proof_of(context.board.db, card)
    return text.description(card.id, summary, issue_of(context.forge, card.key), proof)


def _try_merge(context: PullContext, candidate: Candidate, pull: Pull) -> Step:
    is_behind = candidate.onto != context.snapshot.tip
    if pull.is_draft:
        return Wait(f"{pull.url} has been made a draft. Mark it as ready for it to be merged.")
    if context.config.merge == "manual":
        if is_behind and pull.must_catch_up and context.take_turn():
            return Rebuild()
        return Wait(f"CI is green on {pull.url}. Merge it there, and it is verified.")
    if pull.lacks_approval and (step := other_checks(context, pull)):
        return step
    if place := context.forge.queue_place(pull.number, pull.base):
        return _through_queue(context, pull, place, is_behind)
    if pull.lacks_approval:  # asking anyway would let an administrator's token bypass the rules
        unmet = f"the rules of {pull.base} ask for more, such as an approving review"
        unmet += ", or a cancelled job run again"
        return Pending("rules", f"CI is green on {pull.url}, but {unmet}.", FORGE_LAG)
    if not context.take_turn():
        return Pending(TURN, f"CI is green on {pull.url}. It merges after the cards ahead of it.")
    if is_behind:
        return Rebuild()
    if pull.must_catch_up and pulls.all_of(context.since, Proposed)[-1].kept:
        _propose(context, candidate, pull)  # the forge has only now said that it wants that
        return Pending("ci", f"It is waiting for CI on {pull.url}.")
    if not pull.is_allowed:
        return Pending(
            "leave", f"The forge has yet to say that {pull.url} may be merged.", _MERGE_LAG
        )
    return _merge_now(context, candidate, pull)


def _merge_method(snapshot: ForgeSnapshot) -> Method:
    asked, barred = snapshot.config.merge, snapshot.forge.barred_methods(snapshot.base)
    allowed = [method for method in snapshot.repository.methods if method not in barred]
    for method in allowed:
        if asked in ("auto", method):
            return method
    raise ForgeError(
        f'{snapshot.repository.name} does not allow merge = "{asked}" into {snapshot.base}. '
        f"Under [landing] in kanproof.toml, set it to one of: {', '.join([*allowed, 'manual'])}."
    )


def _record_merge(context: PullContext, pull: Pull, *, has_just_read: bool = False) -> Step:
    """Land a card whose pull request is merged, once git agrees and CI has finished."""
    snapshot, (candidate, _) = context.snapshot, latest_candidate(context.facts)
    assert candidate is not None
    snapshot.fetch()
    landed = pull.landed
    if not (
        landed
        and commits.exists(snapshot.git, landed)
        and snapshot.git.contains(snapshot.tip, landed)
    ):
        what = (
            f"its commit {landed[:12]} is not on {snapshot.base}" if landed else "names no commit"
        )
        return Pending("arrival", f"{pull.url} is marked as merged, but {what}.", FORGE_LAG)
    is_own = _has_own_head(context, candidate, pull)
    if is_own and not has_just_read and (pending := _await_ci(context, pull)):
        return pending
    tree = snapshot.git.tree_of(landed)
    same_tree = is_own and tree == snapshot.git.tree_of(pull.head)
    # With no green head, nothing on the base could verify it, and the two waits would take turns.
    may_verify = is_own and _was_green(context.since, pull.head)
    if may_verify and not same_tree and (pending := _await_ci_on_base(context, pull, landed)):
        return pending
    was_checked = candidate.checks and context.config.checks
    was_tested = _came_through_queue(context, pull) or (
        was_checked and tree == snapshot.git.tree_of(candidate.commit)
    )
    merged = Merged(
        repo_id=pull.repo_id,
        number=pull.number,
        base=pull.base,
        head=pull.head,
        commit=landed,
        same_tree=same_tree,
        needs_ci=not (same_tree or was_tested),
    )
    with context.board.write():
        card = context.current()
        pulls.record(context.board, card, merged)
        landing.land(context.board, card, landed)
    _delete_branch(context)
    return LeftQueue()


def _merge_now(context: PullContext, candidate: Candidate, pull: Pull) -> Step:
    method, refusal = _merge_method(context.snapshot), None
    with context.board.write():
        landing.begin_move(context.board, context.current(), candidate.commit)
    try:
        context.forge.merge(pull, method)
    except Denied as denial:
        refusal = denial
    after = context.forge.pull(pull.number)  # a refusal may only mean that it is merged already
    if after.state == "merged" and after.base == pull.base:
        return _record_merge(context, after, has_just_read=after.head == pull.head)
    reason = f"{context.forge.title} has not merged {pull.url}"
    reason += f" ({refusal.words})." if refusal else "."
    if refusal and "status check" in refusal.words:  # which may have passed since
        return other_checks(context, pull) or Pending("merge", reason, _MERGE_LAG)
    if refusal is None or refusal.status == 409 or re.search(_TRANSIENT_REFUSAL, refusal.words):
        return Pending("merge", reason, _MERGE_LAG)
    return Wait(f"{reason} Fix that on the forge, and it is tried again.")


def _through_queue(context: PullContext, pull: Pull, place: QueuePlace, is_behind: bool) -> Step:
    """Follow a pull request through the forge's merge queue, which keeps it up to date itself."""
    waiting = Pending("queue", f"{pull.url} is in the merge queue of {pull.base}.")
    enqueued = Enqueued(commit=pull.head)
    if enqueued not in context.since:
        if not place.is_taken:
            try:
                context.forge.enqueue(pull)
            except Denied as refusal:  # as for a merge, the forge may be slow to see that CI passed
                return Pending("joining", f"CI is green on {pull.url}, but {refusal}", FORGE_LAG)
        context.record(enqueued)
        return waiting
    if place.is_taken:
        return waiting
    why = one_line(place.dropped_for or "no reason given", 120)
    if is_behind and "manual" not in why.lower():
        return Rebuild()  # its own CI will then show whether the fault is this card's
    return Wait(f"{pull.url} was taken out of the merge queue ({why}). Put it back, or close it.")


def _came_through_queue(context: PullContext, pull: Pull) -> bool:
    """A person can merge what the queue has dropped."""
    joined = Enqueued(commit=pull.head) in context.since
    place = context.forge.queue_place(pull.number, pull.base) if joined else None
    return place is not None and (place.dropped_for or "merged").lower() == "merged"


def _was_green(facts: list[Evidence], head: str) -> bool:
    read = last_ci_read(facts, head)
    return read is not None and colour_of(standings(read.required, read.reports)) == "green"


def _await_ci(context: PullContext, pull: Pull) -> Step | None:
    """Wait for CI on a merged head. Jobs that the merge starts undo a green only if they fail."""
    status = CiStatus(context, pull.head)
    if _was_green(context.since, pull.head) and status.colour != "red":
        return None
    late = Pending("late ci", f"{pull.url} was merged before CI had ended: {status}.")
    if status.colour == "pending" and context.unless_overdue(late):
        return late
    status.store()
    return None


def _await_ci_on_base(context: PullContext, pull: Pull, landed: str) -> Step | None:
    """Wait for CI on a merge with a newer base: briefly, if it seems not to run there."""
    status = CiStatus(context, landed, on_base=True)
    if status.colour == "pending":
        is_coming = status.pending - ci_status.absent_on_base(context, status)
        topic, timeout = ("base ci", None) if is_coming else ("base ci to start", 2 * FORGE_LAG)
        reason = f"{pull.url} was merged onto a newer base, so it waits for CI there: {status}."
        if step := context.unless_overdue(Pending(topic, reason, timeout)):
            return step
    status.store()
    return None


def _delete_branch(context: PullContext) -> None:
    branch = pulls.branch_of(context.card)
    try:
        if context.snapshot.branches.head_of(branch) in _own_commits(context):
            context.forge.delete_branch(branch)
    except ForgeError:
        return  # the card is done, and a branch left behind harms nothing
