"""Sending notifications through Apprise, which takes a second or two to load its services."""

import os
import re
from functools import cache
from threading import Lock
from typing import TYPE_CHECKING

from kanproof.board.context import Board
from kanproof.board.outbox import cursors
from kanproof.board.outbox.subscriptions import DEFAULT_TOPICS
from kanproof.model.cards import Event
from kanproof.observe.delivery import Undelivered, is_last_try
from kanproof.observe.notices import Notice, compose, is_repeat, topics_of
from kanproof.observe.secrets import VARIABLE, secrets_of
from kanproof.store import sinks
from kanproof.store.sinks import Sink

if TYPE_CHECKING:
    from apprise import Apprise

_loading = Lock()


def notify(board: Board, sink: Sink, batch: list[Event]) -> None:
    """The cursor follows each message, so a crash sends one again at most."""
    url, wanted = url_of(board, sink), sink.topics or DEFAULT_TOPICS
    secrets = secrets_of(board)
    for event in batch:
        topic = next((topic for topic in topics_of(event) if topic in wanted), None)
        if topic and not is_repeat(board, event):
            if sinks.get(board.db, sink.id) is None:
                return  # unsubscribed meanwhile
            try:
                send(url, compose(board, event, topic, secrets))
            except Undelivered as error:
                if not is_last_try(sink, str(error)):
                    raise
                # A filter that objects to an agent's words must not hold up all that follows.
                send(url, compose(board, event, topic, secrets, is_bare=True))
            cursors.advance(board, sink, event.id)


def url_of(board: Board, sink: Sink) -> str:
    url = sink.url or cursors.configured_url(board, sink)
    assert url is not None
    return url


def send(url: str, notice: Notice) -> None:
    kind = "warning" if notice.needs_person else "success"
    # What Apprise says of a failure can quote the URL, so none of it is passed on.
    if not service_at(url).notify(notice.body, notice.title, kind, body_format="text"):
        raise Undelivered("It could not be reached, or refused the message.")


def unset_variables(url: str) -> list[str]:
    return [name for name in re.findall(VARIABLE, url) if not os.environ.get(name, "").strip()]


def service_at(url: str) -> "Apprise":
    if unset := unset_variables(url):
        raise Undelivered(f"Its URL needs ${{{unset[0]}}}, which is not set.")
    with _loading:
        return _load(re.sub(VARIABLE, lambda found: os.environ[found[1]].strip(), url))


@cache
def _load(url: str) -> "Apprise":
    """Kept, since a service paces its own messages to the rate that it allows."""
    from apprise import Apprise, AppriseAsset

    asset = AppriseAsset(app_id="Kanproof", app_desc="Kanproof", async_mode=False)
    service = Apprise.instantiate(url, asset=asset)
    if service is None:
        raise Undelivered("Apprise does not understand its URL.")
    return Apprise(service, asset=asset)
