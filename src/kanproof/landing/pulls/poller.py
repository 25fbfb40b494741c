"""Polls the forge for the pull requests of one base, and for the deploys of merged cards.

Every card's CI runs at once, but one card at a time is brought up to date and merged. So a card
costs two runs of CI, however many are ahead of it.
"""

import threading
from collections.abc import Callable
from functools import partial

from kanproof.board import bases
from kanproof.board.context import Board
from kanproof.board.evidence import landing, pulls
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
    with_proof_gates,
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
from kanproof.landing.pulls.merging import next_step
from kanproof.model import checker
from kanproof.model.cards import Card
from kanproof.model.ci import Requirement
from kanproof.model.errors import Outage, StorageError
from kanproof.model.evidence import ForgeDeployed
from kanproof.model.settings import Landing
from kanproof.model.text import one_line
from kanproof.store import evidence, receipts

_Key = tuple[str, int | None]  # a card and its hand-in


class _Connection:
    """A client that is kept, for its ETags and rate limits, until its token stops working."""

    def __init__(self, config: Landing, clock: Callable[[], float]) -> None:
        self._config, self._clock = config, clock
        self._forge: Forge | None = None

    def take_snapshot(self, base: str, hold: tuple[int, ...] = ()) -> ForgeSnapshot:
        forge, self._forge = self._forge or connect(self._config, self._clock), None
        try:
            snapshot = ForgeSnapshot(forge, self._config, base, hold)
        except Outage:
            self._forge = forge
            raise
        self._forge = forge
        return snapshot


class PullRequestPoller:
    """Decides which card is due a poll and which merges next. A crash may lose this safely."""

    def __init__(self, board: Board, config: Landing, base: str, stopping: threading.Event) -> None:
        self._board, self._config, self._base, self._stopping = board, config, base, stopping
        self._connection = _Connection(config, board.clock)
        self._schedules: dict[_Key, PollSchedule] = {}
        self._turn: _Key | None = None

    def poll(self, cards: list[Card], busy: set[str], hold: tuple[int, ...]) -> list[Card]:
        """Advance each due card that is not `busy`. Return those that need a new candidate."""
        self._schedules = {
            key: self._schedules.get(key) or self._new_schedule() for key in map(_key, cards)
        }
        if self._turn not in self._schedules:
            self._turn = None
        snapshot: ForgeSnapshot | None = None
        shared: Step | None = None  # an error that every card would meet
        for card in cards:
            if card.id in busy or not self._is_due(card) or self._stopping.is_set():
                continue
            try:
                if shared is None:
                    snapshot = snapshot or self._connection.take_snapshot(self._base, hold)
                step = shared or self._poll_card(card, snapshot)
            except StorageError:
                raise
            except Exception as error:  # whatever goes wrong with one card, the others go on
                step = context.step_for_error(error)
                shared = step if snapshot is None or isinstance(error, Outage) else None
            self._apply(card, self._schedules[_key(card)].record(step, len(cards)), shared is None)
        return [card for card in cards if self._schedules[_key(card)].last == Rebuild()]

    def reset_schedule(self, card: Card) -> None:
        self._schedules[_key(card)] = self._new_schedule()

    def pass_turn(self, card: Card) -> None:
        if self._turn == _key(card):
            self._turn = None

    def _poll_card(self, card: Card, snapshot: ForgeSnapshot | None) -> Step:
        assert snapshot is not None
        schedule = self._schedules[_key(card)]
        take_turn = partial(self._take_turn, card)
        try:
            return next_step(PullContext(self._board, card, snapshot, schedule, take_turn))
        except CardMoved:
            return LeftQueue()

    def _apply(self, card: Card, step: Step, was_seen: bool) -> None:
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
        schedule = self._schedules[_key(card)]
        return schedule.is_due or (schedule.wants_turn and self._turn is None)

    def _take_turn(self, card: Card) -> bool:
        self._turn = self._turn or _key(card)
        return self._turn == _key(card)

    def _new_schedule(self) -> PollSchedule:
        return PollSchedule(self._board.clock, self._config.forge_timeout)


