"""Runs, and what comes of them: spending, paused lanes and ratings."""

from kanproof.model.cards import Card, Rating
from kanproof.model.runs import LanePause, Run, Spending, Usage
from kanproof.store import cards
from kanproof.store.database import Database, Table

table = Table(
    "runs",
    Run,
    flags=("supervised", "for_tests", "live", "reported"),
    json={"metadata": dict, "usage": Usage},
    serial=True,
)
insert = table.insert
update = table.update
of_card = table.of_card

# A lapsed pause stays until a run succeeds, so that the next can be longer.
pause_table = Table("lane_pauses", LanePause)

rating_table = Table("ratings", Rating)
insert_rating = rating_table.insert


def get(db: Database, run_id: int) -> Run:
    return table.select(db, "WHERE id = ?", (run_id,))[0]


def is_open(db: Database, run_id: int) -> bool:
    return bool(db.value("SELECT 1 FROM runs WHERE id = ? AND ended_at IS NULL", (run_id,)))


def last_hand_off(db: Database, card_id: str) -> Run | None:
    """The latest run that ended by saying what it had done."""
    clause = """WHERE card_id = ? AND purpose = 'work' AND outcome IN ('completed', 'blocked')
                AND for_tests = 0 ORDER BY id DESC"""
    return table.first(db, clause, (card_id,))


def last_work(db: Database, card_id: str) -> Run | None:
    return table.first(db, "WHERE card_id = ? AND purpose = 'work' ORDER BY id DESC", (card_id,))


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


def get_pause(db: Database, lane: str) -> LanePause | None:
    return pause_table.first(db, "WHERE lane = ?", (lane,))


def timed_pauses_after(db: Database, moment: int) -> list[LanePause]:
    return pause_table.select(db, "WHERE until IS NOT NULL AND paused_at > ?", (moment,))


def put_pause(db: Database, pause: LanePause) -> None:
    delete_pause(db, pause.lane)
    pause_table.insert(db, pause)


def delete_pause(db: Database, lane: str) -> None:
    db.execute("DELETE FROM lane_pauses WHERE lane = ?", (lane,))


# A run that ended because of its lane does not count.
_TRIES = """
    SELECT count(*) FROM runs
    WHERE runs.card_id = cards.id AND purpose = 'fidelity' AND live = 0
      AND runs.started_at >= cards.completed_at AND outcome NOT IN ('rate_limited', 'lane_paused')
"""


def rating_of(db: Database, card: Card) -> Rating | None:
    return rating_table.first(db, "WHERE id = ? AND card_id = ?", (card.hand_in_id, card.id))


def rating_tries(db: Database, card_id: str) -> int:
    """How many runs have ended that were to rate the card's latest landing."""
    return db.number(f"SELECT ({_TRIES}) FROM cards WHERE id = ?", (card_id,))


def unrated(db: Database, repo: str, *, since: int, most_tries: int) -> list[Card]:
    """Cards that have landed since then and have no live run, oldest first."""
    clause = f"""INDEXED BY cards_landed_lately
        WHERE landed_commit IS NOT NULL AND completed_at >= ? AND status = 'done' AND repo = ?
          AND NOT EXISTS (SELECT 1 FROM ratings WHERE ratings.id = cards.hand_in_id)
          AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.card_id = cards.id AND live = 1)
          AND ({_TRIES}) < ?
        ORDER BY completed_at"""
    return cards.table.select(db, clause, (since, repo, most_tries))


def rating_lanes(db: Database) -> list[str]:
    """The lane of each live run that rates."""
    return db.column("SELECT lane FROM runs WHERE live = 1 AND purpose = 'fidelity'")
