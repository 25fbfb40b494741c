"""Pausing and resuming a lane, by a person's command or when its agent cannot work."""

from msgspec.structs import replace

from kanproof.board.card_options import lane_name, unknown_lane
from kanproof.board.context import Board
from kanproof.board.operations import Reply, Request, operation
from kanproof.board.runs.lanes import Capacity, describe_pause
from kanproof.model.errors import NotFound
from kanproof.model.lifecycle import PERSON
from kanproof.model.runs import CLOCK_SLACK, OUTAGES, LanePause, LaneTrouble, Run
from kanproof.model.text import one_line
from kanproof.store import runs
from kanproof.util.backoff import backoff

# Where an agent does not say when its limit resets, each pause is twice the last.
_FIRST_PAUSE = 5 * 60
_LONGEST_GUESS = 3600
_FIRST_OUTAGE, _LONGEST_OUTAGE = 60, 1800
_MOST_OUTAGES = 16  # in a row, or about six hours. Then a person must look, so that a night ends
_MOST_LIMITS = 24
_SHORTEST_PAUSE = 30
_LONGEST_PAUSE = 24 * 3600
_TIMED = ("usage_limit", *OUTAGES)


class LaneRequest(Request, kw_only=True):
    lane: str


@operation("pause_lane", PERSON)
def pause_lane(board: Board, request: LaneRequest) -> Reply:
    """Start no more runs in a lane until it is resumed. Those under way go on."""
    why = f"{board.actor.name} paused it."
    pause = LanePause(
        lane=_existing_lane(board, request.lane),
        kind="manual",
        reason=why,
        paused_at=board.now(),
        until=None,
    )
    with board.write():
        _store_pause(board, pause, None)
    return Reply()


@operation("resume_lane", PERSON)
def resume_lane(board: Board, request: LaneRequest) -> Reply:
    """Lift a lane's pause."""
    name = _existing_lane(board, request.lane)
    with board.write():
        if runs.get_pause(board.db, name):
            runs.delete_pause(board.db, name)
            board.emit("lane_resumed", None, lane=name)
    return Reply()


def pause_for(board: Board, lane: str, run: Run, trouble: LaneTrouble) -> None:
    """Pause the lane, once, however many runs meet the same trouble."""
    with board.write():
        current = Capacity(board).pause(lane)
        if not current or (current.until is not None and trouble.kind not in _TIMED):
            _store_pause(board, _next_pause(board, lane, trouble), run)


def reset_backoff(board: Board, run: Run) -> None:
    """Forget the lane's last pause if this run, which did some work, began after it."""
    pause = runs.get_pause(board.db, run.lane or "")
    if pause and pause.until is not None and pause.until <= run.started_at:
        runs.delete_pause(board.db, pause.lane)


def follow_clock(board: Board) -> None:
    """End each timed pause that a clock set back to before its start would prolong."""
    if runs.timed_pauses_after(board.db, board.now() + CLOCK_SLACK):
        with board.write():
            now = board.now()
            for pause in runs.timed_pauses_after(board.db, now + CLOCK_SLACK):
                runs.put_pause(board.db, replace(pause, paused_at=now, until=now))


def _next_pause(board: Board, lane: str, trouble: LaneTrouble) -> LanePause:
    last, now = runs.get_pause(board.db, lane), board.now()
    strikes = last.strikes + 1 if last else 1
    if trouble.kind in OUTAGES:
        guess, most = backoff(strikes - 1, _FIRST_OUTAGE, _LONGEST_OUTAGE), _MOST_OUTAGES
    else:
        guess, most = backoff(strikes - 1, _FIRST_PAUSE, _LONGEST_GUESS), _MOST_LIMITS
    timed = trouble.kind in _TIMED and strikes <= most
    wait = guess if trouble.until is None else trouble.until - now
    return LanePause(
        lane=lane,
        kind=trouble.kind,
        reason=one_line(trouble.detail, 400),
        paused_at=now,
        until=now + min(max(wait, _SHORTEST_PAUSE), _LONGEST_PAUSE) if timed else None,
        strikes=strikes,
    )


def _store_pause(board: Board, pause: LanePause, run: Run | None) -> None:
    runs.put_pause(board.db, pause)
    board.emit(
        "lane_paused",
        board.card(run.card_id) if run else None,
        run=run,
        lane=pause.lane,
        cause=pause.kind,
        until=pause.until,
        strikes=pause.strikes,
        reason=describe_pause(pause),
    )


def _existing_lane(board: Board, typed: str) -> str:
    name = lane_name(typed) or ""
    if name not in board.config.lanes:
        raise NotFound(unknown_lane(board.config, name))
    return name
