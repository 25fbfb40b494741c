"""Rates how well landed work meets its card. A rating changes no status, evidence or verdict."""

from typing import Annotated

from msgspec import Meta, Struct

from kanproof.board.context import Board
from kanproof.board.operations import CardReply, CardRequest, operation
from kanproof.model.cards import Card, Rating, RatingValue
from kanproof.model.errors import Forbidden
from kanproof.model.limits import NOTE_BYTES
from kanproof.model.runs import DEFAULT_FAILURE_LIMIT
from kanproof.model.settings import Lane
from kanproof.model.text import count_of, one_line, require_text
from kanproof.store import runs

# Only recent work is rated, so that adding a fidelity lane does not rate the whole history.
RATED_WITHIN = 24 * 3600


class Rate(CardRequest, kw_only=True):
    rating: RatingValue
    reasons: Annotated[str, Meta(description="For each criterion, what in the diff meets it.")]


class Rated(CardReply, kw_only=True):
    rating: RatingValue


@operation("rate", frozenset({"reviewer"}))
def rate(board: Board, request: Rate) -> Rated:
    """Rate landed work against its card's criteria: met, partial or unmet, with reasons.

    Only for a run that was asked for a rating, which it ends. It is advice, and moves no card.
    """
    from kanproof.board import transitions

    reasons = require_text("The reasons", request.reasons, NOTE_BYTES)
    with board.write():
        card, run_id = board.own_card(request.task_id, "rate"), board.actor.run_id
        if run_id is None or runs.get(board.db, run_id).purpose != "fidelity":
            raise Forbidden("Only landed work is rated. Give this card a verdict with `review`.")
        assert card.hand_in_id is not None
        rating = Rating(
            id=card.hand_in_id,
            card_id=card.id,
            lane=board.actor.name,
            rating=request.rating,
            reasons=reasons,
            created_at=board.now(),
        )
        runs.insert_rating(board.db, rating)
        run = transitions.end_run(board, card, transitions.RunOutcome("reviewed", summary=reasons))
        board.change(card, current_run_id=None)
        board.emit("rated", card, run=run, rating=rating.rating, reasons=one_line(reasons, 400))
    return Rated(task_id=card.id, status=card.status, rating=rating.rating)


class Fidelity(Struct, kw_only=True):
    """A rating, as callers see it on a card."""

    rating: RatingValue
    reasons: str
    lane: str


def view(board: Board, card: Card) -> Fidelity | None:
    found = runs.rating_of(board.db, card) if card.landed_commit else None
    return Fidelity(rating=found.rating, reasons=found.reasons, lane=found.lane) if found else None


def report_notes(board: Board, card: Card) -> list[str]:
    """Return the report's note on a rating that is poor or missing."""
    if found := view(board, card):
        state = "Verified" if card.verified else "Landed"
        flag = f"{state}, but {found.rating}, says lane {found.lane}: "
        return [] if found.rating == "met" else [flag + one_line(found.reasons, 400)]
    if card.landed_commit and (tries := runs.rating_tries(board.db, card.id)):
        return [f"It has no fidelity rating, after {count_of(tries, 'run')} that gave none."]
    return []


def rating_lane(board: Board) -> Lane | None:
    landing = board.config.landing
    return board.config.lanes.get(landing.fidelity or "") if landing else None


def next_to_rate(board: Board, lane: Lane) -> Card | None:
    from kanproof.board.runs import starts

    assert board.config.landing is not None
    waiting = runs.unrated(
        board.db,
        board.config.landing.repo,
        since=board.now() - RATED_WITHIN,
        most_tries=lane.max_retries or DEFAULT_FAILURE_LIMIT,
    )
    return next((card for card in waiting if not starts.why_no_more_runs(board, card)), None)
