"""Two ways to work through the demo's plan, each of which gives up at a deadline."""

import subprocess
import time
from collections.abc import Callable
from contextlib import suppress

from kanproof.board import operations
from kanproof.board.context import Board
from kanproof.board.outbox import cursors
from kanproof.demo.stage import Stage
from kanproof.dispatch import night
from kanproof.model.actors import DISPATCHER
from kanproof.model.errors import KanproofError, Refused
from kanproof.store import cards

_SENDING_SECONDS = 20


class _Overdue(Exception):
    pass


def drive(
    stage: Stage,
    board: Board,
    *,
    tick_seconds: float | None,
    max_wait: float,
    warn: Callable[[str], None],
    progress: Callable[[], None],
) -> None:
    """As `run` does, or, given `tick_seconds`, by one-shot passes as cron would."""
    deadline = time.monotonic() + max_wait

    def look() -> None:
        progress()
        if time.monotonic() > deadline:
            raise _Overdue

    try:
        if tick_seconds is None:
            dispatcher = board.acting_as(DISPATCHER)
            night.work_through(dispatcher, wait_for_lanes=False, warn=warn, progress=look)
        else:
            while _pass(stage, board):
                look()
                time.sleep(max(min(tick_seconds, deadline - time.monotonic()), 0))
            progress()
    except _Overdue:
        warn(f"The cards were not all finished within {max_wait:g}s (--max-wait).")
    else:
        _await_delivery(board)


def stop_workers(board: Board) -> None:
    """Workers outlive a dispatcher, and must not outlive the demo."""
    for card in cards.search(board.db, status="running"):
        with suppress(Refused):  # it has just ended
            operations.call(board, "reclaim", {"task_id": card.id, "reason": "The demo ended."})


def _pass(stage: Stage, board: Board) -> bool:
    """Whether there is more to do. The last pass is one that began with nothing under way."""
    was_busy = night.can_move(board)
    done = subprocess.run([stage.launcher, "dispatch"], capture_output=True, text=True)
    if done.returncode:
        raise KanproofError(f"A pass of the dispatcher failed. {done.stderr}")
    return was_busy or night.can_move(board)


def _await_delivery(board: Board) -> None:
    """On a slow machine, the courier can need longer than a dispatcher waits for it."""
    deadline = time.monotonic() + _SENDING_SECONDS
    while any(not sink.failures for sink in cursors.owed(board)) and time.monotonic() < deadline:
        time.sleep(0.05)
