"""The repositories and bases that a board's rows name."""

import re
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kanproof.model.cards import FINISHED, Card
from kanproof.model.evidence import Landed, Suite
from kanproof.store import cards, evidence, memos
from kanproof.store.database import Database

SUITES = memos.Memo("suites", tuple[Suite, ...])  # by repository and base


def repos(db: Database) -> list[str]:
    """Hops from one to the next along the index, where DISTINCT would read it all."""
    found, repo = [], ""
    while repo := db.value("SELECT min(repo) FROM cards WHERE repo > ?", (repo,)):
        found.append(repo)
    return found


def one_card_per_base(db: Database) -> list[Card]:
    """Of the code cards that have not landed, one for each repository, base and source of it."""
    clause = """WHERE seq IN (SELECT min(seq) FROM cards
                WHERE repo IS NOT NULL AND completed_at IS NULL GROUP BY repo, base, base_source)"""
    return cards.table.select(db, clause)


def sharing_base_with(db: Database, card: Card) -> list[Card]:
    clause = "WHERE repo = ? AND base = ? AND base_source = ? AND completed_at IS NULL ORDER BY seq"
    return cards.table.select(db, clause, (card.repo, card.base, card.base_source))


def has_unfinished_on(db: Database, repo: str, base: str) -> bool:
    sql = """SELECT 1 FROM cards WHERE repo = ? AND base = ?
             AND status NOT IN ('done', 'cancelled', 'archived') LIMIT 1"""
    return bool(db.value(sql, (repo, base)))


def last_landed_commit(db: Database, repo: str) -> str | None:
    sql = """SELECT landed_commit FROM cards WHERE repo = ? AND landed_commit IS NOT NULL
             ORDER BY completed_at DESC LIMIT 1"""
    return db.text(sql, (repo,))


def commits_with_receipts(db: Database, repo: str) -> set[str]:
    return set(db.column("SELECT landed FROM receipts WHERE repo = ?", (repo,)))


def change_job(db: Database, job_id: str, **changes: Any) -> None:
    """Change the card that it makes."""
    from kanproof.store import jobs

    if job := jobs.get(db, job_id):
        jobs.update(
            db, job, template=replace(job.template, **evidence.with_seal(job.template, changes))
        )


def move_receipts(db: Database, old: str, new: str) -> None:
    db.execute("UPDATE receipts SET repo = ? WHERE repo = ?", (new, old))


def rename_memos(db: Database, old: str, new: str) -> None:
    """`old` is whole parts of a name, which colons join, or a folder that starts a part."""
    part = re.compile(f"(?<=:){re.escape(old)}(?=$|[:/])")
    names = set(db.column("SELECT name FROM memos"))
    for name in filter(part.search, names):
        if (renamed := part.sub(lambda _: new, name)) not in names:
            db.execute("UPDATE memos SET name = ? WHERE name = ?", (renamed, name))


def inherit_suites(db: Database, repo: str, source: str, base: str) -> None:
    """Have the replaced tests that judge work on one branch judge it on another too."""
    own, other = (SUITES.of(repo, name).get(db) or () for name in (base, source))
    by_commit = {suite.commit: suite for suite in (*own, *other)}
    SUITES.of(repo, base).put(db, tuple(by_commit.values()))


class SeenRepo(Struct, frozen=True):
    """A repository as it stood when its landed work was last looked for."""

    base: str | None = None  # this and the remote are its config's
    remote: str | None = None
    tips: dict[str, str | None] = {}  # by ref, of all that decided it; empty if a look is due


_SEEN = memos.Memo("seen repositories", dict[str, SeenRepo])


def get_seen(db: Database) -> dict[str, SeenRepo] | None:
    """None on a board where nothing has been looked for yet."""
    return _SEEN.get(db)


def put_seen(db: Database, seen: dict[str, SeenRepo]) -> None:
    _SEEN.put(db, seen)


def forget_seen(db: Database) -> None:
    """Have all landed work looked for afresh."""
    _SEEN.delete(db)


def landed_cards(db: Database) -> list[Card]:
    return cards.table.select(db, "WHERE landed_commit IS NOT NULL ORDER BY verified, hand_in_id")


def landed_since(db: Database, card: Card) -> list[Card]:
    """The cards that landed in its repository after it did, oldest first."""
    sql = """SELECT card_id FROM evidence WHERE kind = 'landed' AND id > (
                 SELECT max(id) FROM evidence WHERE card_id = ? AND kind = 'landed') ORDER BY id"""
    found = (cards.get(db, card_id) for card_id in db.column(sql, (card.id,)))
    return [each for each in found if each and each.landed_commit and each.repo == card.repo]


def landed_undos(db: Database) -> list[Card]:
    return cards.table.select(db, "WHERE undoes IS NOT NULL AND landed_commit IS NOT NULL")


def open_undo(db: Database, card_id: str) -> Card | None:
    found = cards.table.select(db, "WHERE undoes = ?", (card_id,))
    return next((each for each in found if each.status not in FINISHED), None)


def is_undone(db: Database, card: Card) -> bool:
    """Whether its work has left the base because a person asked for that with `undo`."""
    clause = "WHERE undoes = ? AND landed_commit IS NOT NULL AND hand_in_id > ?"
    return bool(
        evidence.reverted(db, card) and cards.table.first(db, clause, (card.id, card.hand_in_id))
    )


def landings_of(db: Database, card_id: str) -> list[Landed]:
    """Oldest first."""
    sql = "SELECT fact FROM evidence WHERE card_id = ? AND kind = 'landed' ORDER BY id"
    return [msgspec.json.decode(fact, type=Landed) for fact in db.column(sql, (card_id,))]


def moves_under_way(db: Database) -> list[str]:
    sql = "SELECT moving_base_to FROM cards WHERE status = 'landing' AND moving_base_to IS NOT NULL"
    return db.column(sql)
