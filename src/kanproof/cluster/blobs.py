"""Carrying a file through the board, a chunk to a transaction. None of it wakes anyone."""

import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, TypeVar

import msgspec
from msgspec import Struct

from kanproof.board.context import Board
from kanproof.git import checkouts
from kanproof.git.checkouts import Saved, Workspace
from kanproof.git.mirrors import Part
from kanproof.model.cards import Card
from kanproof.model.errors import KanproofError, Refused, StorageError
from kanproof.model.limits import MIB, PARCEL_BYTES, check_size
from kanproof.store import cluster, memos
from kanproof.store.cluster import Blob, Kind

CHUNK_BYTES = 2 * MIB

T = TypeVar("T")


class Superseded(KanproofError):
    """A parcel was cleared while it was being read."""


def send(
    board: Board,
    kind: Kind,
    owner: str,
    label: Struct,
    fill: Callable[[IO[bytes]], None],
    *,
    on_arrival: Callable[[], None] = lambda: None,
) -> Blob:
    """`on_arrival` runs in the transaction that makes the parcel whole, and may refuse it."""
    db = board.db
    with _spool(board) as file:
        fill(file)
        check_size(f"What must travel for {owner}", file.seek(0, 2), PARCEL_BYTES)
        file.seek(0)
        parcel = Blob(id=0, kind=kind, owner=owner, label=as_text(label), created_at=board.now())
        with db.transaction():
            cluster.insert(db, parcel)
        try:
            count = 0
            for count, content in enumerate(iter(partial(file.read, CHUNK_BYTES), b""), 1):
                with db.transaction():
                    cluster.add_chunk(db, parcel.id, count - 1, content)
            with db.transaction():
                on_arrival()
                cluster.update(db, parcel, chunks=count)
        except KanproofError:
            with suppress(StorageError):  # then `gc` finds it
                discard(board, [parcel])
            raise
    return parcel


@contextmanager
def opened(board: Board, parcel: Blob) -> Iterator[IO[bytes]]:
    with _spool(board) as file:
        for position in range(parcel.chunks or 0):
            if (content := cluster.chunk(board.db, parcel.id, position)) is None:
                raise Superseded(f"What was sent for {parcel.owner} has just changed. Try again.")
            file.write(content)
        file.flush()
        file.seek(0)
        yield file


def discard(board: Board, unwanted: Iterable[Blob]) -> None:
    for parcel in unwanted:
        with board.db.transaction():
            cluster.delete_blob(board.db, parcel.id)


# These use json, because msgspec refuses file names that are not UTF-8.
def as_text(record: object) -> str:
    return json.dumps(msgspec.to_builtins(record))


def from_text(text: str, kind: type[T]) -> T:
    return msgspec.convert(json.loads(text), kind)


def _spool(board: Board) -> IO[bytes]:
    """On our own disk, as /tmp may be memory. Unbuffered, since git shares its position."""
    return tempfile.TemporaryFile(dir=board.paths.state, buffering=0)


class HistoryBlob(Struct, frozen=True):
    """Commits of the base. Each such parcel builds on those before it."""

    part: str
    tips: list[str]


class WorkBlob(Struct, frozen=True):
    """A card's work so far: all that its commit has and the base it was built on lacks."""

    repo: str
    saved: Saved
    conflicts: list[str]


class FolderBlob(Struct, frozen=True):
    """A scratch workspace, whole."""

    fingerprint: str


class Manifest(Struct, frozen=True):
    parts: list[Part]
    originals: list[str]  # those of the `copy` files that the repository's own machine has


def histories(board: Board, repo: str, part: str) -> list[tuple[Blob, HistoryBlob]]:
    sent = cluster.blobs_of_owner(board.db, "base", repo)
    labelled = ((parcel, from_text(parcel.label, HistoryBlob)) for parcel in sent)
    return [(parcel, label) for parcel, label in labelled if label.part == part]


def work_in(parcel: Blob) -> WorkBlob:
    """Its words reach git in the user's repository, so an edit must not slip an order in."""
    work = from_text(parcel.label, WorkBlob)
    names = (work.saved.commit, work.saved.tree, work.saved.built_on, *work.saved.parents)
    if not (all(re.fullmatch("[0-9a-f]{40,64}", n) for n in names) and parcel.owner.isidentifier()):
        raise Refused(f"Parcel {parcel.id} was edited in the database. Find out who did that.")
    return work


_PUBLISHED = memos.Memo("published", str)  # by repository


def manifest_of(board: Board, repo: str) -> Manifest | None:
    text = _PUBLISHED.of(repo).get(board.db)
    return from_text(text, Manifest) if text else None


def put_manifest(board: Board, repo: str, manifest: Manifest | None) -> None:
    _PUBLISHED.of(repo).put(board.db, as_text(manifest) if manifest else "")


def ahead_of(board: Board, card: Card, workspace: Workspace) -> Blob | None:
    """The card's latest work, if the workspace is behind it."""
    sent = cluster.blobs_of_owner(board.db, "work", card.id)
    ledger = checkouts.load_state(workspace) if sent else None
    known = (ledger.shared, ledger.saved and ledger.saved.commit) if ledger else ()
    return sent[-1] if sent and work_in(sent[-1]).saved.commit not in known else None
