"""What an agent starts with: its folder, prompt, environment variables, tools and rights."""

import os
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kanproof.agents.adapter import Assignment, Launch
from kanproof.agents.registry import check_reports_cost
from kanproof.board import attachments, card_options, sinks
from kanproof.board.context import Board
from kanproof.board.runs import task_prompt, turns, workspaces
from kanproof.board.runs.lanes import Capacity
from kanproof.checks.scripts import check_scripts
from kanproof.checks.setup import project_environment
from kanproof.git import bases, diffs
from kanproof.git.workspaces import check_out
from kanproof.hermes import differences
from kanproof.model.cards import Card
from kanproof.model.evidence import HandIn
from kanproof.model.limits import KIB, PROMPT_BYTES
from kanproof.model.runs import Run, Usage
from kanproof.model.settings import Lane
from kanproof.model.text import clip, visible
from kanproof.process.command import Command
from kanproof.process.process_tree import own_command
from kanproof.sandbox.backends import select_backend
from kanproof.sandbox.environment import allowed_environment, copied_secrets
from kanproof.store import cards, evidence, links
from kanproof.supervisor import system_prompt
from kanproof.supervisor.client import RunClient
from kanproof.supervisor.launcher import agent_command
from kanproof.supervisor.system_prompt import guide_for
from kanproof.util.paths import make_private

_DIFF_BYTES = 48 * KIB
_MAX_PARENTS = 100


class WorkDir(Struct, frozen=True):
    folder: Path
    prompt: Callable[[int], str]  # takes the most bytes that it may use
    notes: str = ""  # sections to follow the prompt
    writable: bool = True
    code: Path | None = None  # a checkout of the base, only to be read


