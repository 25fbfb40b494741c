"""The event log. Ids rise in commit order, so a reader's cursor skips nothing."""

from collections.abc import Sequence

import msgspec

from kanproof.model.cards import Event
from kanproof.model.events import EventKind
from kanproof.model.runs import ToolCall
from kanproof.store.database import Database, Table, as_json, where

table = Table("events", Event, json={"payload": dict}, serial=True)
insert = table.append
of_card = table.of_card


def of_kind(db: Database, card_id: str, kind: EventKind) -> list[Event]:
    return table.select(db, "WHERE card_id = ? AND kind = ? ORDER BY id", (card_id, kind))


def after(db: Database, cursor: int, *, card_id: str | None = None, limit: int) -> list[Event]:
    conditions, parameters = where(card_id=card_id)
    clause = f"WHERE {' AND '.join([*conditions, 'id > ?'])} ORDER BY id LIMIT ?"
    return table.select(db, clause, (*parameters, cursor, limit))


def since(db: Database, card_id: str | None, version: int) -> list[Event]:
    """A card's later events, or with None those that concern no card."""
    owner = "card_id = ?" if card_id else "card_id IS NULL AND CAST(? AS TEXT) IS NULL"
    return table.select(db, f"WHERE {owner} AND id > ? ORDER BY id", (card_id, version))


def version_of(db: Database, card_id: str) -> int:
    return db.number("SELECT max(id) FROM events WHERE card_id = ?", (card_id,))


def last_id(db: Database) -> int:
    return db.number("SELECT max(id) FROM events")


def prune(db: Database, card_id: str, before: int) -> int:
    sql = "DELETE FROM events WHERE card_id = ? AND created_at < ? RETURNING 1"
    return len(db.execute(sql, (card_id, before)))


def attach_tool_calls(db: Database, calls: Sequence[ToolCall]) -> None:
    """To the event just logged. Only the calls' names and times are kept, never their text."""
    if calls:
        db.execute("INSERT INTO tool_calls VALUES (?, ?)", (last_id(db), as_json(calls)))


def tool_calls_of(db: Database, card_id: str) -> dict[int, list[ToolCall]]:
    """By event."""
    sql = "SELECT id, calls FROM events JOIN tool_calls ON event_id = id WHERE card_id = ?"
    rows = db.execute(sql, (card_id,))
    return {event_id: msgspec.json.decode(calls, type=list[ToolCall]) for event_id, calls in rows}
