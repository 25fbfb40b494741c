"""Looking after all the pull requests for one base: who is due a look, and whose turn it is.

Every card's CI runs at once, but one card at a time is brought up to the base and merged. So a
card costs two runs of CI, however many are ahead of it.

The line of cards for a base that is on a forge. Here, only the local checks are run.

Waiting for the forge to show a deploy of a merged card. The deploy is CI's own to start.
"""

import threading
from collections.abc import Callable
from functools import partial

from kanproof.board import bases
from kanproof.board.context import Board
from kanproof.board.proof import landing, pulls
from kanproof.forges.base import Forge
from kanproof.forges.registry import connect
from kanproof.git import commits
from kanproof.landing.attempts import (
    COSTLY_RETRY,
    Accept,
    Attempt,
    LockedWorkDir,
    RetrySchedule,
    Wait,
    refuse,
    retry_for,
)
from kanproof.landing.branch_queue import BranchQueue
from kanproof.landing.pulls import context
from kanproof.landing.pulls.context import (
    CardMoved,
    ForgeSnapshot,
    LeftQueue,
    Pending,
    PollSchedule,
    PullContext,
    Rebuild,
    Step,
)
from kanproof.landing.pulls.next_step import next_step
from kanproof.model import checker
from kanproof.model.cards import Card
from kanproof.model.ci import Requirement
from kanproof.model.errors import Outage, StorageError
from kanproof.model.evidence import ForgeDeployed
from kanproof.model.settings import Landing
from kanproof.model.text import one_line
from kanproof.store import evidence, receipts

_Key = tuple[str, int | None]  # a card and its hand-in


class Connection:
    """A client that is kept, for its ETags and rate limits, until its token stops working."""

    def __init__(self, config: Landing, clock: Callable[[], float]) -> None:
        self._config, self._clock = config, clock
        self._forge: Forge | None = None

    def begin_round(self, base: str, hold: tuple[int, ...] = ()) -> ForgeSnapshot:
        forge, self._forge = self._forge or connect(self._config, self._clock), None
        try:
            begun = ForgeSnapshot(forge, self._config, base, hold)
        except Outage:
            self._forge = forge
            raise
        self._forge = forge
        return begun


class PullRequestPoller:
    """All that it remembers can be lost in a crash."""

    def __init__(self, board: Board, config: Landing, base: str, stopping: threading.Event) -> None:
        self._board, self._config, self._base, self._stopping = board, config, base, stopping
        self._connection = Connection(config, board.clock)
        self._watches: dict[_Key, PollSchedule] = {}
        self._turn: _Key | None = None

    def look(self, cards: list[Card], busy: set[str], hold: tuple[int, ...]) -> list[Card]:
        """Take each due card a step on, unless it is `busy`. Gives those that need a candidate."""
        self._watches = {key: self._watches.get(key) or self._watch() for key in map(_key, cards)}
        if self._turn not in self._watches:
            self._turn = None
        begun: ForgeSnapshot | None = None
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
                step = context.after(trouble)
                shared = step if begun is None or isinstance(trouble, Outage) else None
            self._take(card, self._watches[_key(card)].note(step, len(cards)), shared is None)
        return [card for card in cards if self._watches[_key(card)].last == Rebuild()]

    def has_new_candidate(self, card: Card) -> None:
        self._watches[_key(card)] = self._watch()

    def pass_turn(self, card: Card) -> None:
        if self._turn == _key(card):
            self._turn = None

    def _visit(self, card: Card, begun: ForgeSnapshot | None) -> Step:
        assert begun is not None
        watch = self._watches[_key(card)]
        take_turn = partial(self._take_turn, card)
        try:
            return next_step(PullContext(self._board, card, begun, watch, take_turn))
        except CardMoved:
            return LeftQueue()

    def _take(self, card: Card, step: Step, was_seen: bool) -> None:
        board = self._board
        if not isinstance(step, Pending | Rebuild):
            self.pass_turn(card)
        if isinstance(step, LeftQueue):
            return
        with board.write():
            if (current := landing.still_landing(board, card)) is None:
                return
            # While the forge is out, a merge that we asked for may or may not have been made.
            if current.moving_base_to and (was_seen or not isinstance(step, Pending)):
                landing.abandon_move(board, current)
            if isinstance(step, Pending):
                pulls.expect(board, current, step.reason)
            elif not isinstance(step, Rebuild):
                refuse(board, current, step)

    def _is_due(self, card: Card) -> bool:
        watch = self._watches[_key(card)]
        return watch.is_due or (watch.wants_turn and self._turn is None)

    def _take_turn(self, card: Card) -> bool:
        self._turn = self._turn or _key(card)
        return self._turn == _key(card)

    def _watch(self) -> PollSchedule:
        return PollSchedule(self._board.clock, self._config.forge_timeout)


def _key(card: Card) -> _Key:
    return card.id, card.hand_in_id