class AgentEnvironment:
    def __init__(
        self,
        board: Board,
        card: Card,
        run: Run,
        lane: Lane,
        workdir: WorkDir,
        client: RunClient,
        folder: Path,
        tools: list[str],
    ) -> None:
        """`folder` is for the agent's temporary files."""
        self.board, self.card, self.run, self.lane = board, card, run, lane
        self.workdir, self.client, self.folder, self.tools = workdir, client, folder, tools
        self._is_work = run.purpose == "work" and lane.role != "reviewer"
        self._socket_folder = Path(client.socket).parent
        self._private = folder / "agent"
        # Agents load hooks, servers, plugins and rules from where they start, each in its own way.
        judges = lane.role == "reviewer" and not lane.command
        self._empty_folder = self._private / "empty" if judges else None
        # A reviewer must not inherit the worker's conversation, or anything that it planted.
        self._state = board.paths.agent_state(card.id) if self._is_work else self._private / "state"
        self.guide = guide_for(board.config, lane, card.skills if self._is_work else (), tools)
        card_options.comment_on_missing_skills(board, card, self.guide.warnings)

    def assignment(self, suffix: str = "", used: Usage | None = None) -> Assignment:
        """Build a turn's assignment. `suffix` ends the prompt; `used` is the run's usage so far."""
        lane, is_work = self.lane, self._is_work
        conversation, spent = (
            turns.last_conversation(self.board, self.run) if is_work else (None, None)
        )
        model = (is_work and self.card.model_override) or lane.model
        if (money_left := self.money_left(used)) is not None:
            check_reports_cost(lane, model)
        if self._empty_folder:
            suffix += f"\n## The work\n\nIts files are in {self.workdir.folder} (read-only).\n"
        return Assignment(
            lane=lane,
            model=model,
            prompt=self._prompt(self.workdir.notes + suffix),
            guide=self.guide.text,
            workspace=self.workdir.folder,
            private=make_private(self._private),
            state=make_private(self._state),
            env=self.environment(),
            board_server=(*own_command("kanproof.mcp"), self.client.socket, self.client.token),
            board_tools=() if lane.command else tuple(self.tools),
            resume=conversation,
            spent=spent,
            budget_usd=money_left,
            is_review_copy=lane.role == "reviewer" and self.workdir.writable,
            secrets=copied_secrets(self.board.config.landing),
            contained=select_backend(self.board.config.sandbox).name != "none",
        )

    def command(self, launch: Launch) -> Command:
        board, card, lane = self.board, self.card, self.lane
        command = agent_command(
            board,
            lane,
            launch,
            workdir=self.workdir.folder,
            workdir_writable=self.workdir.writable,
            private=self.folder,
            repo=board.repos.path(card.repo) if card.repo else self._mirror_of_code(),
            own_folders=(self._private, self._state),
            secrets=[self.client.token],
            readable=[
                self._socket_folder,
                *self._attachments(),
                *check_scripts(board.config, board.paths, card.persons_check),
                *self.guide.folders,
                *filter(None, [self.workdir.code]),
            ],
        )
        if self._empty_folder is None:
            return command
        start = make_private(self._empty_folder)
        return replace(command, cwd=start, env=command.env | {"PWD": str(start)})

    def _mirror_of_code(self) -> Path | None:
        """The repository whose objects the checkout of the base borrows."""
        landing = self.board.config.landing
        return self.board.repos.path(landing.repo) if landing and self.workdir.code else None

    def environment(self) -> dict[str, str]:
        card, folder = self.card, self.workdir.folder
        env = allowed_environment(self.lane.env)
        if card.repo and not self._empty_folder:  # or the work's programs would come first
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
        if self.workdir.code:
            env["KANPROOF_CODE"] = str(self.workdir.code)
        return env | {
            "KANPROOF_LANE": self.lane.name,
            "TRACEPARENT": self.run.trace_parent,
            "PATH": f"{self._write_shim()}{os.pathsep}{env['PATH']}",
            **self.client.variables,
        }

    def _write_shim(self) -> Path:
        """Write a `kanproof` script that reaches this run even with its variables unset."""
        shim = make_private(self._socket_folder / "bin") / "kanproof"
        variables = " ".join(f"{k}={shlex.quote(v)}" for k, v in self.client.variables.items())
        program = shlex.join(own_command("kanproof"))
        shim.write_text(f'#!/bin/sh\nexport {variables}\nexec {program} "$@"\n')
        shim.chmod(0o700)
        return shim.parent

    def _prompt(self, ending: str) -> str:
        """Shorten the card's text so that it and the guide together stay within the limit."""
        opening = f"{self.guide.text}\n"
        task = self.workdir.prompt(PROMPT_BYTES - len(f"{opening}{ending}".encode()))
        return f"{opening if self.lane.command else ''}{task}{ending}"

    def _attachments(self) -> Iterator[Path]:
        for card_id in (self.card.id, *links.parent_ids(self.board.db, self.card.id)):
            if card_id == self.card.id or cards.attachments_of(self.board.db, card_id):
                yield attachments.write_copies(self.board, card_id)

    def money_left(self, used: Usage | None) -> float | None:
        card, so_far = self.card, (used and used.cost_usd) or 0
        on_card = None if card.budget_usd is None else card.budget_usd - (card.cost_usd or 0)
        left = (on_card, Capacity(self.board).money_left(self.lane))
        return min((amount - so_far for amount in left if amount is not None), default=None)


def prepare_workdir(
    board: Board, card: Card, run: Run, lane: Lane, cancelled: Callable[[], bool]
) -> WorkDir:
    if lane.role == "reviewer":
        if card.repo:
            board.sync.repo_for_run(card.repo, run, cancelled)
        folder = Path(str(run.directory), "review")
        return review_workdir(board, card, evidence.latest_hand_in(board.db, card.id), folder)
    if lane.role == "orchestrator":
        return _planning_workdir(board, card, run, lane, cancelled)
    return _worker_workdir(board, card, run, cancelled)


def code_folder(board: Board, card: Card) -> Path:
    """Where the base is checked out: a fixed path, as some agents find conversations by folder."""
    return board.paths.checkouts / f"base-{card.id}"


