"""Notifications, sent through Apprise: what happened, and what to type next."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from threading import Lock
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from kanproof.board import sinks as board_sinks
from kanproof.board.context import Board
from kanproof.board.sinks import configured_url
from kanproof.board.subscriptions import DEFAULT_TOPICS, Topic
from kanproof.model.cards import Event
from kanproof.model.events import FAILURES, EventKind
from kanproof.model.runs import OUTAGES
from kanproof.model.text import one_line
from kanproof.observe import report
from kanproof.observe.delivery import VARIABLE, Undelivered, is_last_try, secrets_of
from kanproof.store import cards, events, sinks
from kanproof.store.sinks import Sink
from kanproof.util.secrets import mask

if TYPE_CHECKING:
    from apprise import Apprise

_DIGEST_CARDS = 5

_TOPICS: dict[EventKind, Topic] = {
    **dict.fromkeys(("preflight_failed", "landing_waits", "triage_declined", "stranded"), "alert"),
    **dict.fromkeys(("deploy_stopped", "reverted", "tampering_detected"), "alert"),
    **dict.fromkeys(FAILURES, "crashed"),
    "config_refused": "alert",
    "blocked": "blocked",
    "gave_up": "gave_up",
    "approval_requested": "awaiting_approval",
    "review_abandoned": "awaiting_qc",
    "lane_paused": "lane_paused",
    "verified": "verified",
    "run_finished": "digest",
    "timed_out": "timed_out",
    "sent_back": "sent_back",
}
_TOPICS_BY_STATUS: dict[object, Topic] = {"qc_review": "awaiting_qc", "done": "completed"}
_WORDING: dict[Topic, tuple[str, ...]] = {
    "blocked": ("is blocked", "show {id}", "unblock {id}{answer}"),
    "gave_up": ("was given up on", "log {id}", "unblock {id}"),
    "awaiting_qc": (
        "awaits QC review",
        "{look} {id}",
        "review {id} --approve --score 1",
        "review {id} --reject --feedback 'WHY'",
    ),
    "awaiting_approval": ("awaits your approval", "{look} {id}", "approve {id}"),
    "lane_paused": ("is paused", "lanes resume {lane}"),
    "verified": ("is verified, {proven}", "{evidence} {id}"),
    "alert": ("needs you", "report"),
    "digest": ("has ended its run", "report"),
    "completed": ("is done", "show {id}"),
    "crashed": ("had a run fail", "log {id}"),
    "timed_out": ("was stopped at its runtime cap", "log {id}"),
    "sent_back": ("was sent back", "show {id}"),
    "status": ("is now {status}", "show {id}"),
}
_GOOD_NEWS: tuple[Topic, ...] = ("verified", "completed", "digest", "status")

# Chat services find mentions and markup in what they are told is plain text, each by its own
# rules. So the characters that could start either are swapped for ones that only look like them.
_LOOK_ALIKES = str.maketrans(
    "@<>[]*`~|\\", "\uff20\u2039\u203a\uff3b\uff3d\u2217'\u223c\u00a6\u29f5"
)
_EMPHASIS, _ENTITY, _BLOCK_MARK = r"(?<![^\W_])_|_(?![^\W_])", r"&(?=#?\w+;)", r"^(?=[#$/!+=-])"


class Notice(Struct, frozen=True):
    title: str
    body: str
    needs_person: bool


def log_digest(board: Board, since: int) -> None:
    """Sum up a `run`, if anyone listens and anything has happened since the last digest."""
    latest = events.after(board.db, events.last_id(board.db) - 1, limit=1)
    is_news = any(event.kind != "run_finished" for event in latest)
    if is_news and any(sink.origin != "telemetry" for sink in board_sinks.served(board)):
        built = report.build(board, since)
        ids = [each for group in built.groups for entry in group.entries for each in entry.cards]
        totals = {
            "counts": built.counts,
            "cost_usd": built.cost_usd,
            "since": since,
            "needs_you": ids[: min(built.counts["needs_you"], _DIGEST_CARDS)],
        }
        with board.db.transaction():
            board.emit("run_finished", None, run=None, **totals)


def topics_of(event: Event) -> list[Topic]:
    """The most specific comes first."""
    payload = event.payload or {}
    topics = [_TOPICS.get(event.kind), _TOPICS_BY_STATUS.get(payload.get("to_status"))]
    if event.kind == "reverted" and payload.get("undone"):  # a person asked for it
        return []
    if event.kind == "blocked" and payload.get("for_review"):
        topics.insert(0, "awaiting_approval")
    if "to_status" in payload:
        topics.append("status")
    return [topic for topic in topics if topic]


def is_repeat(board: Board, event: Event) -> bool:
    """A lane in an outage and the landing queue log their obstacle at each try. That is no news."""
    if event.kind == "lane_paused" and (pause := event.payload):
        return bool(pause["cause"] in OUTAGES and pause["until"] and pause["strikes"] > 1)
    if event.kind != "landing_waits" or event.card_id is None:
        return False
    earlier = [
        (each.kind, each.payload)
        for each in events.of_card(board.db, event.card_id)
        if each.id < event.id and (each.kind == event.kind or "to_status" in (each.payload or {}))
    ]
    return earlier[-1:] == [(event.kind, event.payload)]


def compose(
    board: Board, event: Event, topic: Topic, secrets: Iterable[str], *, is_bare: bool = False
) -> Notice:
    """A bare notice leaves out all text that people and agents wrote."""

    def quoted(text: str, width: int) -> str:
        return "(text left out)" if is_bare else escape(one_line(mask(text, secrets), width))

    payload, name = event.payload or {}, board.paths.name
    card = cards.get(board.db, event.card_id) if event.card_id else None
    proven = bool(payload.get("proven"))
    values = {
        "proven": "and proven" if proven else "but NOT proven",
        "evidence": "receipt" if proven else "diff",
        "id": event.card_id,
        "look": "diff" if card and card.is_code else "show",
        "answer": " --reason 'YOUR ANSWER'" if event.actor == event.lane else "",
        "lane": payload.get("lane"),
        "status": payload.get("to_status"),
    }
    headline, *commands = (words.format(**values) for words in _WORDING[topic])
    if topic == "lane_paused":
        subject, card = f"Lane {values['lane']}", None
    else:
        subject = card.id if card else f"Board {escape(name)}"
    message = payload.get("reason") or payload.get("error") or payload.get("summary")
    message = message or payload.get("proof")
    lines = [quoted(card.title, 100)] if card else []
    lines += [quoted(message, 500)] if message else []
    if card and topic == "awaiting_qc":
        lines.append(f"It needs a score of at least {card.qc_threshold:g}.")
        if card.reviewer and "to_status" in payload:
            lines[-1] += f" Lane {card.reviewer} reviews it, unless you do."
    if topic == "digest":
        lines += _digest(board, payload, quoted)
    lines += [f"$ kanproof {command}" for command in commands]
    lines.append(f"id: {escape(name)}/{event.id}")
    needs_person = topic not in _GOOD_NEWS or bool(payload.get("needs_you"))
    return Notice(f"{subject} {headline}", "\n".join(lines), needs_person)


def escape(line: str) -> str:
    """It reads the same, and can neither mention anyone nor carry markup."""
    line = re.sub(_EMPHASIS, "\uff3f", line.translate(_LOOK_ALIKES))
    return re.sub(_BLOCK_MARK, "\u00b7 ", re.sub(_ENTITY, "\uff06", line))


def _digest(
    board: Board, payload: dict[str, Any], quoted: Callable[[str, int], str]
) -> Iterator[str]:
    yield report.describe_totals(payload["counts"], payload["cost_usd"], payload.get("since"))
    for card_id in payload["needs_you"]:
        if card := cards.get(board.db, card_id):
            yield f"{card.id} needs you: {quoted(card.title, 80)}"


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
            board_sinks.advance(board, sink, event.id)


def url_of(board: Board, sink: Sink) -> str:
    url = sink.url or configured_url(board, sink)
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
