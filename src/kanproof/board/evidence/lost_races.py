"""Has cards that lost a race to land take turns, so that none loses the same race again.

Such a card starts only when no work that collides with it is about to land. From then until it
lands or stops it has its turn, and hand-ins that collide with it wait.
"""

from functools import cached_property

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.model.cards import FINISHED, Card
from kanproof.model.evidence import HandIn, Race
from kanproof.store import cards, evidence, memos


class _Footprint(Struct, frozen=True):
    """What a card's work could collide with."""

    repo: str | None
    base: str | None
    files: frozenset[str] | None  # None if a change to any file could break it

    def collides_with(self, other: "_Footprint") -> bool:
        if (self.repo, self.base) != (other.repo, other.base):
            return False
        return self.files is None or other.files is None or not self.files.isdisjoint(other.files)


_LOSERS = memos.Memo("lost races", dict[str, _Footprint])  # by card, until it has landed


def note_loss(board: Board, card: Card, race: Race) -> None:
    """Remember that the card's present hand-in has lost a race."""
    losers = {
        card_id: footprint
        for card_id, footprint in (_LOSERS.get(board.db) or {}).items()
        if (loser := cards.get(board.db, card_id)) and loser.status not in FINISHED
    }
    needs_whole_base = race == "checks" or (card.id in losers and losers[card.id].files is None)
    files = None if needs_whole_base else _files_handed_in(board, card)
    _LOSERS.put(board.db, losers | {card.id: _Footprint(card.repo, card.base, files)})


def note_landing(board: Board, card: Card) -> None:
    losers = _LOSERS.get(board.db) or {}
    if losers.pop(card.id, None):
        _LOSERS.put(board.db, losers)


class LandingTurns:
    """Says who waits for whom. It caches, so use each instance for one look at the board."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._losers = _LOSERS.get(board.db) or {}

    def start_waits_for(self, card_id: str) -> str | None:
        """Return the card that must land or stop before this ready card may start."""
        footprint = self._losers.get(card_id)
        if footprint is None:
            return None
        return _first_collision(footprint, self._having_turns) or _first_collision(
            footprint, self._about_to_land
        )

    def landing_waits_for(self, card: Card) -> str | None:
        """Return the card that must land or stop before this card's hand-in is tested."""
        is_under_way = card.moving_base_to or card.awaits_forge
        if card.id in self._losers or is_under_way or not self._having_turns:
            return None
        return _first_collision(self._footprint(card), self._having_turns)

    def not_to_start(self) -> set[str]:
        return set(filter(self.start_waits_for, self._losers))

    def note_start(self, card: Card) -> None:
        if card.id in self._losers:
            self._having_turns[card.id] = self._losers[card.id]

    @cached_property
    def _having_turns(self) -> dict[str, _Footprint]:
        """A card that waits for a person, a repair or a forge has given up its turn."""
        if not self._losers:
            return {}
        db = self._board.db
        reviewed = cards.search(db, status="qc_review")
        moving = [
            *cards.search(db, status="running"),
            *(card for card in reviewed if card.reviewer and not card.needs_person),
            *self._queued,
        ]
        return {card.id: self._losers[card.id] for card in moving if card.id in self._losers}

    @cached_property
    def _about_to_land(self) -> dict[str, _Footprint]:
        return {card.id: self._footprint(card) for card in self._queued}

    @cached_property
    def _queued(self) -> list[Card]:
        landing = cards.search(self._board.db, status="landing")
        return [card for card in landing if card.waits_for is None]

    def _footprint(self, card: Card) -> _Footprint:
        return _Footprint(card.repo, card.base, _files_handed_in(self._board, card))


def _first_collision(footprint: _Footprint, others: dict[str, _Footprint]) -> str | None:
    return next((key for key, other in others.items() if footprint.collides_with(other)), None)


def _files_handed_in(board: Board, card: Card) -> frozenset[str]:
    facts = evidence.of_hand_in(board.db, card)
    return frozenset(facts[0].files if facts and isinstance(facts[0], HandIn) else ())
