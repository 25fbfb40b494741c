"""The line of cards for a base that is on a forge. Here, only the local checks are run."""

from kanproof.board.context import Board
from kanproof.board.proof import landing
from kanproof.landing.attempts import Attempt
from kanproof.landing.benches import Bench
from kanproof.landing.decisions import Accept, Wait, refuse
from kanproof.landing.lines import Line
from kanproof.landing.pulls.shepherd import Shepherd
from kanproof.landing.retries import COSTLY_RETRY, Pauses, retry_for
from kanproof.model.cards import Card
from kanproof.model.settings import Landing


class PullLine(Line):
    """No candidate is built on another, as its pull request would then show both cards' work."""

    def __init__(
        self,
        board: Board,
        rules: Landing,
        base: str,
        bench: Bench,
        pauses: Pauses,
        shepherd: Shepherd,
    ) -> None:
        super().__init__(board, rules, base, bench, pauses)
        self._shepherd = shepherd

    def admit(self, cards: list[Card]) -> None:
        busy = {attempt.card.id for attempt in self._attempts}
        wanting = self._shepherd.look(cards, busy, (self._bench.lock.fileno(),))
        if len(wanting) > len(busy) and not self._is_full():
            self._tip = self._read_tip()
        for card in wanting:
            if self._pauses.holds(card, self._tip):
                self._shepherd.pass_turn(card)
        super().admit(wanting)

    def settle(self) -> None:
        """A base that has moved meanwhile is caught up with when the card's turn comes."""
        board, attempt = self._board, self._attempts.popleft()
        outcome = attempt.outcome()
        with board.write():
            if (card := landing.still_landing(board, attempt.card)) is None:
                return
            if attempt.is_repeat:  # its commit reached the base, and the forge has yet to say so
                self._pauses.begin(card, self._tip, COSTLY_RETRY)
                landing.wait(board, card, f"Its commit is on {self._base}, but not by a merge.")
                return
            landing.record_trial(board, card, attempt.candidate, outcome.results, outcome.judged)
            if isinstance(outcome.decision, Accept):
                assert attempt.candidate is not None
                landing.clear(board, card, attempt.candidate.commit)
                self._shepherd.has_new_candidate(card)
                return
            if isinstance(outcome.decision, Wait):
                self._pauses.begin(card, self._tip, retry_for(outcome.decision))
            refuse(board, card, outcome.decision)

    def _ahead(self) -> Attempt | None:
        return None
