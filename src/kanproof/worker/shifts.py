"""The work of one run: its agent's turns, and the operations that only a supervisor can serve."""

from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from kanproof.agents.adapter import Launch
from kanproof.agents.registry import adapter_for
from kanproof.board.context import Board
from kanproof.board.runs import exits, turns, workspaces
from kanproof.board.tools import offered_to
from kanproof.board.travel import homes
from kanproof.codex_lane.hosts import Host, codex_for
from kanproof.model.errors import StorageError
from kanproof.model.runs import Run, WorkerExit
from kanproof.model.settings import Lane
from kanproof.model.text import count_of
from kanproof.repo.files import remove_path
from kanproof.store import runs
from kanproof.worker import stations
from kanproof.worker.client import RunClient
from kanproof.worker.last_words import last_words
from kanproof.worker.outfit import Outfit
from kanproof.worker.server import RunServer
from kanproof.worker.turns import Starter
from kanproof.worker.vigil import Vigil


class Shift:
    def __init__(
        self, board: Board, run: Run, lane: Lane, starter: Starter, server: RunServer, vigil: Vigil
    ) -> None:
        self._board, self._run, self._lane = board, run, lane
        self._starter, self._server, self._vigil = starter, server, vigil
        self._card = board.card(run.card_id)

    def work(self, client: RunClient) -> WorkerExit:
        board, card, run, lane = self._board, self._card, self._run, self._lane
        with ExitStack() as stack:
            if homes.travels(board):
                self._keep_others_informed(stack)
            stack.callback(remove_path, stations.code_folder(board, card))
            station = stations.prepare(board, card, run, lane, lambda: bool(self._vigil.verdict()))
            if self._vigil.verdict():
                return WorkerExit(kind="stopped")
            codex = codex_for(board.config, card, lane)
            tools = offered_to(
                lane.role, run.purpose, has_codex=codex is not None, may_fetch=not lane.tools
            )
            folder = Path(str(run.directory))
            outfit = Outfit.of(board, card, run, lane, station, client, folder, tools)
            self._server.stand_ins["tools"] = lambda *_: tools
            if codex:
                self._offer_codex(stack, codex, outfit)
            if run.purpose in ("specify", "decompose"):
                from kanproof.board.planning import triage

                self._server.stand_ins |= triage.STAND_INS
            if card.goal_mode and run.purpose == "work":
                return self._pursue_goal(outfit)
            return self._take_turn(outfit)

    def _keep_others_informed(self, stack: ExitStack) -> None:
        from kanproof.worker.forwarding import Forwarder

        logs = self._board.places.logs(self._card.id)
        stack.enter_context(Forwarder(self._run, logs, self._server))

    def _offer_codex(self, stack: ExitStack, codex: Lane, outfit: Outfit) -> None:
        from kanproof.codex_lane.desk import Desk

        git = outfit.command(Launch(argv=(), env=outfit.environment(), stdin=""))
        host = Host(
            card=self._card,
            workspace=workspaces.workspace_of(self._board, self._card),
            run=self._run,
            lane=codex,
            errand=self._starter.errand,
            as_worker=lambda argv: replace(git, argv=argv),
            secrets=lambda: self._server.secrets,
        )
        desk = Desk(host)
        stack.callback(desk.close)
        self._server.stand_ins["codex_lane"] = desk.serve

    def _take_turn(self, outfit: Outfit, turn: int = 1, more: str = "") -> WorkerExit:
        board, run = self._board, self._run
        assignment = outfit.assignment(more, self._starter.usage)
        session = adapter_for(self._lane).start(assignment)
        command = outfit.command(session.launch)
        self._server.secrets = command.secrets
        self._vigil.start_clock()
        log = board.places.run_log(run.card_id, run.id)
        ended = self._starter.turn(
            session, command, log, self._vigil, partial(self._note_start, assignment.model)
        )
        with suppress(StorageError):
            turns.note_end(board, run, turn, ended)
        return ended

    def _note_start(self, model: str | None, pid: int) -> None:
        with suppress(StorageError):  # a full disk is no reason to end a healthy worker
            agent, path = self._lane.agent, self._card.workspace_path
            facts = {"workspace": path, "agent": agent, "model": agent and model}
            exits.spawned(self._board, self._run, pid, **facts)

    def _pursue_goal(self, outfit: Outfit) -> WorkerExit:
        """A crash, a timeout or trouble with the lane ends the run, as it would any other."""
        from kanproof.worker.goals import Goal

        board, run, server = self._board, self._run, self._server
        goal = Goal(self._card, run, self._starter, lambda: server.is_refusing)
        server.stand_ins |= goal.stand_ins()
        turn, unmet = 1, None
        while True:
            ended = self._take_turn(outfit, turn, goal.section(self._lane, turn, unmet))
            if ended.kind != "clean_exit" or ended.trouble or not runs.is_open(board.db, run.id):
                return ended
            words, is_claim = last_words(board, run, ended), self._lane.complete_on_exit
            take_stock = partial(goal.take_stock, last_words=words, is_claim=is_claim)
            short = self._vigil.wait_for(partial(server.in_turn, take_stock))
            if short is None or not runs.is_open(board.db, run.id):
                return ended
            if stop := self._vigil.verdict():
                return replace(ended, kind=stop)
            if why := self._why_no_more(outfit, turn, goal.max_turns):
                turns.abandon_goal(board, run, why, short.for_person(words))
                return ended
            turn, unmet = turn + 1, short.for_agent()
            turns.note_next(board, run, turn, goal.max_turns, short.fact)

    def _why_no_more(self, outfit: Outfit, turn: int, max_turns: int) -> str | None:
        if turn >= max_turns:
            return f"The goal is still not met after {count_of(turn, 'turn')}, which is its limit."
        if (left := outfit.money_left(self._starter.usage)) is not None and left <= 0:
            return f"The goal is not met after {count_of(turn, 'turn')}, and the budget is spent."
        return None
