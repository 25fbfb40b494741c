"""Reading and recording the state of a card's pull request.

The link from a card to its pull request is our own evidence. Nothing an agent says is read here.
"""

from collections.abc import Sequence
from typing import TypeVar

from kanproof.board import notes
from kanproof.board.context import Board
from kanproof.board.verdicts import record_verdict
from kanproof.model.cards import Card
from kanproof.model.checker import latest_candidate
from kanproof.model.errors import KanproofError
from kanproof.model.events import EventKind
from kanproof.model.evidence import Evidence, ForgeDeployed, Merged, Proposed, Unbound
from kanproof.store import cards, evidence, receipts

F = TypeVar("F")

GIVEN_UP = ("cancelled", "archived")
_CLOSING_SECONDS = 60


def branch_of(card: Card) -> str:
    """Name the card's branch. No agent chooses it: a branch's name can start a release."""
    return (card.created_by_run is None and card.branch_name) or card.default_branch


def binding(history: Sequence[Evidence]) -> Proposed | None:
    """Find the card's pull request, which it keeps from one hand-in to the next."""
    last = next((f for f in reversed(history) if isinstance(f, Proposed | Unbound | Merged)), None)
    return last if isinstance(last, Proposed) else None


def all_of(facts: Sequence[Evidence], kind: type[F]) -> list[F]:
    return [fact for fact in facts if isinstance(fact, kind)]


def goes_by_pull(board: Board, card: Card) -> bool:
    candidate, _ = latest_candidate(evidence.of_hand_in(board.db, card))
    return bool(candidate and candidate.by_pull)


def is_anything_expected(board: Board) -> bool:
    """Whether one of this config's cards waits for what the forge will do by itself."""
    landing = board.config.landing
    if landing is None or landing.remote is None:
        return False
    waiting = [
        card for card in cards.search(board.db, status="landing") if card.repo == landing.repo
    ]
    if landing.environment:
        waiting += receipts.landed_unverified(board.db, landing.repo)
    return any(card.awaits_forge for card in waiting)


def record(board: Board, card: Card, *facts: Evidence) -> None:
    for fact in facts:
        evidence.append(board.db, card.id, fact, board.now())


def propose(board: Board, card: Card, proposed: Proposed, *, is_new: bool) -> None:
    record(board, card, proposed)
    kind: EventKind = "pull_opened" if is_new else "pull_updated"
    if not proposed.kept:
        board.emit(kind, card, number=proposed.number, url=proposed.url, commit=proposed.commit)


def expect(board: Board, card: Card, reason: str) -> None:
    """Record that the card waits for the forge, and needs no person."""
    if card.reason != reason or not card.awaits_forge:
        board.change(card, reason=reason, waits_for="forge")
        board.emit("forge_waits", card, reason=reason)


def miss_deploy(board: Board, card: Card, reason: str) -> None:
    if card.reason != reason or card.awaits_forge:
        board.change(card, reason=reason, waits_for=None)
        board.emit("deploy_stopped", card, reason=reason)


def see_deploy(board: Board, card: Card, deployed: ForgeDeployed) -> None:
    record(board, card, deployed)
    board.change(card, waits_for=None)
    board.emit("deployed", card, commit=deployed.commit, environment=deployed.report.name)
    record_verdict(board, card)


def close_pull_request(board: Board, card: Card, merged: set[str] | None = None) -> list[str]:
    """Close the card's pull request. A failure is a warning. Call it outside a transaction.

    The card's id is added to `merged` if it turns out to be too late.
    """
    bound = binding(evidence.of_card(board.db, card.id))
    if bound is None or card.completed_at:
        return []
    from kanproof.forges import registry  # HTTP is slow to import

    try:
        was_merged = registry.close_pull(board.landing_for(card), bound, board.clock)
    except KanproofError as error:
        return [f"{bound.url} is still open. A dispatcher will keep trying to close it. {error}"]
    if was_merged:
        if merged is not None:
            merged.add(card.id)
        note = f"{bound.url} had already been merged, so the work is on {bound.base}."
        with board.write():
            if all(comment.body != note for comment in cards.comments_of(board.db, card.id)):
                notes.add_comment(board, board.card(card.id), note)
        return [note]
    with board.write():
        record(board, card, Unbound(number=bound.number))
        board.emit("pull_closed", card, number=bound.number, url=bound.url)
    return []


class PullCloser:
    """Closes the pull requests that given-up cards still have, as when the forge was down."""

    def __init__(self, board: Board) -> None:
        self._board, self._tried_at = board, 0
        self._merged: set[str] = set()

    def tick(self) -> None:
        board, landing, now = self._board, self._board.config.landing, self._board.now()
        if not (landing and landing.remote) or 0 <= now - self._tried_at < _CLOSING_SECONDS:
            return
        self._tried_at = now
        for card_id in evidence.given_up_with_a_pull(board.db, landing.repo):
            if card_id not in self._merged and (card := board.card(card_id)).status in GIVEN_UP:
                close_pull_request(board, card, self._merged)
