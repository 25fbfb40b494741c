"""Looking at cards."""

import sys
from argparse import Namespace
from typing import get_args

from kanproof.api import user_name
from kanproof.cli import output, rendering
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import OWN_CARD, arg, flag, verb
from kanproof.model.cards import STATUSES
from kanproof.model.text import visible
from kanproof.store.cards import Order

_RUN_FILTER = (
    arg("--state-type", choices=("status", "outcome"), help="keep the runs whose this field..."),
    arg("--state-name", metavar="VALUE", help="...has this value"),
)


def _status(typed: str) -> str:
    return "qc_review" if typed.lower() == "review" else typed.lower()  # Hermes's name for it


@verb(
    "list",
    flag("--mine", "only those assigned to you"),
    arg("--assignee", metavar="LANE"),
    arg("--status", type=_status, choices=STATUSES, metavar="STATUS", help=", ".join(STATUSES)),
    arg("--tenant"),
    flag("--archived", "include archived cards"),
    arg("--sort", choices=get_args(Order), metavar="ORDER", help=", ".join(get_args(Order))),
    arg("--limit", type=int, metavar="N"),
    arg("--session", dest="session_id", metavar="ID", help="created in this agent's session"),
    arg("--workflow-template-id", metavar="ID", help="of cards imported from Hermes"),
    arg("--current-step-key", "--step-key", metavar="KEY", help="likewise"),
)
def list_cards(cli: Invocation, args: Namespace) -> None:
    """List cards."""
    args.assignee = args.assignee or (user_name() if args.mine else None)
    filters = ("assignee", "status", "tenant", "sort", "limit")
    labels = ("session_id", "workflow_template_id", "current_step_key")
    cards = cli.call("list", *filters, *labels, include_archived=args.archived)
    cli.answer(cards, lambda: "\n".join(map(rendering.card_row, cards)) or "(no matching tasks)")


@verb("show", OWN_CARD, *_RUN_FILTER)
def show(cli: Invocation, args: Namespace) -> None:
    """Show a card, with its thread, runs and evidence."""
    shown = cli.call("show", "task_id", "state_type", "state_name")
    cli.answer(shown, lambda: rendering.card_page(shown))


@verb("runs", OWN_CARD, *_RUN_FILTER)
def runs(cli: Invocation, args: Namespace) -> None:
    """List a card's attempts."""
    found = cli.call("runs", "task_id", "state_type", "state_name")
    cli.answer(found, lambda: rendering.runs_table(found) if found else "(no runs)")


@verb("context", OWN_CARD)
def context(cli: Invocation, args: Namespace) -> None:
    """Print a card as its worker reads it."""
    reply = cli.call("context", "task_id")
    cli.answer(reply, reply["context"])


@verb("diff", OWN_CARD)
def diff(cli: Invocation, args: Namespace) -> None:
    """Show the changes that a card handed in."""
    if cli.json or sys.stdout.isatty():
        reply = cli.call("diff", "task_id")
        cli.answer(reply, lambda: f"hand-in {reply['commit']}\n\n{visible(reply['diff'])}")
        return
    from base64 import b64decode

    reply = cli.call("diff", "task_id", patch=True)
    output.note(f"hand-in {reply['commit']}")
    output.write_bytes(b64decode(reply["patch_base64"]))


@verb("stats")
def stats(cli: Invocation, args: Namespace) -> None:
    """Count cards by status and by lane."""
    reply = cli.call("stats")
    rows = [("all lanes", reply["by_status"]), *reply["by_assignee"].items()]
    used = [status for status in STATUSES if status in reply["by_status"]]
    counts = [(lane, *(tally.get(status, 0) for status in used)) for lane, tally in rows]
    cli.answer(reply, output.table([("", *used), *counts]) if used else "(no cards)")
