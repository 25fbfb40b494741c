"""Freeing space, backing up, restoring, and copying the board."""

from argparse import Namespace
from pathlib import Path

from kanproof.cli import output
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import arg, verb
from kanproof.model.actors import DISPATCHER
from kanproof.model.text import count_of, one_line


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


@verb("restore", arg("path", help="a file that `backup` made"))
def restore(cli: Invocation, args: Namespace) -> None:
    """Put a backup in place as the board in use, and catch it up with git."""
    from kanproof.board import catalog, restoring
    from kanproof.dispatch import startup

    places = catalog.locate(cli.config, db=args.db, board=args.board)
    restored = restoring.put_in_place(Path(args.path).expanduser(), places)
    board, kept = cli.board.acting_as(DISPATCHER), restored.kept
    strangers = startup.landed_off_board(board, restored.as_of)
    restoring.settle_in(board, kept)
    landed = [board.card(card_id) for card_id in startup.catch_up(board, output.warn)]
    lines = [f"Restored {args.path} as board {places.name}."]
    if kept:
        lines.append(f"The board that it replaced is kept as {kept}")
    for card in landed:
        proof = "It is verified." if card.verified else card.reason
        lines.append(f"{card.id} has landed since the backup. {proof}")
    for name in strangers:
        lines.append(f"{name.id} has landed too, but is not in the backup: {one_line(name.title)}")
    reply = {
        "ok": True,
        "kept": kept and str(kept),
        "landed": [card.id for card in landed],
        "not_in_backup": strangers,
    }
    cli.answer(reply, "\n".join(lines))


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
