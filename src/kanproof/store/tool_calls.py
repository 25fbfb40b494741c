"""The tools that an agent called in one turn: their names and times, and none of their text."""

from collections.abc import Sequence

import msgspec

from kanproof.model.runs import ToolCall
from kanproof.store import events
from kanproof.store.database import Database
from kanproof.store.tables import as_json


def attach(db: Database, calls: Sequence[ToolCall]) -> None:
    """To the event that this transaction has just logged."""
    if calls:
        db.execute("INSERT INTO tool_calls VALUES (?, ?)", (events.last_id(db), as_json(calls)))


def of_card(db: Database, card_id: str) -> dict[int, list[ToolCall]]:
    """By event."""
    sql = "SELECT id, calls FROM events JOIN tool_calls ON event_id = id WHERE card_id = ?"
    rows = db.execute(sql, (card_id,))
    return {event_id: msgspec.json.decode(calls, type=list[ToolCall]) for event_id, calls in rows}
