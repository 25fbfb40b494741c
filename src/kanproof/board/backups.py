"""Backs up the board, copies it to another database, and restores a backup."""

import os
import shutil
import stat
import tempfile
import time
from pathlib import Path

from msgspec import Struct

from kanproof.board import registry, transitions
from kanproof.board.context import Board
from kanproof.board.machines import folder_path
from kanproof.board.operations import Reply, Request, operation
from kanproof.board.runs import exits
from kanproof.model.errors import InvalidInput, Refused, StorageError
from kanproof.model.lifecycle import PERSON
from kanproof.process import locks, wakeup
from kanproof.store import cards, events, memos, runs, schema
from kanproof.store.database import Database
from kanproof.store.sqlite import SQLite
from kanproof.util.files import atomic_draft
from kanproof.util.paths import BoardPaths, make_private

# These belong to the processes that are using the board, and not to the board.
_RUNTIME_FILES = {"wake", "locks", "runs", "checkouts", "caches", "board.json"}
TAKEN_AT = memos.Memo("backup taken at", int)  # in a backup, so that a copy knows that it is one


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
        target /= f"{board.paths.name}-{board.now()}.db"
    if os.path.lexists(target):
        raise Refused(f"{target} already exists, and a backup overwrites nothing. Name a new file.")
    if not target.parent.is_dir():
        raise InvalidInput(f"There is no folder {target.parent}.")
    began = TAKEN_AT.get(board.db) or board.now()
    try:
        with atomic_draft(target) as draft:
            _write_sqlite_file(board.db, str(draft))
            with SQLite(str(draft)) as copy:
                TAKEN_AT.put(copy, began)
    except OSError as error:
        raise StorageError(f"Cannot write {target}: {error.strerror}.") from None
    return BackedUp(path=str(target), size=target.stat().st_size)


class Copied(Struct, kw_only=True):
    source: str
    target: str
    rows: dict[str, int]  # by table


def copy_board(board: Board, location: str) -> Copied:
    """Copy the board to an empty database. No row is saved unless all rows and files are."""
    source, target = board.paths, registry.locate(board.config, db=location)
    if target.database == source.database:
        raise InvalidInput(f"{target.database} is the board itself. Name an empty one.")
    with schema.connect(target.database, target.password) as db, board.read():
        _refuse_if_busy(board)
        schema.require_empty(db)  # before any file of its own is touched
        _copy_files(source, target)
        with db.transaction():
            rows = schema.copy_rows(board.db, db)
            schema.move_workspaces(db, *(f"{each.workspaces}{os.sep}" for each in (source, target)))
    return Copied(source=source.database, target=target.database, rows=rows)


class Restored(Struct, frozen=True):
    as_of: int  # the time of the backup's last event
    kept: Path | None  # the board that it replaced


def restore_backup(backup: Path, paths: BoardPaths) -> Restored:
    """Replace the board with a backup, which is only read."""
    if not backup.is_file():
        raise InvalidInput(f"{backup} is not a file. Name one that `kanproof backup` made.")
    if str(backup.resolve()) == paths.database:
        raise InvalidInput(f"{backup} is the board in use. Name a backup of it.")
    if wakeup.has_listeners(paths.wake) or any(map(locks.is_held, paths.runs.glob("*/lock"))):
        raise Refused("A dispatcher or its workers are using this board. Stop them first.")
    try:
        with tempfile.TemporaryDirectory(dir=paths.state) as scratch:
            _copy_if_intact(backup, draft := os.path.join(scratch, "backup.db"))
            with schema.connect(draft) as db:
                last = events.after(db, events.last_id(db) - 1, limit=1)
                TAKEN_AT.delete(db)
            return Restored(last[0].created_at if last else 0, _replace(paths, draft))
    except OSError as error:
        raise StorageError(f"Cannot restore to {paths.state}: {error.strerror}.") from None


