"""Where an imported card will work. It is never a workspace that Hermes made."""

import os
from contextlib import suppress
from pathlib import Path

from kanproof.board.cards.placement import Placement, Placer
from kanproof.board.context import Board
from kanproof.board.importing.notes import Warn
from kanproof.model.cards import FINISHED, Card
from kanproof.model.drafts import Draft
from kanproof.model.errors import InvalidInput, KanproofError
from kanproof.repo import locate


class Settler:
    def __init__(self, board: Board, default_workdir: str | None) -> None:
        self._placer, self._default_workdir = Placer(board), default_workdir

    def settle(self, card: Card, kind: str, path: str | None, warn: Warn) -> str | None:
        """Give the card its place, or else say why it has none and must not start."""
        if card.status in FINISHED:
            warn = _ignore
        try:
            place = self._place(kind, path, warn)
        except KanproofError as fault:
            warn(why := f"Its workspace is now a scratch folder. {fault}")
            return why
        card.workspace_kind, card.workspace_path = place.kind, place.path
        card.repo, card.base, card.config_path = place.repo, place.base, place.config_path
        card.base_source = place.base_source
        if path and path not in (place.path, place.repo) and _has_files(path):
            warn("Its next run starts afresh. What it has done so far stays in Hermes's workspace.")
        return None

    def _place(self, kind: str, path: str | None, warn: Warn) -> Placement:
        if kind == "scratch":
            return Placement("scratch")
        if kind == "worktree":
            return self._in_repo(path or self._default_workdir, warn)
        place = self._spelled(f"{kind}:{path or ''}")
        if not os.path.isdir(str(place.path)):
            warn(f"Its folder {place.path} is missing, so it would start in an empty one.")
        return place

    def _in_repo(self, path: str | None, warn: Warn) -> Placement:
        if path is None:
            return self._spelled("worktree")
        repo = _repo_of(Path(os.path.expanduser(path)))
        try:
            return self._spelled(f"worktree:{repo}")
        except InvalidInput:
            if not repo.is_absolute():
                raise
            warn(f"It cannot run until {repo} is a repository with a branch named main.")
            return Placement("worktree", None, str(repo), "main")

    def _spelled(self, workspace: str) -> Placement:
        return self._placer.place(Draft(title="", workspace=workspace), None)


def _repo_of(path: Path) -> Path:
    """Hermes stores the repository until the first run, and after that its worktree."""
    if path.parent.name == ".worktrees":
        return path.parent.parent
    top = locate.repo_root(path) if path.is_absolute() else None
    if top is None:
        return path
    shared = locate.common_dir(top)
    return shared.parent if shared.name == ".git" else top


def _has_files(path: str) -> bool:
    with suppress(OSError):
        return any(Path(path).iterdir())
    return False


def _ignore(sentence: str) -> None:
    """Where a finished card worked is of no concern."""
