"""Subscribing to notifications."""

from argparse import SUPPRESS, Namespace
from typing import Any

from kanproof.api import user_name
from kanproof.board.outbox.chats import bot_url
from kanproof.board.outbox.subscriptions import DEFAULT_TOPICS, TOPICS
from kanproof.cli import output
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import OWN_CARD, arg, flag, repeated, verb
from kanproof.model.errors import InvalidInput, KanproofError
from kanproof.observe import notifier
from kanproof.observe.delivery import Undelivered
from kanproof.observe.notices import Notice

_CHAT = (
    arg("--platform", help="telegram or slack, by its bot token; or an Apprise scheme"),
    arg("--chat-id", help="with --platform, in place of a URL"),
    arg("--thread-id"),
)
_LABELS = ("platform", "chat_id", "thread_id", "user_id", "notifier_profile")
_EVENTS = f"one of {', '.join(TOPICS)} (default: those up to {DEFAULT_TOPICS[-1]})"


@verb(
    "notify-subscribe",
    arg("words", nargs="*", metavar="[ID] URL", help="a card, or the whole board; an Apprise URL"),
    repeated("--event", "events", "NAME", _EVENTS),
    flag("--replay", "also send what has already happened"),
    flag("--test", "first send a test message, and subscribe only if it arrives"),
    *_CHAT,
    arg("--user-id", help=SUPPRESS),  # Hermes's, only listed again
    arg("--notifier-profile", help=SUPPRESS),
)
def subscribe(cli: Invocation, args: Namespace) -> None:
    """Be told when a card needs you. ${NAME} in the URL is the dispatcher's variable."""
    cli.refuse_in_run()
    card_id, url = _card_and_sink(args)
    _try(url, cli.board.places.name, send=args.test)
    if args.platform:
        args.notifier_profile = args.notifier_profile or user_name()
    reply = cli.call(
        "subscribe",
        "replay",
        task_id=card_id,
        url=url,
        events=[name for names in args.events or () for name in names.split(",")],
        labels={name: value for name in _LABELS if (value := getattr(args, name))},
    )
    made = reply["subscription"]
    cli.answer(
        reply,
        f"Subscribed {made['id']} to {made['task_id'] or 'the board'}: "
        f"{', '.join(made['events'])}. `run`, `dispatch`, `daemon` and `serve` do the sending.",
    )


def _try(url: str, board_name: str, *, send: bool) -> None:
    if (unset := notifier.unset_variables(url)) and not send:
        output.warn(f"{unset[0]} is not set here; the dispatcher will need it.")
        return
    try:
        notifier.service_at(url)
    except Undelivered as error:
        raise InvalidInput(f"{error} One looks like ntfy://TOPIC or json://HOST/PATH.") from None
    try:
        if send:
            notifier.send(url, Notice("Kanproof", f"A test, from board {board_name}.", False))
    except Undelivered as error:
        raise KanproofError(f"The test failed, so nothing was subscribed. {error}") from None


@verb("notify-list", OWN_CARD)
def listing(cli: Invocation, args: Namespace) -> None:
    """List subscriptions, and any trouble in reaching them. Their URLs are never shown."""
    found = cli.call("subscriptions", "task_id")["subscriptions"]
    rows = [("ID", "FOR", "EVENTS", "NOTE"), *map(_row, found)]
    nothing = "No subscriptions. `kanproof notify-subscribe URL` makes one."
    cli.answer(found, output.table(rows) if found else nothing)


def _row(found: dict[str, Any]) -> tuple[object, ...]:
    events = (
        "the defaults" if found["events"] == list(DEFAULT_TOPICS) else ",".join(found["events"])
    )
    origin = "from the config" if found["origin"] == "config" else found["chat_id"] or None
    trouble = found["error"] and f"failing ({found['failures']} in a row): {found['error']}"
    return found["id"], found["task_id"] or "the board", events, trouble or origin


@verb(
    "notify-unsubscribe",
    arg("words", nargs="*", metavar="[ID] SINK", help="its id from notify-list, or its URL"),
    *_CHAT,
)
def unsubscribe(cli: Invocation, args: Namespace) -> None:
    """End a subscription."""
    card_id, sink = _card_and_sink(args)
    reply = cli.call("unsubscribe", task_id=card_id, sink=sink)
    cli.answer(reply, f"Unsubscribed {reply['id']}")


def _card_and_sink(args: Namespace) -> tuple[str | None, str]:
    """No message quotes the words, since one of them may be a URL."""
    words = [*args.words, *_chat_url(args)]
    if not 1 <= len(words) <= 2 or any("://" in word for word in words[:-1]):
        raise InvalidInput("Give one URL, after a card's id unless it is for the whole board.")
    return (words[0] if words[1:] else None), words[-1]


def _chat_url(args: Namespace) -> list[str]:
    if not (args.platform or args.chat_id):
        return []
    if not (args.platform and args.chat_id):
        raise InvalidInput("--platform and --chat-id go together.")
    platform = args.platform.lower()
    if url := bot_url(platform, args.chat_id, args.thread_id):
        return [url]
    if args.thread_id:
        output.warn(f"--thread-id is only a label for {platform}. An Apprise URL can name one.")
    return [f"{platform}://{args.chat_id}"]
