"""Files stored on the board for other machines, and the labels that say what each holds.

A file is written one chunk to a transaction, and none of these writes wakes a dispatcher.
"""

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
from kanproof.model.limits import BLOB_BYTES, MIB, check_size
from kanproof.store import cluster, memos
from kanproof.store.cluster import Blob, Kind

CHUNK_BYTES = 2 * MIB
_PUBLISHED = memos.Memo("published", str)  # the manifest of each repository

T = TypeVar("T")


class Superseded(KanproofError):
    """A blob was deleted while it was being read."""


class HistoryBlob(Struct, frozen=True):
    """Commits of the base. Each such blob builds on those before it."""

    part: str
    tips: list[str]


class WorkBlob(Struct, frozen=True):
    """A card's work so far: all that its commit has and the base it was built on lacks."""

    repo: str
    saved: Saved
    conflicts: list[str]
    tip: str | None = None  # if it was built on carried tests: the commit that is under those

    @property
    def on_base(self) -> str:
        return self.tip or self.saved.built_on


class FolderBlob(Struct, frozen=True):
    """A scratch workspace, whole."""

    fingerprint: str


class Manifest(Struct, frozen=True):
    """What a mirror of a repository must hold."""

    parts: list[Part]
    originals: list[str]  # those of the `copy` files that the repository's own machine has


def send(
    board: Board,
    kind: Kind,
    owner: str,
    label: Struct,
    fill: Callable[[IO[bytes]], None],
    *,
    guard: Callable[[], None] = lambda: None,
) -> Blob:
    """Store what `fill` writes as a blob.

    `guard` runs in the transaction that completes the blob, and may raise to refuse it.
    """
    db = board.db
    with _spool(board) as file:
        fill(file)
        check_size(f"What must be sent for {owner}", file.seek(0, 2), BLOB_BYTES)
        file.seek(0)
        blob = Blob(id=0, kind=kind, owner=owner, label=_as_text(label), created_at=board.now())
        with db.transaction():
            cluster.insert(db, blob)
        try:
            count = 0
            for count, content in enumerate(iter(partial(file.read, CHUNK_BYTES), b""), 1):
                with db.transaction():
                    cluster.add_chunk(db, blob.id, count - 1, content)
            with db.transaction():
                guard()
                cluster.update(db, blob, chunks=count)
        except KanproofError:
            with suppress(StorageError):  # then `gc` finds it
                discard(board, [blob])
            raise
    return blob


@contextmanager
def opened(board: Board, blob: Blob) -> Iterator[IO[bytes]]:
    """Read a blob into a temporary file."""
    with _spool(board) as file:
        for position in range(blob.chunks or 0):
            if (content := cluster.chunk(board.db, blob.id, position)) is None:
                raise Superseded(f"What was sent for {blob.owner} has just changed. Try again.")
            file.write(content)
        file.flush()
        file.seek(0)
        yield file


def discard(board: Board, unwanted: Iterable[Blob]) -> None:
    for blob in unwanted:
        with board.db.transaction():
            cluster.delete_blob(board.db, blob.id)


def histories(board: Board, repo: str, part: str) -> list[tuple[Blob, HistoryBlob]]:
    """Return the blobs published for one part of a repository, oldest first."""
    sent = cluster.blobs_of_owner(board.db, "base", repo)
    labelled = ((blob, from_text(blob.label, HistoryBlob)) for blob in sent)
    return [(blob, label) for blob, label in labelled if label.part == part]


def work_in(blob: Blob) -> WorkBlob:
    """Read a work label. Its values become git arguments, so anything but ids is refused."""
    work = from_text(blob.label, WorkBlob)
    names = (work.saved.commit, work.saved.tree, work.saved.built_on, *work.saved.parents)
    if not (all(re.fullmatch("[0-9a-f]{40,64}", n) for n in names) and blob.owner.isidentifier()):
        raise Refused(f"Blob {blob.id} was edited in the database. Find out who did that.")
    return work


def manifest_of(board: Board, repo: str) -> Manifest | None:
    text = _PUBLISHED.of(repo).get(board.db)
    return from_text(text, Manifest) if text else None


def put_manifest(board: Board, repo: str, manifest: Manifest | None) -> None:
    _PUBLISHED.of(repo).put(board.db, _as_text(manifest) if manifest else "")


def ahead_of(board: Board, card: Card, workspace: Workspace) -> Blob | None:
    """Return the card's latest work if the workspace is behind it."""
    sent = cluster.blobs_of_owner(board.db, "work", card.id)
    state = checkouts.load_state(workspace) if sent else None
    known = (state.shared, state.saved and state.saved.commit) if state else ()
    return sent[-1] if sent and work_in(sent[-1]).saved.commit not in known else None


def from_text(text: str, kind: type[T]) -> T:
    return msgspec.convert(json.loads(text), kind)


# Labels use json, because msgspec refuses file names that are not UTF-8.
def _as_text(record: object) -> str:
    return json.dumps(msgspec.to_builtins(record))


def _spool(board: Board) -> IO[bytes]:
    """Open a temporary file outside /tmp, which may be memory, and unbuffered, as git shares it."""
    return tempfile.TemporaryFile(dir=board.paths.state, buffering=0)
