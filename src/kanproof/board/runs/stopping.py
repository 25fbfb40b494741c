"""When a person ends a card's run, the command returns once the worker is really gone."""

import time
from pathlib import Path

from kanproof.board.context import Board
from kanproof.model.actors import Actor
from kanproof.model.cards import Card
from kanproof.model.runs import Run
from kanproof.store import runs
from kanproof.system import wake

_PATIENCE_SECONDS = 15


def wait_until_stopped(board: Board, card: Card) -> bool:
    """Call outside a transaction. False if the processes outlast our patience."""
    if board.actor.in_run:
        return False
    deadline = time.monotonic() + _PATIENCE_SECONDS
    if (first := runs.live_of_card(board.db, card.id)) is None:
        return True
    if first.is_open:
        return True  # already the next run, which starts only once the last has stopped
    from kanproof.board.runs import rescue

    system = board.acting_as(Actor(board.actor.name, "system"))
    while (run := runs.get(board.db, first.id)).live:
        if time.monotonic() > deadline:
            return False
        if not rescue.settle_if_lost(system, run):
            wake.nudge(wake_folder(run))
            time.sleep(0.02)
    return True


def wake_folder(run: Run) -> Path:
    """Where a run's supervisor listens."""
    return Path(str(run.directory), "wake")
