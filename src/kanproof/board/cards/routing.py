"""Lane names on cards."""

from kanproof.board.context import Board
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import NAME_BYTES
from kanproof.model.settings import Config
from kanproof.model.text import check_text, did_you_mean, one_line


def lane_name(typed: str | None) -> str | None:
    check_text("A lane's name", typed, NAME_BYTES)
    name = one_line(typed or "").lower()
    return None if name in ("", "-", "none", "null") else name


def unknown_lane(config: Config, name: str) -> str:
    known = f" The lanes are: {', '.join(config.lanes)}." if config.lanes else ""
    hint = did_you_mean(name, config.lanes) or known or " `kanproof init` sets one up."
    return f"There is no lane '{name}'.{hint}"


def vet_lanes(board: Board, *names: str | None) -> list[str]:
    """Warn a person of unknown lanes, since they may add one later. An agent is refused."""
    unknown = [name for name in names if name and name not in board.config.lanes]
    warnings = [unknown_lane(board.config, name) for name in unknown]
    if warnings and board.actor.role not in ("person", "system"):
        raise InvalidInput(f"{warnings[0]} Use a lane that exists, or block and ask for one.")
    return warnings
