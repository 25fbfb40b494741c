"""Runs."""

from kanproof.model.runs import Run, Spending, Usage
from kanproof.store.database import Database
from kanproof.store.tables import HIGHEST, Table

table = Table(
    "runs",
    Run,
    flags=("supervised", "live", "reported"),
    json={"metadata": dict, "usage": Usage},
    serial=True,
)
insert = table.insert
update = table.update


def get(db: Database, run_id: int) -> Run:
    return table.select(db, "WHERE id = ?", (run_id,))[0]


def is_open(db: Database, run_id: int) -> bool:
    return bool(db.value("SELECT 1 FROM runs WHERE id = ? AND ended_at IS NULL", (run_id,)))


def of_card(db: Database, card_id: str, last: int = HIGHEST) -> list[Run]:
    """Oldest first."""
    return table.select(db, "WHERE card_id = ? ORDER BY id DESC LIMIT ?", (card_id, last))[::-1]


def last_hand_off(db: Database, card_id: str) -> Run | None:
    """The latest run that ended by saying what it had done."""
    clause = """WHERE card_id = ? AND purpose = 'work' AND outcome IN ('completed', 'blocked')
                ORDER BY id DESC"""
    return table.first(db, clause, (card_id,))


def live(db: Database) -> list[Run]:
    return table.select(db, "WHERE live = 1 ORDER BY card_id")


def live_of_card(db: Database, card_id: str) -> Run | None:
    return table.first(db, "WHERE card_id = ? AND live = 1", (card_id,))


def claimed_by_hand(db: Database) -> list[Run]:
    return table.select(db, "WHERE ended_at IS NULL AND supervised = 0 ORDER BY card_id")


def live_by_lane(db: Database) -> dict[str, int]:
    return dict(db.execute("SELECT lane, count(*) FROM runs WHERE live = 1 GROUP BY lane"))


def unreported(db: Database) -> list[Run]:
    return table.select(db, "WHERE reported = 0 AND live = 0 AND ended_at IS NOT NULL ORDER BY id")


def spending_by_lane(db: Database, since: int) -> dict[str, Spending]:
    kinds = ("input", "cached", "output")
    tokens = " + ".join(
        f"CAST(json_extract(CAST(usage AS TEXT), '$.{kind}_tokens') AS BIGINT)" for kind in kinds
    )
    sql = f"""SELECT lane, sum(cost_usd), sum(CASE WHEN cost_usd IS NULL THEN 0 ELSE tokens END),
                     count(*) FILTER (WHERE cost_usd IS NULL AND tokens > 0),
                     sum(CASE WHEN cost_usd IS NULL THEN tokens ELSE 0 END)
              FROM (SELECT lane, cost_usd, coalesce({tokens}, 0) AS tokens
                    FROM runs WHERE usage IS NOT NULL AND ended_at > ?) AS spent
              GROUP BY lane"""
    return {lane: Spending(*sums) for lane, *sums in db.execute(sql, (since,))}
