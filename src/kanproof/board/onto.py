"""`run --onto`: a branch that stands in for the config's base until the person has taken it.

It stays in force while it exists or an unfinished card is bound for it, so that neither a second
night nor a late approval lands on the person's own branch.
"""

from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.git import locate
from kanproof.model.errors import InvalidInput, Refused
from kanproof.store import bases, memos


class Onto(Struct, frozen=True):
    repo: str
    branch: str
    base: str  # the person's own branch

    @property
    def exists(self) -> bool:
        return locate.read_ref(Path(self.repo), locate.HEADS + self.branch) is not None


_ONTO = memos.Memo("onto", Onto)  # by repository


def branch_for(board: Board, repo: str | None) -> str | None:
    """Return the branch on which new work lands in place of the base, if there is one."""
    onto = _stored(board)
    return (
        onto.branch
        if onto and onto.repo == repo and (board.repos.elsewhere(repo) or onto.exists)
        else None
    )


def apply(board: Board) -> None:
    if (landing := board.config.landing) and (branch := branch_for(board, landing.repo)):
        _set_base(board, branch)


def start(board: Board, branch: str) -> None:
    """Have work land on `branch`. Naming the person's own branch ends that."""
    landing, was = board.config.landing, _stored(board)
    if landing is None or board.repos.elsewhere(landing.repo):
        raise InvalidInput("--onto needs a repository on this machine, named in kanproof.toml.")
    if landing.remote or landing.deploy:
        raise InvalidInput(
            "--onto cannot be used with a forge or `deploy`, which would publish the branch. "
            "To look at each card before it lands, create it with --require-approval."
        )
    locate.check_branch_name(branch)
    base = was.base if was else locate.resolve_base(Path(landing.repo), landing.base)
    if branch != base:
        _prepare(board, onto := Onto(landing.repo, branch, base))
        with board.write():
            _ONTO.of(landing.repo).put(board.db, onto)
    elif was:
        _end(board, was)
    elif landing.base is None:
        raise InvalidInput(f"{branch} is checked out. Switch to your own branch first.")


def resume(board: Board) -> None:
    """Before work starts, make the branch again if cards still need it, or else let it go."""
    if (onto := _stored(board)) is None or board.repos.elsewhere(onto.repo):
        return
    if onto.exists or bases.has_unfinished_on(board.db, onto.repo, onto.branch):
        _prepare(board, onto)
    else:
        _end(board, onto)


def report_notes(board: Board) -> list[str]:
    import shlex

    if (onto := _stored(board)) is None or board.repos.elsewhere(onto.repo):
        return []
    branch, base = shlex.quote(onto.branch), shlex.quote(onto.base)
    if onto.exists:
        return [
            f"Work lands on {onto.branch}. To take it: "
            f"git switch {base} && git merge {branch} && git branch -d {branch}"
        ]
    if bases.has_unfinished_on(board.db, onto.repo, onto.branch):
        return [f"The rest will land on a new {onto.branch}, unless: kanproof run --onto {base}"]
    return []


def _prepare(board: Board, onto: Onto) -> None:
    """Make the branch from the base, or bring it up to a base that has all of it."""
    from kanproof.git.bases import holds, move, tip  # not at the top: short commands import us
    from kanproof.git.command import Git

    repo = Path(onto.repo)
    if not onto.exists:
        Git(repo).run("branch", "--no-track", onto.branch, tip(repo, onto.base))
        with board.write():
            bases.inherit_suites(board.db, onto.repo, onto.base, onto.branch)
    elif new := locate.read_ref(repo, locate.HEADS + onto.base):
        old = tip(repo, onto.branch)
        if old != new and holds(repo, onto.base, old):
            with suppress(Refused):  # the person is at work on it
                move(repo, onto.branch, old, new)
    _set_base(board, onto.branch)


def _end(board: Board, onto: Onto) -> None:
    with board.write():
        _ONTO.of(onto.repo).delete(board.db)
        bases.inherit_suites(board.db, onto.repo, onto.branch, onto.base)
    _set_base(board, onto.base)


def _stored(board: Board) -> Onto | None:
    landing = board.config.landing
    onto = landing and _ONTO.of(landing.repo).get(board.db)
    return replace(onto, repo=landing.repo) if landing and onto else None  # it may have been moved


def _set_base(board: Board, base: str) -> None:
    assert board.config.landing is not None
    board.config = replace(board.config, landing=replace(board.config.landing, base=base))
