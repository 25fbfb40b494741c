"""The event that sums up a `run`, for those who are notified."""

from collections.abc import Mapping
from typing import Any

from kanproof.board.context import Board
from kanproof.board.outbox.cursors import served
from kanproof.store import events

DIGEST = "run_finished"


def wants_digest(board: Board) -> bool:
    """Whether anyone listens, and anything has happened since the last."""
    latest = events.after(board.db, events.last_id(board.db) - 1, limit=1)
    is_news = any(event.kind != DIGEST for event in latest)
    return is_news and any(sink.origin != "telemetry" for sink in served(board))


def log_digest(board: Board, facts: Mapping[str, Any]) -> None:
    with board.db.transaction():
        board.emit(DIGEST, None, **facts)
