"""Bringing cards in from elsewhere."""

from argparse import Namespace

import msgspec

from kanproof.cli.cards import describe_load
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import arg, flag, verb
from kanproof.forges import connecting, issues
from kanproof.model.drafts import Draft
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import NAME_BYTES
from kanproof.model.text import require_text


@verb(
    "import",
    arg("source", choices=("github", "gitea", "hermes"), type=str.lower),
    arg("place", nargs="?", metavar="OWNER/REPO", help="default: the project's own"),
    arg("--label", help="take the open issues that have this label"),
    arg("--url", help="the forge's address; default: the project's, or else github.com"),
    arg("--assignee", metavar="LANE"),
    flag("--triage", "leave the cards in triage, for you to read first"),
)
def import_(cli: Invocation, args: Namespace) -> None:
    """Make a card of each labelled issue, once. Its pull request closes the issue."""
    cli.refuse_in_run()
    if args.source == "hermes":
        raise InvalidInput("Importing a Hermes board is not supported yet.")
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
