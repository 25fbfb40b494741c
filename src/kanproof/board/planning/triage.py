"""Specifying or decomposing a triage card: an orchestrator's run, beside a card that stays put.

The pieces wait for the triage card while they are made, so none starts on half a plan. When the
run completes the links are turned round, and the card waits for its pieces.
"""

from typing import Literal

from kanproof.board import moves
from kanproof.board.cards import notes
from kanproof.board.cards.blocking import Block, Blocked
from kanproof.board.cards.routing import lane_name, unknown_lane
from kanproof.board.context import Board
from kanproof.board.gates import claims
from kanproof.board.gates.completion import Complete, Completed
from kanproof.board.operations import AnyHandler
from kanproof.board.planning import orchestration
from kanproof.board.runs import starts
from kanproof.board.runs.capacity import Capacity
from kanproof.model.cards import Card
from kanproof.model.errors import InvalidConfig, InvalidInput, Refused
from kanproof.model.limits import BODY_BYTES, NOTE_BYTES, TITLE_BYTES
from kanproof.model.runs import Run
from kanproof.model.settings import Lane
from kanproof.model.text import check_text, require_text
from kanproof.store import links, runs

Task = Literal["specify", "decompose"]
EVENTS = {"specify": "specified", "decompose": "decomposed"}

_COMING_BACK = (
    "DECOMPOSED into {pieces}. This card runs again once they are done. Then read their results, "
    "create cards only for what is still missing, and complete it."
)


def choose_lane(board: Board, card: Card, named: str | None) -> Lane:
    config = board.config
    able = [name for name, lane in config.lanes.items() if lane.role == "orchestrator"]
    if name := lane_name(named):
        if name not in config.lanes:
            raise InvalidInput(unknown_lane(config, name))
        if name not in able:
            raise InvalidInput(f'Lane {name} cannot plan: it needs role = "orchestrator".')
    if not able:
        raise InvalidConfig(
            'No lane can plan. Add one with role = "orchestrator" to kanproof.toml.'
        )
    preferred = (name, card.assignee, config.default_lane, able[0])
    return config.lanes[next(choice for choice in preferred if choice in able)]


def begin(board: Board, card_id: str, task: Task, lane: Lane, author: str | None) -> Run | None:
    """Open the run. None means that the lane has no room yet."""
    with board.write():
        card, capacity = board.card(card_id), Capacity(board)
        if card.status != "triage":
            raise Refused(f"Cannot {task} {card.id}, which is {card.status} and not in triage.")
        if live := runs.live_of_card(board.db, card.id):
            raise Refused(f"Lane {live.lane} is at work on {card.id} already.")
        if why := capacity.fault(lane.name) or starts.exhaustion(board, card):
            raise Refused(why)
        if not capacity.free_slots(lane):
            return None
        notes.add_comment(board, card, f"{task.upper()}: given to lane {lane.name}.", author)
        board.change(card, reason=None, needs_person=False)
        return starts.open_side_run(board, card, lane, task)


def finish(board: Board, request: Complete) -> Completed:
    """Take the card out of triage: rewritten, split, or both."""
    summary = notes.optional_note("The summary", request.summary or request.result)
    notes.check_metadata(request.metadata)
    seen = board.own_card(request.task_id, "complete")
    claimed = claims.gather(request.created_cards, request.created_artifacts, [])
    checked = claims.check(board, seen, claimed, summary)
    with board.write():
        card, run = board.card(seen.id), runs.get(board.db, board.actor.run_id or 0)
        changed = _rewrite(board, card, request, needs_body=run.purpose == "specify")
        pieces = orchestration.open_pieces(board, card)
        if pieces:
            _hand_over(board, card, pieces)
        facts = {"changed_fields": changed, "child_ids": [piece.id for piece in pieces]}
        moves.move(
            board,
            card,
            "promote",
            moves.queue_status(board, card),
            EVENTS[run.purpose],
            facts | {"root_assignee": card.assignee},
            ending=moves.Ending("completed", summary, request.metadata),
            consecutive_failures=0,
        )
    return Completed(
        task_id=card.id,
        status=card.status,
        run_id=run.id,
        message="It has left triage.",
        commit=None,
        verified_artifacts=checked.verified,
        advisory_artifacts=checked.advisory,
        warnings=[],
    )


def decline(board: Board, request: Block) -> Blocked:
    """The card stays in triage with the question, as lifting a block would queue it unplanned."""
    reason = require_text("A block's reason", request.reason, NOTE_BYTES)
    with board.write():
        card = board.own_card(request.task_id, "block")
        notes.add_comment(board, card, f"BLOCKED: {reason}")
        run = moves.end_run(board, card, moves.Ending("blocked", summary=reason))
        way_on = f"Answer with `kanproof comment`, then `kanproof {run.purpose} {card.id}`."
        question = f"{notes.as_reason(reason)} {way_on}"
        board.change(card, current_run_id=None, reason=question, needs_person=True)
        board.emit("triage_declined", card, run=run, reason=reason)
    return Blocked(task_id=card.id, status=card.status, run_id=run.id, block_kind=None)


STAND_INS: dict[str, AnyHandler] = {"complete": finish, "tool_complete": finish, "block": decline}


def _rewrite(board: Board, card: Card, request: Complete, *, needs_body: bool) -> list[str]:
    title, body = ((request.metadata or {}).get(field) for field in ("title", "body"))
    if not isinstance(title, str | None) or not isinstance(body, str if needs_body else str | None):
        raise InvalidInput(
            'Give the card\'s new text as metadata: {"title": "...", "body": "..."}. '
            "The title may be left out."
        )
    changes = {}
    if title is not None:
        changes["title"] = require_text("The title", title, TITLE_BYTES)
    if body is not None:
        changes["body"] = require_text("The body", body, BODY_BYTES)
    if changes:  # the person's own words stay on the card, for its worker and its reviewer
        asked = "\n\n".join(filter(None, (card.title, card.body)))
        parts = (changes.get("body"), "## The original request", asked)
        whole = "\n\n".join(filter(None, parts))
        check_text("The body, with the original request,", whole, BODY_BYTES)
        board.change(card, **changes | {"body": whole})
    return list(changes)


def _hand_over(board: Board, card: Card, pieces: list[Card]) -> None:
    """The pieces take the card's place in the graph. It comes last, to look over their results."""
    orchestration.pass_on_checks(board, card)
    earlier = links.parent_ids(board.db, card.id)
    for piece in pieces:
        links.remove(board.db, card.id, piece.id)
        for parent_id in earlier:
            orchestration.wait_for(board, piece.id, parent_id)
        moves.follow_parents(board, board.card(piece.id))
    for piece in pieces:
        orchestration.wait_for(board, card.id, piece.id)
    notes.add_comment(board, card, _COMING_BACK.format(pieces=", ".join(p.id for p in pieces)))
    board.change(card, assignee=board.actor.name, goal_mode=False, model_override=None)
    if card.is_code:
        board.change(card, workspace_kind="scratch", repo=None, branch_name=None, config_path=None)
        if card.base_source != "card":  # its own base is kept for any later pieces
            board.change(card, base=None)
