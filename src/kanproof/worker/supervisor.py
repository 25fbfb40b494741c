"""A supervisor owns one run. It outlives the dispatcher, and no process of the run outlives it."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from kanproof.agents.registry import adapter_for
from kanproof.board import exits, operations, rescue, stopping
from kanproof.board.context import Board
from kanproof.model.actors import Actor
from kanproof.model.errors import KanproofError, StorageError
from kanproof.model.runs import Run, WorkerExit
from kanproof.model.text import one_line, printable
from kanproof.repo.files import remove_path
from kanproof.store import runs
from kanproof.system.locks import Lock
from kanproof.system.logs import CappedLog, read_log
from kanproof.system.trees import ProcessTree
from kanproof.system.wake import Listener
from kanproof.worker import stations, turns
from kanproof.worker.client import RunClient
from kanproof.worker.orders import Orders
from kanproof.worker.outfit import Outfit
from kanproof.worker.server import RunServer
from kanproof.worker.vigil import Vigil

# An agent says a last word after its last tool call, and reports its cost only then.
COMMAND_GRACE, AGENT_GRACE = 5, 45
_RECORDING_ATTEMPTS = 3600
_LAST_OUTPUT_BYTES = 2000


def supervise(orders: Orders) -> None:
    with Board(orders.places, orders.config, Actor("supervisor", "system")) as board:
        claimed = runs.get(board.db, orders.run_id)
        # The lock comes first: from the moment the run is begun, its absence means our death.
        if (lock := Lock.try_acquire(rescue.lock_path(claimed))) is None:
            return
        with lock:
            if run := exits.begin(board, claimed.id):
                _record(board, run, Supervisor(board, run, lock).attend())
            remove_path(Path(str(claimed.directory)))


class Supervisor:
    def __init__(self, board: Board, run: Run, lock: Lock) -> None:
        self._board, self._run, self._lock = board, run, lock
        self._card = board.card(run.card_id)
        lane = board.config.lanes[str(run.lane)]
        if run.purpose != "work":
            lane = replace(lane, role="reviewer")
        elif lane.role == "reviewer":  # given a card of its own, it works like any other
            lane = replace(lane, role="worker")
        self._lane = lane
        self._actor = Actor(lane.name, lane.role, run.card_id, run.id)
        self._log = board.places.run_log(run.card_id, run.id)
        self._client = RunClient(f"{run.directory}/post/socket", os.urandom(24).hex())

    def attend(self) -> WorkerExit:
        """Run the worker, and return once all its processes are gone."""
        try:
            with (
                self._board.another(self._actor) as as_worker,
                Listener(stopping.wake_folder(self._run)) as listener,
                RunServer(as_worker, Path(self._client.socket), self._client.token) as server,
            ):
                vigil = Vigil(self._board, self._run, server, listener, self._grace())
                signal.signal(signal.SIGTERM, lambda *_: setattr(vigil, "interrupted", True))
                ended = self._work(server, vigil)
            return self._conclude(ended)
        except (KanproofError, OSError) as error:
            return WorkerExit(kind="spawn_failed", detail=printable(str(error)))

    def _work(self, server: RunServer, vigil: Vigil) -> WorkerExit:
        board, card, run = self._board, self._card, self._run
        station = stations.prepare(board, card, run, lambda: vigil.verdict() is not None)
        if vigil.verdict():
            return WorkerExit(kind="stopped")
        outfit = Outfit(board, card, run, self._lane, station, self._client)
        session = adapter_for(self._lane).start(outfit.assignment())
        command = outfit.command(session.launch)
        server.secrets = command.secrets
        with CappedLog(self._log, secrets=command.secrets) as log:
            vigil.start_clock()
            tree = ProcessTree(command, hold=[self._lock.fileno()], marker=rescue.marker(run))
            return turns.follow(tree, session, vigil, log, self._note_start)

    def _note_start(self, pid: int) -> None:
        with suppress(StorageError):  # a full disk is no reason to end a healthy worker
            exits.spawned(self._board, self._run, pid, workspace=self._card.workspace_path)

    def _conclude(self, ended: WorkerExit) -> WorkerExit:
        """Add what the exit status alone does not say about a run that gave no ending."""
        if ended.trouble or not runs.is_open(self._board.db, self._run.id):
            return ended
        output = printable(read_log(self._log, _LAST_OUTPUT_BYTES).decode(errors="replace")).strip()
        if ended.kind == "clean_exit" and self._completes_on_exit():
            claim = {"summary": output or "The worker exited with status 0."}
            try:
                operations.perform(self._board.acting_as(self._actor), "complete", claim)
            except KanproofError as error:
                return replace(ended, detail=f"The worker exited 0, but was refused. {error}")
        elif ended.kind in ("nonzero_exit", "signaled") and output:
            return replace(ended, detail=f"It last said: {one_line(output.splitlines()[-1], 300)}")
        elif ended.kind == "stopped":
            return replace(ended, detail="Its supervisor was told to stop.")
        return ended

    def _completes_on_exit(self) -> bool:
        return self._lane.complete_on_exit and self._run.purpose == "work"

    def _grace(self) -> int:
        if self._lane.exit_grace is not None:
            return self._lane.exit_grace
        return COMMAND_GRACE if self._lane.command else AGENT_GRACE


def _record(board: Board, run: Run, ended: WorkerExit) -> None:
    """Nobody else knows how the worker ended, so wait out a full disk or a locked board."""
    for _ in range(_RECORDING_ATTEMPTS):
        with suppress(StorageError):
            exits.record(board, run.id, ended)
            return
        time.sleep(1)
