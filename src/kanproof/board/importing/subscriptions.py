"""The chats that were following a card in Hermes."""

from kanproof.board.context import Board
from kanproof.board.importing.rows import Row
from kanproof.board.outbox.chats import BOTS, bot_url
from kanproof.board.outbox.cursors import sink_id
from kanproof.model.cards import FINISHED, Card
from kanproof.store import events, sinks
from kanproof.store.sinks import Sink

_TOPICS = ["completed", "blocked", "gave_up", "crashed", "timed_out"]  # those that Hermes sends
_LABELS = ("platform", "chat_id", "thread_id", "user_id", "notifier_profile")


def resubscribe(board: Board, card: Card, row: Row) -> None:
    labels = {name: value for name in _LABELS if (value := row.text(name))}
    platform = labels.get("platform", "").lower()
    url = bot_url(platform, labels.get("chat_id", ""), labels.get("thread_id"))
    if card.status in FINISHED:
        row.warn("It is finished, so its subscription was left out.")
    elif url is None:
        row.warn(f"Its subscription on '{platform}' was left out. See `kanproof notify-subscribe`.")
    elif sinks.get(board.db, name := sink_id(url, card.id)) is None:
        row.warn(f"Its chat is told through {BOTS[platform]}: give the dispatcher that variable.")
        sink = Sink(
            id=name,
            origin="subscription",
            created_at=row.moment("created_at") or board.now(),
            last_event_id=events.last_id(board.db),
            card_id=card.id,
            url=url,
            topics=_TOPICS,
            labels=labels,
        )
        sinks.insert(board.db, sink)
