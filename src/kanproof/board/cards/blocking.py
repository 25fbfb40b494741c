"""Blocking, scheduling and releasing cards. A block stays until it is lifted."""

from kanproof.board import notes, transitions
from kanproof.board.cards import editing
from kanproof.board.context import Board
from kanproof.board.evidence import proof
from kanproof.board.operations import CardReply, CardRequest, operation
from kanproof.board.runs import starts, stopping
from kanproof.model.cards import FINISHED, REVIEW_REQUIRED, BlockKind, Card
from kanproof.model.errors import BadHandIn, EmptyHandIn, InvalidInput, Refused
from kanproof.model.evidence import HandIn
from kanproof.model.lifecycle import DOERS, PLANNERS, check_move
from kanproof.store import evidence, links, runs

FOR_A_PERSON: tuple[BlockKind, ...] = ("needs_input", "capability")


class Block(CardRequest, kw_only=True):
    reason: str | None = None
    kind: BlockKind | None = None
    needs: list[str] = []


class Blocked(CardReply, kw_only=True):
    run_id: int | None
    block_kind: BlockKind | None


@operation("block", DOERS | {"reviewer"})
def block(board: Board, request: Block) -> Blocked:
    """Stop a card, which ends its run, and say what a person must do or decide.

    A reason that starts `review-required:` offers the work as it stands for a person's approval.
    With `needs`, the ids of cards that must land first, it runs again by itself once they have.
    With the kind `dependency`, a card that has an open parent waits for that parent instead.
    Only a person can lift a block, unless its kind is `dependency` or `transient`.
    """
    reason = notes.optional_note("The reason", request.reason)
    if reason is None and board.actor.role != "person":
        raise InvalidInput("A block needs a reason: the one thing that a person must do or decide.")
    board.check_run_is_open()
    seen = board.own_card(request.task_id, "block")
    if board.actor.role == "reviewer":
        return _decline_review(board, seen.id, str(reason))
    check_move("block", seen, board.actor)
    for_review = (reason or "").lower().startswith(REVIEW_REQUIRED)
    if request.needs and (for_review or request.kind not in (None, "dependency")):
        raise InvalidInput("A card waits either for the cards that it needs or for a person.")
    kind: BlockKind | None = "dependency" if request.needs else request.kind
    offer = None
    if for_review and seen.hand_in_id is None:
        offer, caveat = _try_hand_in(board, seen)
        reason = f"{reason}{caveat}"

    with board.write():
        card = board.card(seen.id)
        transitions.check_unchanged(card, seen)
        if reason:
            notes.add_comment(board, card, f"BLOCKED: {reason}")
        run_id = card.current_run_id
        ending = transitions.RunOutcome("blocked", summary=reason)
        if proof.fall_back(board, card, "Its worker blocked.", ending):
            return Blocked(task_id=card.id, status=card.status, run_id=run_id, block_kind=None)
        if offer:
            board.change(card, hand_in_id=evidence.append(board.db, card.id, offer, board.now()))
        if request.needs:
            run_id = _wait_for(board, card, [*map(board.card, request.needs)], reason)
        else:
            run_id = _block(board, card, reason, kind, for_review)
    stopping.wait_until_stopped(board, card)
    return Blocked(task_id=card.id, status=card.status, run_id=run_id, block_kind=kind)


class Unblock(CardRequest, kw_only=True):
    reason: str | None = None


@operation("unblock", PLANNERS)
def unblock(board: Board, request: Unblock) -> CardReply:
    """Put a blocked or scheduled card back in line. Its next run reads the whole thread."""
    reason = notes.optional_note("The reason", request.reason)
    with board.write():
        card = board.card(request.task_id)
        if reason:
            notes.add_comment(board, card, f"UNBLOCK: {reason}")
        to = transitions.queue_status(board, card)
        transitions.move(board, card, "unblock", to, "unblocked", {"status": to})
        transitions.reset_counts(board, card)
    return CardReply(task_id=card.id, status=card.status)


class Promote(Unblock, kw_only=True):
    force: bool = False
    dry_run: bool = False


@operation("promote", PLANNERS)
def promote(board: Board, request: Promote) -> CardReply:
    """Make a waiting card ready. `force` does so even though its parents are not done."""
    reason = notes.optional_note("The reason", request.reason)
    with board.write():
        card = board.card(request.task_id)
        check_move("promote", card, board.actor)
        to = "ready" if request.force else transitions.queue_status(board, card)
        if to != "ready" and card.status != "triage":
            waiting = ", ".join(parent for parent, _ in links.open_parents(board.db, card.id)[:10])
            raise Refused(f"{card.id} still waits for {waiting}. --force starts it regardless.")
        if not request.dry_run:
            facts = {"actor": board.actor.name, "reason": reason, "forced": request.force}
            transitions.move(board, card, "promote", to, "promoted_manual", facts)
            transitions.reset_counts(board, card)
    return CardReply(task_id=card.id, status=to)


