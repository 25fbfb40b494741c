"""One hand-over to Codex, from a fresh checkout to a vetted change. It has a thread of its own."""

import threading
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from kanproof.agents.adapter import Assignment
from kanproof.agents.codex import Codex
from kanproof.board.context import Board
from kanproof.board.runs import briefing, delegation, exits, lanes, rehearsal
from kanproof.board.runs.delegation import Delegate, Record, Result
from kanproof.codex_lane import prompts, vetting
from kanproof.codex_lane.checkouts import Change, CodexCheckout
from kanproof.codex_lane.hosts import Host
from kanproof.model.errors import KanproofError, StaleRun, StorageError
from kanproof.model.runs import LaneTrouble, Usage, WorkerExit
from kanproof.model.text import one_line
from kanproof.repo.environments import project_environment
from kanproof.repo.files import remove_path
from kanproof.repo.setup import Site
from kanproof.system.commands import Command
from kanproof.system.environment import allowed_environment, granted_secrets
from kanproof.system.masks import mask
from kanproof.system.rights import confine
from kanproof.system.sandbox import containment


class Attempt:
    def __init__(self, board: Board, host: Host, order: Delegate, start: str, number: int) -> None:
        card, run = host.card, host.run
        self._host, self._order = host, order
        self._private = Path(str(run.directory), f"codex-{number}")
        self._folder = self._private / "files" / Path(str(card.repo)).name
        branch = f"codex/{card.id}/{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(board.now()))}"
        self.record = Record(mode=order.mode, worktree=str(self._folder), branch=branch)
        self.checkout = CodexCheckout(host.workspace, self._folder, branch, start)
        self.checks = list(dict.fromkeys([*briefing.open_checks(board, card), *order.verify]))
        self.log = board.places.logs(card.id) / f"run-{run.id}-codex-{number}.log"
        self.change: Change | None = None
        self.turns = 0
        self.trouble: LaneTrouble | None = None
        self._conversation: str | None = None
        self._spent: list[Usage] = []
        self._secrets = host.secrets()
        self._deadline = time.monotonic() + order.timeout_seconds
        self._called_off = False
        delegation.note(board, self.record)
        self._thread = threading.Thread(target=self._main, args=(board,), daemon=True)
        self._thread.start()

    def wait(self, seconds: float | None = None) -> None:
        self._thread.join(seconds)

    def call_off(self) -> None:
        """Returns once its processes and its checkout are gone."""
        self._called_off = True
        self.wait()

    def settle(self, board: Board, result: Result, reason: str | None = None) -> None:
        if result != "ready":
            self.checkout.unpin()
        why = reason and mask(reason, self._secrets)
        record = replace(self.record, result=result, rejected_reason=why)
        with suppress(StaleRun, StorageError):  # the end of the run settles the record
            delegation.note(board, record)
        self.record = record  # last, so that the worker never knows more than the board

    def _must_stop(self) -> bool:
        return self._called_off or time.monotonic() >= self._deadline

    def _main(self, servers_board: Board) -> None:
        with servers_board.another() as board:
            try:
                result, reason = self._work(board)
            except (KanproofError, OSError) as error:
                result, reason = "failed", str(error)
            finally:
                with suppress(OSError):  # the run's folder is removed again when it ends
                    remove_path(self._private)
            if self._called_off:
                result, reason = "cancelled", "It was stopped before it was accepted."
            elif result != "ready" and self._must_stop():
                result, reason = "timed_out", f"It took over {self._order.timeout_seconds} seconds."
            self.settle(board, result, reason)

    def _work(self, board: Board) -> tuple[Result, str | None]:
        site = rehearsal.site_for(
            board, self._host.card, self._folder, self._private, self._must_stop
        )
        self.checkout.lay_out(site)
        unmet, most = None, self._order.max_turns if self._order.mode == "goal" else 1
        while self.turns < most and not self._must_stop():
            self.turns += 1
            ended = self._take_turn(board, site, unmet)
            if ended.trouble:
                self._note_trouble(board, ended.trouble)
                return "failed", f"Codex could not work: {ended.trouble.detail}"
            if ended.kind != "clean_exit":
                return "failed", exits.describe("Codex", ended)
            if (unmet := self._judge(board, site)) is None:
                return "ready", None
        return "rejected", unmet

    def _note_trouble(self, board: Board, trouble: LaneTrouble) -> None:
        """Where Codex only borrows the worker's settings, it has no lane to pause."""
        self.trouble, name = trouble, self._host.lane.name
        if board.config.lanes[name].agent == "codex":
            with suppress(StaleRun, StorageError):
                lanes.pause_for(board, name, self._host.run, trouble)

    def _judge(self, board: Board, site: Site) -> str | None:
        card, order = self._host.card, self._order
        message = f"{one_line(str(order.prompt), 72)}\n\nMade by Codex on {self.record.branch}."
        self.change = change = self.checkout.change(message)
        secrets = (*self._secrets, *granted_secrets(site.landing.env))
        known = rehearsal.known_failures(board, card)
        rules = replace(site.landing, repo=str(self._host.workspace.repo))
        return vetting.objection(
            change, card, rules, order.paths, secrets
        ) or rehearsal.first_failure(
            board, card, change.commit, self.checks, self._must_stop, known
        )

    def _take_turn(self, board: Board, site: Site, unmet: str | None) -> WorkerExit:
        lane, assignment = self._host.lane, self._assignment(board, unmet)
        session = Codex().start(assignment)
        launch, own = session.launch, (assignment.private, assignment.state)
        rights = confine(
            board.config,
            board.places,
            workdir=self._folder,
            private=self._private,
            repo=site.repo,
            hidden=site.hidden,
            writable=[*own, *launch.writable, *map(Path, lane.writable)],
        )
        self._secrets = (*self._secrets, *granted_secrets(lane.env), *launch.secrets)
        command = Command(
            argv=launch.argv,
            cwd=self._folder,
            env=launch.env | rights.env,
            stdin=launch.stdin.encode(),
            confinement=rights.confinement,
            secrets=self._secrets,
        )
        ended = self._host.errand(session, command, self.log, self._must_stop)
        if ended.conversation_id != self._conversation:
            self._conversation, self._spent = ended.conversation_id, []
        self._spent += filter(None, [ended.usage])
        return ended

    def _assignment(self, board: Board, unmet: str | None) -> Assignment:
        """With no board server, and no socket or token in its environment."""
        card, lane, record = self._host.card, self._host.lane, self.record
        private, state = self._private / "agent", self._private / "state"
        for folder in (private, state):
            folder.mkdir(mode=0o700, exist_ok=True)
        env = allowed_environment(lane.env)
        return Assignment(
            lane=lane,
            model=lane.model,
            prompt=prompts.prompt_for(
                card,
                self._order,
                folder=record.worktree,
                branch=record.branch,
                checks=self.checks,
                unmet=unmet,
            ),
            guide=prompts.GUIDE,
            workspace=self._folder,
            private=private,
            state=state,
            env=project_environment(self._folder, env, repo=Path(str(card.repo))),
            board_server=None,
            board_tools=(),
            resume=self._conversation,
            spent=Usage.total(self._spent),
            contained=containment(board.config.sandbox).name != "none",
        )
