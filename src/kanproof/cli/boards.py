"""Named boards."""

from argparse import Namespace

from kanproof.board import catalog, named_boards
from kanproof.cli import output
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import arg, flag, verb
from kanproof.model.text import one_line
from kanproof.system.places import Places

_SLUG = arg("slug", metavar="NAME")


def _current(cli: Invocation) -> Places:
    return catalog.locate(cli.config, db=cli.args.db, board=cli.args.board)


def _tell(cli: Invocation, places: Places, text: str) -> None:
    cli.answer(named_boards.describe(places, _current(cli)), text)


@verb("boards list", flag("--all", "include removed boards"))
def list_boards(cli: Invocation, args: Namespace) -> None:
    """List the boards."""
    current = _current(cli)
    every = [*map(catalog.named, catalog.slugs()), *(catalog.archived() if args.all else ())]
    boards = [named_boards.describe(places, current) for places in every]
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
    places = catalog.named(args.slug)
    args.default_workdir = named_boards.workdir(args.default_workdir)
    fields = ("name", "description", "icon", "color", "default_workdir")
    named_boards.create(places, **{f: getattr(args, f) for f in fields if getattr(args, f)})
    if args.switch:
        _switch(cli, places)
    _tell(cli, places, f"Board {places.name} is at {places.database}")


@verb("boards rm", _SLUG, flag("--delete", "delete it for good, instead of moving it aside"))
def remove(cli: Invocation, args: Namespace) -> None:
    """Remove a board."""
    places = catalog.existing(args.slug, cli.config)
    folder = named_boards.remove(places, for_good=args.delete)
    said = f"Moved {places.name} to {folder}" if folder else f"Deleted {places.name}"
    cli.answer({"ok": True, "slug": places.name, "moved_to": folder}, said)


@verb("boards switch", _SLUG)
def switch(cli: Invocation, args: Namespace) -> None:
    """Choose the board that is used where nothing else names one."""
    places = catalog.existing(args.slug, cli.config)
    _switch(cli, places)
    _tell(cli, places, f"Switched to {places.name}")


def _switch(cli: Invocation, places: Places) -> None:
    catalog.switch(places)
    if (current := _current(cli)) != places:
        output.warn(f"Here, a flag, a variable or kanproof.toml still names {current.name}.")


@verb("boards show")
def show(cli: Invocation, args: Namespace) -> None:
    """Say which board is in use."""
    places = _current(cli)
    _tell(cli, places, f"Current board: {places.name}\n  {places.database}")


@verb("boards rename", _SLUG, arg("name", metavar="TITLE"))
def rename(cli: Invocation, args: Namespace) -> None:
    """Change a board's display name."""
    places = catalog.existing(args.slug, cli.config)
    catalog.relabel(places, name=one_line(args.name, 200))
    _tell(cli, places, f"Renamed {places.name}")


@verb("boards set-default-workdir", _SLUG, arg("path", nargs="?", help="leave out to clear it"))
def set_default_workdir(cli: Invocation, args: Namespace) -> None:
    """Name the repository of its worktree cards."""
    places = catalog.existing(args.slug, cli.config)
    label = catalog.relabel(places, default_workdir=named_boards.workdir(args.path))
    _tell(cli, places, f"The default folder of {places.name} is {label.default_workdir or 'unset'}")
