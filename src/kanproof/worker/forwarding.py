"""What a run leaves on the board for other machines: its logs as they grow, and then its work."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

from kanproof.board.context import Board
from kanproof.board.runs import workspaces
from kanproof.board.travel import logs, nodes
from kanproof.model.errors import KanproofError, StorageError
from kanproof.model.runs import Run
from kanproof.model.text import one_line
from kanproof.worker.server import RunServer

LOOK_SECONDS = 2.0
_INSISTING_SECONDS = 60


class Forwarder:
    """It borrows the connection that serves the worker, which is idle nearly all the time."""

    def __init__(self, run: Run, folder: Path, server: RunServer) -> None:
        self._run, self._folder, self._server = run, folder, server
        self._copies: dict[Path, logs.Copy] = {}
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
            self._insist(step, deadline)

    def _follow(self) -> None:
        while not self._ending.wait(LOOK_SECONDS):
            with suppress(StorageError, OSError):  # the next look catches up
                if grown := [copy for copy in self._all_copies() if copy.is_behind()]:
                    self._server.in_turn(partial(_catch_up, copies=grown))

    def _insist(self, step: Callable[[Board], None], deadline: float) -> None:
        """Whatever cannot be sent is still on this machine, and the run's end must be recorded."""
        while True:
            try:
                return self._server.in_turn(step)
            except StorageError:
                if time.monotonic() > deadline:
                    return None
                time.sleep(1)

    def _send_work(self, board: Board) -> None:
        try:
            workspaces.leave(board, self._run)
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

    def _all_copies(self) -> list[logs.Copy]:
        for path in self._folder.glob(f"run-{self._run.id}[.-]*"):
            self._copies.setdefault(path, logs.Copy(self._run.card_id, path))
        return list(self._copies.values())


def _catch_up(board: Board, copies: list[logs.Copy]) -> None:
    try:
        for copy in copies:
            copy.follow(board)
    finally:
        board.db.rest()


def _tidy(board: Board) -> None:
    with suppress(KanproofError, OSError):  # the next run tries again
        nodes.tidy(board)
