"""What the dispatcher's passes did, kept until the metrics have taken it in."""

from collections import Counter
from collections.abc import Mapping

from kanproof.board.context import Board
from kanproof.store import memos

_PASSES = "uncounted passes"


def uncounted_passes(board: Board) -> Counter[str]:
    """What passes did, by 'METRIC LABEL VALUE'. A pass logs no event, so it is tallied here."""
    return Counter(memos.get(board.db, _PASSES, dict[str, int]))


def tally_passes(
    board: Board, *, add: Mapping[str, int] = {}, sent: Mapping[str, int] = {}
) -> None:
    with board.db.transaction():
        memos.put(board.db, _PASSES, dict(uncounted_passes(board) + Counter(add) - Counter(sent)))
