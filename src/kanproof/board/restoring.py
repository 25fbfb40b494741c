"""Putting a backup in place of the board in use, which may be damaged or gone."""

import os
import shutil
import tempfile
import time
from pathlib import Path

from msgspec import Struct

from kanproof.board import moves
from kanproof.board.context import Board
from kanproof.board.runs import exits
from kanproof.board.travel import folders
from kanproof.model.errors import InvalidInput, Refused, StorageError
from kanproof.store import cards, copying, events, runs, schema
from kanproof.store.sqlite import SQLite
from kanproof.system import locks, wake
from kanproof.system.files import atomic_draft
from kanproof.system.places import Places, make_private


class Restored(Struct, frozen=True):
    as_of: int  # the time of the backup's last event
    kept: Path | None  # the board that it replaced


def put_in_place(backup: Path, places: Places) -> Restored:
    """The backup is only read."""
    if not backup.is_file():
        raise InvalidInput(f"{backup} is not a file. Name one that `kanproof backup` made.")
    if str(backup.resolve()) == places.database:
        raise InvalidInput(f"{backup} is the board in use. Name a backup of it.")
    if wake.is_heard(places.wake) or any(map(locks.is_held, places.runs.glob("*/lock"))):
        raise Refused("A dispatcher or its workers are using this board. Stop them first.")
    try:
        with tempfile.TemporaryDirectory(dir=places.state) as scratch:
            _copy_if_whole(backup, draft := os.path.join(scratch, "backup.db"))
            with schema.connect(draft) as db:
                last = events.after(db, events.last_id(db) - 1, limit=1)
            return Restored(last[0].created_at if last else 0, _replace(places, draft))
    except OSError as error:
        raise StorageError(f"Cannot restore to {places.state}: {error.strerror}.") from None


def settle_in(board: Board, kept: Path | None) -> None:
    """The runs that the backup caught are over, by no fault of theirs, and its home may be too."""
    with board.write():
        for run in (*runs.live(board.db), *runs.claimed_by_hand(board.db)):
            if run.is_open:
                ending = moves.Ending("reclaimed", error="The board was restored from a backup.")
                facts = {"manual": False, "reason": ending.error}
                exits.put_back(board, board.card(run.card_id), "reclaimed", facts, ending)
            runs.update(board.db, run, live=False)
        for card in cards.search(board.db, archived=True):
            if card.workspace_path:
                cards.update(board.db, card, workspace_path=str(folders.path_of(board, card)))
        board.emit("restored", None)
    if kept:  # the logs of a card that is not on the board would look like a deleted row's
        for logs in list(Path(board.places.state).glob("logs/t_*")):
            if not cards.exists(board.db, logs.name):
                logs.rename(make_private(kept.with_name("logs")) / logs.name)


def _copy_if_whole(backup: Path, draft: str) -> None:
    """Opening it as a board would migrate it, so that is left to the copy."""
    source = SQLite(str(backup))
    try:
        if source.version() == 0:
            raise InvalidInput(f"{backup} is empty. Name a file that `kanproof backup` made.")
        if problems := source.integrity_problems():
            raise StorageError(f"{backup} is damaged ({problems[0]}). Name another backup.")
        source.copy_to(draft)
    finally:
        source.close(untouched=True)


def _replace(places: Places, draft: str) -> Path | None:
    if places.is_shared:
        with (
            schema.connect(draft) as source,
            schema.connect(places.database, places.password) as db,
        ):
            copying.copy(source, db)
        return None
    kept = _keep(places) if os.path.exists(places.database) else None
    with SQLite(places.database) as db:
        db.fill_from(draft)
    return kept


def _keep(places: Places) -> Path:
    """Copy the board in use, or if it is too damaged for that, move its files aside."""
    kept = Path(places.state, "replaced", str(time.time_ns()), "board.db")
    make_private(kept.parent)
    try:
        with schema.connect(places.database) as db, atomic_draft(kept) as draft:
            assert isinstance(db, SQLite)
            db.copy_to(str(draft))
    except StorageError as error:
        if not error.details.get("damaged"):
            raise
        for suffix in ("-wal", "-shm", ""):
            if os.path.exists(places.database + suffix):
                shutil.move(places.database + suffix, f"{kept}{suffix}")
    return kept
