"""Backing the board up, while others go on using it."""

import os
from pathlib import Path

from kanproof.board.context import Board
from kanproof.board.operations import Reply, Request, operation
from kanproof.model.actors import PERSON
from kanproof.model.errors import InvalidInput, Refused, StorageError
from kanproof.store import copying, schema
from kanproof.store.database import Database
from kanproof.store.sqlite import SQLite
from kanproof.system.files import atomic_draft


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
    try:
        with atomic_draft(target) as draft:
            _copy(board.db, str(draft))
    except OSError as error:
        raise StorageError(f"Cannot write {target}: {error.strerror}.") from None
    return BackedUp(path=str(target), size=target.stat().st_size)


def _copy(db: Database, path: str) -> None:
    """A backup is a SQLite file, wherever the board is."""
    if isinstance(db, SQLite):
        db.copy_to(path)
        return
    with schema.connect(path) as file:
        copying.copy(db, file)
