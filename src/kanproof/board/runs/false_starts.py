"""Telling a lane's trouble from a card's by the pattern of failures, whatever their wording.

A false start is a run that fails before doing any work. Call these inside `board.write()`.
"""

import re
from itertools import dropwhile

from kanproof.board import transitions
from kanproof.board.context import Board
from kanproof.board.runs.lanes import Streak, streak_of
from kanproof.model.cards import Card
from kanproof.model.runs import OUTAGES, LaneTrouble, Run, WorkerExit
from kanproof.store import cards, events, links, runs

# A model that never answers says more about its lane than a program that fails at once.
_CARDS_FOR_AGENT, _CARDS_FOR_COMMAND = 2, 3
_PAUSES_FOR_FEWER = 5  # about half an hour, after which the fault is taken to be theirs
_MOST_SHORT_PAUSES = 8
_CARDS_KEPT = 100


def is_false_start(run: Run, ended: WorkerExit) -> bool:
    if run.purpose not in ("work", "review"):
        return False
    if ended.machine_lost or ended.git_failed or ended.storage_failed or ended.bad_config:
        return False
    if ended.kind == "spawn_failed" or ended.changed_nothing:
        return True
    is_agent = ended.last_message is not None and not ended.out_of_budget
    answered = ended.tool_calls or ended.last_message or (ended.usage and ended.usage.output_tokens)
    failed = ended.trouble or ended.kind in ("clean_exit", "nonzero_exit")
    return bool(is_agent and failed and not answered)


def blame_lane(
    board: Board, card: Card, run: Run, ended: WorkerExit, error: str
) -> LaneTrouble | None:
    """Decide whose fault a false start is. One that the card pays for is noted, to be undone."""
    streak, pause = _streak(board, run), runs.get_pause(board.db, str(run.lane))
    is_agent = ended.last_message is not None
    words = _without_names(error, card)
    is_new = card.id not in streak.failed and words not in streak.failed.values()
    has_own_error = _note_failure(streak, card, words)
    if not (pause and pause.kind in OUTAGES):
        is_lanes = _begins_outage(board, card, run, streak, is_agent=is_agent)
    elif pause.until is None or run.started_at < pause.until:  # it was under way already
        is_lanes = True
    else:  # the lane was on trial
        if pause.strikes >= _PAUSES_FOR_FEWER and not _are_enough(streak, is_agent=is_agent):
            streak.at_fault += _suspects(streak)
        elif has_own_error and card.id not in streak.at_fault:
            streak.at_fault.append(card.id)
        if not _suspects(streak):
            runs.delete_pause(board.db, pause.lane)
        is_lanes = card.id not in streak.at_fault
    if not is_lanes:
        streak.charged[run.id] = card.id
    _store(board, run, streak)
    # Another card with another error looks less like an outage, so the next is tried soon.
    until = board.now() if is_new and pause and pause.strikes < _MOST_SHORT_PAUSES else None
    detail = f"Runs fail before any work. {error}"
    return LaneTrouble(kind="failing", detail=detail, until=until) if is_lanes else None


def excuse(board: Board, card: Card, run: Run) -> None:
    """Give back this run, and the tries that the false starts before it have cost."""
    streak = _streak(board, run)
    board.change(card, runs_spent=max(card.runs_spent - 1, 0))
    for run_id, card_id in streak.charged.items():
        if charged := cards.get(board.db, card_id):
            _undo_failure(board, charged, run_id)
    streak.charged = {}
    streak.failed[card.id] = streak.failed.pop(card.id, "")
    _store(board, run, streak)


def note_work(board: Board, run: Run) -> None:
    """End the streak, unless this run began before it, and so says nothing of the lane now."""
    streak = _streak(board, run)
    failed = dict.fromkeys([*streak.at_fault, *streak.failed])
    is_later = run.id > min(streak.charged, default=0)
    if failed and is_later and not runs.get_pause(board.db, str(run.lane)):
        _store(board, run, Streak(at_fault=[each for each in failed if each != run.card_id]))


def _begins_outage(board: Board, card: Card, run: Run, streak: Streak, *, is_agent: bool) -> bool:
    if card.id in streak.at_fault:
        return False
    if _are_enough(streak, is_agent=is_agent):
        return True
    # There may be too few cards to tell, so wait before giving up on one. A command's lone
    # failure is not worth that, unless it would stall other cards.
    is_last_try = card.consecutive_failures + 1 >= run.failure_limit
    is_alone = len(_suspects(streak)) == 1
    return is_last_try and (is_agent or not is_alone or bool(links.child_ids(board.db, card.id)))


def _suspects(streak: Streak) -> list[str]:
    """The cards whose false starts may yet be the lane's fault."""
    return [card_id for card_id in streak.failed if card_id not in streak.at_fault]


def _are_enough(streak: Streak, *, is_agent: bool) -> bool:
    return len(_suspects(streak)) >= (_CARDS_FOR_AGENT if is_agent else _CARDS_FOR_COMMAND)


def _without_names(error: str, card: Card) -> str:
    """Leave out the card's id and title, so that one error reads the same for every card."""
    return re.sub(rf"(?<!\w)({re.escape(card.id)}|{re.escape(card.title)})(?!\w)", "", error)


def _note_failure(streak: Streak, card: Card, error: str) -> bool:
    """Say whether the card fails as it did before, though another has failed otherwise since."""
    since = {said for _, said in dropwhile(lambda it: it[0] != card.id, streak.failed.items())}
    is_repeat = streak.failed.pop(card.id, None) == error
    streak.failed[card.id] = error
    return is_repeat and len(since) > 1


def _streak(board: Board, run: Run) -> Streak:
    return streak_of(run.lane).get(board.db) or Streak()


def _store(board: Board, run: Run, streak: Streak) -> None:
    latest = Streak(
        charged=dict(list(streak.charged.items())[-_CARDS_KEPT:]),
        failed=dict(list(streak.failed.items())[-_CARDS_KEPT:]),
        at_fault=streak.at_fault[-_CARDS_KEPT:],
    )
    streak_of(run.lane).put(board.db, latest)


def _undo_failure(board: Board, card: Card, run_id: int) -> None:
    """A card is taken up again only if that very run stopped it, and nobody has moved it since."""
    board.change(
        card,
        runs_spent=max(card.runs_spent - 1, 0),
        consecutive_failures=max(card.consecutive_failures - 1, 0),
    )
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
