"""What the dispatcher writes besides claims: waking cards, and noting the runs it has told of."""

from kanproof.board import moves
from kanproof.board.context import Board
from kanproof.model.runs import Run
from kanproof.store import events, queue, runs


def wake_scheduled(board: Board) -> int:
    """Put back in line the cards whose time has come, and say how many."""
    if not queue.due_to_wake(board.db, board.now()):
        return 0
    with board.write():
        due = queue.due_to_wake(board.db, board.now())
        for card in due:
            moves.move(board, card, "wake", moves.queue_status(board, card), "woken")
    return len(due)


def take_ended_runs(board: Board) -> list[Run]:
    """The runs that have ended since any dispatcher last asked."""
    if not runs.unreported(board.db):
        return []
    with board.db.transaction():  # not `write`: this is no news to anyone else
        ended = runs.unreported(board.db)
        for run in ended:
            runs.update(board.db, run, reported=True)
    return ended


def was_last_straw(board: Board, run: Run) -> bool:
    return any(event.run_id == run.id for event in events.of_kind(board.db, run.card_id, "gave_up"))
