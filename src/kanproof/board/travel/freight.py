"""Carrying a file through the board, a chunk to a transaction. None of it wakes anyone."""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, TypeVar

import msgspec
from msgspec import Struct

from kanproof.board.context import Board
from kanproof.model.errors import KanproofError, StorageError
from kanproof.model.limits import MIB, PARCEL_BYTES, check_size
from kanproof.store import parcels
from kanproof.store.parcels import Kind, Parcel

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
) -> Parcel:
    """`on_arrival` runs in the transaction that makes the parcel whole, and may refuse it."""
    db = board.db
    with _spool(board) as file:
        fill(file)
        check_size(f"What must travel for {owner}", file.seek(0, 2), PARCEL_BYTES)
        file.seek(0)
        parcel = Parcel(id=0, kind=kind, owner=owner, label=as_text(label), created_at=board.now())
        with db.transaction():
            parcels.insert(db, parcel)
        try:
            count = 0
            for count, content in enumerate(iter(partial(file.read, CHUNK_BYTES), b""), 1):
                with db.transaction():
                    parcels.add_chunk(db, parcel.id, count - 1, content)
            with db.transaction():
                on_arrival()
                parcels.update(db, parcel, chunks=count)
        except KanproofError:
            with suppress(StorageError):  # then `gc` finds it
                discard(board, [parcel])
            raise
    return parcel


@contextmanager
def opened(board: Board, parcel: Parcel) -> Iterator[IO[bytes]]:
    with _spool(board) as file:
        for position in range(parcel.chunks or 0):
            if (content := parcels.chunk(board.db, parcel.id, position)) is None:
                raise Superseded(f"What was sent for {parcel.owner} has just changed. Try again.")
            file.write(content)
        file.flush()
        file.seek(0)
        yield file


def discard(board: Board, unwanted: Iterable[Parcel]) -> None:
    for parcel in unwanted:
        with board.db.transaction():
            parcels.delete(board.db, parcel.id)


# These use json, because msgspec refuses file names that are not UTF-8.
def as_text(record: object) -> str:
    return json.dumps(msgspec.to_builtins(record))


def from_text(text: str, kind: type[T]) -> T:
    return msgspec.convert(json.loads(text), kind)


def _spool(board: Board) -> IO[bytes]:
    """On our own disk, as /tmp may be memory. Unbuffered, since git shares its position."""
    return tempfile.TemporaryFile(dir=board.places.state, buffering=0)
