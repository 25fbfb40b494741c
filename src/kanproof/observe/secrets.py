"""What must be masked in all that leaves the machine."""

import re

from kanproof.board.context import Board
from kanproof.store import sinks
from kanproof.system.environment import granted_secrets

VARIABLE = r"\$\{(\w+)\}"  # in a URL to notify


def secrets_of(board: Board) -> tuple[str, ...]:
    """A worker's words are masked as they come in. A person's, or a card's title, are not."""
    config = board.config
    urls = {*config.notify_urls, *(sink.url for sink in sinks.every(board.db) if sink.url)}
    names = [*config.granted, *(name for url in urls for name in re.findall(VARIABLE, url))]
    return (*granted_secrets(names), *(url for url in urls if not re.fullmatch(VARIABLE, url)))
