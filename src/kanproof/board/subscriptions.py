"""Subscribes URLs to notifications.

A URL holds a secret, so only a person may give one, and no reply shows it.
"""

from typing import Literal, get_args
from urllib.parse import quote

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.board.operations import CardRequest, Reply, operation
from kanproof.board.sinks import configured_url, registered, sink_id
from kanproof.model.errors import InvalidInput, NotFound, Refused
from kanproof.model.lifecycle import PERSON
from kanproof.model.limits import COMMAND_BYTES
from kanproof.model.text import did_you_mean, require_text
from kanproof.store import events, sinks
from kanproof.store.sinks import Sink

_Default = Literal[
    "blocked",
    "gave_up",
    "awaiting_qc",
    "awaiting_approval",
    "lane_paused",
    "verified",
    "alert",
    "digest",
]
Topic = Literal[_Default, "completed", "crashed", "timed_out", "sent_back", "status"]
DEFAULT_TOPICS: tuple[Topic, ...] = get_args(_Default)
TOPICS: tuple[Topic, ...] = get_args(Topic)


BOTS = {"telegram": "tgram://${TELEGRAM_BOT_TOKEN}", "slack": "slack://${SLACK_BOT_TOKEN}"}


class Subscription(Struct, kw_only=True):
    """A subscription as callers see it, with Hermes's keys and a few more."""

    id: str
    origin: str
    task_id: str | None
    events: list[str]
    platform: str
    chat_id: str = ""
    thread_id: str = ""
    user_id: str | None = None
    notifier_profile: str | None = None
    created_at: int
    last_event_id: int
    failures: int
    error: str | None


class Subscribe(CardRequest, kw_only=True):
    url: str
    events: list[str] = []
    replay: bool = False
    labels: dict[
        Literal["chat_id", "thread_id", "user_id", "notifier_profile", "platform"], str
    ] = {}


class Subscribed(Reply, kw_only=True):
    subscription: Subscription


@operation("subscribe", PERSON)
def subscribe(board: Board, request: Subscribe) -> Subscribed:
    """Notify an Apprise URL of one card's events, or the board's. Doing so again changes which."""
    url = require_text("The URL", request.url, COMMAND_BYTES)
    topics = list(dict.fromkeys(map(_topic, request.events)))
    with board.write():
        card_id = None if request.task_id is None else board.card(request.task_id).id
        name = sink_id(url, card_id)
        sink = sinks.get(board.db, name) or sinks.insert(
            board.db,
            Sink(
                id=name,
                origin="subscription",
                created_at=board.now(),
                last_event_id=events.last_id(board.db),
                card_id=card_id,
                url=url,
            ),
        )
        cursor = 0 if request.replay else sink.last_event_id
        sinks.update(board.db, sink, topics=topics, labels=request.labels, last_event_id=cursor)
    return Subscribed(subscription=_view(sink))


class Subscriptions(Reply, kw_only=True):
    subscriptions: list[Subscription]


@operation("subscriptions", PERSON, reads=True)
def subscriptions(board: Board, request: CardRequest) -> Subscriptions:
    """One card's subscriptions, or all of them and the config's URLs."""
    with board.read():
        found = [sink for sink in registered(board) if sink.origin != "telemetry"]
        if request.task_id is not None:
            card_id = board.card(request.task_id).id
            found = [sink for sink in found if sink.card_id == card_id]
    return Subscriptions(subscriptions=list(map(_view, found)))


class Unsubscribe(CardRequest, kw_only=True):
    sink: str  # its id, or its URL


class Unsubscribed(Reply, kw_only=True):
    id: str


@operation("unsubscribe", PERSON)
def unsubscribe(board: Board, request: Unsubscribe) -> Unsubscribed:
    """End a subscription, and give up whatever it has not been sent."""
    named = request.sink.strip()
    with board.write():
        card_id = None if request.task_id is None else board.card(request.task_id).id
        sink = sinks.get(board.db, named) or sinks.get(board.db, sink_id(named, card_id))
        ours = {each.id for each in registered(board) if configured_url(board, each)}
        if named in ours or (sink is None and named in board.config.notify_urls):
            raise Refused(f"That URL is under [notify] in {board.config.path}; remove it there.")
        if sink is None:
            raise NotFound("There is no such subscription. `kanproof notify-list` gives their ids.")
        sinks.delete(board.db, sink.id)
    return Unsubscribed(id=sink.id)


def bot_url(platform: str, chat_id: str, thread_id: str | None) -> str | None:
    """Return a chat's Apprise URL, or None if a bot's token cannot reach the platform."""
    if platform not in BOTS:
        return None
    thread = f":{thread_id}" if thread_id else ""
    return f"{BOTS[platform]}/{quote(chat_id + thread, ':@')}"


def _topic(text: str) -> str:
    topic = text.strip().lower().replace("-", "_")
    if topic not in TOPICS:
        raise InvalidInput(
            f"'{text}' is not an event to be notified of.{did_you_mean(topic, TOPICS)} "
            f"There are: {', '.join(TOPICS)}."
        )
    return topic


def _view(sink: Sink) -> Subscription:
    return Subscription(
        id=sink.id,
        origin=sink.origin,
        task_id=sink.card_id,
        events=sink.topics or list(DEFAULT_TOPICS),
        created_at=sink.created_at,
        last_event_id=sink.last_event_id,
        failures=sink.failures,
        error=sink.error,
        **{"platform": sink.id.partition("-")[0]} | sink.labels,
    )
