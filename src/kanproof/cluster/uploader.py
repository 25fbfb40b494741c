"""Uploading a run's logs as they grow and its unfinished work at its end, then cleaning the node.

Logs need no masking here: they are masked before they reach their files.
"""

import hashlib
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

from kanproof.board.context import Board
from kanproof.board.runs import workspaces
from kanproof.cluster import blobs, repo_owner
from kanproof.git import checkouts
from kanproof.model.cards import Card
from kanproof.model.errors import KanproofError, StorageError
from kanproof.model.limits import KIB, LOG_BYTES, MIB
from kanproof.model.runs import Run
from kanproof.model.text import one_line
from kanproof.process.locks import Lock
from kanproof.store import cards, cluster, runs
from kanproof.util.backoff import retry
from kanproof.util.logs import read_log
from kanproof.util.untrusted_folders import remove_path

_POLL_SECONDS = 2.0
LIVE_BYTES = 128 * KIB  # at each poll; a worker that prints more is caught up with at its end
_CHECK_LOG_BYTES = 1 * MIB
_CHUNK_BYTES = 256 * KIB
_SKIPPED = b"\n[... more is shown once the run has ended ...]\n"
_RETRY_SECONDS = 60
_CLEANING_SECONDS = 600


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
        overwrite = self._stored + len(fresh) + len(_SKIPPED) > LOG_BYTES
        content = _SKIPPED + fresh if overwrite or start != self._read else fresh
        self._store(board, content, overwrite=overwrite)
        self._read = start + len(fresh)

    def finish(self, board: Board) -> None:
        """Make the copy equal to the file."""
        content = read_log(self._path)
        is_prefix = hashlib.sha256(content[: self._stored]).digest() == self._digest.digest()
        if self._is_in_doubt or not is_prefix:
            self._store(board, content, overwrite=True)
        elif len(content) > self._stored:
            self._store(board, content[self._stored :], overwrite=False)

    def _store(self, board: Board, content: bytes, *, overwrite: bool) -> None:
        # A commit whose answer is lost may still have been made.
        was_in_doubt, self._is_in_doubt = self._is_in_doubt, True
        with board.db.transaction():
            _write_log(board, self._card_id, self._path.name, content, overwrite=overwrite)
        if overwrite:
            self._stored, self._digest = 0, hashlib.sha256()
        self._is_in_doubt = was_in_doubt and not overwrite
        self._stored += len(content)
        self._digest.update(content)


class Uploader:
    """Uploads for one run. It borrows the worker's board connection, which is mostly idle."""

    def __init__(self, run: Run, folder: Path, with_board: Callable[..., None]) -> None:
        self._run, self._folder, self._with_board = run, folder, with_board
        self._copies: dict[Path, LogCopy] = {}
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="logs", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        self._thread.join()
        deadline = time.monotonic() + _RETRY_SECONDS
        for step in (self._send_work, self._send_logs, _try_cleaning):
            # Whatever cannot be sent is still on this machine, and the run's end must be recorded.
            with suppress(StorageError):
                left = deadline - time.monotonic()
                retry(partial(self._with_board, step), StorageError, 1, timeout=left)

    def _follow(self) -> None:
        while not self._ending.wait(_POLL_SECONDS):
            with suppress(StorageError, OSError):  # the next poll catches up
                if grown := [copy for copy in self._all_copies() if copy.is_behind()]:
                    self._with_board(partial(_catch_up, copies=grown))

    def _send_work(self, board: Board) -> None:
        try:
            upload_unfinished(board, self._run)
        except StorageError:
            raise
        except (KanproofError, OSError) as error:
            note = f"\n[Its unfinished work stays on {self._run.host}. {one_line(str(error))}]\n"
            log = board.paths.run_log(self._run.card_id, self._run.id)
            with suppress(OSError), log.open("a", encoding="utf-8") as file:
                file.write(note)

    def _send_logs(self, board: Board) -> None:
        for copy in self._all_copies():
            with suppress(OSError):
                copy.finish(board)

    def _all_copies(self) -> list[LogCopy]:
        for path in self._folder.glob(f"run-{self._run.id}[.-]*"):
            self._copies.setdefault(path, LogCopy(self._run.card_id, path))
        return list(self._copies.values())


