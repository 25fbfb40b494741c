"""Jobs and their firings. A removed job keeps its row, but is found only by the counts."""

from msgspec.structs import replace

from kanproof.model.cards import Card, Job, Schedule
from kanproof.store import evidence
from kanproof.store.database import Database, Table, lowered

table = Table("jobs", Job, json={"schedule": Schedule, "template": Card})
update = table.update

_PRESENT = "WHERE state <> 'removed'"


def insert(db: Database, job: Job) -> None:
    job.template = _sealed(job.template)
    table.insert(db, job)


def accept_rules(db: Database, job: Job) -> None:
    """Seal the rules of the job's cards as they are, whoever wrote them."""
    update(db, job, template=_sealed(job.template))


def _sealed(template: Card) -> Card:
    return replace(template, rules_seal=evidence.seal_for_rules(template))


def get(db: Database, job_id: str) -> Job | None:
    return table.first(db, f"{_PRESENT} AND id = ?", (job_id,))


def by_idempotency_key(db: Database, key: str) -> Job | None:
    return table.first(db, f"{_PRESENT} AND idempotency_key = ?", (key,))


def named(db: Database, name: str) -> list[Job]:
    return table.select(db, f"{_PRESENT} AND lower(name) = ? ORDER BY seq", (lowered(name),))


def names(db: Database) -> list[str]:
    return db.column(f"SELECT name FROM jobs {_PRESENT}")


def every(db: Database) -> list[Job]:
    return table.select(db, f"{_PRESENT} ORDER BY seq")


def next_due(db: Database) -> int | None:
    found: int | None = db.value("SELECT min(next_run_at) FROM jobs WHERE next_run_at IS NOT NULL")
    return found


def due(db: Database, now: int) -> list[Job]:
    return table.select(db, "WHERE next_run_at <= ? ORDER BY next_run_at, seq", (now,))


def count_made_by(db: Database, run_id: int) -> int:
    return db.number("SELECT count(*) FROM jobs WHERE created_by_run = ?", (run_id,))


def count_live_from_runs(db: Database) -> int:
    sql = "SELECT count(*) FROM jobs WHERE created_by_card IS NOT NULL AND state IN (?, ?)"
    return db.number(sql, ("scheduled", "paused"))


def has_fired(db: Database, job_id: str, due_at: int) -> bool:
    return bool(db.value("SELECT 1 FROM firings WHERE job_id = ? AND due_at = ?", (job_id, due_at)))


def add_firing(db: Database, job_id: str, due_at: int, card_id: str) -> None:
    db.execute("INSERT INTO firings VALUES (?, ?, ?)", (job_id, due_at, card_id))
