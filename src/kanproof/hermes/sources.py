"""Reading a Hermes home or board without changing it.

SQLite makes -wal and -shm files beside even a read-only database, and `immutable` skips the rows
that are still in the WAL. So SQLite is only ever given a copy.
"""

import json
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import apsw
import msgspec
from msgspec import Struct

from kanproof.board.notes import check_metadata
from kanproof.config.values import read_text
from kanproof.model.errors import InvalidInput, KanproofError, StorageError
from kanproof.model.limits import NAME_BYTES, NOTE_BYTES, PLAN_BYTES, format_size
from kanproof.model.schedules import parse_iso
from kanproof.model.text import clip, first_few, one_line

Warn = Callable[[str], None]
RawRow = dict[str, Any]  # text is left as bytes, since SQLite does not require it to be UTF-8

DEFAULT = "default"  # the name of Hermes's first board, and of its first profile
_BOARD_FILE = "kanban.db"
_CARD_COLUMNS = {  # for each table, the column that names a row's card
    "task_links": "child_id",
    "task_runs": "task_id",
    "task_events": "task_id",
    "task_comments": "task_id",
    "task_attachments": "task_id",
    "kanban_notify_subs": "task_id",
}
_TABLES = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
_COPY_ATTEMPTS = 50
_WAL_HEADER_BYTES = 32
_SUBJECTS_SHOWN = 5
_LATEST_MOMENT = 2**33  # in the year 2242; a span's nanoseconds must fit in 64 bits


class ImportWarnings:
    """What was not imported as it was. Each warning is given once, with all its subjects."""

    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}

    def add(self, subject: object, sentence: str) -> None:
        self._subjects.setdefault(one_line(sentence), {})[one_line(str(subject), 400)] = None

    def about(self, subject: object) -> Warn:
        return partial(self.add, subject)

    def in_full(self) -> dict[str, list[str]]:
        return {sentence: list(subjects) for sentence, subjects in self._subjects.items()}

    def in_brief(self) -> list[str]:
        return [
            f"{first_few(subjects, _SUBJECTS_SHOWN)}: {sentence}"
            for sentence, subjects in self.in_full().items()
        ]


def as_text(value: object) -> str:
    raw = value if isinstance(value, bytes) else str(value).encode(errors="replace")
    return raw.decode(errors="replace").replace("\0", "\N{REPLACEMENT CHARACTER}")


class SourceRow:
    """A row whose values may be of any type, since Hermes's schema checks nothing.

    Each method returns a value that the board can store, and warns if it had to change it.
    """

    def __init__(self, noun: str, values: Mapping[str, Any], warn: Warn) -> None:
        self._noun, self._unread, self.warn = noun, dict(values), warn

    def text(self, name: str, limit: int = NAME_BYTES) -> str | None:
        if (value := self._unread.pop(name, None)) is None:
            return None
        text = as_text(value)
        if isinstance(value, bytes | str) and value not in (text, text.encode()):
            self._warn_of(name, "held a NUL or bytes that are not UTF-8, which were replaced")
        if (kept := clip(text, limit)) != text:
            self._warn_of(name, f"was cut to the limit of {format_size(limit)}")
        return kept

    def number(self, name: str, least: int = 0, most: int = 2**31 - 1) -> int | None:
        if (value := self._unread.pop(name, None)) is None:
            return None
        try:
            number = int(float(value))
        except (ValueError, OverflowError, TypeError):
            number = least - 1
        if least <= number <= most:
            return number
        self._warn_of(name, f"was left out: it is not a number from {least} to {most}")
        return None

    def id(self, name: str = "id") -> int:
        """0 if there is none."""
        return self.number(name, most=2**62) or 0

    def moment(self, name: str, zone: str = "UTC") -> int | None:
        """Epoch seconds, or an ISO time."""
        if ":" in (written := as_text(self._unread.get(name))):
            try:
                self._unread[name] = parse_iso(written, zone)
            except InvalidInput:
                self._unread[name] = written
        return self.number(name, most=_LATEST_MOMENT)

    def mapping(self, name: str) -> dict[str, Any] | None:
        """A JSON object. Anything else is kept as text, under `raw`."""
        if not (text := self.text(name, NOTE_BYTES)):
            return None
        try:
            decoded: dict[str, Any] | None = msgspec.json.decode(text, type=dict[str, Any] | None)
            check_metadata(decoded)
        except (msgspec.MsgspecError, RecursionError, KanproofError):
            self._warn_of(
                name, "is not a JSON object within the limits, so it is kept as `raw` text"
            )
            return {"raw": text}
        return decoded

    def names(self, name: str) -> list[str]:
        """A list of text, or one in JSON."""
        value = self._unread.pop(name, None) or []
        try:
            listed = msgspec.json.decode(value) if isinstance(value, bytes) else value
            return [clip(as_text(each), NAME_BYTES) for each in msgspec.convert(listed, list[str])]
        except (msgspec.MsgspecError, RecursionError, UnicodeError):
            self._warn_of(name, "was left out: it is not a list of names")
            return []

    def skip(self, *names: str) -> None:
        for name in names:
            self._unread.pop(name, None)

    def rest(self) -> dict[str, str]:
        """The values that have not been read and are not empty."""
        filled = [name for name, value in self._unread.items() if value]
        return {as_text(name): self.text(name, NOTE_BYTES) or "" for name in filled}

    def warn_of_rest(self) -> None:
        for name in self.rest():
            self._warn_of(name, "was left out: Kanproof has no such field")

    def _warn_of(self, name: str, what: str) -> None:
        self.warn(f"{self._noun}'s {name} {what}.")


