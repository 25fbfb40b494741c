"""Counts and pages of cards. Unfiltered, each costs the same however many cards there are."""

from typing import Any

from msgspec import Struct

from kanproof.model.cards import FINISHED, Card, Status
from kanproof.store import cards
from kanproof.store.database import Database
from kanproof.store.tables import lowered, where

Place = tuple[int, int]  # where a card stands in its order: a rank, and then its `seq`

# SQLite uses a partial index only for a query that repeats its condition.
IS_FINISHED = "status IN ('done', 'cancelled', 'archived')"


class Sieve(Struct, frozen=True, kw_only=True):
    words: tuple[str, ...] = ()  # each must be in the title, id, key or reason
    assignee: str | None = None
    tenant: str | None = None
    verified: bool | None = None  # either way, only cards that reached done


def tallies(db: Database) -> list[tuple[Status, int, int]]:
    """How many cards have each status and each value of `verified`."""
    return db.execute("SELECT status, verified, cards FROM tallies WHERE cards > 0")


def counts(db: Database, sieve: Sieve) -> dict[Status, int]:
    conditions, parameters = _conditions(sieve)
    if not conditions:
        return dict(db.execute("SELECT status, sum(cards) FROM tallies GROUP BY status"))
    sql = f"SELECT status, count(*) FROM cards WHERE {' AND '.join(conditions)} GROUP BY status"
    return dict(db.execute(sql, parameters))


def page(
    db: Database, status: Status | None, sieve: Sieve, *, after: Place | None, limit: int
) -> list[tuple[Place, Card]]:
    """Open cards as they will run, finished ones latest first; with no status, oldest first."""
    conditions, parameters = _conditions(sieve)
    if status is None:
        rank, order, beyond = "0", "seq", "seq > ?2"
    elif status in FINISHED:
        rank, order = "updated_at", "updated_at DESC, seq DESC"
        beyond = "(updated_at, seq) < (?1, ?2)"
        conditions.append(IS_FINISHED)
    else:
        rank, order = "priority", "priority DESC, seq"
        beyond = "priority <= ?1 AND (priority < ?1 OR seq > ?2)"
    if status:
        conditions.append("status = ?")
        parameters.append(status)
    if after:
        conditions.insert(0, beyond)
        parameters[:0] = after
    sql = f"""SELECT {rank}, seq, id FROM cards WHERE {" AND ".join(conditions) or "TRUE"}
              ORDER BY {order} LIMIT {limit:d}"""
    rows = db.execute(sql, parameters)
    return [((rank, seq), card) for rank, seq, each in rows if (card := cards.get(db, each))]


def finished_since(db: Database, status: Status, since: int, limit: int) -> list[Card]:
    clause = f"""WHERE {IS_FINISHED} AND status = ?1 AND updated_at >= ?2
                 AND coalesce(completed_at, updated_at) >= ?2 ORDER BY updated_at DESC LIMIT ?3"""
    return cards.table.select(db, clause, (status, since, limit))


def _conditions(sieve: Sieve) -> tuple[list[str], list[Any]]:
    conditions, parameters = where(
        assignee=sieve.assignee, tenant=sieve.tenant, verified=sieve.verified
    )
    if sieve.verified is not None:
        conditions.append("completed_at IS NOT NULL")
    for word in sieve.words:
        conditions.append("instr(lower(concat_ws(' ', title, id, key, reason)), ?) > 0")
        parameters.append(lowered(word))
    return conditions, parameters
