"""One round of looking at the forge, and one card's part in it."""

from collections.abc import Callable
from pathlib import Path

from kanproof.board.context import Board
from kanproof.board.proof import landing, pulls
from kanproof.forges.connecting import branches_of
from kanproof.forges.forge import Forge
from kanproof.landing.pulls.steps import Watch
from kanproof.model.cards import Card
from kanproof.model.checker import last_trial
from kanproof.model.evidence import Evidence
from kanproof.model.settings import Landing
from kanproof.repo.git import Git
from kanproof.store import evidence


class Gone(Exception):
    """The card was moved while we were asking the forge."""


class Round:
    """What holds for every card on one base. `hold` is the lock that git must keep."""

    def __init__(self, forge: Forge, rules: Landing, base: str, hold: tuple[int, ...] = ()) -> None:
        self.forge, self.rules, self.base = forge, rules, base
        self.git = Git(Path(rules.repo))
        self.branches = branches_of(forge, rules, hold)
        self.repository = forge.repository()
        self.tip = self.branches.fetch(base)

    def fetch(self) -> None:
        self.tip = self.branches.fetch(self.base)


class Visit:
    """`take_turn` says whether this card may be the next to merge."""

    def __init__(
        self, board: Board, card: Card, on: Round, watch: Watch, take_turn: Callable[[], bool]
    ) -> None:
        self.board, self.card, self.round = board, card, on
        self.forge, self.rules = on.forge, on.rules
        self.watch, self.take_turn = watch, take_turn
        self.history = evidence.of_card(board.db, card.id)
        self.facts = evidence.of_hand_in(board.db, card)

    @property
    def since(self) -> list[Evidence]:
        return list(last_trial(self.facts)[1])

    def current(self) -> Card:
        """Call it inside `board.write()`."""
        if (card := landing.still_landing(self.board, self.card)) is None:
            raise Gone
        return card

    def record(self, *facts: Evidence) -> None:
        with self.board.write():
            pulls.record(self.board, self.current(), *facts)
        self.remember(*facts)

    def remember(self, *facts: Evidence) -> None:
        self.history += facts
        self.facts += facts
