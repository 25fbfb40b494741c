"""A job: a card that the board makes again and again, on a schedule."""

from typing import Literal

from msgspec import Struct

from kanproof.model.cards import Card

JobState = Literal["scheduled", "paused", "completed", "removed"]


class Schedule(Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: Literal["once", "interval", "days", "cron"]
    text: str  # as it is shown
    tz: str
    start: int = 0  # the one firing, or the moment from which intervals are counted
    seconds: int = 0
    expression: str = ""


class Job(Struct, kw_only=True):
    id: str
    name: str
    state: JobState
    schedule: Schedule
    template: Card  # checked against its maker's rights once, then copied at each firing
    created_at: int
    idempotency_key: str | None = None
    created_by_run: int | None = None
    created_by_card: str | None = None
    next_run_at: int | None = None
    last_run_at: int | None = None
    last_card_id: str | None = None
    repeat: int | None = None  # how many cards the schedule may make; None is no limit
    fired: int = 0  # how many it has made
    skipped: int = 0  # due times passed over since the last card, which was still open
    paused_at: int | None = None
    paused_reason: str | None = None
