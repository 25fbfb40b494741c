"""What a worker is given to start with: its environment, its tools and its rights."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from kanproof.agents.adapter import Assignment, Launch
from kanproof.board import attachments, card_options, sinks
from kanproof.board.context import Board
from kanproof.board.runs import turns
from kanproof.board.runs.lanes import Capacity
from kanproof.checks.setup import project_environment
from kanproof.guard.shell import started_words
from kanproof.hermes import differences
from kanproof.model.cards import Card
from kanproof.model.limits import PROMPT_BYTES
from kanproof.model.runs import Run, Usage
from kanproof.model.settings import Lane
from kanproof.process.command import Command
from kanproof.process.process_tree import own_command
from kanproof.sandbox.backends import select_backend
from kanproof.sandbox.environment import allowed_environment
from kanproof.store import cards, links
from kanproof.supervisor.client import SOCKET_VARIABLE, TOKEN_VARIABLE, RunClient
from kanproof.supervisor.launcher import agent_command
from kanproof.supervisor.system_prompt import Guide, guide_for
from kanproof.supervisor.workdir import WorkDir
from kanproof.util.paths import BoardPaths, make_private


def scripts_started_by(argv: Sequence[str], places: BoardPaths) -> list[Path]:
    """A lane's scripts, which stay readable though the user's other files do not.

    Only those named by absolute path, and never one of the board's own files.
    """
    paths = (
        Path(word) for word in started_words(argv) if os.path.isabs(word) and os.path.isfile(word)
    )
    return [
        path
        for path in paths
        if not path.resolve().is_relative_to(places.home) and str(path.resolve()) != places.database
    ]


class AgentEnvironment(Struct, frozen=True):
    board: Board
    card: Card
    run: Run
    lane: Lane
    station: WorkDir
    client: RunClient
    folder: Path  # for its throw-away files
    tools: list[str]
    guide: Guide

    @staticmethod
    def of(
        board: Board,
        card: Card,
        run: Run,
        lane: Lane,
        station: WorkDir,
        client: RunClient,
        folder: Path,
        tools: list[str],
    ) -> "AgentEnvironment":
        guide = guide_for(board.config, lane, card.skills if _does_card(run, lane) else (), tools)
        card_options.comment_on_missing_skills(board, card, guide.warnings)
        return AgentEnvironment(board, card, run, lane, station, client, folder, tools, guide)

    def assignment(self, more: str = "", used: Usage | None = None) -> Assignment:
        """`more` ends the prompt, and `used` is what the run has used so far."""
        lane, is_work = self.lane, _does_card(self.run, self.lane)
        conversation, spent = (
            turns.last_conversation(self.board, self.run) if is_work else (None, None)
        )
        return Assignment(
            lane=lane,
            model=(is_work and self.card.model_override) or lane.model,
            prompt=self._prompt(self.station.notes + more),
            guide=self.guide.text,
            workspace=self.station.folder,
            private=make_private(self._private),
            state=make_private(self._state),
            env=self.environment(),
            board_server=(*own_command("kanproof.mcp"), self.client.socket, self.client.token),
            board_tools=() if lane.command else tuple(self.tools),
            resume=conversation,
            spent=spent,
            budget_usd=self.money_left(used),
            contained=select_backend(self.board.config.sandbox).name != "none",
        )

    def command(self, launch: Launch) -> Command:
        board, card = self.board, self.card
        return agent_command(
            board,
            self.lane,
            launch,
            workdir=self.station.folder,
            workdir_writable=self.station.writable,
            private=self.folder,
            repo=board.repos.path(card.repo) if card.repo else self._mirror_of_code(),
            own_folders=(self._private, self._state),
            secrets=[self.client.token],
            readable=[
                self._socket_folder,
                *self._attachments(),
                *self._lane_files(),
                *self.guide.folders,
                *filter(None, [self.station.code]),
            ],
        )

    def _mirror_of_code(self) -> Path | None:
        """A checkout of the base borrows its objects."""
        landing = self.board.config.landing
        return self.board.repos.path(landing.repo) if landing and self.station.code else None

    @property
    def _socket_folder(self) -> Path:
        return Path(self.client.socket).parent

    @property
    def _private(self) -> Path:
        return self.folder / "agent"

    @property
    def _state(self) -> Path:
        """A reviewer must not inherit the worker's conversation, or anything that it planted."""
        is_work = _does_card(self.run, self.lane)
        return self.board.paths.agent_state(self.card.id) if is_work else self._private / "state"

    def environment(self) -> dict[str, str]:
        card, folder = self.card, self.station.folder
        env = allowed_environment(self.lane.env)
        if card.repo:
            env = project_environment(folder, env, repo=Path(card.repo))
        shared = {
            "TASK": card.id,
            "RUN_ID": str(self.run.id),
            "WORKSPACE": str(folder),
            "BOARD": self.board.paths.name,
            "BRANCH": card.branch_name or "",
        }
        for prefix in ("KANPROOF_", "HERMES_KANBAN_"):
            env |= {prefix + name: value for name, value in shared.items()}
        env |= differences.worker_variables(card, self.lane)
        env |= sinks.worker_telemetry_environment(self.run, self.board.paths.name, env)
        if self.station.code:
            env["KANPROOF_CODE"] = str(self.station.code)
        return env | {
            "KANPROOF_LANE": self.lane.name,
            "TRACEPARENT": self.run.trace_parent,
            "PATH": f"{self._write_shim()}{os.pathsep}{env['PATH']}",
            **self._socket_variables(),
        }

    def _socket_variables(self) -> dict[str, str]:
        return {SOCKET_VARIABLE: self.client.socket, TOKEN_VARIABLE: self.client.token}

    def _write_shim(self) -> Path:
        """A `kanproof` that is tied to this run even where an agent scrubs the environment."""
        shim = make_private(self._socket_folder / "bin") / "kanproof"
        variables = " ".join(f"{k}={shlex.quote(v)}" for k, v in self._socket_variables().items())
        program = shlex.join(own_command("kanproof"))
        shim.write_text(f'#!/bin/sh\nexport {variables}\nexec {program} "$@"\n')
        shim.chmod(0o700)
        return shim.parent

    def _prompt(self, ending: str) -> str:
        """The card gives way to the guide, so that the two together stay within the limit."""
        opening = f"{self.guide.text}\n"
        brief = self.station.brief(PROMPT_BYTES - len(f"{opening}{ending}".encode()))
        return f"{opening if self.lane.command else ''}{brief}{ending}"

    def _attachments(self) -> Iterator[Path]:
        for card_id in (self.card.id, *links.parent_ids(self.board.db, self.card.id)):
            if card_id == self.card.id or cards.attachments_of(self.board.db, card_id):
                yield attachments.write_copies(self.board, card_id)

    def _lane_files(self) -> list[Path]:
        if self.lane.command:
            return scripts_started_by([*self.lane.command, *self.lane.args], self.board.paths)
        return []

    def money_left(self, used: Usage | None) -> float | None:
        card, so_far = self.card, (used and used.cost_usd) or 0
        on_card = None if card.budget_usd is None else card.budget_usd - (card.cost_usd or 0)
        left = (on_card, Capacity(self.board).money_left(self.lane))
        return min((amount - so_far for amount in left if amount is not None), default=None)


def _does_card(run: Run, lane: Lane) -> bool:
    """As against judging it, or planning it while it is in triage."""
    return run.purpose == "work" and lane.role != "reviewer"
