"""Doing a card's work, and judging it."""

import os
from argparse import Namespace
from typing import Any, get_args

from kanproof.cli import output
from kanproof.cli.invocation import Invocation
from kanproof.cli.values import artifact, json_object
from kanproof.cli.verbs import CARD, MORE_CARDS, OWN_CARD, arg, flag, repeated, verb
from kanproof.model.cards import BlockKind
from kanproof.model.errors import InvalidInput

_TTL_VARIABLE = "HERMES_KANBAN_CLAIM_TTL_SECONDS"


@verb("claim", CARD, arg("--ttl", type=int, metavar="SECONDS", help="default 900"))
def claim(cli: Invocation, args: Namespace) -> None:
    """Take a ready card to work on by hand."""
    if args.ttl is None and (seconds := os.environ.get(_TTL_VARIABLE)):
        if not seconds.strip().isdecimal():
            raise InvalidInput(f"{_TTL_VARIABLE} must be a whole number of seconds.")
        args.ttl = int(seconds)
    reply = cli.call("claim", "task_id", "ttl")
    cli.answer(reply, f"Claimed {reply['task_id']}\nWorkspace: {reply['workspace']}")


@verb("heartbeat", OWN_CARD, arg("--note"))
def heartbeat(cli: Invocation, args: Namespace) -> None:
    """Say that work goes on, which renews a claim."""
    reply = cli.call("heartbeat", "task_id", "note")
    cli.answer(reply, f"Heartbeat recorded for {reply['task_id']}")


@verb(
    "complete",
    arg("ids", nargs="*", metavar="ID"),
    arg("--summary", help="the hand-off that later cards read"),
    arg("--result"),
    arg("--metadata", type=json_object, metavar="JSON", help="facts for the hand-off"),
    arg(
        "--artifact",
        dest="created_artifacts",
        action="append",
        type=artifact,
        metavar="KIND:ID",
        help="something that the work created (cron, card, file, commit, pr); may be repeated",
    ),
    repeated("--created-card", "created_cards", "ID", "a card that the work created"),
)
def complete(cli: Invocation, args: Namespace) -> int:
    """Hand in a card's work."""
    own = ("summary", "metadata", "created_artifacts", "created_cards")
    if len(args.ids) > 1 and any(getattr(args, name) is not None for name in own):
        raise InvalidInput("A summary, metadata and claims are for one card at a time.")
    return cli.for_each(
        args.ids or [None],
        lambda card_id: cli.call("complete", "result", *own, task_id=card_id),
        _tell_completed,
    )


def _tell_completed(reply: dict[str, Any]) -> str:
    rest = "" if reply["status"] == "done" else f"  ({reply['status']}) {reply['message']}"
    return f"Completed {reply['task_id']}{rest}"


@verb(
    "block",
    arg("words", nargs="*", metavar="ID REASON"),
    arg("--reason", metavar="TEXT", help="another way to give the reason"),
    arg("--kind", type=str.lower, choices=get_args(BlockKind)),
    MORE_CARDS,
)
def block(cli: Invocation, args: Namespace) -> int:
    """Stop a card until it is unblocked."""
    first, words = cli.card_and_words(args.words)
    reason = " ".join(filter(None, (*words, args.reason))) or None

    def tell(reply: dict[str, Any]) -> str:
        card_id, waits = reply["task_id"], reply["status"] == "todo"
        said = f"{card_id} → todo (dependency wait)" if waits else f"Blocked {card_id}"
        return output.with_reason(said, reason)

    return cli.for_each(
        [first, *args.ids] if first or not args.ids else args.ids,
        lambda card_id: cli.call("block", "kind", task_id=card_id, reason=reason),
        tell,
    )


@verb(
    "review",
    OWN_CARD,
    flag("--approve", "pass it, if its score reaches the card's threshold"),
    flag("--reject", "send it back"),
    arg("--score", type=float, metavar="X", help="from 0 to 1"),
    arg("--feedback", metavar="TEXT", help="for its worker"),
)
def review(cli: Invocation, args: Namespace) -> None:
    """Give the QC verdict on a card."""
    if args.approve == args.reject:
        raise InvalidInput("Give either --approve or --reject.")
    reply = cli.call("review", "task_id", "approve", "score", "feedback")
    said = f"{'Approved' if reply['approved'] else 'Rejected'} {reply['task_id']}"
    if args.approve and not reply["approved"]:
        said += f": {args.score:g} is under its threshold of {reply['qc_threshold']:g}"
    cli.answer(reply, f"{said}  ({reply['status']})")


@verb("approve", CARD, arg("--commit", help="refuse unless this is the hand-in on hold"))
def approve(cli: Invocation, args: Namespace) -> None:
    """Accept a held hand-in as it is."""
    reply = cli.call("approve", "task_id", "commit")
    then = " `kanproof run` checks and lands it." if reply["status"] == "landing" else ""
    cli.answer(reply, f"Approved {reply['task_id']}  ({reply['status']}){then}")
