"""Holding cards back, sending them on, and taking them off the board."""

import re
from argparse import Namespace
from typing import Any

from kanproof.cli import output
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import CARD, CARDS, MORE_CARDS, REASON, arg, flag, verb
from kanproof.model.errors import InvalidInput, KanproofError


def _move_each(cli: Invocation, ids: list[str], operation: str, done: str, *options: str) -> int:
    return cli.for_each(
        ids,
        lambda card_id: cli.call(operation, *options, task_id=card_id),
        lambda reply: f"{done} {reply['task_id']}",
    )


@verb("unblock", CARDS, REASON)
def unblock(cli: Invocation, args: Namespace) -> int:
    """Put a blocked or scheduled card back in line."""
    return cli.for_each(
        args.ids,
        lambda card_id: cli.call("unblock", "reason", task_id=card_id),
        lambda reply: output.with_reason(f"Unblocked {reply['task_id']}", args.reason),
    )


@verb(
    "promote",
    CARD,
    arg("words", nargs="*", metavar="REASON"),
    REASON,
    MORE_CARDS,
    flag("--force", "even though its parents are not done"),
    flag("--dry-run", "only say whether it could be"),
)
def promote(cli: Invocation, args: Namespace) -> int:
    """Make a waiting card ready."""
    if all(re.fullmatch("t_[0-9a-f]{8}", word) for word in args.words):
        args.ids, args.words = [*args.words, *args.ids], []
    args.reason = " ".join(args.words) or args.reason
    asked = {"dry_run": args.dry_run, "forced": args.force, "reason": args.reason}

    def act(card_id: str) -> dict[str, Any]:
        try:
            reply = cli.call("promote", "reason", "force", "dry_run", task_id=card_id)
        except KanproofError as error:
            error.details |= {"task_id": card_id, "promoted": False, **asked}
            raise
        return {**reply, "promoted": True, **asked, "error": None}

    def tell(reply: dict[str, Any]) -> str:
        move = f"{reply['task_id']} -> {reply['status']}"
        said = f"Would promote {move} (dry)" if args.dry_run else f"Promoted {move}"
        return output.with_reason(said, args.reason)

    return cli.for_each(dict.fromkeys([args.task_id, *args.ids]), act, tell)


@verb(
    "schedule",
    arg("words", nargs="*", metavar="ID REASON"),
    arg("--at", metavar="TIME", help="when to wake it: an ISO time, or such as 'in 2h'"),
    arg("--tz", metavar="ZONE", help="for a time with no offset; default: this machine's"),
    REASON,
    MORE_CARDS,
)
def schedule(cli: Invocation, args: Namespace) -> int:
    """Set a card aside until a time."""
    first, words = cli.card_and_words(args.words)
    args.reason = " ".join(words) or args.reason

    def tell(reply: dict[str, Any]) -> str:
        at = output.moment(reply["scheduled_at"])
        said = f"Scheduled {reply['task_id']}{f' for {at}' if at else ''}"
        return output.with_reason(said, args.reason)

    return cli.for_each(
        [first, *args.ids] if first or not args.ids else args.ids,
        lambda card_id: cli.call("schedule", "reason", "at", "tz", task_id=card_id),
        tell,
    )


@verb("reclaim", CARD, REASON)
def reclaim(cli: Invocation, args: Namespace) -> int:
    """Stop a card's worker, and put the card back in line."""
    return _move_each(cli, [args.task_id], "reclaim", "Reclaimed", "reason")


@verb(
    "reassign",
    CARDS,
    arg("assignee", metavar="LANE", help="or `none`"),
    flag("--reclaim", "stop its worker first"),
    REASON,
)
def reassign(cli: Invocation, args: Namespace) -> int:
    """Give a card to another lane."""

    def tell(reply: dict[str, Any]) -> str:
        said = f"Reassigned {reply['task_id']} to {reply['assignee'] or '(unassigned)'}"
        return f"{said} (claim reclaimed)" if args.reclaim else said

    return cli.for_each(
        args.ids,
        lambda card_id: cli.call("reassign", "assignee", "reclaim", "reason", task_id=card_id),
        tell,
    )


@verb("cancel", CARDS, REASON)
def cancel(cli: Invocation, args: Namespace) -> int:
    """Give a card up."""
    return _move_each(cli, args.ids, "cancel", "Cancelled", "reason")


@verb("reopen", CARDS, REASON)
def reopen(cli: Invocation, args: Namespace) -> int:
    """Put a done, cancelled or archived card back in line."""
    return _move_each(cli, args.ids, "reopen", "Reopened", "reason")


@verb(
    "archive",
    arg("ids", nargs="*", metavar="ID"),
    arg("--rm", nargs="+", metavar="ID", help="delete archived cards for good"),
)
def archive(cli: Invocation, args: Namespace) -> int:
    """Hide a card, and remove its workspace."""
    if bool(args.ids) == bool(args.rm):
        raise InvalidInput("Name cards to archive, or archived cards after --rm.")
    if args.rm:
        return _move_each(cli, args.rm, "delete", "Deleted")
    return _move_each(cli, args.ids, "archive", "Archived")
