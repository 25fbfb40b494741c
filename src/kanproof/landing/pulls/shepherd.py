"""Looking after all the pull requests for one base: who is due a look, and whose turn it is.

Every card's CI runs at once, but one card at a time is brought up to the base and merged. So a
card costs two runs of CI, however many are ahead of it.
"""

import threading
from collections.abc import Callable
from functools import partial

from kanproof.board.context import Board
from kanproof.board.proof import landing, pulls
from kanproof.forges.connecting import connect
from kanproof.forges.errors import Outage
from kanproof.forges.forge import Forge
from kanproof.landing.decisions import refuse
from kanproof.landing.pulls import steps
from kanproof.landing.pulls.steps import Expect, Over, Rebuild, Step, Watch
from kanproof.landing.pulls.tending import tend
from kanproof.landing.pulls.visits import Gone, Round, Visit
from kanproof.model.cards import Card
from kanproof.model.errors import StorageError
from kanproof.model.settings import Landing

_Key = tuple[str, int | None]  # a card and its hand-in


class Connection:
    """A client that is kept, for its ETags and rate limits, until its token stops working."""

    def __init__(self, rules: Landing, clock: Callable[[], float]) -> None:
        self._rules, self._clock = rules, clock
        self._forge: Forge | None = None

    def begin_round(self, base: str, hold: tuple[int, ...] = ()) -> Round:
        forge, self._forge = self._forge or connect(self._rules, self._clock), None
        try:
            begun = Round(forge, self._rules, base, hold)
        except Outage:
            self._forge = forge
            raise
        self._forge = forge
        return begun


class Shepherd:
    """All that it remembers can be lost in a crash."""

    def __init__(self, board: Board, rules: Landing, base: str, stopping: threading.Event) -> None:
        self._board, self._rules, self._base, self._stopping = board, rules, base, stopping
        self._connection = Connection(rules, board.clock)
        self._watches: dict[_Key, Watch] = {}
        self._turn: _Key | None = None

    def look(self, cards: list[Card], busy: set[str], hold: tuple[int, ...]) -> list[Card]:
        """Take each due card a step on, unless it is `busy`. Gives those that need a candidate."""
        self._watches = {key: self._watches.get(key) or self._watch() for key in map(_key, cards)}
        if self._turn not in self._watches:
            self._turn = None
        begun: Round | None = None
        shared: Step | None = None  # trouble that every card would meet
        for card in cards:
            if card.id in busy or not self._is_due(card) or self._stopping.is_set():
                continue
            try:
                if shared is None:
                    begun = begun or self._connection.begin_round(self._base, hold)
                step = shared or self._visit(card, begun)
            except StorageError:
                raise
            except Exception as trouble:  # whatever goes wrong with one card, the others go on
                step = steps.after(trouble)
                shared = step if begun is None or isinstance(trouble, Outage) else None
            self._take(card, self._watches[_key(card)].note(step, len(cards)), shared is None)
        return [card for card in cards if self._watches[_key(card)].last == Rebuild()]

    def has_new_candidate(self, card: Card) -> None:
        self._watches[_key(card)] = self._watch()

    def pass_turn(self, card: Card) -> None:
        if self._turn == _key(card):
            self._turn = None

    def _visit(self, card: Card, begun: Round | None) -> Step:
        assert begun is not None
        watch = self._watches[_key(card)]
        take_turn = partial(self._take_turn, card)
        try:
            return tend(Visit(self._board, card, begun, watch, take_turn))
        except Gone:
            return Over()

    def _take(self, card: Card, step: Step, was_seen: bool) -> None:
        board = self._board
        if not isinstance(step, Expect | Rebuild):
            self.pass_turn(card)
        if isinstance(step, Over):
            return
        with board.write():
            if (current := landing.still_landing(board, card)) is None:
                return
            # While the forge is out, a merge that we asked for may or may not have been made.
            if current.moving_base_to and (was_seen or not isinstance(step, Expect)):
                landing.abandon_move(board, current)
            if isinstance(step, Expect):
                pulls.expect(board, current, step.reason)
            elif not isinstance(step, Rebuild):
                refuse(board, current, step)

    def _is_due(self, card: Card) -> bool:
        watch = self._watches[_key(card)]
        return watch.is_due or (watch.wants_turn and self._turn is None)

    def _take_turn(self, card: Card) -> bool:
        self._turn = self._turn or _key(card)
        return self._turn == _key(card)

    def _watch(self) -> Watch:
        return Watch(self._board.clock, self._rules.forge_timeout)


def _key(card: Card) -> _Key:
    return card.id, card.hand_in_id
