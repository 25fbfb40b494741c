"""Backing the board up, while others go on using it."""

import os
from pathlib import Path

from kanproof.board.context import Board
from kanproof.board.operations import Reply, Request, operation
from kanproof.model.actors import PERSON
from kanproof.model.errors import InvalidInput, Refused
from kanproof.store import copying, schema
from kanproof.store.database import Database
from kanproof.store.sqlite import SQLite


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