class Schedule(Unblock, kw_only=True):
    at: str | None = None
    tz: str | None = None


class Scheduled(CardReply, kw_only=True):
    scheduled_at: int | None


@operation("schedule", DOERS)
def schedule(board: Board, request: Schedule) -> Scheduled:
    """Set a card aside until the time `at`, or else until it is unblocked."""
    from kanproof.model.schedules import parse_time

    reason = notes.optional_note("The reason", request.reason)
    at = None if request.at is None else parse_time(request.at, tz=request.tz, now=board.now())
    with board.write():
        card = board.own_card(request.task_id, "schedule")
        if reason:
            notes.add_comment(board, card, f"SCHEDULED: {reason}")
        ending = transitions.RunOutcome("scheduled", summary=reason)
        if proof.fall_back(board, card, "Its worker postponed it.", ending):
            return Scheduled(task_id=card.id, status=card.status, scheduled_at=None)
        starts.open_for_hand_off(board, card, ending)
        transitions.move(
            board,
            card,
            "schedule",
            "scheduled",
            "scheduled",
            {"reason": reason, "at": at},
            ending=ending,
            scheduled_at=at,
            reason=notes.as_reason(
                reason or "It is set aside, with no time, until it is unblocked."
            ),
        )
    stopping.wait_until_stopped(board, card)
    return Scheduled(task_id=card.id, status=card.status, scheduled_at=at)


def _block(
    board: Board, card: Card, reason: str | None, kind: BlockKind | None, for_review: bool
) -> int | None:
    ending = transitions.RunOutcome("blocked", summary=reason)
    if card.hand_in_id is None:
        starts.open_for_hand_off(board, card, ending)
    run_id, payload = card.current_run_id, {"reason": reason, "kind": kind}
    if kind == "dependency" and not for_review and links.has_open_parent(board.db, card.id):
        transitions.move(board, card, "block", "todo", "dependency_wait", payload, ending=ending)
        return run_id
    is_question = kind is None or kind in FOR_A_PERSON
    is_offer = for_review or card.hand_in_id is not None  # so it can be approved as it is
    transitions.move(
        board,
        card,
        "block",
        "blocked",
        "blocked",
        payload | {"for_review": for_review},
        ending=ending,
        reason=notes.as_reason(reason or f"{board.actor.name} blocked it."),
        block_kind=kind,
        needs_person=is_question or is_offer,
    )
    return run_id


def _wait_for(board: Board, card: Card, needed: list[Card], reason: str | None) -> int | None:
    """Queue the card behind those that it needs. Its work is kept, and the run is not counted."""
    run = runs.get(board.db, card.current_run_id) if card.current_run_id else None
    for parent in needed:
        if parent.status in FINISHED and parent.completed_at is None:
            raise Refused(f"{parent.id} is {parent.status}, so it will not land. Block instead.")
        is_news = run and (parent.completed_at or 0) >= run.started_at
        if not (is_news or links.is_open(board.db, parent)):
            raise Refused(f"{parent.id} is done already, so there is nothing to wait for.")
        editing.link(board, editing.Link(parent_id=parent.id, child_id=card.id))
    card.status = board.card(card.id).status  # a link moves a ready card
    # Runs can make cards without end, so only `max_runs` stops a worker that needs ever new ones.
    is_free = run is not None and any(
        parent.created_by_run is None or parent.created_at < (card.started_at or 0)
        for parent in needed
    )
    transitions.move(
        board,
        card,
        "block",
        "todo",
        "dependency_wait",
        {"reason": reason, "kind": "dependency", "needs": [parent.id for parent in needed]},
        ending=transitions.RunOutcome("blocked", summary=reason),
        runs_spent=max(card.runs_spent - is_free, 0),
    )
    transitions.follow_parents(board, card)  # they may have landed during this run
    return run.id if run else None


def _try_hand_in(board: Board, card: Card) -> tuple[HandIn | None, str]:
    """Hand in the unfinished work, with a caveat. A failure here must not stop the block."""
    from kanproof.board.gates.completion import take_hand_in

    try:
        return take_hand_in(board, card), ""
    except EmptyHandIn:
        caveat = " (It changed no file, so approving it lands nothing and runs no check.)"
        return HandIn(run_id=card.current_run_id), caveat
    except (BadHandIn, Refused) as error:
        return None, f" (There is nothing to approve. {error})"


def _decline_review(board: Board, card_id: str, reason: str) -> Blocked:
    from kanproof.board.runs import exits

    with board.write():
        card = board.card(card_id)
        notes.add_comment(board, card, f"BLOCKED: {reason}")
        run = transitions.end_run(board, card, transitions.RunOutcome("blocked", summary=reason))
        board.change(card, current_run_id=None)
        exits.give_up(board, card, notes.as_reason(reason))
    return Blocked(task_id=card.id, status=card.status, run_id=run.id, block_kind=None)