def read_tables(path: Path) -> dict[str, list[RawRow]]:
    """Every row of every table, as of one moment."""
    with tempfile.TemporaryDirectory() as folder:
        copy = _copy(path.resolve(), Path(folder))
        try:
            with closing(apsw.Connection(str(copy))) as connection:
                names = [str(name) for (name,) in connection.execute(_TABLES)]
                tables = {name: _rows(connection, name) for name in names}
        except apsw.Error as error:
            raise InvalidInput(f"{path} cannot be read as a Hermes board: {error}.") from None
    if "tasks" not in tables:
        raise InvalidInput(f"{path} is not a Hermes board: it has no table of tasks.")
    return tables


def _copy(path: Path, folder: Path) -> Path:
    for attempt in range(_COPY_ATTEMPTS):
        copy, before = folder / f"{attempt}.db", _generation(path)
        shutil.copyfile(path, copy)
        for suffix in ("-wal", "-journal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(f"{path}{suffix}", f"{copy}{suffix}")
        if _generation(path) == before:
            return copy
        copy.unlink()
        time.sleep(0.05)
    raise StorageError(f"{path} kept changing while it was read. Stop Hermes, and try again.")


def _generation(path: Path) -> object:
    """What must not change during a copy.

    While one WAL lasts, whatever a checkpoint writes to the main file is in that WAL too, which is
    copied second. A WAL that starts over gets a new header.
    """
    with suppress(FileNotFoundError), open(f"{path}-wal", "rb") as wal:
        if header := wal.read(_WAL_HEADER_BYTES):
            return header
    stat = path.stat()
    return stat.st_mtime_ns, stat.st_size


def _rows(connection: apsw.Connection, table: str) -> list[RawRow]:
    listed = connection.execute("SELECT name FROM pragma_table_info(?)", (table,))
    names = [str(name) for (name,) in listed.fetchall()]
    values = ", ".join(
        f"iif(typeof({name}) = 'text', CAST({name} AS BLOB), {name})"
        for name in map(_quoted, names)
    )
    rows = connection.execute(f"SELECT {values} FROM {_quoted(table)}")
    return [dict(zip(names, row, strict=True)) for row in rows]


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class SourceCard(Struct):
    """A card's row, and the rows of other tables that belong to it."""

    id: str
    row: RawRow
    tables: dict[str, list[RawRow]]

    @property
    def parents(self) -> list[str]:
        return [as_text(row.get("parent_id")) for row in self.tables["task_links"]]

    @property
    def identity(self) -> str:
        """The same in a copy of the board, and different for another card with the same id."""
        return sha256(repr((self.id, self.row.get("created_at"))).encode()).hexdigest()[:24]


class SourceBoard(Struct):
    path: Path
    folder: Path  # holds its logs and attachments
    label: dict[str, Any]  # its board.json
    cards: list[SourceCard]  # oldest first


def board_files(path: Path, notes: ImportWarnings) -> dict[str, Path]:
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


def read_json(path: Path, notes: ImportWarnings) -> Any:
    try:
        # As Hermes does, take a line break inside a string.
        return json.loads(read_text(path, PLAN_BYTES), strict=False)
    except (InvalidInput, ValueError, RecursionError) as error:
        cause = str(error).removeprefix(str(path)).strip(": .")
        notes.add(path, f"It was not imported ({cause}). Fix it, and import again.")
        return []


def read_board(path: Path, notes: ImportWarnings) -> SourceBoard:
    tables, cards = read_tables(path), dict[str, SourceCard]()
    for row in sorted(tables.pop("tasks"), key=lambda row: _order(row.get("created_at"))):
        card = SourceCard(as_text(row.get("id")), row, {name: [] for name in _CARD_COLUMNS})
        if cards.setdefault(card.id, card) is not card:
            notes.add(card.id, "A second card with this id was left out.")
    for table, rows in tables.items():
        if rows and table not in _CARD_COLUMNS:
            notes.add(path, f"Its table {table} was left out: Kanproof has nothing like it.")
            continue
        for row in sorted(rows, key=lambda row: _order(row.get("id"))):
            card_id = as_text(row.pop(_CARD_COLUMNS[table], None))
            if card_id in cards:
                cards[card_id].tables[table].append(row)
            else:
                why = f"No such card is in Hermes, so its rows in {table} were left out."
                notes.add(card_id, why)
    # A named board's files are beside it. The default board's are spread over two folders.
    beside = path.parent
    is_default = (beside / "kanban").is_dir()
    label_file = beside / (f"kanban/boards/{DEFAULT}" if is_default else "") / "board.json"
    label = read_json(label_file, notes) if label_file.is_file() else None
    folder = beside / "kanban" if is_default else beside
    return SourceBoard(path, folder, label if isinstance(label, dict) else {}, [*cards.values()])


def _order(value: object) -> float:
    return value if isinstance(value, int | float) else 0
