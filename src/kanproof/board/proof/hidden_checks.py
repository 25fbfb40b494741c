"""What every sandbox must hide, so that no worker reads a card's hidden check."""

from pathlib import Path

from kanproof.board.context import Board
from kanproof.store import checks


def hidden_paths(board: Board) -> list[Path]:
    """The files of open cards' hidden checks that nothing else keeps out of a worker's sight."""
    if not (commands := checks.hidden(board.db)):
        return []
    from kanproof.judge.hidden import hidden_files  # not at the top: short commands import us

    repo = Path(board.config.landing.repo) if board.config.landing else None
    return sorted({path for command in commands for path in hidden_files(command, repo).outside})
