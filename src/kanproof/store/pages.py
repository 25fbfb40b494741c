"""The queries behind the web pages. Unfiltered, none gets slower as the board grows."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from msgspec import Struct

from kanproof.model.cards import FINISHED, STATUSES, Card, Status
from kanproof.model.runs import Run
from kanproof.store import cards, evidence, runs
from kanproof.store.database import Database, where
from kanproof.store.queue import assignee_is

Place = tuple[int, int]  # where a card stands in its order: a rank, and then its `seq`

# SQLite uses a partial index only for a query that repeats its condition.
IS_FINISHED = "status IN ('done', 'cancelled', 'archived')"
_UNVERIFIED = """INDEXED BY cards_landed
    WHERE landed_commit IS NOT NULL AND verified = 0 AND status = 'done'"""


class CardFilter(Struct, frozen=True, kw_only=True):
    words: tuple[str, ...] = ()  # each must be in the title, body, id, key or reason
    assignee: str | None = None
    default_lane: str | None = None
    tenant: str | None = None
    verified: bool | None = None  # either way, only cards that reached done


def tallies(db: Database) -> list[tuple[Status, int, int]]:
    """How many cards have each status and each value of `verified`."""
    return db.execute("SELECT status, verified, cards FROM tallies WHERE cards > 0")


def counts(db: Database, filters: CardFilter) -> dict[Status, int]:
    conditions, parameters = _conditions(filters)
    if not conditions:
        return dict(db.execute("SELECT status, sum(cards) FROM tallies GROUP BY status"))
    sql = f"SELECT status, count(*) FROM cards WHERE {' AND '.join(conditions)} GROUP BY status"
    return dict(db.execute(sql, parameters))


def page(
    db: Database, status: Status | None, filters: CardFilter, *, after: Place | None, limit: int
) -> list[tuple[Place, Card]]:
    """Open cards as they will run, finished ones latest first; with no status, oldest first."""
    conditions, parameters = _conditions(filters)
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


def for_report(db: Database, since: int) -> list[tuple[Card, bool]]:
    """Cards that are open, or were finished or verified `since`, each with True.

    With False come earlier unverified landings, and cards whose tests may still be red.
    """
    recent = f"""{IS_FINISHED} AND status IN ('done', 'cancelled') AND updated_at >= ?1
                 AND (coalesce(completed_at, updated_at) >= ?1 OR EXISTS (
                     SELECT 1 FROM events
                     WHERE card_id = cards.id AND kind = 'verified' AND events.created_at >= ?1))"""
    statuses = ", ".join(f"'{status}'" for status in STATUSES if status not in FINISHED)
    clause = f"""WHERE seq IN (SELECT seq FROM cards WHERE status IN ({statuses})
                               UNION ALL SELECT seq FROM cards WHERE {recent}
                               UNION ALL SELECT seq FROM evidence CROSS JOIN cards
                               WHERE kind = 'carried' AND cards.id = card_id AND status = 'done'
                               UNION ALL SELECT seq FROM cards {_UNVERIFIED}) ORDER BY seq"""
    return [
        (card, card.verified or (card.completed_at or since) >= since)
        for card in cards.table.select(db, clause, (since,))
    ]


def _conditions(filters: CardFilter) -> tuple[list[str], list[Any]]:
    conditions, parameters = where(tenant=filters.tenant, verified=filters.verified)
    if filters.assignee:
        conditions.append(cards.in_lane(filters.assignee, filters.default_lane))
        parameters.append(filters.assignee)
    if filters.verified is not None:
        conditions.append("completed_at IS NOT NULL")
    for word in map(str.lower, filters.words):
        text = "lower(concat_ws(' ', title, body, id, key, reason))"
        for letter in dict.fromkeys(word):  # `lower` knows only ASCII, on both databases
            if not letter.isascii() and len(letter.upper()) == 1 and letter.upper() != letter:
                text = f"replace({text}, ?, ?)"
                parameters += [letter.upper(), letter]
        conditions.append(f"instr({text}, ?) > 0")
        parameters.append(word)
    return conditions, parameters


def latest_linked(db: Database, limit: int) -> list[str]:
    sql = """SELECT id FROM cards WHERE status <> 'archived'
             AND (EXISTS (SELECT 1 FROM links WHERE parent_id = id)
                  OR EXISTS (SELECT 1 FROM links WHERE child_id = id))
             ORDER BY seq DESC LIMIT ?"""
    return db.column(sql, (limit,))


def linked_with(db: Database, card_id: str, limit: int) -> list[str]:
    """The card, and those joined to it by any chain of links, nearest first."""
    sql = """WITH RECURSIVE near (id) AS (
                 SELECT id FROM cards WHERE id = ?
                 UNION SELECT CASE near.id WHEN child_id THEN parent_id ELSE child_id END
                       FROM near JOIN links ON child_id = near.id OR parent_id = near.id)
             SELECT id FROM near LIMIT ?"""
    return db.column(sql, (card_id, limit))


def latest_runs(db: Database, limit: int) -> list[Run]:
    return runs.table.select(db, "ORDER BY id DESC LIMIT ?", (limit,))


def list_sizes(db: Database, card_id: str) -> dict[str, int]:
    tables = {"thread": "comments", "events": "events", "runs": "runs"}
    sql = "SELECT count(*) FROM {} WHERE card_id = ?"
    return {name: db.number(sql.format(table), (card_id,)) for name, table in tables.items()}


def title_of(db: Database, card_id: str) -> str:
    return str(db.value("SELECT title FROM cards WHERE id = ?", (card_id,)))


PARENTS_SEARCHED = 500  # the latest cancelled cards, and as many archived ones

_GIVEN_UP = f"""SELECT id FROM (
    SELECT id, completed_at FROM cards WHERE {IS_FINISHED} AND status = '{{}}'
    ORDER BY updated_at DESC LIMIT {PARENTS_SEARCHED}) AS latest WHERE completed_at IS NULL"""


def stuck_cards(
    db: Database, *, able_reviewers: Sequence[str], ready_lanes: Sequence[str | None]
) -> Iterator[Callable[[int], list[Card]]]:
    """A search for each way of being stuck, other than blocked or in triage. Each takes a limit."""

    def select(clause: str, *parameters: object) -> Callable[[int], list[Card]]:
        return lambda limit: cards.table.select(db, f"{clause} LIMIT {limit:d}", parameters)

    able = ", ".join(["''", *"?" * len(able_reviewers)])  # PostgreSQL takes no empty list
    yield select(
        f"""WHERE status = 'qc_review'
            AND (needs_person = 1 OR reviewer IS NULL OR reviewer NOT IN ({able}))""",
        *able_reviewers,
    )
    yield select("WHERE status = 'landing' AND waits_for <> 'forge'")
    reverted = f"{_UNVERIFIED} AND {evidence.is_reverted('cards')}"
    yield select(reverted)
    yield select(f"{_UNVERIFIED} ORDER BY hand_in_id DESC")
    yield select("WHERE status = 'scheduled' AND scheduled_at IS NULL")
    for lane in ready_lanes:
        # Code comes last in the index, and is held by more than the other kinds are.
        clause = f"WHERE status = 'ready' AND {assignee_is(lane)} ORDER BY workspace_kind DESC"
        yield select(clause, lane)
    for lost in (
        *map(_GIVEN_UP.format, ("cancelled", "archived")),
        f"SELECT id FROM cards {reverted}",
    ):
        yield partial(_waiting_below, db, lost)


def _waiting_below(db: Database, parents: str, limit: int) -> list[Card]:
    sql = f"""WITH RECURSIVE below (id) AS (
                  {parents} UNION SELECT child_id FROM below JOIN links ON parent_id = below.id)
              SELECT cards.id FROM below CROSS JOIN cards
              WHERE cards.id = below.id AND status = 'todo' LIMIT {limit:d}"""
    return [card for each in db.column(sql) if (card := cards.get(db, each))]


def being_planned(db: Database) -> int:
    """How many cards in triage have a run at work on them."""
    sql = """SELECT count(*) FROM runs INDEXED BY one_open_run_per_card
             CROSS JOIN cards WHERE cards.id = card_id AND ended_at IS NULL AND status = 'triage'"""
    return db.number(sql)
