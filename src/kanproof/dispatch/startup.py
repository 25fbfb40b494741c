"""What a dispatcher does first: bring the board into line with its config."""

from kanproof.board.cards import basing
from kanproof.board.context import Board


def catch_up(board: Board) -> None:
    basing.follow_config(board)
