"""Finding what a Hermes home or board holds, and sorting its rows by card."""

import json
from hashlib import sha256
from pathlib import Path
from typing import Any

from msgspec import Struct

from kanproof.board.importing.notes import Notes
from kanproof.board.importing.rows import as_text
from kanproof.inputs.files import read_text
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import PLAN_BYTES
from kanproof.store.hermes_files import RawRow, read_tables

DEFAULT = "default"  # the name of Hermes's first board, and of its first profile
_BOARD_FILE = "kanban.db"
_OWNERS = {
    "task_links": "child_id",
    "task_runs": "task_id",
    "task_events": "task_id",
    "task_comments": "task_id",
    "task_attachments": "task_id",
    "kanban_notify_subs": "task_id",
}


class SourceCard(Struct):
    """A card's row, and the rows of other tables that hang on it."""

    id: str
    row: RawRow
    tables: dict[str, list[RawRow]]

    @property
    def parents(self) -> list[str]:
        return [as_text(row.get("parent_id")) for row in self.tables["task_links"]]

    @property
    def identity(self) -> str:
        """The same in a copy of the board, and different for a stranger with the same id."""
        return sha256(repr((self.id, self.row.get("created_at"))).encode()).hexdigest()[:24]


class SourceBoard(Struct):
    path: Path
    folder: Path  # holds its logs and attachments
    label: dict[str, Any]  # its board.json
    cards: list[SourceCard]  # oldest first


def board_files(path: Path, notes: Notes) -> dict[str, Path]:
    """By the name of each board. A lone file counts as the default one."""
    if path.is_file():
        return {DEFAULT: path}
    if not path.is_dir():
        raise InvalidInput(f"There is no {path}. Name a Hermes home, or a board's {_BOARD_FILE}.")
    found = {DEFAULT: path / _BOARD_FILE} if (path / _BOARD_FILE).is_file() else {}
    for folder in sorted(path.glob("kanban/boards/[!_]*/")):
        if folder.name != DEFAULT and (folder / _BOARD_FILE).is_file():
            found[folder.name] = folder / _BOARD_FILE
        elif folder.name != DEFAULT:
            notes.add(folder, f"It has no {_BOARD_FILE}, so there is no board to import.")
    for removed in sorted(path.glob(f"kanban/boards/_archived/*/{_BOARD_FILE}")):
        notes.add(removed, "Hermes had removed this board. To import it, name this file.")
    if len(found) > 1 and (path / "kanban" / "current").is_file():
        notes.add(path, "Its choice of current board stays there. See `kanproof boards switch`.")
    return found


def profile_folders(path: Path) -> dict[str, Path]:
    """The profiles that have cron jobs."""
    own = path.name if path.parent.name == "profiles" else DEFAULT
    folders = {own: path} | {folder.name: folder for folder in sorted(path.glob("profiles/*/"))}
    return {name: folder for name, folder in folders.items() if jobs_file(folder).is_file()}


def jobs_file(profile: Path) -> Path:
    return profile / "cron" / "jobs.json"


def read_json(path: Path, notes: Notes) -> Any:
    try:
        # As Hermes does, take a line break inside a string.
        return json.loads(read_text(path, PLAN_BYTES), strict=False)
    except (InvalidInput, ValueError, RecursionError) as fault:
        cause = str(fault).removeprefix(str(path)).strip(": .")
        notes.add(path, f"It was not imported ({cause}). Mend it, and import again.")
        return []


def read_board(path: Path, notes: Notes) -> SourceBoard:
    tables, cards = read_tables(path), dict[str, SourceCard]()
    for row in sorted(tables.pop("tasks"), key=lambda row: _order(row.get("created_at"))):
        card = SourceCard(as_text(row.get("id")), row, {name: [] for name in _OWNERS})
        if cards.setdefault(card.id, card) is not card:
            notes.add(card.id, "A second card with this id was left out.")
    for table, rows in tables.items():
        if rows and table not in _OWNERS:
            notes.add(path, f"Its table {table} was left out: Kanproof has nothing like it.")
            continue
        for row in sorted(rows, key=lambda row: _order(row.get("id"))):
            owner = as_text(row.pop(_OWNERS[table], None))
            if owner in cards:
                cards[owner].tables[table].append(row)
            else:
                notes.add(
                    owner, f"No such card is in Hermes, so its rows in {table} were left out."
                )
    # A named board's files are beside it. The default board's are spread over two folders.
    beside = path.parent
    is_default = (beside / "kanban").is_dir()
    label_file = beside / (f"kanban/boards/{DEFAULT}" if is_default else "") / "board.json"
    label = read_json(label_file, notes) if label_file.is_file() else None
    folder = beside / "kanban" if is_default else beside
    return SourceBoard(path, folder, label if isinstance(label, dict) else {}, [*cards.values()])


def _order(value: object) -> float:
    return value if isinstance(value, int | float) else 0
