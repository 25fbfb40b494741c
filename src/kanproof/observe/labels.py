"""What the three signals say alike: who sends them, and the card and run that they are about."""

import os
from hashlib import sha256

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, TraceFlags

from kanproof.board.context import Board
from kanproof.board.outbox import telemetry
from kanproof.board.outbox.telemetry import prefixed
from kanproof.model.cards import Card
from kanproof.model.text import one_line
from kanproof.observe.secrets import secrets_of
from kanproof.observe.spans import Facts, Place, known
from kanproof.system.masks import mask

SCOPE = InstrumentationScope("kanproof")
_TEXT_WIDTH = 1000


def resource_of(board: Board) -> Resource:
    """The instance is the board and not the process, whose series would each end with it."""
    detected = Resource.create()
    ours = {
        "service.instance.id": sha256(os.fsencode(board.places.database)).hexdigest()[:16],
        prefixed("kanban.board"): board.places.name,
    }
    if str(detected.attributes["service.name"]).startswith("unknown_service"):
        ours["service.name"] = "kanproof"
    return detected.merge(Resource(ours))


def context_of(place: Place) -> SpanContext:
    ids = int(place.trace_id, 16), int(place.span_id, 16)
    return SpanContext(*ids, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))


class Attributes:
    """Gives names their prefix, and masks every string."""

    def __init__(self, board: Board) -> None:
        self._board = board.places.name
        self._secrets = secrets_of(board)

    def of(self, card: Card, place: Place | None, facts: Facts, text: dict[str, str]) -> Facts:
        identity = {
            "task_id": card.id,
            "board": self._board,
            "run_id": str(place.run_id) if place and place.run_id else None,
            "assignee": place and place.lane,
        }
        ours = known(identity) | facts | (text if telemetry.sends_text() else {})
        return self.masked({prefixed(f"kanban.{name}"): value for name, value in ours.items()})

    def masked(self, facts: Facts) -> Facts:
        return {k: self.clean(v) if isinstance(v, str) else v for k, v in facts.items()}

    def clean(self, text: str) -> str:
        return one_line(mask(text, self._secrets), _TEXT_WIDTH)
