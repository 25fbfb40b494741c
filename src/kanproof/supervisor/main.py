"""A supervisor owns one run. It outlives the dispatcher, and no process of the run outlives it."""

import os
import signal
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from kanproof.agents.adapter import Launch
from kanproof.agents.registry import adapter_for
from kanproof.board import operations
from kanproof.board.context import Board
from kanproof.board.operations import AnyHandler
from kanproof.board.runs import exits, recovery, turns, workspaces
from kanproof.board.tools import offered_to
from kanproof.model.errors import KanproofError, StorageError, Unreachable
from kanproof.model.lifecycle import Actor
from kanproof.model.runs import Run, WorkerExit
from kanproof.model.settings import Lane
from kanproof.model.text import count_of
from kanproof.process.locks import Lock
from kanproof.sandbox import tmpdirs
from kanproof.store import keys, runs
from kanproof.supervisor.agent_environment import AgentEnvironment, code_folder, prepare_workdir
from kanproof.supervisor.client import RunClient
from kanproof.supervisor.codex_attempt import RunContext, codex_for
from kanproof.supervisor.fork_server import RunSpec
from kanproof.supervisor.launcher import AgentLauncher, final_message, quote_last_line
from kanproof.supervisor.lease import Lease, SharedLease, retry_while_unreachable
from kanproof.supervisor.server import Overrides, RunServer
from kanproof.supervisor.watchdog import Watchdog, grace_for
from kanproof.util import kernel
from kanproof.util.backoff import tries
from kanproof.util.files import disk_shortage
from kanproof.util.untrusted_folders import remove_path

_RECORDING_SECONDS = 3600
_UNASKED_EXITS = ("clean_exit", "nonzero_exit", "signaled")


def supervise(spec: RunSpec) -> None:
    if spec.dies_with:
        kernel.die_with(spec.dies_with)
    keys.act_under(spec.delegations)
    # The lock comes first: once the run has begun, a free lock means that we have died.
    path = spec.paths.run_lock(spec.run_id)
    with Lock(spec.lock) if spec.lock else Lock.acquire(path) as lock:
        # Where the board cannot be reached or written, the dispatcher gives the launch up.
        with suppress(StorageError):
            _supervise_locked(spec, lock)
        remove_path(spec.paths.run(spec.run_id))


class Supervisor:
    def __init__(self, board: Board, run: Run, lock: Lock, lease: Lease) -> None:
        self._board, self._run, self._lock, self._lease = board, run, lock, lease
        self._was_told_to_stop = False
        lane = board.config.lanes[str(run.lane)]
        if run.purpose in ("review", "fidelity"):
            lane = replace(lane, role="reviewer")
        elif lane.role != "orchestrator":  # given a card of its own, it works like any other
            lane = replace(lane, role="worker")
        self._lane = lane
        assert lane.role != "examiner"  # its card tells it what to write
        self._actor = Actor(lane.name, lane.role, run.card_id, run.id)

    def run_worker(self) -> WorkerExit:
        """Run the worker, and return once all its processes are gone."""
        board, run, lane = self._board, self._run, self._lane
        launcher = AgentLauncher(run, self._lock)
        client = RunClient(f"{run.directory}/post/socket", os.urandom(24).hex())
        try:
            with (
                board.another(self._actor) as as_worker,
                board.listener(run.id) as listener,
                RunServer(as_worker, Path(client.socket), client.token, self._lease) as server,
            ):
                watchdog = Watchdog(self._lease, run, server, listener, grace_for(lane))
                signal.signal(signal.SIGTERM, lambda *_: self._interrupt(watchdog))
                as_worker.db.rest()
                ended = RunLoop(board, run, lane, launcher, server, watchdog).work(client)
            if why := self._why_lost():
                ended = replace(ended, kind="stopped", detail=why, machine_lost=True)
            else:
                ended = retry_while_unreachable(self._lease, lambda: self._explain_exit(ended))
        except (KanproofError, OSError) as error:
            ended = exits.failure_to_start(error)
            ended.machine_lost |= self._why_lost() is not None
        if ended.kind != "over_limit" and (full := disk_shortage(board.paths.state)):
            ended = replace(ended, detail=full, storage_failed=True)
        return replace(ended, usage=launcher.usage)

    def record(self, ended: WorkerExit) -> None:
        """Record the exit, retrying through a full disk or a locked board: nobody else knows it.

        If we are told to stop first, a dispatcher will find the run lost.
        """
        for _ in tries(1, timeout=_RECORDING_SECONDS):
            with suppress(StorageError):
                exits.record(self._board, self._run.id, ended)
                return
            if self._was_told_to_stop:
                return

    def _interrupt(self, watchdog: Watchdog) -> None:
        self._was_told_to_stop = watchdog.interrupted = True

    def _why_lost(self) -> str | None:
        if self._lease.is_lost:
            return f"{self._run.host} could not renew its lease, and ended the worker."
        if self._was_told_to_stop and self._board.config.engine == "ray":
            return f"{self._run.host} was told to stop."
        return None

    def _explain_exit(self, ended: WorkerExit) -> WorkerExit:
        """If the run is still open, complete it where its lane says so, or add the cause."""
        if ended.trouble or not runs.is_open(self._board.db, self._run.id):
            return ended
        output = final_message(self._board, self._run, ended)
        completes_on_exit = self._lane.complete_on_exit and self._run.purpose == "work"
        if ended.kind == "clean_exit" and completes_on_exit:
            claim = {"summary": output or "The worker exited with status 0."}
            try:
                operations.perform(self._board.acting_as(self._actor), "complete", claim)
            except Unreachable:
                raise
            except KanproofError as error:
                detail = f"Its exit stood for `complete`, which was refused. {error}"
                return replace(ended, detail=detail, git_failed="busy" in error.details)
        elif ended.kind in _UNASKED_EXITS and output and not ended.last_error:
            return replace(ended, detail=quote_last_line(output))
        elif ended.kind == "stopped":
            return replace(ended, detail="Its supervisor was told to stop.")
        return ended