def finish_restore(board: Board, kept: Path | None, taken_at: int | None = None) -> None:
    """Requeue the backup's open runs at no cost in retries, and update workspace paths."""
    with board.write():
        for run in (*runs.live(board.db), *runs.claimed_by_hand(board.db)):
            if taken_at and run.started_at > taken_at:
                continue
            if run.is_open:
                ending = transitions.RunOutcome(
                    "reclaimed", error="The board was restored from a backup."
                )
                payload = {"manual": False, "reason": ending.error}
                exits.put_back(board, board.card(run.card_id), "reclaimed", payload, ending)
            runs.update(board.db, run, live=False)
        for card in cards.search(board.db, archived=True):
            if card.workspace_path:
                cards.update(board.db, card, workspace_path=str(folder_path(board.paths, card)))
        board.emit("restored", None)
    if kept:  # the logs of a card that is not on the board would look like a deleted row's
        for logs in list(Path(board.paths.state).glob("logs/t_*")):
            if not cards.exists(board.db, logs.name):
                logs.rename(make_private(kept.with_name("logs")) / logs.name)


def _write_sqlite_file(db: Database, path: str) -> None:
    """Write the board to a SQLite file, even if it is on PostgreSQL."""
    if isinstance(db, SQLite):
        db.copy_to(path)
        return
    with schema.connect(path) as file:
        schema.copy_rows(db, file)


def _refuse_if_busy(board: Board) -> None:
    """Refuse while workers or dispatchers run: their next writes would miss the copy."""
    if runs.live(board.db):
        raise Refused("Workers are running on this board. Let them end, or cancel their cards.")
    if wakeup.has_listeners(board.paths.wake):
        raise Refused("A dispatcher is using this board. Stop it first.")
    if board.db.has_listeners():
        raise Refused("A dispatcher on another machine is using this board. Stop it first.")


def _copy_files(source: BoardPaths, target: BoardPaths) -> None:
    database = Path(source.database).name

    def ignored(folder: str, names: list[str]) -> list[str]:
        if folder == source.state:
            return [name for name in names if name in _RUNTIME_FILES or name.startswith(database)]
        return [name for name in names if _is_skipped(Path(folder, name), source, target)]

    try:
        shutil.copytree(source.state, target.state, True, ignored, dirs_exist_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot copy the board's files to {target.state}: {error}") from None


def _is_skipped(path: Path, source: BoardPaths, target: BoardPaths) -> bool:
    """Whether it is a worker's socket or FIFO, or a link that an interrupted copy made."""
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        return Path(target.state, path.relative_to(source.state)).is_symlink()
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def _copy_if_intact(backup: Path, draft: str) -> None:
    """Copy an undamaged backup without opening it as a board, which would migrate it."""
    source = SQLite(str(backup))
    try:
        if source.version() == 0:
            raise InvalidInput(f"{backup} is empty. Name a file that `kanproof backup` made.")
        if problems := source.integrity_problems():
            raise StorageError(f"{backup} is damaged ({problems[0]}). Name another backup.")
        source.copy_to(draft)
    finally:
        source.close(untouched=True)


def _replace(paths: BoardPaths, draft: str) -> Path | None:
    if paths.is_shared:
        with (
            schema.connect(draft) as source,
            schema.connect(paths.database, paths.password) as db,
        ):
            schema.copy_rows(source, db)
        return None
    kept = _set_aside(paths) if os.path.exists(paths.database) else None
    with SQLite(paths.database) as db:
        db.fill_from(draft)
    return kept


def _set_aside(paths: BoardPaths) -> Path:
    """Copy the board in use, or if it is too damaged for that, move its files aside."""
    kept = Path(paths.state, "replaced", str(time.time_ns()), "board.db")
    make_private(kept.parent)
    try:
        with schema.connect(paths.database) as db, atomic_draft(kept) as draft:
            assert isinstance(db, SQLite)
            db.copy_to(str(draft))
    except StorageError as error:
        if not error.details.get("damaged"):
            raise
        for suffix in ("-wal", "-shm", ""):
            if os.path.exists(paths.database + suffix):
                shutil.move(paths.database + suffix, f"{kept}{suffix}")
    return kept