class PullRequestQueue(BranchQueue):
    """Runs the local checks for a base on a forge, and leaves merging to the poller.

    No candidate is built on another, as its pull request would then show both cards' work.
    """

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
        to_rebuild = self._poller.poll(cards, busy, (self._work_dir.lock.fileno(),))
        if len(to_rebuild) > len(busy) and not self._is_full():
            self._tip = self._read_tip()
        for card in to_rebuild:
            if self._retries.is_paused(card, self._tip):
                self._poller.pass_turn(card)
        super().admit(to_rebuild)

    def finish_front(self) -> None:
        """Record the outcome at the front. A card catches up with a moved base in its turn."""
        board, attempt = self._board, self._attempts.popleft()
        outcome = attempt.outcome()
        with board.write():
            if (card := landing.still_landing(board, attempt.card)) is None:
                return
            if attempt.is_repeat:  # its commit reached the base, and the forge has yet to say so
                self._retries.pause(card, self._tip, COSTLY_RETRY)
                landing.wait(board, card, f"Its commit is on {self._base}, but not by a merge.")
                return
            landing.record_checks(board, card, attempt.candidate, outcome.results, outcome.judged)
            decision = with_proof_gates(board, card, outcome)
            if isinstance(decision, Accept):
                assert attempt.candidate is not None
                landing.clear(board, card, attempt.candidate.commit)
                self._poller.reset_schedule(card)
                return
            self._retries.pause_after(card, self._tip, decision)
            refuse(board, card, decision)

    def _ahead(self) -> Attempt | None:
        return None


class DeploymentPoller:
    """Waits for the forge to show a deploy of each merged card. CI starts the deploy."""

    def __init__(self, board: Board, config: Landing) -> None:
        self._board, self._config = board, config
        self._connection = _Connection(config, board.clock)
        # By hand-in. The value is None where no deploy could verify the card.
        self._schedules: dict[int | None, PollSchedule | None] = {}

    def tick(self) -> None:
        board, snapshots, shared = self._board, dict[str, ForgeSnapshot](), None
        landed = [c for c in receipts.landed_unverified(board.db, self._config.repo) if _is_done(c)]
        self._schedules = {card.hand_in_id: self._schedule_of(card) for card in landed}
        for card in landed:
            schedule, base = (
                self._schedules[card.hand_in_id],
                bases.deployed_from(self._board, card),
            )
            if not (schedule and schedule.is_due and (wanted := self._awaited(card))):
                continue
            try:
                if shared is None and base not in snapshots:
                    snapshots[base] = self._connection.take_snapshot(base)
                found = shared or _find_deploy(snapshots[base], str(card.landed_commit), wanted)
            except Exception as error:  # whatever goes wrong with one card, the others go on
                found = context.step_for_error(error)
                shared = found if base not in snapshots or isinstance(error, Outage) else None
            step = (
                found if isinstance(found, ForgeDeployed) else schedule.record(found, len(landed))
            )
            self._record(card, step)

    def _schedule_of(self, card: Card) -> PollSchedule | None:
        if card.hand_in_id in self._schedules:
            return self._schedules[card.hand_in_id]
        if not self._awaited(card):
            return None
        return PollSchedule(self._board.clock, self._config.forge_timeout)

    def _awaited(self, card: Card) -> Requirement | None:
        facts = evidence.of_hand_in(self._board.db, card)
        candidate, _ = checker.latest_candidate(facts)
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


def _key(card: Card) -> _Key:
    return card.id, card.hand_in_id


def _find_deploy(
    snapshot: ForgeSnapshot, landed: str, wanted: Requirement
) -> ForgeDeployed | Pending | Wait:
    if not (commits.exists(snapshot.git, landed) and snapshot.git.contains(snapshot.tip, landed)):
        return Wait(f"Its commit is no longer on {snapshot.base}, so no deploy can contain it.")
    later = snapshot.git.text("rev-list", "--ancestry-path", f"{landed}..{snapshot.tip}").split()
    reports = [
        e for e in snapshot.forge.deploys(wanted.name, [*later, landed]) if e[1].answers(wanted)
    ]
    for commit, report in reports:
        if report.colour == "green":
            return ForgeDeployed(landed=landed, commit=commit, report=report)
    if not reports or any(report.colour == "pending" for _, report in reports):
        return Pending("deploy", f"It has merged, and waits for a deploy to {wanted.name}.")
    commit, report = reports[0]
    outcome = one_line(f"{report.state} {report.url}", 200)
    return Wait(f"The deploy of {commit[:12]} to {wanted.name} ended in {outcome}. Deploy again.")


def _is_done(card: Card) -> bool:
    return card.status == "done"