class RunLoop:
    """Runs the agent's turns, and serves the operations that only a supervisor can."""

    def __init__(
        self,
        board: Board,
        run: Run,
        lane: Lane,
        launcher: AgentLauncher,
        server: RunServer,
        watchdog: Watchdog,
    ) -> None:
        self._board, self._run, self._lane = board, run, lane
        self._launcher, self._server, self._watchdog = launcher, server, watchdog
        self._card = board.card(run.card_id)

    def work(self, client: RunClient) -> WorkerExit:
        board, card, run, lane = self._board, self._card, self._run, self._lane
        with ExitStack() as stack:
            stack.enter_context(board.sync.sending(run, self._server.run_exclusively))
            stack.callback(remove_path, code_folder(board, card))
            workdir = prepare_workdir(
                board, card, run, lane, lambda: bool(self._watchdog.stop_reason())
            )
            if self._watchdog.stop_reason():
                return WorkerExit(kind="stopped")
            codex = codex_for(board, card, lane)
            assert lane.role != "examiner"
            tools = offered_to(
                lane.role, run.purpose, has_codex=codex is not None, may_fetch=not lane.tools
            )
            folder = Path(str(run.directory))
            environment = AgentEnvironment(board, card, run, lane, workdir, client, folder, tools)
            overrides: dict[str, AnyHandler] = {"tools": lambda *_: tools}
            if codex:
                overrides["codex_lane"] = self._open_codex_lane(stack, codex, environment)
            if run.purpose in ("specify", "decompose"):
                from kanproof.board import planning

                overrides |= planning.OVERRIDES
            if card.goal_mode and run.purpose == "work":
                return self._run_goal(environment, overrides)
            self._server.start(overrides)
            return self._run_turn(environment)

    def _open_codex_lane(
        self, stack: ExitStack, codex: Lane, environment: AgentEnvironment
    ) -> AnyHandler:
        from kanproof.supervisor.codex_lane import CodexHandler

        git = environment.command(Launch(argv=(), env=environment.environment(), stdin=""))
        context = RunContext(
            card=self._card,
            workspace=workspaces.workspace_of(self._board, self._card),
            run=self._run,
            lane=codex,
            launcher=self._launcher,
            as_worker=lambda argv: replace(git, argv=argv),
            secrets=lambda: self._server.secrets,
        )
        handler = CodexHandler(context)
        stack.callback(handler.close)
        return handler.serve

    def _run_turn(
        self, environment: AgentEnvironment, turn: int = 1, suffix: str = ""
    ) -> WorkerExit:
        board, run = self._board, self._run
        assignment = environment.assignment(suffix, self._launcher.usage)
        session = adapter_for(self._lane).start(assignment)
        command = environment.command(session.launch)
        self._server.secrets = command.secrets
        before = _files_digest(command.cwd) if turn == 1 else None
        self._watchdog.start_clock()
        log = board.paths.run_log(run.card_id, run.id)
        ended = self._launcher.run_turn(
            session, command, log, self._watchdog, partial(self._note_start, assignment.model)
        )
        if turn == 1 and ended.kind == "nonzero_exit" and ended.last_message is None:
            has_worked = self._server.tried_to_report or _files_digest(command.cwd) != before
            ended = replace(ended, changed_nothing=not has_worked)
        with suppress(StorageError):
            turns.note_end(board, run, turn, ended)
        return ended

    def _note_start(self, model: str | None, pid: int) -> None:
        with suppress(StorageError):  # a full disk is no reason to end a healthy worker
            agent, path = self._lane.agent, self._card.workspace_path
            facts = {"workspace": path, "agent": agent, "model": agent and model}
            exits.spawned(self._board, self._run, pid, **facts)

    def _run_goal(self, environment: AgentEnvironment, overrides: Overrides) -> WorkerExit:
        """Run turns until the goal is met. A crash, timeout or lane fault ends the run as usual."""
        from kanproof.supervisor.goals import Goal

        board, run, server = self._board, self._run, self._server
        goal = Goal(self._card, run, self._launcher, lambda: server.is_refusing)
        server.start({**overrides, **goal.overrides()})
        turn, unmet = 1, None
        while True:
            ended = self._run_turn(environment, turn, goal.prompt_section(self._lane, turn, unmet))
            if ended.kind != "clean_exit" or ended.trouble or not runs.is_open(board.db, run.id):
                return ended
            message, is_claim = final_message(board, run, ended), self._lane.complete_on_exit
            evaluate = partial(goal.evaluate, last_message=message, is_claim=is_claim)
            shortfall = self._watchdog.wait_for(partial(server.run_exclusively, evaluate))
            if shortfall is None or not runs.is_open(board.db, run.id):
                return ended
            if stop := self._watchdog.stop_reason():
                return replace(ended, kind=stop)
            if why := self._limit_reached(environment, turn, goal.max_turns):
                turns.abandon_goal(board, run, why, shortfall.for_person(message))
                return ended
            turn, unmet = turn + 1, shortfall.for_agent()
            turns.note_next(board, run, turn, goal.max_turns, shortfall.fact)

    def _limit_reached(
        self, environment: AgentEnvironment, turn: int, max_turns: int
    ) -> str | None:
        if turn >= max_turns:
            return f"The goal is still not met after {count_of(turn, 'turn')}, which is its limit."
        if (left := environment.money_left(self._launcher.usage)) is not None and left <= 0:
            return f"The goal is not met after {count_of(turn, 'turn')}, and the budget is spent."
        return None