class PullRequestQueue(BranchQueue):
    """No candidate is built on another, as its pull request would then show both cards' work."""

    def __init__(
        self,
        board: Board,
        config: Landing,
        base: str,
        work_dir: LockedWorkDir,
        retries: RetrySchedule,
        poller: PullRequestPoller,
    ) -> None:
        super().__init__(board, config, base, work_dir, retries)
        self._poller = poller

    def admit(self, cards: list[Card]) -> None:
        busy = {attempt.card.id for attempt in self._attempts}
        wanting = self._poller.look(cards, busy, (self._work_dir.lock.fileno(),))
        if len(wanting) > len(busy) and not self._is_full():
            self._tip = self._read_tip()
        for card in wanting:
            if self._retries.is_paused(card, self._tip):
                self._poller.pass_turn(card)
        super().admit(wanting)

    def settle(self) -> None:
        """A base that has moved meanwhile is caught up with when the card's turn comes."""
        board, attempt = self._board, self._attempts.popleft()
        outcome = attempt.outcome()
        with board.write():
            if (card := landing.still_landing(board, attempt.card)) is None:
                return
            if attempt.is_repeat:  # its commit reached the base, and the forge has yet to say so
                self._retries.pause(card, self._tip, COSTLY_RETRY)
                landing.wait(board, card, f"Its commit is on {self._base}, but not by a merge.")
                return
            landing.record_trial(board, card, attempt.candidate, outcome.results, outcome.judged)
            if isinstance(outcome.decision, Accept):
                assert attempt.candidate is not None
                landing.clear(board, card, attempt.candidate.commit)
                self._poller.has_new_candidate(card)
                return
            if isinstance(outcome.decision, Wait):
                self._retries.pause(card, self._tip, retry_for(outcome.decision))
            refuse(board, card, outcome.decision)

    def _ahead(self) -> Attempt | None:
        return None


class DeploymentPoller:
    def __init__(self, board: Board, config: Landing) -> None:
        self._board, self._config = board, config
        self._connection = Connection(config, board.clock)
        self._watches: dict[
            int | None, PollSchedule | None
        ] = {}  # by hand-in; None: no deploy can help

    def tick(self) -> None:
        board, rounds, shared = self._board, dict[str, ForgeSnapshot](), None
        landed = [c for c in receipts.landed_unverified(board.db, self._config.repo) if _is_done(c)]
        self._watches = {card.hand_in_id: self._watch_of(card) for card in landed}
        for card in landed:
            watch, base = self._watches[card.hand_in_id], bases.deployed_from(self._board, card)
            if not (watch and watch.is_due and (wanted := self._awaited(card))):
                continue
            try:
                if shared is None and base not in rounds:
                    rounds[base] = self._connection.begin_round(base)
                found = shared or _look(rounds[base], str(card.landed_commit), wanted)
            except Exception as trouble:  # whatever goes wrong with one card, the others go on
                found = context.after(trouble)
                shared = found if base not in rounds or isinstance(trouble, Outage) else None
            step = found if isinstance(found, ForgeDeployed) else watch.note(found, len(landed))
            self._record(card, step)

    def _watch_of(self, card: Card) -> PollSchedule | None:
        if card.hand_in_id in self._watches:
            return self._watches[card.hand_in_id]
        return (
            PollSchedule(self._board.clock, self._config.forge_timeout)
            if self._awaited(card)
            else None
        )

    def _awaited(self, card: Card) -> Requirement | None:
        facts = evidence.of_hand_in(self._board.db, card)
        candidate, _ = checker.last_trial(facts)
        return candidate.environment if candidate and checker.awaits_forge_deploy(facts) else None

    def _record(self, seen: Card, step: object) -> None:
        board = self._board
        with board.write():
            card = board.card(seen.id)
            if card.hand_in_id != seen.hand_in_id or card.verified or not _is_done(card):
                return
            match step:
                case ForgeDeployed():
                    pulls.see_deploy(board, card, step)
                case Pending():
                    pulls.expect(board, card, step.reason)
                case Wait(reason):
                    pulls.miss_deploy(board, card, reason)


def _look(on: ForgeSnapshot, landed: str, wanted: Requirement) -> ForgeDeployed | Pending | Wait:
    if not (commits.exists(on.git, landed) and on.git.contains(on.tip, landed)):
        return Wait(f"Its commit is no longer on {on.base}, so no deploy can contain it.")
    later = on.git.text("rev-list", "--ancestry-path", f"{landed}..{on.tip}").split()
    told = [e for e in on.forge.deploys(wanted.name, [*later, landed]) if e[1].answers(wanted)]
    for commit, report in told:
        if report.colour == "green":
            return ForgeDeployed(landed=landed, commit=commit, report=report)
    if not told or any(report.colour == "pending" for _, report in told):
        return Pending("deploy", f"It has merged, and waits for a deploy to {wanted.name}.")
    commit, report = told[0]
    outcome = one_line(f"{report.state} {report.url}", 200)
    return Wait(f"The deploy of {commit[:12]} to {wanted.name} ended in {outcome}. Deploy again.")


def _is_done(card: Card) -> bool:
    return card.status == "done"
