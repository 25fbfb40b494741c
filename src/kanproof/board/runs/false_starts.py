"""Telling a lane's trouble from a card's by the pattern of failures, whatever their wording.

A false start is a run that fails before doing any work. Call these inside `board.write()`.
"""

from kanproof.board import transitions
from kanproof.board.context import Board
from kanproof.board.runs.lanes import Streak, streak_of
from kanproof.model.cards import Card
from kanproof.model.runs import OUTAGES, Run, WorkerExit
from kanproof.store import cards, events, runs

# A model that never answers says more about its lane than a program that fails at once.
_CARDS_FOR_AGENT, _CARDS_FOR_COMMAND = 2, 3
_PAUSES_FOR_ONE_CARD = 6  # about an hour, after which the fault is taken to be its own
_CARDS_KEPT = 100


def is_false_start(run: Run, ended: WorkerExit) -> bool:
    if run.purpose not in ("work", "review") or ended.machine_lost or ended.git_failed:
        return False
    if ended.kind == "spawn_failed" or ended.changed_nothing:
        return True
    is_agent = ended.last_message is not None and not ended.out_of_budget
    answered = ended.tool_calls or ended.last_message or (ended.usage and ended.usage.output_tokens)
    failed = ended.trouble or ended.kind in ("clean_exit", "nonzero_exit")
    return bool(is_agent and failed and not answered)


def blames_lane(board: Board, card: Card, run: Run, ended: WorkerExit) -> bool:
    """Decide whose fault a false start is. One that the card pays for is noted, to be undone."""
    lane = str(run.lane)
    streak, pause = _streak(board, run), runs.get_pause(board.db, lane)
    if pause and pause.kind in OUTAGES:
        if streak.excused != [card.id] or pause.strikes < _PAUSES_FOR_ONE_CARD:
            return True
        runs.delete_pause(board.db, lane)
        _end(board, run, [*streak.failed_alone, card.id])
        return False
    suspects = {card.id, *streak.charged.values()} - set(streak.failed_alone)
    if ended.last_message is None:
        is_lanes = len(suspects) >= _CARDS_FOR_COMMAND
    else:  # there may be no second card to try
        is_last_try = card.consecutive_failures + 1 >= run.failure_limit
        is_lanes = len(suspects) >= _CARDS_FOR_AGENT or (card.id in suspects and is_last_try)
    if not is_lanes:
        streak.charged = dict([*streak.charged.items(), (run.id, card.id)][-_CARDS_KEPT:])
        streak_of(lane).put(board.db, streak)
    return is_lanes


def excuse(board: Board, run: Run) -> None:
    """Give back this run, and the tries that the false starts before it have cost."""
    streak = _streak(board, run)
    for run_id, card_id in [*streak.charged.items(), (run.id, run.card_id)]:
        if card := cards.get(board.db, card_id):
            board.change(card, runs_spent=max(card.runs_spent - 1, 0))
            if run_id != run.id:
                _undo_failure(board, card, run_id)
            others = [each for each in streak.excused if each != card_id]
            streak.excused = [*others, card_id][-_CARDS_KEPT:]
    streak.charged = {}
    streak_of(run.lane).put(board.db, streak)


def note_work(board: Board, run: Run) -> None:
    """End the streak, unless this run began before it, and so says nothing of the lane now."""
    streak = _streak(board, run)
    failed = [*streak.failed_alone, *streak.excused]
    is_later = run.id > min(streak.charged, default=0)
    if (failed or streak.charged) and is_later and not runs.get_pause(board.db, str(run.lane)):
        _end(board, run, [each for each in failed if each != run.card_id])


def _streak(board: Board, run: Run) -> Streak:
    return streak_of(run.lane).get(board.db) or Streak()


def _end(board: Board, run: Run, failed_alone: list[str]) -> None:
    streak_of(run.lane).put(board.db, Streak(failed_alone=failed_alone[-_CARDS_KEPT:]))


def _undo_failure(board: Board, card: Card, run_id: int) -> None:
    """A card is taken up again only if that very run stopped it, and nobody has moved it since."""
    board.change(card, consecutive_failures=max(card.consecutive_failures - 1, 0))
    why = "Its lane was at fault, so those failures do not count against it."
    if card.status == "blocked":
        moves = [e for e in events.of_card(board.db, card.id) if "to_status" in (e.payload or {})]
        if moves and (moves[-1].kind, moves[-1].run_id) == ("gave_up", run_id):
            to = transitions.queue_status(board, card)
            transitions.move(board, card, "give back", to, "requeued", {"error": why})
    elif card.status == "qc_review" and card.needs_person:
        last = runs.of_card(board.db, card.id)[-1]
        if (last.id, last.purpose) == (run_id, "review"):
            board.change(card, needs_person=False, reason=None)
            board.emit("requeued", card, run=last, error=why)
