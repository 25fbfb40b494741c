"""Importing all that a path holds: every board, and every profile's jobs, or else nothing."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct

from kanproof.board import catalog, named_boards
from kanproof.board.context import Board
from kanproof.board.importing import settings, sources
from kanproof.board.importing.boards import BoardImport
from kanproof.board.importing.jobs import import_jobs
from kanproof.board.importing.ledger import Tally
from kanproof.board.importing.notes import Notes
from kanproof.board.importing.rows import Row
from kanproof.board.importing.sources import DEFAULT, SourceBoard
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import TITLE_BYTES
from kanproof.repo.files import remove_path
from kanproof.system.places import Places

_LABELS = ("name", "description", "icon", "color", "default_workdir")
_OWN_DISPATCHER = "A dispatcher works one board, so this needs a `kanproof daemon --board NAME`."


class ImportedBoard(Struct):
    source: str
    board: str
    cards: Tally


class Imported(Struct, kw_only=True):
    ok: bool = True
    boards: list[ImportedBoard]
    jobs: Tally
    warnings: list[str]
    notes: dict[str, list[str]]  # each warning, with all that it is about


def import_hermes(path: Path, target: Places, open_board: Callable[[], Board]) -> Imported:
    """Hermes's default board and the jobs go to `target`, and a named board to its namesake.

    `target` is opened only once it is known not to be Hermes's, as HERMES_KANBAN_DB may make it.
    """
    notes, jobs, done = Notes(), Tally(), []
    found, profiles = sources.board_files(path, notes), sources.profile_folders(path)
    if not found and not profiles:
        raise InvalidInput(f"{path} is not a Hermes home: it has no kanban.db, board or cron job.")
    _check_apart(target, [*found.values()])
    origins = {name: sources.read_board(file, notes) for name, file in found.items()}
    settings.advise(path, notes)
    main, written = open_board(), list[Path]()
    with ExitStack() as undo:
        undo.callback(_remove, written)
        with ExitStack() as pending:
            # The target goes last: a server ends a transaction that is left waiting.
            for name in sorted(origins, key=lambda name: name == DEFAULT):
                board, origin = main, origins[name]
                if name != DEFAULT and (places := catalog.named(name)).database != target.database:
                    _make(places, origin, written, notes)
                    board = pending.enter_context(Board(places, main.config, main.actor))
                    notes.add(f"board {places.name}", _OWN_DISPATCHER)
                elif origin.label:
                    notes.add(origin.path, "Its board.json stays there. See `kanproof boards`.")
                pending.enter_context(board.write())
                cards = BoardImport(board, origin, notes).run(written)
                done.append(ImportedBoard(str(origin.path), board.places.name, cards))
            pending.enter_context(main.write())
            for profile, folder in profiles.items():
                import_jobs(main, profile, folder, jobs, notes)
        undo.pop_all()
    return Imported(boards=done, jobs=jobs, warnings=notes.in_brief(), notes=notes.in_full())


def _check_apart(target: Places, files: list[Path]) -> None:
    if os.path.exists(target.database) and any(file.samefile(target.database) for file in files):
        raise InvalidInput(
            f"{target.database} cannot be imported into itself. Name another board with --db, "
            "or unset HERMES_KANBAN_DB."
        )


def _make(places: Places, origin: SourceBoard, written: list[Path], notes: Notes) -> None:
    if not os.path.isdir(places.state):
        written.append(Path(places.state))
        row = Row("The board", origin.label, notes.about(origin.path))
        label = {name: value for name in _LABELS if (value := row.text(name, TITLE_BYTES))}
        named_boards.create(places, created_at=row.moment("created_at"), **label)


def _remove(written: list[Path]) -> None:
    for path in written:
        remove_path(path)
