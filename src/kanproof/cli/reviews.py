"""Hermes's verbs for review. Each is `complete` or `review`, so each meets the same gates."""

from argparse import Namespace
from typing import Any

from kanproof.cli.invocation import Invocation
from kanproof.cli.values import json_object
from kanproof.cli.verbs import CARDS, OWN_CARD, REASON, arg, verb
from kanproof.model.errors import InvalidInput


@verb(
    "request-review",
    OWN_CARD,
    arg("--summary", help="the hand-off that the reviewer reads"),
    arg("--metadata", type=json_object, metavar="JSON", help="facts for the hand-off"),
    arg("--reviewer", dest="review_lane", metavar="LANE", help="default: the card's, or a person"),
)
def request_review(cli: Invocation, args: Namespace) -> None:
    """Hand in a card's work, and have it reviewed first."""
    reply = cli.call(
        "complete", "task_id", "summary", "metadata", "review_lane", request_review=True
    )
    cli.answer(reply, f"Requested review for {reply['task_id']}  ({reply['status']})")


@verb("request-changes", arg("words", nargs="+", metavar="ID REASON"))
def request_changes(cli: Invocation, args: Namespace) -> int:
    """Reject work that awaits review, and say what to change."""
    card_id, words = cli.card_and_words(args.words)
    if not (reason := " ".join(words).strip()):
        raise InvalidInput("Say what must change, after the card's id.")
    return _reject(cli, [card_id], reason)


@verb("reopen-review", CARDS, REASON)
def reopen_review(cli: Invocation, args: Namespace) -> int:
    """Send cards that await review back to their workers."""
    return _reject(cli, args.ids, args.reason)


def _reject(cli: Invocation, ids: list[Any], reason: str | None) -> int:
    return cli.for_each(
        ids,
        lambda card_id: cli.call("review", task_id=card_id, approve=False, feedback=reason),
        lambda reply: f"Requested changes for {reply['task_id']}  ({reply['status']})",
    )
