"""Sinks: each reads the event log by a cursor of its own."""

from typing import Literal

from msgspec import Struct

from kanproof.model.cards import HERMES_HISTORY
from kanproof.store.database import Database, Table
from kanproof.util.backoff import backoff

_LONGEST_BACK_OFF = 300


class Sink(Struct, kw_only=True):
    id: str
    origin: Literal["subscription", "config", "telemetry"]
    created_at: int
    last_event_id: int  # all up to here is delivered, or was not wanted
    card_id: str | None = None  # None follows the whole board
    config_path: str | None = None
    url: str | None = None  # a secret. That of a config stays in its file
    topics: list[str] = []  # empty for the defaults
    labels: dict[str, str] = {}  # Hermes's platform, chat_id and so on, to be listed again
    failures: int = 0  # in a row
    failed_at: float | None = None
    error: str | None = None

    def is_backing_off(self, now: float) -> bool:
        seconds = backoff(self.failures, 1, _LONGEST_BACK_OFF)
        # `abs`, so that a clock set back does not keep it waiting until it catches up.
        return self.failed_at is not None and abs(now - self.failed_at) < seconds


table = Table("sinks", Sink, json={"topics": list, "labels": dict})
get = table.get
insert = table.insert
delete = table.delete
update = table.update


def every(db: Database) -> list[Sink]:
    return table.select(db, "ORDER BY created_at, id")


def behind(db: Database) -> list[Sink]:
    """Those with events still to read."""
    clause = """WHERE last_event_id < CASE WHEN card_id IS NULL THEN (SELECT max(id) FROM events)
                ELSE (SELECT max(id) FROM events WHERE events.card_id = sinks.card_id) END"""
    return table.select(db, clause)


def awaiting(db: Database, card_id: str) -> list[str]:
    """The ids of those that have yet to read some of this card's events."""
    sql = """SELECT id FROM sinks WHERE (card_id IS NULL OR card_id = ?)
             AND last_event_id < (SELECT max(id) FROM events WHERE card_id = ?)"""
    return db.column(sql, (card_id, card_id))


def last_event_before(db: Database, moment: float) -> int:
    """Imported events do not count: their times are old, and their ids new."""
    sql = """SELECT id FROM events WHERE created_at + microseconds / 1e6 < ? AND actor <> ?
             ORDER BY id DESC LIMIT 1"""
    return db.number(sql, (moment, HERMES_HISTORY))
