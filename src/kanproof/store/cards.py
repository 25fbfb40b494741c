"""Cards, with their comments and attachments."""

from typing import Any, Literal

from kanproof.model.cards import Attachment, Card, Comment, Status
from kanproof.store import evidence
from kanproof.store.database import Database, Table, where

Order = Literal[
    "priority",
    "priority-desc",
    "created",
    "created-desc",
    "status",
    "assignee",
    "title",
    "updated",
]
_ORDERS: dict[Order, str] = {
    "priority": "priority DESC, seq",
    "priority-desc": "priority, seq",  # low first, as in Hermes
    "created": "seq",
    "created-desc": "seq DESC",
    "status": "status, seq",
    "assignee": "assignee NULLS FIRST, seq",
    "title": "title, seq",
    "updated": "updated_at DESC, seq DESC",
}
_OPEN = "status NOT IN ('done', 'cancelled', 'archived')"
_MOST_CHECKS = 1000

table = Table(
    "cards",
    Card,
    flags=(
        "goal_mode",
        "require_approval",
        "require_proof",
        "require_qc",
        "needs_person",
        "verified",
    ),
    json={"skills": list, "may_edit": list},
)
get = table.get
delete = table.delete

comment_table = Table("comments", Comment, serial=True)
insert_comment = comment_table.insert
comments_of = comment_table.of_card

attachment_table = Table("attachments", Attachment, serial=True)  # records omit the content
get_attachment = attachment_table.get
attachments_of = attachment_table.of_card
delete_attachment = attachment_table.delete


def insert(db: Database, card: Card) -> None:
    card.rules_seal = evidence.seal_for_rules(card)
    table.insert(db, card)


def update(db: Database, card: Card, **changes: Any) -> None:
    table.update(db, card, **evidence.with_seal(card, changes))


def examiner_of(db: Database, card_id: str) -> Card | None:
    return next(iter(table.select(db, "WHERE examines = ?", (card_id,))), None)


def asked_for_tests(db: Database) -> list[Card]:
    return table.select(db, "WHERE first_hand_in_id IS NOT NULL")


def accept_rules(db: Database, card: Card) -> None:
    """Seal the card's rules as they are, whoever wrote them."""
    table.update(db, card, rules_seal=evidence.seal_for_rules(card))


def exists(db: Database, card_id: str) -> bool:
    return bool(db.value("SELECT 1 FROM cards WHERE id = ?", (card_id,)))


def ids_starting(db: Database, prefix: str, limit: int) -> list[str]:
    sql = "SELECT id FROM cards WHERE id >= ? AND id < ? ORDER BY id LIMIT ?"
    return db.column(sql, (prefix, prefix + "~", limit))


def id_by_key(db: Database, key: str) -> str | None:
    return db.text("SELECT id FROM cards WHERE key = ?", (key,))


def by_idempotency_key(db: Database, key: str) -> Card | None:
    return table.first(db, "WHERE idempotency_key = ? AND status <> 'archived'", (key,))


def search(
    db: Database,
    *,
    status: Status | None = None,
    assignee: str | None = None,
    default_lane: str | None = None,
    tenant: str | None = None,
    archived: bool = False,
    order: Order = "priority",
    limit: int | None = None,
    **labels: str | None,
) -> list[Card]:
    conditions, parameters = where(status=status, tenant=tenant, **labels)
    if assignee:
        conditions.append(in_lane(assignee, default_lane))
        parameters.append(assignee)
    if not archived and status is None:
        conditions.append("status <> 'archived'")
    clause = f"WHERE {' AND '.join(conditions) or 'TRUE'} ORDER BY {_ORDERS[order]}"
    if limit is not None:
        clause += f" LIMIT {limit:d}"
    return table.select(db, clause, parameters)


def in_lane(lane: str, default_lane: str | None) -> str:
    """A condition that takes the lane. The default one also has the open cards that name none."""
    unassigned = f" OR assignee IS NULL AND {_OPEN}" if lane == default_lane else ""
    return f"(assignee = ?{unassigned})"


def tally(db: Database) -> list[tuple[Status, str | None, int]]:
    return db.execute("SELECT status, assignee, count(*) FROM cards GROUP BY status, assignee")


def oldest_ready(db: Database) -> Any:
    return db.value("SELECT min(created_at) FROM cards WHERE status = 'ready'")


def count_made_by(db: Database, run_id: int) -> int:
    return db.number("SELECT count(*) FROM cards WHERE created_by_run = ?", (run_id,))


def made_by(db: Database, card_id: str) -> list[Card]:
    """What any of this card's runs created, oldest first."""
    clause = "WHERE created_by_run IN (SELECT id FROM runs WHERE card_id = ?) ORDER BY seq"
    return table.select(db, clause, (card_id,))


def maker_of(db: Database, card_id: str) -> str | None:
    """The card whose run created this one."""
    sql = "SELECT r.card_id FROM cards c JOIN runs r ON r.id = c.created_by_run WHERE c.id = ?"
    return db.text(sql, (card_id,))


def hidden_checks(db: Database) -> list[str]:
    """Of every card that may still run."""
    sql = f"SELECT DISTINCT hidden_check FROM cards WHERE hidden_check IS NOT NULL AND {_OPEN}"
    return db.column(sql)


def own_checks(db: Database, repo: str) -> list[str]:
    """Of cards that may still land in this repository: all, on any but a huge board."""
    sql = "SELECT DISTINCT check_command FROM cards WHERE repo = ? AND check_command IS NOT NULL"
    return db.column(f"{sql} AND {_OPEN} LIMIT {_MOST_CHECKS}", (repo,))


def insert_attachment(db: Database, attachment: Attachment, content: bytes) -> Attachment:
    return attachment_table.insert(db, attachment, content=content)


def attachment_content(db: Database, attachment_id: int) -> bytes:
    return bytes(db.value("SELECT content FROM attachments WHERE id = ?", (attachment_id,)))
