"""What must be masked in all that leaves the machine."""

from kanproof.board.context import Board
from kanproof.store import sinks
from kanproof.system.environment import granted_secrets


def secrets_of(board: Board) -> tuple[str, ...]:
    """A worker's words are masked as they come in. A person's, or a card's title, are not."""
    config = board.config
    names = [name for lane in config.lanes.values() for name in lane.env]
    granted = granted_secrets([*names, *(config.landing.env if config.landing else ())])
    subscribed = {sink.url for sink in sinks.every(board.db) if sink.url}
    return (*granted, *config.notify_urls, *subscribed)
