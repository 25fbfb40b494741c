"""Acceptance fidelity: a reviewer's advice on how well landed work meets its card."""

from typing import Literal

from msgspec import Struct

Grade = Literal["met", "partial", "unmet"]


class Rating(Struct, kw_only=True):
    id: int  # that of the hand-in's evidence
    card_id: str
    lane: str
    rating: Grade
    reasons: str
    created_at: int
