"""`run --agent` and `--check` stay on the board until its work is finished.

Otherwise carrying on with a plain `run`, or a daemon, would land cards without that check.
"""

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.model.settings import Config
from kanproof.store import memos


class Flags(Struct, frozen=True):
    agent: str | None = None
    check: str | None = None


def restore(board: Board) -> None:
    """Put the standing flags into the board's config."""
    board.config = _applied(board.config, _standing(board))


def give(board: Board, written: Config, *, agent: str | None, check: str | None) -> list[str]:
    """Each flag replaces the last of its kind. Gives what to say about those that stand."""
    before = _standing(board)
    flags = Flags(agent or before.agent, check or before.check)
    board.config = _applied(written, flags)
    if board.config == written:  # the file says as much
        flags = Flags()
    if flags != before:
        with board.write():
            _memo(board).put(board.db, flags)
    named = (("--agent", flags.agent), ("--check", flags.check))
    return [f"Using {name} '{value}' until the work is finished." for name, value in named if value]


def drop(board: Board) -> None:
    if _standing(board) != Flags():
        with board.write():
            _memo(board).delete(board.db)


def _standing(board: Board) -> Flags:
    return _memo(board).get(board.db) or Flags()


def _applied(config: Config, flags: Flags) -> Config:
    if flags == Flags():
        return config
    from kanproof.config import loading

    config = loading.with_agent(config, flags.agent) if flags.agent else config
    return loading.with_check(config, flags.check) if flags.check else config


def _memo(board: Board) -> memos.Memo[Flags]:
    return memos.Memo("flags", Flags).of(board.config.path)
