"""Bringing cards in from elsewhere."""

from argparse import Namespace
from pathlib import Path

import msgspec

from kanproof.board import catalog
from kanproof.board.importing.homes import import_hermes
from kanproof.board.importing.ledger import Tally
from kanproof.cli.cards import describe_load
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import arg, flag, verb
from kanproof.forges import connecting, issues
from kanproof.model.drafts import Draft
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import NAME_BYTES
from kanproof.model.text import count_of, require_text

_PLACE = "OWNER/REPO (default: the project's own); for hermes, its home or a board's .db file"
_FOR_FORGES = ("label", "url", "assignee", "triage")


@verb(
    "import",
    arg("source", choices=("github", "gitea", "hermes"), type=str.lower),
    arg("place", nargs="?", metavar="PLACE", help=_PLACE),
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
    target = catalog.locate(cli.config, db=args.db, board=args.board, create=False)
    done = import_hermes(Path(args.place).expanduser().absolute(), target, lambda: cli.board)
    cli.warn_all(done.warnings)
    lines = [f"Board {each.board}: {_told(each.cards, 'card')}." for each in done.boards]
    if done.jobs != Tally() or not lines:
        lines.append(f"Cron: {_told(done.jobs, 'job')}.")
    cli.answer(done, "\n".join(lines))


def _told(tally: Tally, noun: str) -> str:
    others = {
        "updated": tally.updated,
        "here already": tally.unchanged,
        "kept as changed here": tally.kept,
    }
    rest = [f"{len(ids)} {words}" for words, ids in others.items() if ids]
    return ", ".join([f"{count_of(len(tally.created), noun)} imported", *rest])


def _from_forge(cli: Invocation, args: Namespace) -> None:
    if args.label is None:
        raise InvalidInput(
            "Give --label. Anyone can open an issue; a label shows that you want it."
        )
    label = require_text("--label", args.label, NAME_BYTES)
    forge = connecting.for_reading(args.source, cli.config.landing, args.url, args.place)
    template = Draft(title="", assignee=args.assignee, triage=args.triage)
    entries = msgspec.to_builtins(issues.as_plan(forge, label, template))
    loaded = cli.call("load", entries=entries)
    source = f"the issues of {forge.name} labelled '{label}'"
    cli.answer(loaded, describe_load(source, len(loaded["created"]), len(loaded["existing"])))
