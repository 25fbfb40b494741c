"""Freeing space, and backing up. Only what the board made is deleted, and never unlanded work."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from kanproof.board.context import Board
from kanproof.board.operations import Reply, Request, operation
from kanproof.board.runs import workspaces
from kanproof.board.travel import clearing
from kanproof.model.actors import PERSON
from kanproof.model.cards import FINISHED, Card
from kanproof.model.errors import InvalidInput, Refused
from kanproof.repo.files import remove_path
from kanproof.store import cards, copying, events, runs, schema, sinks
from kanproof.store.database import Database
from kanproof.store.sqlite import SQLite

Days = Annotated[int, Meta(ge=0, le=36_500)]
_DAY = 86400


class Collect(Request, kw_only=True):
    event_retention_days: Days = 30
    log_retention_days: Days = 30


class Collected(Reply, kw_only=True):
    workspaces: int = 0
    events: int = 0
    logs: int = 0
    warnings: list[str] = []


@operation("gc", PERSON)
def gc(board: Board, request: Collect) -> Collected:
    """Drop finished cards' old events and logs, and workspaces that are landed or archived."""
    removed, now = Collected(), board.clock()
    undelivered: set[str] = set()
    finished = [card.id for status in FINISHED for card in cards.search(board.db, status=status)]
    for card_id in finished:
        with board.write():
            card = cards.get(board.db, card_id)
            if card is None or card.status not in FINISHED or runs.live_of_card(board.db, card_id):
                continue
            before = int(now) + 1 - request.event_retention_days * _DAY
            if behind := sinks.awaiting(board.db, card_id):
                undelivered.update(behind)
            else:
                removed.events += events.prune(board.db, card_id, before)
        for log in board.places.logs(card_id).glob("*.log"):
            with suppress(FileNotFoundError):  # another `gc` came first
                if log.stat().st_mtime < now - request.log_retention_days * _DAY:
                    log.unlink()
                    removed.logs += 1
        if card.status == "archived" or card.landed_commit:
            removed.workspaces += workspaces.remove(board, card)
    removed.logs += clearing.sweep(board, logs_before=now - request.log_retention_days * _DAY)
    removed.warnings = [
        f"Old events are kept until {sink} has been sent them. `kanproof dispatch` sends them; "
        f"`kanproof notify-unsubscribe {sink}` gives them up."
        for sink in sorted(undelivered)
    ]
    return removed


def remove_files(board: Board, card: Card) -> None:
    workspaces.remove(board, card)
    clearing.release(board, card.id, None)
    remove_path(board.places.logs(card.id))
    remove_path(board.places.attachments(card.id))


class Backup(Request, kw_only=True):
    path: str


class BackedUp(Reply, kw_only=True):
    path: str
    size: int


@operation("backup", PERSON)
def backup(board: Board, request: Backup) -> BackedUp:
    """Copy the board, attachments included, to a new file that `--db` can open."""
    target = Path(request.path).expanduser().absolute()
    if target.is_dir():
        target /= f"{board.places.name}-{board.now()}.db"
    if os.path.lexists(target):
        raise Refused(f"{target} already exists, and a backup overwrites nothing. Name a new file.")
    if not target.parent.is_dir():
        raise InvalidInput(f"There is no folder {target.parent}.")
    # Under another name until it is whole, so that a full disk leaves no half of a backup.
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        _copy(board.db, str(draft))
        draft.chmod(0o600)
        draft.rename(target)
    finally:
        draft.unlink(missing_ok=True)
    return BackedUp(path=str(target), size=target.stat().st_size)


def _copy(db: Database, path: str) -> None:
    """A backup is a SQLite file, wherever the board is."""
    if isinstance(db, SQLite):
        db.copy_to(path)
        return
    with schema.connect(path) as file:
        copying.copy(db, file)
