"""The running totals of metrics, which are saved together with their sink's cursor."""

from collections.abc import Mapping
from typing import TypeVar

from kanproof.board.context import Board
from kanproof.board.outbox import cursors, tallies
from kanproof.store import memos
from kanproof.store.sinks import Sink

T = TypeVar("T")

_MEMO = "metric totals"


def saved_totals(board: Board, kind: type[T]) -> T | None:
    return memos.get(board.db, _MEMO, kind)


def save_totals(
    board: Board, sink: Sink, totals: object, *, passes: Mapping[str, int], event_id: int
) -> None:
    """They take in these passes, and the events up to this one, so neither is counted again."""
    with board.db.transaction():
        memos.put(board.db, _MEMO, totals)
        tallies.tally_passes(board, sent=passes)
        cursors.advance(board, sink, event_id)
