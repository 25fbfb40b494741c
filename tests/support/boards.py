"""Boards for tests that call operations directly."""

from kanproof.board import catalog, operations
from kanproof.board.context import Board
from kanproof.model.actors import Actor
from kanproof.model.settings import Config

PERSON = Actor("ada", "person")
SYSTEM = Actor("dispatcher", "system")


class Clock:
    def __init__(self, now=1_800_000_000):
        self.now = now

    def __call__(self):
        return self.now


def open_board(config=None, actor=PERSON, **options):
    config = config or Config()
    return Board(catalog.locate(config), config, actor, **options)


def do(board, operation, **arguments):
    return operations.perform(board, operation, arguments)
