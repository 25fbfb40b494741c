"""What a run leaves on the board for other machines: its logs as they grow, and then its work.

Freeing a node's disk of cards that are over. The board has their logs and any unlanded work.
"""

import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

from kanproof.board.context import Board
from kanproof.board.runs import workspaces
from kanproof.cluster import logs, repo_owner, work_sync
from kanproof.model.cards import Card
from kanproof.model.errors import KanproofError, StorageError
from kanproof.model.runs import Run
from kanproof.model.text import one_line
from kanproof.process.locks import Lock
from kanproof.store import cards, cluster, runs
from kanproof.supervisor.server import RunServer
from kanproof.util.backoff import retry
from kanproof.util.untrusted_folders import remove_path

INTERVAL_SECONDS = 600


def clean_node(board: Board) -> None:
    """Do what `gc` would, on a machine where nobody runs it."""
    stamp = board.places.locks / "tidied"
    is_due = not stamp.exists() or abs(time.time() - stamp.stat().st_mtime) > INTERVAL_SECONDS
    if is_due and _is_node(board) and (lock := Lock.try_acquire(board.places.locks / "tidying")):
        with lock:
            stamp.touch()
            for card_id in _cards_here(board):
                card = cards.get(board.db, card_id)
                if work_sync.is_over(card) and not runs.live_of_card(board.db, card_id):
                    _clear(board, card_id, card)


def _is_node(board: Board) -> bool:
    """A person may still want to look at the files on a machine that has a repository."""
    has_one = any(repo_owner.is_mine(board, home) for home in repo_owner.all_of(board).values())
    return board.config.engine == "ray" and not has_one


def _cards_here(board: Board) -> set[str]:
    folders = (board.places.workspaces, board.places.logs(""))
    return {path.name.partition(".")[0] for folder in folders for path in folder.glob("t_*")}


def _clear(board: Board, card_id: str, card: Card | None) -> None:
    places = board.places
    if card:
        workspaces.remove(board, card)
    if not (card and (places.workspaces / card_id).exists()):  # else it holds what cannot be pinned
        for path in (places.workspaces / card_id, *places.workspaces.glob(f"{card_id}.*")):
            remove_path(path)
    written = {log.name for log in places.logs(card_id).glob("*") if log.stat().st_size}
    if card is None or written <= set(cluster.log_names(board.db, card_id)):
        remove_path(places.logs(card_id))
    remove_path(places.agent_state(card_id))
    remove_path(places.attachments(card_id))


LOOK_SECONDS = 2.0
_INSISTING_SECONDS = 60


class Uploader:
    """It borrows the connection that serves the worker, which is idle nearly all the time."""

    def __init__(self, run: Run, folder: Path, server: RunServer) -> None:
        self._run, self._folder, self._server = run, folder, server
        self._copies: dict[Path, logs.LogCopy] = {}
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="logs", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        self._thread.join()
        deadline = time.monotonic() + _INSISTING_SECONDS
        for step in (self._send_work, self._send_logs, _tidy):
            # Whatever cannot be sent is still on this machine, and the run's end must be recorded.
            with suppress(StorageError):
                left = deadline - time.monotonic()
                retry(partial(self._server.in_turn, step), StorageError, 1, timeout=left)

    def _follow(self) -> None:
        while not self._ending.wait(LOOK_SECONDS):
            with suppress(StorageError, OSError):  # the next look catches up
                if grown := [copy for copy in self._all_copies() if copy.is_behind()]:
                    self._server.in_turn(partial(_catch_up, copies=grown))

    def _send_work(self, board: Board) -> None:
        try:
            workspaces.upload_unfinished(board, self._run)
        except StorageError:
            raise
        except (KanproofError, OSError) as error:
            note = f"\n[Its unfinished work stays on {self._run.host}. {one_line(str(error))}]\n"
            log = board.places.run_log(self._run.card_id, self._run.id)
            with suppress(OSError), log.open("a", encoding="utf-8") as file:
                file.write(note)

    def _send_logs(self, board: Board) -> None:
        for copy in self._all_copies():
            with suppress(OSError):
                copy.finish(board)

    def _all_copies(self) -> list[logs.LogCopy]:
        for path in self._folder.glob(f"run-{self._run.id}[.-]*"):
            self._copies.setdefault(path, logs.LogCopy(self._run.card_id, path))
        return list(self._copies.values())


def _catch_up(board: Board, copies: list[logs.LogCopy]) -> None:
    try:
        for copy in copies:
            copy.follow(board)
    finally:
        board.db.rest()


def _tidy(board: Board) -> None:
    with suppress(KanproofError, OSError):  # the next run tries again
        clean_node(board)
