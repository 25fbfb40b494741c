"""Before a dispatcher starts any card, the board catches up with what has happened in git."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from kanproof.board import backups, bases, onto
from kanproof.board.context import Board
from kanproof.board.evidence import tracking
from kanproof.git.locate import is_repo
from kanproof.model.errors import GitError, KanproofError
from kanproof.receipts import recovery
from kanproof.receipts.statements import CardName
from kanproof.store import bases as store_bases
from kanproof.store import cards, queue
from kanproof.util.backoff import tries

GIT_SECONDS = 70  # for git to work again; a card's sixth try comes after 60


def retry_git_failures(step: Callable[[], object]) -> None:
    """Run a step that must succeed before any card starts, retrying for a while if git fails."""
    for _ in tries(1, timeout=GIT_SECONDS, longest=GIT_SECONDS):
        try:
            step()
            return
        except KanproofError as error:
            if not (isinstance(error, GitError) or error.details.get("git_failed")):
                raise
            last_error = error
    raise last_error


def catch_up(board: Board, warn: Callable[[str], None]) -> list[str]:
    """Update the board from git and the config, and return the cards found to have landed.

    It raises rather than let a card start that may have landed.
    """
    found, landing = list[str](), board.config.landing
    if taken_at := backups.TAKEN_AT.get(board.db):  # a backup, put in place by hand
        backups.finish_restore(board, None, taken_at)

    def recover(repo: str) -> None:
        found.extend(recovery.recover(board, repo))

    for repo in _repos_here(board):
        if landing and landing.repo == repo and queue.has_unfinished_code(board.db):
            retry_git_failures(partial(recover, repo))
            continue
        try:
            recover(repo)
        except GitError as error:  # one broken repository must not stop the cards of another
            warn(f"Cannot look in {repo} for cards that have already landed. {error}")
    tracking.follow(board)
    onto.resume(board)
    bases.follow_config(board)
    if taken_at:
        retry_git_failures(partial(recovery.hold_doubtful, board, taken_at))
        with board.write():
            backups.TAKEN_AT.delete(board.db)
    return found


def landed_off_board(board: Board, since: int) -> list[CardName]:
    """Find the cards that have receipts in git from `since` on, but are not on the board."""
    found = []
    for repo in _repos_here(board):
        with suppress(GitError):  # `catch_up` reports it
            for receipt, _ in recovery.unknown_receipts(board, repo):
                predicate = receipt.statement.predicate
                if predicate.landed_at >= since and not cards.exists(board.db, predicate.card.id):
                    found.append(predicate.card)
    return found


def _repos_here(board: Board) -> list[str]:
    landing = board.config.landing
    repos = dict.fromkeys([*store_bases.repos(board.db), *([landing.repo] if landing else [])])
    return [repo for repo in repos if not board.repos.elsewhere(repo) and is_repo(Path(repo))]
