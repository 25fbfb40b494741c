"""What a dispatcher does first: bring the board into line with git and with its config."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kanproof.board.cards import basing
from kanproof.board.context import Board
from kanproof.board.proof import following
from kanproof.board.travel import homes
from kanproof.model.errors import GitError
from kanproof.receipts import recovery
from kanproof.receipts.statements import CardName
from kanproof.repo.locate import is_repo
from kanproof.store import cards, locations


def catch_up(board: Board, warn: Callable[[str], None]) -> list[str]:
    """Gives the cards that git showed to have landed without the board's knowing."""
    found = []
    for repo in _repos_here(board):
        try:
            found += recovery.recover(board, repo)
        except GitError as error:  # one broken repository must not stop the cards of another
            warn(f"Cannot look in {repo} for cards that have already landed. {error}")
    following.follow(board)
    basing.follow_config(board)
    return found


def landed_off_board(board: Board, since: int) -> list[CardName]:
    """The cards that have receipts in git from that time on, and are not on the board."""
    found = []
    for repo in _repos_here(board):
        with suppress(GitError):  # `catch_up` tells of it
            for receipt, _ in recovery.unknown_receipts(board, repo):
                said = receipt.statement.predicate
                if said.landed_at >= since and not cards.exists(board.db, said.card.id):
                    found.append(said.card)
    return found


def _repos_here(board: Board) -> list[str]:
    rules = board.config.landing
    repos = dict.fromkeys([*locations.repos(board.db), *([rules.repo] if rules else [])])
    return [repo for repo in repos if not homes.elsewhere(board, repo) and is_repo(Path(repo))]
