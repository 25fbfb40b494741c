"""Which machine has a repository. Only that one lands in it, and the others keep a mirror.

Another machine may have a clone at the very same path, so the board says which copy counts.
"""

import os
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.git import locate
from kanproof.model.errors import InvalidInput
from kanproof.store import memos


class RepoOwner(Struct, frozen=True, kw_only=True):
    machine: str | None = None  # None until a machine that has the repository says so
    branch: str | None = None  # the one that work lands on unless a card says otherwise
    is_asked: bool = False  # for the base as it is now
    as_of_run: int = 0  # the latest run that had started when the base was last published
    trouble: str | None = None  # why that failed

    @property
    def host(self) -> str:
        return self.machine.rpartition("/")[0] if self.machine else "its machine"


_OWNERS = memos.Memo("repositories", dict[str, RepoOwner])


def is_shared(board: Board) -> bool:
    """Whether other machines may be using the board. If not, nothing is copied to it."""
    return board.config.engine == "ray" or board.places.is_shared


def all_of(board: Board) -> dict[str, RepoOwner]:
    return (is_shared(board) and _OWNERS.get(board.db)) or {}


def of(board: Board, repo: str) -> RepoOwner:
    return all_of(board).get(repo, RepoOwner())


def is_mine(board: Board, home: RepoOwner) -> bool:
    return home.machine == this_machine(board)


def elsewhere(board: Board, repo: str | None) -> RepoOwner | None:
    """The repository's home, if that is known to be another machine."""
    home = of(board, repo) if repo else RepoOwner()
    return home if home.machine and not is_mine(board, home) else None


def claim(board: Board, repo: str) -> None:
    """The copy that counts is the first for which a card is made, or in which there is work."""
    if is_shared(board) and of(board, repo).machine is None and locate.is_repo(Path(repo)):
        branch = usual_branch(board, repo)
        with board.write():
            if of(board, repo).machine is None:
                change(board, repo, machine=this_machine(board), branch=branch)


def is_here(board: Board, repo: str) -> bool:
    """It claims a repository that no machine has, so ask only where there is work to do in it."""
    claim(board, repo)
    return not elsewhere(board, repo)


def local_path(board: Board, repo: str | None) -> Path:
    """Where this machine runs git for that repository."""
    assert repo is not None
    return mirror_of(board, repo) if elsewhere(board, repo) else Path(repo)


def mirror_of(board: Board, repo: str) -> Path:
    import hashlib  # not at the top: short commands import us

    key = hashlib.sha256(os.fsencode(repo)).hexdigest()[:16]
    return Path(board.places.state, "mirrors", key, Path(repo).name)


def change(board: Board, repo: str, **changes: Any) -> None:
    """Call it inside a transaction."""
    _OWNERS.put(board.db, all_of(board) | {repo: replace(of(board, repo), **changes)})


def base_for(board: Board, repo: str, named: str | None) -> str:
    """The branch on which new work would land."""
    if (home := elsewhere(board, repo)) and (branch := named or home.branch):
        return branch
    return locate.resolve_base(Path(repo), named)


def usual_branch(board: Board, repo: str) -> str | None:
    rules = board.config.landing
    try:
        return locate.resolve_base(Path(repo), rules.base if rules and rules.repo == repo else None)
    except InvalidInput:  # as with no branch checked out; cards that exist name their own
        return None


def awaited(board: Board, repo: str | None) -> str | None:
    """For a card that only the repository's machine can move on, where that is another."""
    if (home := elsewhere(board, repo)) is None:
        return None
    return (
        f"It is waiting for a dispatcher on {home.host}, which has {repo}. If the repository has "
        "moved, run `kanproof adopt-repo` in it."
    )


def this_machine(board: Board) -> str:
    from kanproof.util.paths import machine_id

    return machine_id(board.places.home)
