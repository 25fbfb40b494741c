"""Logging that a lane's cards cannot start. No change says so, so nobody would be told."""

from kanproof.board.context import Board
from kanproof.board.reasons import Reasons
from kanproof.model.cards import Card
from kanproof.store import cards, memos, queue


def log_new(board: Board) -> None:
    """Once for each lane, on one of its cards, until that lane has none that is stranded."""
    memo = f"stranded:{board.config.path}"  # another config has other lanes
    with board.read():
        if set(_stranded(board)) == set(memos.get(board.db, memo, list[str]) or ()):
            return
    with board.write():
        found, told = _stranded(board), memos.get(board.db, memo, list[str]) or ()
        for lane, (card, reason) in found.items():
            if lane not in told:
                board.emit("stranded", card, reason=reason)
        memos.put(board.db, memo, list(found))


def _stranded(board: Board) -> dict[str, tuple[Card, str]]:
    reasons, found = Reasons(board), {}
    for assignee in queue.ready_assignees(board.db):
        lane = assignee or board.config.default_lane
        # A pause has an event of its own.
        if lane is None or (reasons.capacity.fault(lane) and not reasons.capacity.pause(lane)):
            card = cards.get(board.db, queue.ready_ids(board.db, assignee, 1)[0])
            assert card is not None
            found[lane or ""] = card, str(reasons.fault(card))
    return found
