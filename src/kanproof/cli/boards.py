"""The verbs that act on a whole board: naming, cleaning, backing up, moving and importing."""

import os
from argparse import Namespace
from pathlib import Path

import msgspec

from kanproof.board import registry, relocation
from kanproof.cli import output
from kanproof.cli.cards import describe_load
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import arg, flag, verb
from kanproof.forges import text
from kanproof.forges.registry import for_reading
from kanproof.git.locate import repo_root
from kanproof.hermes.importer import import_hermes
from kanproof.hermes.writer import ImportCounts
from kanproof.model.cards import Draft
from kanproof.model.errors import InvalidInput, Refused
from kanproof.model.lifecycle import DISPATCHER
from kanproof.model.limits import NAME_BYTES
from kanproof.model.settings import FORGES
from kanproof.model.text import count_of, one_line, require_text
from kanproof.util.paths import BoardPaths

_SLUG = arg("slug", metavar="NAME")


def _current(cli: Invocation) -> BoardPaths:
    return registry.locate(cli.config, db=cli.args.db, board=cli.args.board)


def _answer_with_board(cli: Invocation, paths: BoardPaths, text: str) -> None:
    cli.answer(registry.describe(paths, _current(cli)), text)


@verb("boards list", flag("--all", "include removed boards"))
def list_boards(cli: Invocation, args: Namespace) -> None:
    """List the boards."""
    current = _current(cli)
    every = [*map(registry.named, registry.slugs()), *(registry.archived() if args.all else ())]
    boards = [registry.describe(paths, current) for paths in every]
    rows = (
        (
            "*" if board.is_current else "",
            board.slug,
            board.name + (" (removed)" if board.archived else ""),
            ", ".join(f"{count} {status}" for status, count in board.counts.items()) or "empty",
        )
        for board in boards
    )
    cli.answer(boards, output.table(rows))


@verb(
    "boards create",
    _SLUG,
    *(arg(f"--{field}") for field in ("name", "description", "icon", "color")),
    arg("--default-workdir", metavar="PATH", help="the repository of its bare worktree cards"),
    flag("--switch", "make it the current board"),
)
def create(cli: Invocation, args: Namespace) -> None:
    """Create a board."""
    cli.refuse_in_run()
    paths = registry.named(args.slug)
    args.default_workdir = registry.workdir(args.default_workdir)
    fields = ("name", "description", "icon", "color", "default_workdir")
    registry.create(paths, **{f: getattr(args, f) for f in fields if getattr(args, f)})
    if args.switch:
        _switch(cli, paths)
    _answer_with_board(cli, paths, f"Board {paths.name} is at {paths.database}")


@verb("boards rm", _SLUG, flag("--delete", "delete it for good, instead of moving it aside"))
def remove(cli: Invocation, args: Namespace) -> None:
    """Remove a board."""
    paths = registry.existing(args.slug, cli.config)
    folder = registry.remove(paths, for_good=args.delete)
    message = f"Moved {paths.name} to {folder}" if folder else f"Deleted {paths.name}"
    cli.answer({"ok": True, "slug": paths.name, "moved_to": folder}, message)


@verb("boards switch", _SLUG)
def switch(cli: Invocation, args: Namespace) -> None:
    """Choose the board that is used where nothing else names one."""
    paths = registry.existing(args.slug, cli.config)
    _switch(cli, paths)
    _answer_with_board(cli, paths, f"Switched to {paths.name}")


def _switch(cli: Invocation, paths: BoardPaths) -> None:
    registry.switch(paths)
    if (current := _current(cli)) != paths:
        output.warn(f"Here, a flag, a variable or kanproof.toml still names {current.name}.")


@verb("boards show")
def show(cli: Invocation, args: Namespace) -> None:
    """Say which board is in use."""
    paths = _current(cli)
    _answer_with_board(cli, paths, f"Current board: {paths.name}\n  {paths.database}")


@verb("boards rename", _SLUG, arg("name", metavar="TITLE"))
def rename(cli: Invocation, args: Namespace) -> None:
    """Change a board's display name."""
    paths = registry.existing(args.slug, cli.config)
    registry.update_metadata(paths, name=one_line(args.name, 200))
    _answer_with_board(cli, paths, f"Renamed {paths.name}")


@verb("boards set-default-workdir", _SLUG, arg("path", nargs="?", help="leave out to clear it"))
def set_default_workdir(cli: Invocation, args: Namespace) -> None:
    """Name the repository of its worktree cards."""
    paths = registry.existing(args.slug, cli.config)
    metadata = registry.update_metadata(paths, default_workdir=registry.workdir(args.path))
    folder = metadata.default_workdir or "unset"
    _answer_with_board(cli, paths, f"The default folder of {paths.name} is {folder}")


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
    from kanproof.board import backups
    from kanproof.dispatch.catch_up import catch_up, landed_off_board
    from kanproof.receipts import recovery

    paths = registry.locate(cli.config, db=args.db, board=args.board)
    restored = backups.restore_backup(Path(args.path).expanduser(), paths)
    board, kept = cli.board.acting_as(DISPATCHER), restored.kept
    not_in_backup = landed_off_board(board, restored.as_of)
    backups.finish_restore(board, kept)
    landed = [board.card(card_id) for card_id in catch_up(board, output.warn)]
    held = recovery.hold_doubtful(board, restored.as_of)
    lines = [f"Restored {args.path} as board {paths.name}."]
    if kept:
        lines.append(f"The board that it replaced is kept as {kept}")
    for card in landed:
        proof = "It is verified." if card.verified else card.reason
        lines.append(f"{card.id} has landed since the backup. {proof}")
    lines += [f"{card_id} is blocked. {board.card(card_id).reason}" for card_id in held]
    for name in not_in_backup:
        lines.append(f"{name.id} has landed too, but is not in the backup: {one_line(name.title)}")
    reply = {
        "ok": True,
        "kept": kept and str(kept),
        "landed": [card.id for card in landed],
        "held": held,
        "not_in_backup": not_in_backup,
    }
    cli.answer(reply, "\n".join(lines))