def upload_unfinished(board: Board, run: Run) -> None:
    """Put a run's unfinished work on the board, so that any machine can go on with it."""
    card = board.card(run.card_id)
    if run.purpose != "work" or card.status == "done":
        return
    if card.workspace_kind == "scratch":
        board.sync.send_folder(card)
    elif card.is_code and runs.get(board.db, run.id).outcome != "completed":
        workspace = workspaces.workspace_of(board, card)
        state = checkouts.load_state(workspace)
        if state and state.ready and not blobs.ahead_of(board, card, workspace):
            workspaces.save(board, card, workspace, state)
            board.sync.send_work(card, workspace)


def send_log(board: Board, card_id: str, path: Path, prefix: str) -> None:
    """Store a finished log, without its middle if it is long. Call it inside a transaction."""
    if content := read_log(path):
        if (cut := len(content) - _CHECK_LOG_BYTES) > 0:
            half, note = _CHECK_LOG_BYTES // 2, f"\n[... {cut} bytes cut ...]\n".encode()
            content = content[:half] + note + content[-half:]
        _write_log(board, card_id, prefix + path.name, content, overwrite=True)


def clean_node(board: Board) -> None:
    """Do what `gc` would, on a machine where nobody runs it."""
    stamp = board.paths.locks / "tidied"
    is_due = not stamp.exists() or abs(time.time() - stamp.stat().st_mtime) > _CLEANING_SECONDS
    if is_due and _is_node(board) and (lock := Lock.try_acquire(board.paths.locks / "tidying")):
        with lock:
            stamp.touch()
            for card_id in _cards_here(board):
                card = cards.get(board.db, card_id)
                is_over = card is None or workspaces.is_over(card)
                if is_over and not runs.live_of_card(board.db, card_id):
                    _remove_card_files(board, card_id, card)


def _is_node(board: Board) -> bool:
    """Say whether this is only a Ray node. Where a repository is, a person may want the files."""
    has_one = any(repo_owner.is_mine(board, owner) for owner in repo_owner.all_of(board).values())
    return board.config.engine == "ray" and not has_one


def _cards_here(board: Board) -> set[str]:
    folders = (board.paths.workspaces, board.paths.logs(""))
    return {path.name.partition(".")[0] for folder in folders for path in folder.glob("t_*")}


def _remove_card_files(board: Board, card_id: str, card: Card | None) -> None:
    paths = board.paths
    if card:
        workspaces.remove(board, card)
    if not (card and (paths.workspaces / card_id).exists()):  # else it holds what cannot be pinned
        for path in (paths.workspaces / card_id, *paths.workspaces.glob(f"{card_id}.*")):
            remove_path(path)
    written = {log.name for log in paths.logs(card_id).glob("*") if log.stat().st_size}
    if card is None or written <= set(cluster.log_names(board.db, card_id)):
        remove_path(paths.logs(card_id))
    remove_path(paths.agent_state(card_id))
    remove_path(paths.attachments(card_id))


def _catch_up(board: Board, copies: list[LogCopy]) -> None:
    try:
        for copy in copies:
            copy.follow(board)
    finally:
        board.db.rest()


def _try_cleaning(board: Board) -> None:
    with suppress(KanproofError, OSError):  # the next run tries again
        clean_node(board)


def _write_log(board: Board, card_id: str, name: str, content: bytes, *, overwrite: bool) -> None:
    if overwrite:
        cluster.delete_log(board.db, card_id, name)
    for start in range(0, len(content), _CHUNK_BYTES):
        chunk = content[start : start + _CHUNK_BYTES]
        cluster.append_log(board.db, card_id, name, chunk, board.now())
