"""What `doctor` says of a board's PostgreSQL server."""

from collections.abc import Iterator

from kanproof.board.context import Board
from kanproof.project.findings import Finding

_CROWDED = 0.8


def server(board: Board) -> Iterator[Finding]:
    if not board.places.is_shared:
        return
    from kanproof.store import postgres_health
    from kanproof.system import addresses

    for name in postgres_health.safeguards_off(board.db):
        message = f"Its {name} is off, so a crash of the server can lose what was saved."
        yield Finding("warning", "server", message, f"Set {name} = on in postgresql.conf.")
    used, most = postgres_health.connections(board.db)
    message = f"{used} of its {most} connections are in use."
    if used > most * _CROWDED:
        yield Finding("warning", "server", message, "Raise max_connections in postgresql.conf.")
    else:
        yield Finding("ok", "server", message)
    named = board.config.db
    if named and "://" in named and addresses.split(named)[1]:
        message = "It holds the board's password, which workers can read if it is ever committed."
        yield Finding("warning", "config", message, "Move the password to ~/.pgpass.")
