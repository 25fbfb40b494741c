"""Copying a board, whole, to another database: its rows, and the files that it keeps."""

import os
import shutil
import stat
from pathlib import Path

from msgspec import Struct

from kanproof.board import catalog
from kanproof.board.context import Board
from kanproof.model.errors import InvalidInput, Refused, StorageError
from kanproof.store import copying, runs, schema
from kanproof.system import wake
from kanproof.system.places import Places

# These belong to the processes that are using the board, and not to the board.
_FLEETING = {"wake", "locks", "runs", "checkouts", "caches", "board.json"}


class Copied(Struct, kw_only=True):
    source: str
    target: str
    rows: dict[str, int]  # by table


def copy_board(board: Board, location: str) -> Copied:
    """Nothing is saved in the target's database unless all of it is, and the files too."""
    source, target = board.places, catalog.locate(board.config, db=location)
    if target.database == source.database:
        raise InvalidInput(f"{target.database} is the board itself. Name an empty one.")
    with (
        schema.connect(target.database, target.password) as db,
        board.read(),
    ):
        _refuse_if_busy(board)
        copying.require_empty(db)  # before any file of its own is touched
        _copy_files(source, target)
        with db.transaction():
            rows = copying.copy(board.db, db)
            copying.move_workspaces(
                db, *(f"{each.workspaces}{os.sep}" for each in (source, target))
            )
    return Copied(source=source.database, target=target.database, rows=rows)


def _refuse_if_busy(board: Board) -> None:
    """What they did next would reach only the old board."""
    if runs.live(board.db):
        raise Refused("Workers are running on this board. Let them end, or cancel their cards.")
    if wake.is_heard(board.places.wake):
        raise Refused("A dispatcher is using this board. Stop it first.")
    if board.db.is_heard():
        raise Refused("A dispatcher on another machine is using this board. Stop it first.")


def _copy_files(source: Places, target: Places) -> None:
    database = Path(source.database).name

    def left_out(folder: str, names: list[str]) -> list[str]:
        if folder == source.state:
            return [name for name in names if name in _FLEETING or name.startswith(database)]
        return [name for name in names if _is_passed_over(Path(folder, name), source, target)]

    try:
        shutil.copytree(source.state, target.state, True, left_out, dirs_exist_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot copy the board's files to {target.state}: {error}") from None


def _is_passed_over(path: Path, source: Places, target: Places) -> bool:
    """A socket or FIFO that a worker left, or a link that an interrupted copy has already made."""
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        return Path(target.state, path.relative_to(source.state)).is_symlink()
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))