def _files_digest(workspace: Path) -> int:
    """Differs once a file has changed, whatever the clock has done meanwhile.

    Hidden files and caches do not count, as a program writes those just by starting.
    """
    digest = 0
    for folder, folders, files in os.walk(workspace):
        folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]
        for path in (os.path.join(folder, name) for name in files if name[0] != "."):
            with suppress(OSError):
                digest += hash((path, os.lstat(path).st_ctime_ns))
    return digest


def _supervise_locked(spec: RunSpec, lock: Lock) -> None:
    with Board(spec.paths, spec.config, Actor("supervisor", "system"), patient=True) as board:
        asked_at = kernel.uptime()
        if run := exits.begin(board, spec.run_id):
            with (SharedLease if board.paths.is_shared else Lease)(board, run, asked_at) as lease:
                supervisor = Supervisor(board, run, lock, lease)
                ended = supervisor.run_worker()
                _clear_all_but_lock(run)
                tmpdirs.sweep(spec.paths)
                supervisor.record(ended)


def _clear_all_but_lock(run: Run) -> None:
    """Empty the run's folder before the exit is recorded, so whoever waits finds it clean."""
    lock = recovery.lock_path(run)
    with suppress(OSError):  # what is left goes with the folder
        for path in set(lock.parent.iterdir()) - {lock}:
            remove_path(path)
