"""Freeing space, backing up, and copying the board."""

from argparse import Namespace

from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import arg, verb
from kanproof.model.text import count_of


@verb(
    "gc",
    arg("--event-retention-days", type=int, metavar="DAYS", help="default 30"),
    arg("--log-retention-days", type=int, metavar="DAYS", help="default 30"),
)
def gc(cli: Invocation, args: Namespace) -> None:
    """Remove finished cards' workspaces, and their old events and logs."""
    reply = cli.call("gc", "event_retention_days", "log_retention_days")
    counts = (count_of(reply[f"{noun}s"], noun) for noun in ("workspace", "event", "log"))
    cli.answer(reply, f"Removed {', '.join(counts)}")


@verb("backup", arg("path", help="a new file, or a folder"))
def backup(cli: Invocation, args: Namespace) -> None:
    """Copy the board, safely, while it is in use."""
    reply = cli.call("backup", "path")
    cli.answer(reply, f"Backed up to {reply['path']}")


@verb("copy-board", arg("target", help="an empty board: a postgresql:// URL, or a file"))
def copy_board(cli: Invocation, args: Namespace) -> None:
    """Copy the board, with its logs and workspaces, to or from PostgreSQL."""
    from kanproof.board import copying

    cli.refuse_in_run()
    copied = copying.copy_board(cli.board, args.target)
    cli.answer(
        copied,
        f"Copied {count_of(copied.rows['cards'], 'card')} to {copied.target}\n"
        "Name it as `db` in kanproof.toml. The old board is left as it was.",
    )
