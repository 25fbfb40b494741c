"""Copying logs to the board, for other machines to read. Their files are masked already."""

import hashlib
from pathlib import Path

from kanproof.board.context import Board
from kanproof.cluster import repo_owner
from kanproof.model.limits import KIB, LOG_BYTES, MIB
from kanproof.store import cluster
from kanproof.util.logs import read_log

LIVE_BYTES = 128 * KIB  # at each look; a worker that prints more is caught up with at its end
CHECK_BYTES = 1 * MIB
DEPLOY_PREFIX = "deploy-"
_PIECE_BYTES = 256 * KIB
_SKIPPED = b"\n[... more is shown once the run has ended ...]\n"


def read(board: Board, card_id: str, name: str, tail: int | None = None) -> bytes:
    """From the file where this machine has it."""
    here = read_log(board.places.logs(card_id) / name, tail)
    return here or cluster.read_log(board.db, card_id, name, tail)


def keep(board: Board, card_id: str, path: Path, prefix: str = "") -> None:
    """Copy the finished log of a check or a deploy. Call it inside a transaction."""
    if repo_owner.is_shared(board) and (content := read_log(path)):
        if (cut := len(content) - CHECK_BYTES) > 0:
            half, note = CHECK_BYTES // 2, f"\n[... {cut} bytes cut ...]\n".encode()
            content = content[:half] + note + content[-half:]
        _put(board, card_id, prefix + path.name, content, afresh=True)


class LogCopy:
    """The board's copy of a log that is still being written."""

    def __init__(self, card_id: str, path: Path) -> None:
        self._card_id, self._path = card_id, path
        self._read = self._stored = 0
        self._digest = hashlib.sha256()  # of what is stored
        self._is_in_doubt = False

    def is_behind(self) -> bool:
        return self._path.stat().st_size != self._read

    def follow(self, board: Board) -> None:
        size = self._path.stat().st_size
        start = self._read if 0 < size - self._read <= LIVE_BYTES else max(size - LIVE_BYTES, 0)
        with self._path.open("rb") as file:
            file.seek(start)
            fresh = file.read(size - start)
        afresh = self._stored + len(fresh) + len(_SKIPPED) > LOG_BYTES
        content = _SKIPPED + fresh if afresh or start != self._read else fresh
        self._store(board, content, afresh=afresh)
        self._read = start + len(fresh)

    def finish(self, board: Board) -> None:
        """Make the copy just what the file is."""
        content = read_log(self._path)
        is_sound = hashlib.sha256(content[: self._stored]).digest() == self._digest.digest()
        if self._is_in_doubt or not is_sound:
            self._store(board, content, afresh=True)
        elif len(content) > self._stored:
            self._store(board, content[self._stored :], afresh=False)

    def _store(self, board: Board, content: bytes, *, afresh: bool) -> None:
        # A commit whose answer is lost may still have been made.
        was_in_doubt, self._is_in_doubt = self._is_in_doubt, True
        with board.db.transaction():
            _put(board, self._card_id, self._path.name, content, afresh=afresh)
        if afresh:
            self._stored, self._digest = 0, hashlib.sha256()
        self._is_in_doubt = was_in_doubt and not afresh
        self._stored += len(content)
        self._digest.update(content)


def _put(board: Board, card_id: str, name: str, content: bytes, *, afresh: bool) -> None:
    if afresh:
        cluster.delete_log(board.db, card_id, name)
    for start in range(0, len(content), _PIECE_BYTES):
        piece = content[start : start + _PIECE_BYTES]
        cluster.append_log(board.db, card_id, name, piece, board.now())
