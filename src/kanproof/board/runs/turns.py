"""What a supervisor records of each start of its agent, and the end of a goal that is not met."""

import msgspec

from kanproof.board import moves
from kanproof.board.cards import notes
from kanproof.board.context import Board
from kanproof.model.evidence import Review
from kanproof.model.runs import Run, Usage, WorkerExit
from kanproof.store import events, runs, tool_calls

_ENDED = "turn_ended"


def note_end(board: Board, run: Run, turn: int, ended: WorkerExit) -> None:
    """A run's usage also holds its judge's and Codex's, so a conversation's own is kept here."""
    if ended.conversation_id or ended.usage or ended.tool_calls:
        with board.write():
            facts = {"conversation_id": ended.conversation_id, "usage": ended.usage}
            board.emit(_ENDED, board.card(run.card_id), run=run, turn=turn, **facts)
            tool_calls.attach(board.db, ended.tool_calls)


def last_conversation(board: Board, run: Run) -> tuple[str | None, Usage | None]:
    """The conversation that this lane last had in work on the card, and what it has used in all."""
    own = {
        earlier.id
        for earlier in runs.of_card(board.db, run.card_id)
        if (earlier.lane, earlier.purpose) == (run.lane, "work")
    }
    told = [
        e.payload or {} for e in events.of_kind(board.db, run.card_id, _ENDED) if e.run_id in own
    ]
    latest = next((turn["conversation_id"] for turn in told[::-1] if turn["conversation_id"]), None)
    used = [turn["usage"] for turn in told if turn["conversation_id"] == latest and turn["usage"]]
    return latest, Usage.total(msgspec.convert(used, list[Usage])) if latest else None


def note_next(board: Board, run: Run, turn: int, max_turns: int, unmet: str) -> None:
    with board.write():
        facts = {"turn": turn, "max_turns": max_turns, "unmet": notes.preview(unmet)}
        board.emit("goal_turn", board.card(run.card_id), run=run, **facts)


def note_verdict(board: Board, review: Review) -> None:
    with board.write():
        board.emit("goal_reviewed", board.card(None), **msgspec.structs.asdict(review))


def abandon_goal(board: Board, run: Run, why: str, detail: str = "") -> None:
    """Block the card, unless its run has ended meanwhile. Its workspace keeps the work."""
    with board.write():
        card = board.card(run.card_id)
        if card.current_run_id != run.id:
            return
        reason = notes.as_reason(f"{why} {notes.preview(detail) or ''}")
        notes.add_comment(board, card, f"BLOCKED: {why}\n\n{detail}".strip())
        payload, ending = {"reason": reason, "kind": None}, moves.Ending("blocked", summary=reason)
        moves.move(
            board,
            card,
            "block",
            "blocked",
            "blocked",
            payload,
            ending=ending,
            reason=reason,
            needs_person=True,
        )