def review_workdir(
    board: Board, card: Card, hand_in: HandIn | None, folder: Path, summary: str | None = None
) -> WorkDir:
    """Give a reviewer a checkout of the hand-in, or else the workspace, read-only."""
    text = task_prompt.review_prompt(board, card, summary)
    if hand_in and hand_in.commit and hand_in.base_commit:
        repo = board.sync.fetch_commit(card, hand_in.commit)
        check_out(repo, hand_in.commit, folder)
        diff = diffs.as_text(repo, hand_in.base_commit, hand_in.commit, limit=_DIFF_BYTES)
        text += f"\n## The diff (`kanproof diff` has it whole)\n\n{visible(diff)}\n"
    elif hand_in and hand_in.base_commit:
        check_out(board.sync.fetch_commit(card, hand_in.base_commit), hand_in.base_commit, folder)
        text += "\n## No diff\n\nIts worker says that no change is needed. This is the base.\n"
    elif card.workspace_path and (workspace := board.sync.fetch_folder(card)).is_dir():
        return WorkDir(workspace, lambda max_bytes: clip(text, max_bytes), writable=False)
    folder.mkdir(parents=True, exist_ok=True)
    return WorkDir(folder, lambda max_bytes: clip(text, max_bytes))


def _worker_workdir(board: Board, card: Card, run: Run, cancelled: Callable[[], bool]) -> WorkDir:
    ready = workspaces.prepare(board, card, run, cancelled)
    problems = []
    if ready.conflicts:
        files = clip(", ".join(ready.conflicts), 2 * KIB)
        problems.append(f"The base has been merged in. Resolve the conflicts in: {files}")
    if ready.setup_failure:
        problems.append(ready.setup_failure)
    notes = "\n## State of the workspace\n\n" + "\n\n".join(problems) + "\n" if problems else ""
    code = _check_out_base(board, card, run, cancelled) if _follows_code(board, card) else None
    return WorkDir(ready.path, _task_prompt(board, card), notes + _code_section(code), code=code)


def _planning_workdir(
    board: Board, card: Card, run: Run, lane: Lane, cancelled: Callable[[], bool]
) -> WorkDir:
    """Start an agent in the code, as some read nowhere else. A program gets a writable folder."""
    code = _check_out_base(board, card, run, cancelled)
    notes = _code_section(code)
    if run.purpose != "work":
        notes += "\n" + system_prompt.section(run.purpose, lane)
    folder, writable = Path(str(run.directory), "desk"), True
    if card.workspace_kind == "dir":
        folder, writable = board.sync.fetch_folder(card), False
    elif code and not lane.command:
        folder, writable = code, False
    elif card.workspace_kind == "scratch" and card.workspace_path:
        folder = workspaces.folder_for(board, card)
    folder.mkdir(parents=True, exist_ok=True)
    return WorkDir(folder, _task_prompt(board, card), notes, writable, code)


def _task_prompt(board: Board, card: Card) -> Callable[[int], str]:
    return lambda max_bytes: task_prompt.task_prompt(board, card, max_bytes)


def _follows_code(board: Board, card: Card) -> bool:
    """Whether a card with no clone, such as a swarm's verifier, has parents that landed code."""
    parents = [] if card.is_code else links.done_parents(board.db, card.id, _MAX_PARENTS)
    return any(parent.landed_commit for parent in parents)


def _check_out_base(
    board: Board, card: Card, run: Run, cancelled: Callable[[], bool]
) -> Path | None:
    landing = board.config.landing
    repo_name = card.repo or (
        landing.repo if landing and card.workspace_kind == "scratch" else None
    )
    if repo_name is None:
        return None
    repo = board.sync.repo_for_run(repo_name, run, cancelled)
    base = card.base or board.repos.base_for(repo_name, landing.base if landing else None)
    folder = code_folder(board, card)
    remote = landing.remote if landing and landing.repo == repo_name else None
    check_out(repo, bases.tip(repo, base, remote), folder)
    return folder


def _code_section(code: Path | None) -> str:
    section = (
        f"\n## The code\n\nThe base, as it is now, is in {code} ($KANPROOF_CODE), read-only.\n"
    )
    return section if code else ""
