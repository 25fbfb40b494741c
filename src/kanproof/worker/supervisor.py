"""A supervisor owns one run. It outlives the dispatcher, and no process of the run outlives it."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from kanproof.board import operations
from kanproof.board.context import Board
from kanproof.board.runs import exits, rescue, stopping
from kanproof.model.actors import Actor
from kanproof.model.errors import KanproofError, StorageError
from kanproof.model.runs import Run, WorkerExit
from kanproof.model.text import one_line, printable
from kanproof.repo.files import remove_path
from kanproof.store import runs
from kanproof.system.locks import Lock
from kanproof.system.wake import Listener
from kanproof.worker.client import RunClient
from kanproof.worker.orders import Orders
from kanproof.worker.server import RunServer
from kanproof.worker.shifts import Shift, last_words
from kanproof.worker.turns import Starter
from kanproof.worker.vigil import Vigil, grace_for

_RECORDING_ATTEMPTS = 3600


def supervise(orders: Orders) -> None:
    with Board(orders.places, orders.config, Actor("supervisor", "system")) as board:
        claimed = runs.get(board.db, orders.run_id)
        # The lock comes first: from the moment the run is begun, its absence means our death.
        if (lock := Lock.try_acquire(rescue.lock_path(claimed))) is None:
            return
        with lock:
            if run := exits.begin(board, claimed.id):
                ended = Supervisor(board, run, lock).attend()
                _clear_all_but_lock(run)
                _record(board, run, ended)
            remove_path(Path(str(claimed.directory)))


class Supervisor:
    def __init__(self, board: Board, run: Run, lock: Lock) -> None:
        self._board, self._run, self._lock = board, run, lock
        lane = board.config.lanes[str(run.lane)]
        if run.purpose in ("review", "fidelity"):
            lane = replace(lane, role="reviewer")
        elif lane.role == "reviewer":  # given a card of its own, it works like any other
            lane = replace(lane, role="worker")
        self._lane = lane
        self._actor = Actor(lane.name, lane.role, run.card_id, run.id)

    def attend(self) -> WorkerExit:
        """Run the worker, and return once all its processes are gone."""
        board, run, lane = self._board, self._run, self._lane
        starter = Starter(run, self._lock)
        client = RunClient(f"{run.directory}/post/socket", os.urandom(24).hex())
        try:
            with (
                board.another(self._actor) as as_worker,
                Listener(stopping.wake_folder(run)) as listener,
                RunServer(as_worker, Path(client.socket), client.token) as server,
            ):
                vigil = Vigil(board, run, server, listener, grace_for(lane))
                signal.signal(signal.SIGTERM, lambda *_: setattr(vigil, "interrupted", True))
                ended = Shift(board, run, lane, starter, server, vigil).work(client)
            ended = self._conclude(ended)
        except (KanproofError, OSError) as error:
            ended = WorkerExit(kind="spawn_failed", detail=printable(str(error)))
        return replace(ended, usage=starter.usage)

    def _conclude(self, ended: WorkerExit) -> WorkerExit:
        """Add what the exit status alone does not say about a run that gave no ending."""
        if ended.trouble or not runs.is_open(self._board.db, self._run.id):
            return ended
        output = last_words(self._board, self._run, ended)
        if ended.kind == "clean_exit" and self._completes_on_exit():
            claim = {"summary": output or "The worker exited with status 0."}
            try:
                operations.perform(self._board.acting_as(self._actor), "complete", claim)
            except KanproofError as error:
                return replace(ended, detail=f"The worker exited 0, but was refused. {error}")
        elif ended.kind in ("nonzero_exit", "signaled") and output and not ended.last_error:
            return replace(ended, detail=f"It last said: {one_line(output.splitlines()[-1], 300)}")
        elif ended.kind == "stopped":
            return replace(ended, detail="Its supervisor was told to stop.")
        return ended

    def _completes_on_exit(self) -> bool:
        return self._lane.complete_on_exit and self._run.purpose == "work"


def _clear_all_but_lock(run: Run) -> None:
    """Done before the end is recorded, so that whoever waits for the run finds it tidied."""
    lock = rescue.lock_path(run)
    with suppress(OSError):  # what is left goes with the folder
        for path in set(lock.parent.iterdir()) - {lock}:
            remove_path(path)


def _record(board: Board, run: Run, ended: WorkerExit) -> None:
    """Nobody else knows how the worker ended, so wait out a full disk or a locked board."""
    for _ in range(_RECORDING_ATTEMPTS):
        with suppress(StorageError):
            exits.record(board, run.id, ended)
            return
        time.sleep(1)
