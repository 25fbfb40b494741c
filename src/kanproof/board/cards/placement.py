"""Where a new card's work will happen. A bad place is refused now, not in the night."""

import os
from pathlib import Path

from msgspec import Struct

from kanproof.board import catalog, relocation
from kanproof.board.cards import basing
from kanproof.board.context import Board
from kanproof.board.travel import homes
from kanproof.model.cards import BaseSource, WorkspaceKind
from kanproof.model.drafts import Draft
from kanproof.model.errors import Forbidden, InvalidInput
from kanproof.model.text import did_you_mean
from kanproof.repo import locate


class Placement(Struct, frozen=True):
    kind: WorkspaceKind
    path: str | None = None
    repo: str | None = None
    base: str | None = None
    config_path: str | None = None
    base_source: BaseSource = "checkout"


class Placer:
    """Places drafts, looking at each folder once however long the plan."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._placed: dict[tuple[str, str | None], Placement] = {}

    def place(self, draft: Draft, assignee: str | None) -> Placement:
        workspace = draft.workspace or self._default(assignee)
        if draft.base and self._board.actor.in_run:
            raise Forbidden("Only a person may choose a card's base.")
        if (workspace, draft.base) not in self._placed:
            self._placed[workspace, draft.base] = self._place(workspace, draft.base)
        placement = self._placed[workspace, draft.base]
        if draft.base and placement.kind != "worktree":
            raise InvalidInput("A base needs a worktree: add --workspace worktree.")
        if draft.branch is not None:
            if placement.kind != "worktree":
                raise InvalidInput("A branch needs a worktree: add --workspace worktree.")
            locate.check_branch_name(draft.branch)
            if draft.branch == placement.base:
                raise InvalidInput(f"'{draft.branch}' is the base. Give the card its own branch.")
        return placement

    def _default(self, assignee: str | None) -> str:
        config = self._board.config
        lane = config.lanes.get(assignee or config.default_lane or "")
        plans_only = lane is not None and lane.role == "orchestrator"
        return "worktree" if config.landing and not plans_only else "scratch"

    def _place(self, spelling: str, base: str | None) -> Placement:
        kind, _, path = spelling.strip().partition(":")
        match kind.lower(), path:
            case "scratch", "":
                self._note_home()
                return Placement("scratch")
            case "dir", _:
                return self._in_folder(_absolute(path, kind))
            case "worktree", "":
                return self._in_repo(self._usual_repo(), base)
            case "worktree", _:
                return self._in_repo(_absolute(path, kind), base)
        raise InvalidInput(
            f"'{spelling}' is not a workspace. Use scratch, dir:PATH, worktree or worktree:PATH."
            + did_you_mean(kind, ("scratch", "dir", "worktree"))
        )

    def _in_folder(self, folder: Path) -> Placement:
        board = self._board
        if board.actor.in_run:
            own = board.card(None)
            if own.workspace_kind != "dir" or not folder.is_relative_to(own.workspace_path or "-"):
                raise _beyond_maker(folder)
        if folder.is_relative_to(board.places.home):
            raise InvalidInput(f"{folder} is inside Kanproof's own state. Choose another folder.")
        nearest = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
        if not nearest.is_dir():
            raise InvalidInput(f"{folder} cannot be a workspace: {nearest} is not a folder.")
        if not os.access(nearest, os.W_OK):
            raise InvalidInput(f"{folder} cannot be a workspace: {nearest} is not writable.")
        return Placement("dir", str(folder))

    def _in_repo(self, folder: Path, own_base: str | None) -> Placement:
        board, landing = self._board, self._board.config.landing
        repo = str(folder if homes.elsewhere(board, str(folder)) else _top_of(folder))
        rules = landing if landing and landing.repo == repo else None
        maker = board.card(None) if board.actor.in_run else None
        if maker and not rules and maker.repo != repo:
            raise _beyond_maker(Path(repo))
        if maker and maker.base and maker.repo in (repo, None):  # None once it has been split up
            base, source = maker.base, maker.base_source
        else:
            base, source = basing.choose(board, repo, own_base)
        if maker is None:
            homes.claim(board, repo)
            relocation.note_commit(board, repo, base)
        return Placement("worktree", None, repo, base, board.config.path if rules else None, source)

    def _note_home(self) -> None:
        """Its worker may make cards for the repository, on a machine that cannot see it."""
        if self._board.config.landing and not self._board.actor.in_run:
            homes.claim(self._board, self._board.config.landing.repo)

    def _usual_repo(self) -> Path:
        config = self._board.config
        if config.landing:
            return Path(config.landing.repo)
        if folder := catalog.label_of(self._board.places).default_workdir or config.repo:
            return Path(folder)
        raise InvalidInput(
            "A worktree of which repository? Run `kanproof init` in it, or use worktree:PATH."
        )


def _top_of(folder: Path) -> Path:
    if not folder.is_dir():
        raise InvalidInput(f"There is no repository at {folder}.")
    return locate.repo_root(folder) or folder


def _absolute(path: str, kind: str) -> Path:
    expanded = os.path.expanduser(path)
    if not os.path.isabs(expanded):
        example = os.path.abspath(expanded or "folder")
        raise InvalidInput(f"A {kind} workspace needs an absolute path, such as {kind}:{example}.")
    return Path(os.path.realpath(expanded))


def _beyond_maker(place: Path) -> Forbidden:
    return Forbidden(
        f"A card made by a worker has no more rights than its maker, so it cannot work in {place}. "
        "Leave the workspace out, or ask a person to create the card."
    )
