"""What a worker is given to start with: its environment, its tools and its rights."""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from kanproof.agents.adapter import Assignment, Launch
from kanproof.board import attaching
from kanproof.board.capacity import Capacity
from kanproof.board.context import Board
from kanproof.model.cards import Card
from kanproof.model.runs import Run, Usage
from kanproof.model.settings import Lane
from kanproof.repo.environments import project_environment
from kanproof.store import attachments, links, runs
from kanproof.system.commands import Command
from kanproof.system.environment import allowed_environment, granted_secrets
from kanproof.system.rights import confine
from kanproof.system.sandbox import containment
from kanproof.system.trees import own_command
from kanproof.worker.client import SOCKET_VARIABLE, TOKEN_VARIABLE, RunClient
from kanproof.worker.guidance import guide_for
from kanproof.worker.stations import Station


class Outfit(Struct, frozen=True):
    board: Board
    card: Card
    run: Run
    lane: Lane
    station: Station
    client: RunClient

    def assignment(self) -> Assignment:
        lane, card, is_work = self.lane, self.card, self.run.purpose == "work"
        guide, prompt = guide_for(lane, card), self.station.prompt
        conversation, spent = self._last_conversation() if is_work else (None, None)
        return Assignment(
            lane=lane,
            model=(is_work and card.model_override) or lane.model,
            prompt=f"{guide}\n{prompt}" if lane.command else prompt,
            guide=guide,
            workspace=self.station.folder,
            private=_made(self._private),
            state=_made(self._state),
            env=self._environment(),
            board_server=(*own_command("kanproof.mcp"), self.client.socket, self.client.token),
            board_tools=() if lane.command else self._tools(),
            resume=conversation,
            spent=spent,
            budget_usd=self._money_left(),
            contained=containment(self.board.config.sandbox).name != "none",
        )

    def command(self, launch: Launch) -> Command:
        board, card = self.board, self.card
        rights = confine(
            board.config,
            board.places,
            workdir=self.station.folder,
            workdir_writable=self.station.writable,
            private=Path(str(self.run.directory)),
            repo=Path(card.repo) if card.repo else None,
            writable=[self._private, self._state, *launch.writable, *map(Path, self.lane.writable)],
            readable=[self._post, *self._attachments(), *self._lane_files()],
        )
        return Command(
            argv=launch.argv,
            cwd=self.station.folder,
            env=launch.env | rights.env,
            stdin=launch.stdin.encode(),
            confinement=rights.confinement,
            secrets=(*granted_secrets(self.lane.env), *launch.secrets, self.client.token),
        )

    @property
    def _post(self) -> Path:
        return Path(self.client.socket).parent

    @property
    def _private(self) -> Path:
        return Path(str(self.run.directory), "agent")

    @property
    def _state(self) -> Path:
        """A reviewer must not inherit the worker's conversation, or anything that it planted."""
        is_work = self.run.purpose == "work"
        return self.board.places.agent_state(self.card.id) if is_work else self._private / "state"

    def _environment(self) -> dict[str, str]:
        card, folder = self.card, self.station.folder
        env = allowed_environment(self.lane.env)
        if card.repo:
            env = project_environment(folder, env, repo=Path(card.repo))
        shared = {
            "TASK": card.id,
            "RUN_ID": str(self.run.id),
            "WORKSPACE": str(folder),
            "BOARD": self.board.places.name,
            "BRANCH": card.branch_name or "",
        }
        for prefix in ("KANPROOF_", "HERMES_KANBAN_"):
            env |= {prefix + name: value for name, value in shared.items()}
        return env | {
            "KANPROOF_LANE": self.lane.name,
            "TRACEPARENT": self.run.trace_parent,
            "PATH": f"{self._write_shim()}{os.pathsep}{env['PATH']}",
            **self._way_to_board(),
        }

    def _way_to_board(self) -> dict[str, str]:
        return {SOCKET_VARIABLE: self.client.socket, TOKEN_VARIABLE: self.client.token}

    def _write_shim(self) -> Path:
        """A `kanproof` that is tied to this run even where an agent scrubs the environment."""
        shim = _made(self._post / "bin") / "kanproof"
        variables = " ".join(f"{k}={shlex.quote(v)}" for k, v in self._way_to_board().items())
        program = shlex.join(own_command("kanproof"))
        shim.write_text(f'#!/bin/sh\nexport {variables}\nexec {program} "$@"\n')
        shim.chmod(0o700)
        return shim.parent

    def _tools(self) -> tuple[str, ...]:
        from kanproof.board.tools import offered_to

        return tuple(offered_to(self.lane.role))

    def _attachments(self) -> Iterator[Path]:
        for card_id in (self.card.id, *links.parent_ids(self.board.db, self.card.id)):
            if card_id == self.card.id or attachments.of_card(self.board.db, card_id):
                yield attaching.write_copies(self.board, card_id)

    def _lane_files(self) -> Iterator[Path]:
        """The lane's own scripts stay readable, though the user's other working files are not."""
        words = [*(self.lane.command or ()), *self.lane.args]
        for line in tuple(words):
            with suppress(ValueError):
                words += shlex.split(line)
        for word in words:
            if os.path.isabs(word) and os.path.isfile(word):
                yield Path(word)

    def _last_conversation(self) -> tuple[str | None, Usage | None]:
        """The conversation that this lane last had on the card, and what it has used in all."""
        earlier = [
            run
            for run in runs.of_card(self.board.db, self.card.id)
            if run.lane == self.lane.name and run.purpose == "work" and run.conversation_id
        ]
        if not earlier:
            return None, None
        conversation = earlier[-1].conversation_id
        used = [run.usage for run in earlier if run.conversation_id == conversation and run.usage]
        return conversation, Usage.total(used)

    def _money_left(self) -> float | None:
        card = self.card
        on_card = None if card.budget_usd is None else card.budget_usd - (card.cost_usd or 0)
        left = (on_card, Capacity(self.board).money_left(self.lane))
        return min((amount for amount in left if amount is not None), default=None)


def _made(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
