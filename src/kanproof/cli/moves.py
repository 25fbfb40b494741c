"""The verbs that move a card between statuses, for workers, reviewers and people.

Hermes's review verbs call `complete` or `review`, so they pass the same gates.
"""

import os
import re
from argparse import Namespace
from typing import Any, get_args

from kanproof.board.runs.turns import LONGEST_WAIT, Delegate
from kanproof.cli import output
from kanproof.cli.invocation import Invocation, artifact, json_object
from kanproof.cli.verbs import CARD, CARDS, MORE_CARDS, OWN_CARD, REASON, arg, flag, repeated, verb
from kanproof.model.cards import BlockKind
from kanproof.model.errors import Forbidden, InvalidInput, KanproofError
from kanproof.model.limits import parse_duration
from kanproof.model.text import one_line, visible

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
    flag("--no-change", "the right result is no change; the summary says why"),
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
        lambda card_id: cli.call("complete", "result", "no_change", *own, task_id=card_id),
        _describe_completion,
    )


def _describe_completion(reply: dict[str, Any]) -> str:
    rest = "" if reply["status"] == "done" else f"  ({reply['status']}) {reply['message']}"
    return f"Completed {reply['task_id']}{rest}"


@verb(
    "block",
    arg("words", nargs="*", metavar="ID REASON"),
    arg("--reason", metavar="TEXT", help="another way to give the reason"),
    arg("--kind", type=str.lower, choices=get_args(BlockKind)),
    repeated("--needs", "needs", "ID", "a card that must land first; it then runs again by itself"),
    MORE_CARDS,
)
def block(cli: Invocation, args: Namespace) -> int:
    """Stop a card until it is unblocked."""
    first, words = cli.card_and_words(args.words)
    reason = " ".join(filter(None, (*words, args.reason))) or None

    def describe(reply: dict[str, Any]) -> str:
        card_id, to = reply["task_id"], reply["status"]
        waits = to in ("todo", "ready")
        text = f"{card_id} → {to} (dependency wait)" if waits else f"Blocked {card_id}"
        return output.with_reason(text, reason)

    return cli.for_each(
        [first, *args.ids] if first or not args.ids else args.ids,
        lambda card_id: cli.call("block", "kind", "needs", task_id=card_id, reason=reason),
        describe,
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
    text = f"{'Approved' if reply['approved'] else 'Rejected'} {reply['task_id']}"
    if args.approve and not reply["approved"]:
        text += f": {args.score:g} is under its threshold of {reply['qc_threshold']:g}"
    cli.answer(reply, f"{text}  ({reply['status']})")


@verb("approve", CARDS, arg("--commit", help="refuse unless this is the hand-in on hold"))
def approve(cli: Invocation, args: Namespace) -> int:
    """Accept held hand-ins as they are."""
    if args.commit and len(args.ids) > 1:
        raise InvalidInput("--commit is for one card at a time.")

    def describe(reply: dict[str, Any]) -> str:
        then = " `kanproof run` checks and lands it." if reply["status"] == "landing" else ""
        return f"Approved {reply['task_id']}  ({reply['status']}){then}"

    return cli.for_each(
        args.ids, lambda card_id: cli.call("approve", "commit", task_id=card_id), describe
    )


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


@verb("unblock", CARDS, REASON)
def unblock(cli: Invocation, args: Namespace) -> int:
    """Put a blocked or scheduled card back in the queue."""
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

    def promote_one(card_id: str) -> dict[str, Any]:
        try:
            reply = cli.call("promote", "reason", "force", "dry_run", task_id=card_id)
        except KanproofError as error:
            error.details |= {"task_id": card_id, "promoted": False, **asked}
            raise
        return {**reply, "promoted": True, **asked, "error": None}

    def describe(reply: dict[str, Any]) -> str:
        move = f"{reply['task_id']} -> {reply['status']}"
        text = f"Would promote {move} (dry)" if args.dry_run else f"Promoted {move}"
        return output.with_reason(text, args.reason)

    return cli.for_each(dict.fromkeys([args.task_id, *args.ids]), promote_one, describe)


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

    def describe(reply: dict[str, Any]) -> str:
        at = output.moment(reply["scheduled_at"])
        text = f"Scheduled {reply['task_id']}{f' for {at}' if at else ''}"
        return output.with_reason(text, args.reason)

    return cli.for_each(
        [first, *args.ids] if first or not args.ids else args.ids,
        lambda card_id: cli.call("schedule", "reason", "at", "tz", task_id=card_id),
        describe,
    )


@verb("reclaim", CARD, REASON)
def reclaim(cli: Invocation, args: Namespace) -> int:
    """Stop a card's worker, and put the card back in the queue."""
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

    def describe(reply: dict[str, Any]) -> str:
        text = f"Reassigned {reply['task_id']} to {reply['assignee'] or '(unassigned)'}"
        return f"{text} (claim reclaimed)" if args.reclaim else text

    return cli.for_each(
        args.ids,
        lambda card_id: cli.call("reassign", "assignee", "reclaim", "reason", task_id=card_id),
        describe,
    )


@verb("cancel", CARDS, REASON)
def cancel(cli: Invocation, args: Namespace) -> int:
    """Give a card up."""
    return _move_each(cli, args.ids, "cancel", "Cancelled", "reason")


@verb("reopen", CARDS, REASON)
def reopen(cli: Invocation, args: Namespace) -> int:
    """Put a done, cancelled or archived card back in the queue."""
    return _move_each(cli, args.ids, "reopen", "Reopened", "reason")


@verb("undo", CARD, REASON)
def undo(cli: Invocation, args: Namespace) -> int:
    """Take a landed card's change off the base.

    The reverse change must pass the same checks. Exits 3 if it has not landed yet.
    """
    reply = cli.client.undo(args.task_id, reason=args.reason)
    undoer, is_done = reply["task_id"], reply["status"] == "done"
    lines = [
        f"Undid {reply['undoes']} on {reply['base']}. `kanproof undo {undoer}` brings it back."
        if is_done
        else f"The undo, {undoer}, has not landed ({reply['status']}). {reply['reason']}"
    ]
    if later := reply["built_on_by"]:
        lines.append("These need it or changed the same files. Landed ones stay; children wait:")
        lines += [f"  {c['id']}  {one_line(c['title'], 80)}  ({c['status']})" for c in later]
    cli.answer(reply, "\n".join(lines))
    return 0 if is_done else 3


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


def _move_each(
    cli: Invocation, ids: list[str], operation: str, past_tense: str, *options: str
) -> int:
    return cli.for_each(
        ids,
        lambda card_id: cli.call(operation, *options, task_id=card_id),
        lambda reply: f"{past_tense} {reply['task_id']}",
    )


@verb(
    "codex-lane",
    arg("action", type=str.lower, choices=("start", "status", "accept", "reject", "cancel")),
    arg("--prompt", metavar="TEXT", help="the edit to make"),
    arg("--acceptance", metavar="TEXT", help="how to tell that it is done; default: the card's"),
    repeated("--path", "paths", "GLOB", "what it may change"),
    repeated("--verify", "verify", "CMD", "must pass, beside the card's checks"),
    arg("--mode", type=str.lower, choices=("exec", "goal"), help="goal tries until it passes"),
    arg("--max-turns", type=int, metavar="N", help="for goal (default 5)"),
    arg("--timeout", dest="timeout_seconds", metavar="TIME", help="default 30m"),
    arg(
        "--wait",
        dest="wait_seconds",
        type=int,
        metavar="SECONDS",
        help=f"for status (default 30, at most {LONGEST_WAIT})",
    ),
    REASON,
)
def codex_lane(cli: Invocation, args: Namespace) -> None:
    """Inside a run, hand a bounded edit to Codex."""
    if cli.run is None:
        raise Forbidden("Only a worker uses the Codex lane, from inside its run.")
    if args.timeout_seconds is not None:
        args.timeout_seconds = parse_duration(args.timeout_seconds)
    reply = cli.call("codex_lane", *Delegate.__struct_fields__)
    cli.answer(reply, _describe_delegation(reply))


def _describe_delegation(reply: dict[str, Any]) -> str:
    diff = visible(reply["diff"] or "")
    parts = (f"{reply['result']}: {reply['message']}", reply["rejected_reason"], diff)
    return "\n\n".join(filter(None, parts))
