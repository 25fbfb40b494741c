"""Which machine has a repository. Only that one lands in it, and the others keep a mirror.

Another machine may have a clone at the very same path, so the board says which copy counts.
"""

import os
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kanproof.board.bases import default_base
from kanproof.board.context import Board
from kanproof.board.machines import Repos
from kanproof.git import locate
from kanproof.store import memos
from kanproof.util.paths import machine_id


class RepoOwner(Struct, frozen=True, kw_only=True):
    machine: str | None = None  # None until a machine that has the repository says so
    branch: str | None = None  # the one that work lands on unless a card says otherwise
    is_asked: bool = False  # another machine wants the current base
    as_of_run: int = 0  # the latest run that had started when the base was last published
    trouble: str | None = None  # why publishing last failed

    @property
    def host(self) -> str:
        return self.machine.rpartition("/")[0] if self.machine else "its machine"


_OWNERS = memos.Memo("repositories", dict[str, RepoOwner])


class SharedRepos(Repos):
    """The repositories of a board that several machines share."""

    are_all_here = False

    def __init__(self, board: Board) -> None:
        self._board = board

    def elsewhere(self, repo: str | None) -> str | None:
        owner = of(self._board, repo) if repo else RepoOwner()
        return owner.host if owner.machine and not is_mine(self._board, owner) else None

    def claim(self, repo: str) -> None:
        """Become the owner if there is none: the first machine to make a card or work in it."""
        board = self._board
        if of(board, repo).machine is None and locate.is_repo(Path(repo)):
            branch = default_base(board, repo)
            with board.write():
                if of(board, repo).machine is None:
                    change(board, repo, machine=machine_id(board.paths.home), branch=branch)

    def path(self, repo: str) -> Path:
        return mirror_of(self._board, repo) if self.elsewhere(repo) else Path(repo)

    def base_for(self, repo: str, named: str | None) -> str:
        if self.elsewhere(repo) and (branch := named or of(self._board, repo).branch):
            return branch
        return super().base_for(repo, named)

    def awaited(self, repo: str | None) -> str | None:
        if (host := self.elsewhere(repo)) is None:
            return None
        return (
            f"It is waiting for a dispatcher on {host}, which has {repo}. If the repository has "
            "moved, run `kanproof adopt-repo` in it."
        )


def all_of(board: Board) -> dict[str, RepoOwner]:
    if board.repos.are_all_here:  # the board may have left a cluster
        return {}
    return _OWNERS.get(board.db) or {}


def of(board: Board, repo: str) -> RepoOwner:
    return all_of(board).get(repo, RepoOwner())


def is_mine(board: Board, owner: RepoOwner) -> bool:
    return owner.machine == machine_id(board.paths.home)


def mirror_of(board: Board, repo: str) -> Path:
    import hashlib  # not at the top: short commands import us

    key = hashlib.sha256(os.fsencode(repo)).hexdigest()[:16]
    return Path(board.paths.state, "mirrors", key, Path(repo).name)


def change(board: Board, repo: str, **changes: Any) -> None:
    """Update the owner's record. Call it inside a transaction."""
    _OWNERS.put(board.db, all_of(board) | {repo: replace(of(board, repo), **changes)})
