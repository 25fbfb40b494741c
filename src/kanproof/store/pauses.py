"""Paused lanes. A lapsed pause stays until a run succeeds, so that the next can be longer."""

from kanproof.model.runs import LanePause
from kanproof.store.database import Database
from kanproof.store.tables import Table

table = Table("lane_pauses", LanePause)


def get(db: Database, lane: str) -> LanePause | None:
    return table.first(db, "WHERE lane = ?", (lane,))


def put(db: Database, pause: LanePause) -> None:
    delete(db, pause.lane)
    table.insert(db, pause)


def delete(db: Database, lane: str) -> None:
    db.execute("DELETE FROM lane_pauses WHERE lane = ?", (lane,))
