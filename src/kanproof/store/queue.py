"""The dispatcher's queries. Each is answered from an index, however many cards wait."""

from collections.abc import Collection, Iterable

from kanproof.model.cards import Card, WorkspaceKind
from kanproof.model.runs import CLOCK_SLACK
from kanproof.store import cards
from kanproof.store.database import Database

_QUIET = """
    NOT EXISTS (SELECT 1 FROM runs WHERE runs.card_id = cards.id AND live = 1)
    AND NOT EXISTS (
        SELECT 1 FROM links JOIN runs ON runs.card_id = links.parent_id
        WHERE links.child_id = cards.id AND live = 1 AND purpose = 'work')
"""


def is_quiet(db: Database, card_id: str) -> bool:
    """Whether the processes of its last run, and of its parents' work, are all gone."""
    return bool(db.value(f"SELECT 1 FROM cards WHERE id = ? AND {_QUIET}", (card_id,)))


def next_in_line(
    db: Database,
    queues: Iterable[tuple[str | None, WorkspaceKind]],
    *,
    repo: str | None,
    limit: int,
    apart_from: Collection[str] = (),
    held_back: Collection[str] = (),
) -> list[Card]:
    """The first ready cards of each assignee and workspace kind, best first.

    Code cards that another config governs are left for that config's dispatcher.
    `apart_from` holds the `dir:` workspaces that are in use, and `held_back` cards to leave out.
    """
    places = []
    others = f"AND id NOT IN ({', '.join('?' * len(held_back))})" if held_back else ""
    for assignee, kind in queues:
        busy = apart_from if kind == "dir" else ()
        free = f"AND workspace_path NOT IN ({', '.join('?' * len(busy))})" if busy else ""
        places += db.execute(
            f"""SELECT -priority, seq, id FROM cards
                WHERE status = 'ready' AND {assignee_is(assignee)} AND workspace_kind = ?
                  AND (config_path IS NULL OR repo = ?) {free} {others} AND {_QUIET}
                ORDER BY priority DESC, seq LIMIT ?""",
            (assignee, kind, repo, *busy, *held_back, limit),
        )
    return [card for *_, card_id in sorted(places) if (card := cards.get(db, card_id))]


def awaiting_reviewer(db: Database, lane: str, limit: int) -> list[Card]:
    clause = f"""WHERE status = 'qc_review' AND reviewer = ? AND needs_person = 0 AND {_QUIET}
                 ORDER BY priority DESC, seq LIMIT ?"""
    return cards.table.select(db, clause, (lane, limit))


def ready_assignees(db: Database) -> list[str | None]:
    """Hops from one assignee to the next along the index, where DISTINCT would read it all."""
    sql = "SELECT min(assignee) FROM cards WHERE status = 'ready' AND assignee > ?"
    found: list[str | None] = [None] if ready_ids(db, None, 1) else []
    name = ""
    while name := db.value(sql, (name,)):
        found.append(name)
    return found


def ready_ids(db: Database, assignee: str | None, limit: int) -> list[str]:
    sql = f"SELECT id FROM cards WHERE status = 'ready' AND {assignee_is(assignee)} LIMIT ?"
    return db.column(sql, (assignee, limit))


def has_ready_code(db: Database, assignee: str | None) -> bool:
    sql = f"""SELECT 1 FROM cards WHERE status = 'ready' AND {assignee_is(assignee)}
              AND workspace_kind = 'worktree' LIMIT 1"""
    return bool(db.value(sql, (assignee,)))


def has_unfinished_code(db: Database) -> bool:
    sql = """SELECT 1 FROM cards WHERE status IN ('todo', 'ready', 'running', 'landing')
             AND workspace_kind = 'worktree' LIMIT 1"""
    return bool(db.value(sql))


def due_to_wake(db: Database, now: int) -> list[Card]:
    """A wait for git is a length of time, so a clock set back to before it began ends it."""
    began = "SELECT created_at FROM events WHERE card_id = cards.id AND kind = 'scheduled'"
    sql = f"""WHERE scheduled_at IS NOT NULL AND (scheduled_at <= ?
              OR waits_for = 'git' AND ({began} ORDER BY id DESC LIMIT 1) > ?)
              ORDER BY scheduled_at"""
    return cards.table.select(db, sql, (now, now + CLOCK_SLACK))


def assignee_is(assignee: str | None) -> str:
    """Either way it takes the assignee as its one parameter."""
    return "assignee IS NULL AND CAST(? AS TEXT) IS NULL" if assignee is None else "assignee = ?"


# A card that waits to land has a reason, and its check is not running.
_IN_USE = """
    SELECT workspace_path, id FROM cards
    WHERE status IN ('running', 'landing') AND workspace_kind = 'dir' AND reason IS NULL
    UNION
    SELECT workspace_path, cards.id FROM runs JOIN cards ON cards.id = runs.card_id
    WHERE live = 1 AND purpose = 'work' AND workspace_kind = 'dir'
"""


def folders_in_use(db: Database) -> dict[str, str]:
    """The card that is using each `dir:` workspace. Two at once would undo each other's work."""
    return dict(db.execute(_IN_USE))
