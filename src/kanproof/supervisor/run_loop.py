"""The work of one run: its agent's turns, and the operations that only a supervisor can serve."""

from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from kanproof.agents.adapter import Launch
from kanproof.agents.registry import adapter_for
from kanproof.board.context import Board
from kanproof.board.operations import AnyHandler
from kanproof.board.runs import exits, turns, workspaces
from kanproof.board.tools import offered_to
from kanproof.model.errors import StorageError
from kanproof.model.runs import Run, WorkerExit
from kanproof.model.settings import Lane
from kanproof.model.text import count_of
from kanproof.store import runs
from kanproof.supervisor import workdir
from kanproof.supervisor.agent_environment import AgentEnvironment
from kanproof.supervisor.client import RunClient
from kanproof.supervisor.codex_attempt import RunContext, codex_for
from kanproof.supervisor.launcher import AgentLauncher, final_message
from kanproof.supervisor.server import Overrides, RunServer
from kanproof.supervisor.watchdog import Watchdog
from kanproof.util.untrusted_folders import remove_path


class RunLoop:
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
            stack.enter_context(board.sync.sending(run, self._server.in_turn))
            stack.callback(remove_path, workdir.code_folder(board, card))
            station = workdir.prepare(
                board, card, run, lane, lambda: bool(self._watchdog.verdict())
            )
            if self._watchdog.verdict():
                return WorkerExit(kind="stopped")
            codex = codex_for(board.config, card, lane)
            tools = offered_to(
                lane.role, run.purpose, has_codex=codex is not None, may_fetch=not lane.tools
            )
            folder = Path(str(run.directory))
            environment = AgentEnvironment.of(
                board, card, run, lane, station, client, folder, tools
            )
            overrides: dict[str, AnyHandler] = {"tools": lambda *_: tools}
            if codex:
                overrides["codex_lane"] = self._open_codex_lane(stack, codex, environment)
            if run.purpose in ("specify", "decompose"):
                from kanproof.board import planning

                overrides |= planning.OVERRIDES
            if card.goal_mode and run.purpose == "work":
                return self._pursue_goal(environment, overrides)
            self._server.start(overrides)
            return self._take_turn(environment)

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
            run_helper=self._launcher.run_helper,
            as_worker=lambda argv: replace(git, argv=argv),
            secrets=lambda: self._server.secrets,
        )
        handler = CodexHandler(context)
        stack.callback(handler.close)
        return handler.serve

    def _take_turn(
        self, environment: AgentEnvironment, turn: int = 1, more: str = ""
    ) -> WorkerExit:
        board, run = self._board, self._run
        assignment = environment.assignment(more, self._launcher.usage)
        session = adapter_for(self._lane).start(assignment)
        command = environment.command(session.launch)
        self._server.secrets = command.secrets
        self._watchdog.start_clock()
        log = board.paths.run_log(run.card_id, run.id)
        ended = self._launcher.run_turn(
            session, command, log, self._watchdog, partial(self._note_start, assignment.model)
        )
        with suppress(StorageError):
            turns.note_end(board, run, turn, ended)
        return ended

    def _note_start(self, model: str | None, pid: int) -> None:
        with suppress(StorageError):  # a full disk is no reason to end a healthy worker
            agent, path = self._lane.agent, self._card.workspace_path
            facts = {"workspace": path, "agent": agent, "model": agent and model}
            exits.spawned(self._board, self._run, pid, **facts)

    def _pursue_goal(self, environment: AgentEnvironment, overrides: Overrides) -> WorkerExit:
        """A crash, a timeout or trouble with the lane ends the run, as it would any other."""
        from kanproof.supervisor.goals import Goal

        board, run, server = self._board, self._run, self._server
        goal = Goal(self._card, run, self._launcher, lambda: server.is_refusing)
        server.start({**overrides, **goal.overrides()})
        turn, unmet = 1, None
        while True:
            ended = self._take_turn(environment, turn, goal.section(self._lane, turn, unmet))
            if ended.kind != "clean_exit" or ended.trouble or not runs.is_open(board.db, run.id):
                return ended
            words, is_claim = final_message(board, run, ended), self._lane.complete_on_exit
            evaluate_goal = partial(goal.evaluate_goal, last_words=words, is_claim=is_claim)
            short = self._watchdog.wait_for(partial(server.in_turn, evaluate_goal))
            if short is None or not runs.is_open(board.db, run.id):
                return ended
            if stop := self._watchdog.verdict():
                return replace(ended, kind=stop)
            if why := self._why_no_more(environment, turn, goal.max_turns):
                turns.abandon_goal(board, run, why, short.for_person(words))
                return ended
            turn, unmet = turn + 1, short.for_agent()
            turns.note_next(board, run, turn, goal.max_turns, short.fact)

    def _why_no_more(self, environment: AgentEnvironment, turn: int, max_turns: int) -> str | None:
        if turn >= max_turns:
            return f"The goal is still not met after {count_of(turn, 'turn')}, which is its limit."
        if (left := environment.money_left(self._launcher.usage)) is not None and left <= 0:
            return f"The goal is not met after {count_of(turn, 'turn')}, and the budget is spent."
        return None
