"""Cards that may be waiting for a person, found without reading the ones that are not.

`board.needs` has the last word on each.
"""

from collections.abc import Iterator, Sequence

from kanproof.model.cards import Card
from kanproof.store import cards
from kanproof.store.columns import IS_FINISHED
from kanproof.store.database import Database
from kanproof.store.queue import assignee_is

PARENTS_SEARCHED = 500  # the latest cancelled cards, and as many archived ones

_GIVEN_UP = f"""SELECT id FROM (
    SELECT id, completed_at FROM cards WHERE {IS_FINISHED} AND status = '{{}}'
    ORDER BY updated_at DESC LIMIT {PARENTS_SEARCHED}) AS latest WHERE completed_at IS NULL"""


def searches(
    db: Database,
    *,
    able_reviewers: Sequence[str],
    ready_lanes: Sequence[str | None],
    limit: int,
) -> Iterator[list[Card]]:
    """Up to `limit` cards for each way of being stuck, bar being blocked or in triage."""

    def select(clause: str, *parameters: object) -> list[Card]:
        return cards.table.select(db, f"{clause} LIMIT {limit:d}", parameters)

    able = ", ".join(["''", *"?" * len(able_reviewers)])  # PostgreSQL takes no empty list
    yield select(
        f"""WHERE status = 'qc_review'
            AND (needs_person = 1 OR reviewer IS NULL OR reviewer NOT IN ({able}))""",
        *able_reviewers,
    )
    # Those that only await their forge have a block_kind, and so come last.
    yield select("WHERE status = 'landing' AND reason IS NOT NULL ORDER BY block_kind NULLS FIRST")
    yield select(
        """INDEXED BY cards_landed WHERE landed_commit IS NOT NULL AND verified = 0
           AND status = 'done' ORDER BY hand_in_id DESC"""
    )
    yield select("WHERE status = 'scheduled' AND scheduled_at IS NULL")
    for lane in ready_lanes:
        # Code comes last in the index, and is held by more than the other kinds are.
        clause = f"WHERE status = 'ready' AND {assignee_is(lane)} ORDER BY workspace_kind DESC"
        yield select(clause, lane)
    for status in ("cancelled", "archived"):
        sql = f"""SELECT child.id FROM ({_GIVEN_UP.format(status)}) parent
                  CROSS JOIN links CROSS JOIN cards child
                  WHERE parent_id = parent.id AND child.id = child_id AND child.status = 'todo'
                  LIMIT {limit:d}"""
        yield [card for each in db.column(sql) if (card := cards.get(db, each))]


def being_planned(db: Database) -> int:
    """How many cards in triage have a run at work on them."""
    sql = """SELECT count(*) FROM runs INDEXED BY one_open_run_per_card
             CROSS JOIN cards WHERE cards.id = card_id AND ended_at IS NULL AND status = 'triage'"""
    return int(db.value(sql))