@verb("copy-board", arg("target", help="an empty board: a postgresql:// URL, or a file"))
def copy_board(cli: Invocation, args: Namespace) -> None:
    """Copy the board, with its logs and workspaces, to or from PostgreSQL."""
    from kanproof.board import backups

    cli.refuse_in_run()
    copied = backups.copy_board(cli.board, args.target)
    cli.answer(
        copied,
        f"Copied {count_of(copied.rows['cards'], 'card')} to {copied.target}\n"
        "Name it as `db` in kanproof.toml. The old board is left as it was.",
    )


@verb("adopt-repo", arg("old", nargs="?", help="the folder that it was in, if that has changed"))
def adopt_repo(cli: Invocation, args: Namespace) -> None:
    """Land cards in this machine's copy of the repository from now on."""
    cli.refuse_in_run()
    landing = cli.board.config.landing
    repo = Path(landing.repo) if landing else repo_root(Path.cwd()) or Path.cwd()
    if args.old is not None:
        relocation.relocate(cli.board, os.path.abspath(args.old), str(repo))
    if not cli.board.repos.are_all_here:
        from kanproof.cluster.base_sync import transfer_ownership

        transfer_ownership(cli.board, repo)
    elif args.old is None:
        raise Refused("This board is a file that one machine uses, so there is nothing to adopt.")
    cli.answer({"ok": True, "repo": str(repo)}, f"Cards now land in {repo}, on this machine.")


_SOURCE_HELP = "OWNER/REPO (default: the project's own); for hermes, its home or a board's .db file"
_FOR_FORGES = ("label", "url", "assignee", "triage")


@verb(
    "import",
    arg("source", choices=(*FORGES, "hermes"), type=str.lower),
    arg("place", nargs="?", metavar="PLACE", help=_SOURCE_HELP),
    arg("--label", help="take the open issues that have this label"),
    arg("--url", help="the forge's address; default: the project's, or else github.com"),
    arg("--assignee", metavar="LANE"),
    flag("--triage", "leave the cards in triage, for you to read first"),
)
def import_(cli: Invocation, args: Namespace) -> None:
    """Bring in a forge's labelled issues, or Hermes's boards and cron jobs, once.

    An issue's pull request closes it. Hermes's files are only read.
    """
    cli.refuse_in_run()
    if args.source == "hermes":
        _from_hermes(cli, args)
    else:
        _from_forge(cli, args)


def _from_hermes(cli: Invocation, args: Namespace) -> None:
    if not args.place:
        raise InvalidInput("Name a Hermes home, such as ~/.hermes, or a board's .db file.")
    if given := [name for name in _FOR_FORGES if getattr(args, name)]:
        raise InvalidInput(f"--{given[0]} is for a forge's issues. A Hermes board comes whole.")
    target = registry.locate(cli.config, db=args.db, board=args.board, create=False)
    done = import_hermes(Path(args.place).expanduser().absolute(), target, lambda: cli.board)
    cli.warn_all(done.warnings)
    lines = [f"Board {each.board}: {_describe_counts(each.cards, 'card')}." for each in done.boards]
    if done.jobs != ImportCounts() or not lines:
        lines.append(f"Cron: {_describe_counts(done.jobs, 'job')}.")
    cli.answer(done, "\n".join(lines))


def _describe_counts(counts: ImportCounts, noun: str) -> str:
    others = {
        "updated": counts.updated,
        "here already": counts.unchanged,
        "kept as changed here": counts.kept,
    }
    rest = [f"{len(ids)} {words}" for words, ids in others.items() if ids]
    return ", ".join([f"{count_of(len(counts.created), noun)} imported", *rest])


def _from_forge(cli: Invocation, args: Namespace) -> None:
    if args.label is None:
        raise InvalidInput(
            "Give --label. Anyone can open an issue; a label shows that you want it."
        )
    label = require_text("--label", args.label, NAME_BYTES)
    forge = for_reading(args.source, cli.config.landing, args.url, args.place)
    template = Draft(title="", assignee=args.assignee, triage=args.triage)
    entries = msgspec.to_builtins(text.as_plan(forge, label, template))
    loaded = cli.call("load", entries=entries)
    source = f"the issues of {forge.name} labelled '{label}'"
    cli.answer(loaded, describe_load(source, loaded))
