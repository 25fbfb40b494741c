"""A supervisor owns one run. It outlives the dispatcher, and no process of the run outlives it."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from kanproof.board import operations
from kanproof.board.context import Board
from kanproof.board.runs import exits, recovery
from kanproof.model.errors import GitError, KanproofError, StorageError, Unreachable
from kanproof.model.lifecycle import Actor
from kanproof.model.runs import Run, WorkerExit
from kanproof.model.text import printable
from kanproof.process.locks import Lock
from kanproof.store import keys, runs
from kanproof.supervisor.client import RunClient
from kanproof.supervisor.fork_server import RunSpec
from kanproof.supervisor.launcher import AgentLauncher, as_clue, final_message
from kanproof.supervisor.lease import Lease, SharedLease, retry_while_unreachable
from kanproof.supervisor.run_loop import RunLoop
from kanproof.supervisor.server import RunServer
from kanproof.supervisor.watchdog import Watchdog, grace_for
from kanproof.util import kernel
from kanproof.util.backoff import tries
from kanproof.util.untrusted_folders import remove_path

_RECORDING_SECONDS = 3600


def supervise(orders: RunSpec) -> None:
    if orders.dies_with:
        kernel.die_with(orders.dies_with)
    keys.act_as(orders.deputy)
    # The lock comes first: from the moment the run is begun, its absence means our death.
    path = orders.paths.run_lock(orders.run_id)
    with Lock(orders.lock) if orders.lock else Lock.acquire(path) as lock:
        # Where the board cannot be reached or written, the dispatcher gives the launch up.
        with suppress(StorageError):
            _take_over(orders, lock)
        remove_path(orders.paths.run(orders.run_id))


def _take_over(orders: RunSpec, lock: Lock) -> None:
    with Board(orders.paths, orders.config, Actor("supervisor", "system"), patient=True) as board:
        asked_at = kernel.uptime()
        if run := exits.begin(board, orders.run_id):
            with (SharedLease if board.paths.is_shared else Lease)(board, run, asked_at) as lease:
                supervisor = Supervisor(board, run, lock, lease)
                ended = supervisor.attend()
                _clear_all_but_lock(run)
                supervisor.record(ended)


class Supervisor:
    def __init__(self, board: Board, run: Run, lock: Lock, lease: Lease) -> None:
        self._board, self._run, self._lock, self._lease = board, run, lock, lease
        self._was_told_to_stop = False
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
        starter = AgentLauncher(run, self._lock)
        client = RunClient(f"{run.directory}/post/socket", os.urandom(24).hex())
        try:
            with (
                board.another(self._actor) as as_worker,
                board.listener(run.id) as listener,
                RunServer(as_worker, Path(client.socket), client.token, self._lease) as server,
            ):
                vigil = Watchdog(self._lease, run, server, listener, grace_for(lane))
                signal.signal(signal.SIGTERM, lambda *_: self._interrupt(vigil))
                as_worker.db.rest()
                ended = RunLoop(board, run, lane, starter, server, vigil).work(client)
            if why := self._why_lost():
                ended = replace(ended, kind="stopped", detail=why, machine_lost=True)
            else:
                ended = retry_while_unreachable(self._lease, lambda: self._conclude(ended))
        except (KanproofError, OSError) as error:
            is_lost = isinstance(error, Unreachable) or self._why_lost() is not None
            detail = printable(str(error))
            ended = WorkerExit(
                kind="spawn_failed",
                detail=detail,
                machine_lost=is_lost,
                git_failed=isinstance(error, GitError),
            )
        return replace(ended, usage=starter.usage)

    def record(self, ended: WorkerExit) -> None:
        """Nobody else knows how the worker ended, so wait out a full disk or a locked board.

        If we are told to stop first, a dispatcher will find the run lost.
        """
        for _ in tries(1, timeout=_RECORDING_SECONDS):
            with suppress(StorageError):
                exits.record(self._board, self._run.id, ended)
                return
            if self._was_told_to_stop:
                return

    def _interrupt(self, vigil: Watchdog) -> None:
        self._was_told_to_stop = vigil.interrupted = True

    def _why_lost(self) -> str | None:
        if self._lease.is_lost:
            return f"{self._run.host} could not renew its lease, and ended the worker."
        if self._was_told_to_stop and self._board.config.engine == "ray":
            return f"{self._run.host} was told to stop."
        return None

    def _conclude(self, ended: WorkerExit) -> WorkerExit:
        """Add what the exit status alone does not say about a run that gave no ending."""
        if ended.trouble or not runs.is_open(self._board.db, self._run.id):
            return ended
        output = final_message(self._board, self._run, ended)
        if ended.kind == "clean_exit" and self._completes_on_exit():
            claim = {"summary": output or "The worker exited with status 0."}
            try:
                operations.perform(self._board.acting_as(self._actor), "complete", claim)
            except Unreachable:
                raise
            except KanproofError as error:
                detail = f"The worker exited 0, but was refused. {error}"
                return replace(ended, detail=detail, git_failed="busy" in error.details)
        elif ended.kind in ("nonzero_exit", "signaled") and output and not ended.last_error:
            return replace(ended, detail=as_clue(output))
        elif ended.kind == "stopped":
            return replace(ended, detail="Its supervisor was told to stop.")
        return ended

    def _completes_on_exit(self) -> bool:
        return self._lane.complete_on_exit and self._run.purpose == "work"


def _clear_all_but_lock(run: Run) -> None:
    """Done before the end is recorded, so that whoever waits for the run finds it tidied."""
    lock = recovery.lock_path(run)
    with suppress(OSError):  # what is left goes with the folder
        for path in set(lock.parent.iterdir()) - {lock}:
            remove_path(path)
