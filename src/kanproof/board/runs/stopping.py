"""When a person ends a card's run, the command returns once the worker is really gone."""

from kanproof.board.context import Board
from kanproof.model.cards import Card
from kanproof.model.lifecycle import Actor
from kanproof.store import runs
from kanproof.util.backoff import tries

_STOP_TIMEOUT_SECONDS = 15


def wait_until_stopped(board: Board, card: Card) -> bool:
    """Wait for the run's processes to exit, or return False. Call it outside a transaction."""
    if board.actor.in_run:
        return False
    if (first := runs.live_of_card(board.db, card.id)) is None:
        return True
    if first.is_open:
        return True  # already the next run, which starts only once the last has stopped
    from kanproof.board.runs import recovery

    is_here = recovery.is_here(board, first)
    # A machine that does not answer is known to have stopped only once its lease has lapsed.
    timeout = _STOP_TIMEOUT_SECONDS + (0 if is_here else first.lease_seconds)
    system = board.acting_as(Actor(board.actor.name, "system"))
    for _ in tries(0.02 if is_here else 0.2, timeout=timeout):
        run = runs.get(board.db, first.id)
        if not run.live or recovery.close_if_lost(system, run):
            return True
        board.wake_run(run.id)
    return False
