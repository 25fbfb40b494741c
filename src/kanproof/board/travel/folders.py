"""A scratch workspace, which follows its card to a review, a check or another run."""

import hashlib
import os
import platform
import stat
from functools import partial
from pathlib import Path
from typing import IO

from kanproof.board.context import Board
from kanproof.board.travel import freight, homes
from kanproof.board.travel.labels import Folder
from kanproof.board.travel.work import check_turn
from kanproof.model.cards import Card
from kanproof.model.errors import Refused
from kanproof.model.limits import PARCEL_BYTES, check_size
from kanproof.repo.files import remove_path
from kanproof.store import parcels, runs


def send(board: Board, card: Card) -> None:
    """Unless the folder here is behind the board's, or is as the board has it."""
    folder = board.places.workspaces / card.id
    if not (homes.travels(board) and folder.is_dir()):
        return
    earlier = parcels.of_owner(board.db, "folder", card.id)
    last = freight.from_text(earlier[-1].label, Folder).fingerprint if earlier else ""
    if last and last != _last_shared(folder):
        return
    try:
        entries = _entries(folder)
        fingerprint = hashlib.sha256(ascii(entries).encode()).hexdigest()
        if fingerprint == last or not (entries or earlier or _has_run_before(board, card)):
            return
        size = sum(size for _, size, _ in entries)
        check_size(f"The workspace of {card.id}, which must travel,", size, PARCEL_BYTES)
        fill = partial(_archive, folder, [name for name, _, _ in entries])
        fence = partial(check_turn, board)
        freight.send(board, "folder", card.id, Folder(fingerprint), fill, on_arrival=fence)
    except OSError as error:
        raise Refused(f"The workspace of {card.id} could not be read: {error}") from None
    note_of(folder).write_text(fingerprint)
    freight.discard(board, earlier)


def fetch(board: Board, card: Card) -> Path:
    """The folder of a card that lands no code, on this machine and up to date."""
    folder = path_of(board, card)
    if card.workspace_kind == "dir":
        return _shared(board, folder)
    for parcel in parcels.of_owner(board.db, "folder", card.id)[-1:]:
        fingerprint = freight.from_text(parcel.label, Folder).fingerprint
        if fingerprint != _last_shared(folder) or not folder.is_dir():
            note_of(folder).unlink(missing_ok=True)
            remove_path(folder)
            folder.mkdir(parents=True)
            with freight.opened(board, parcel) as file:
                _extract(file, folder)
            note_of(folder).write_text(fingerprint)
    return folder


def path_of(board: Board, card: Card) -> Path:
    """Where a card's workspace is on this machine. The card may name another machine or home."""
    if card.workspace_kind == "dir":
        return Path(str(card.workspace_path))
    return board.places.workspaces / card.id


def note_of(folder: Path) -> Path:
    """Beside the folder, out of a worker's reach: which parcel it last sent or came from."""
    return folder.with_name(f"{folder.name}.shared")


def _has_run_before(board: Board, card: Card) -> bool:
    """Then even an empty folder is sent, to replace what a lost run has left on its machine."""
    return len(runs.of_card(board.db, card.id, last=2)) > 1


def _last_shared(folder: Path) -> str | None:
    return note_of(folder).read_text() if note_of(folder).exists() else None


def _shared(board: Board, folder: Path) -> Path:
    """An empty folder, made on whichever node the run fell to, would pass for the user's."""
    if board.config.engine == "ray" and not folder.is_dir():
        raise Refused(
            f"There is no folder {folder} on {platform.node()}, and a dir workspace "
            "does not travel. Make it on a disk that every machine mounts, or use a scratch or "
            "worktree workspace."
        )
    return folder


def _entries(folder: Path) -> list[tuple[str, int, int]]:
    """Each file, folder and link, with its size and last change. No link is followed."""
    found = []
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            facts = path.lstat()
            if stat.S_IFMT(facts.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                found.append((str(path.relative_to(folder)), facts.st_size, facts.st_ctime_ns))
    return sorted(found)


def _archive(folder: Path, names: list[str], file: IO[bytes]) -> None:
    import tarfile  # not at the top: every supervisor imports us

    with tarfile.open(fileobj=file, mode="w") as archive:
        for name in names:
            archive.add(folder / name, name, recursive=False)


def _extract(file: IO[bytes], folder: Path) -> None:
    from tarfile import TarError

    from kanproof.system.archives import unpack

    try:
        unpack(file, folder)
    except TarError as error:
        raise Refused(f"What was sent for {folder.name} cannot be unpacked: {error}.") from None
