"""The dispatcher's pass: close lost runs, wake cards that are due, and start the next ones."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from kanproof.board import ratings, verdicts
from kanproof.board.cards.examining import add_examiner
from kanproof.board.context import Board
from kanproof.board.evidence import proof, tracking
from kanproof.board.evidence.lost_races import LandingTurns
from kanproof.board.evidence.preflights import preflight_problem
from kanproof.board.runs import exits, starts
from kanproof.board.runs.lane_pauses import follow_clock
from kanproof.board.runs.lanes import Capacity, streak_of
from kanproof.board.runs.recovery import (
    caused_give_up,
    close_lost_runs,
    take_ended_runs,
    wake_scheduled,
)
from kanproof.board.wait_reasons import WaitReasons
from kanproof.cron import firing
from kanproof.dispatch.engines import Engine, launch
from kanproof.model.cards import Card, WorkspaceKind
from kanproof.model.runs import DEFAULT_FAILURE_LIMIT, Purpose, Run
from kanproof.model.settings import Lane
from kanproof.store import cards, queue, runs
from kanproof.supervisor.fork_server import ForkServer

LISTED_PER_LANE = 100  # so that a pass costs the same however many cards wait


class Pick(Struct, frozen=True):
    card: Card
    lane: Lane
    purpose: Purpose


class Spawned(Struct, kw_only=True):
    task_id: str
    assignee: str
    workspace: str | None
    run_id: int | None = None  # None in a dry run


class Exited(Struct, kw_only=True):
    task_id: str
    run_id: int
    outcome: str | None
    exit_kind: str | None
    exit_code: int | None


class Pass(Struct, kw_only=True):
    """What one pass did and saw. The keys are Hermes's, and a few more."""

    spawned: list[Spawned] = []
    exited: list[Exited] = []  # since the last pass, whichever process made it
    reclaimed: int = 0
    promoted: int = 0
    crashed: list[str] = []
    timed_out: list[str] = []
    stale: list[str] = []
    rate_limited: list[str] = []
    auto_blocked: list[str] = []
    auto_assigned_default: list[str] = []
    fired: list[str] = []
    landing_moved: list[str] = []
    skipped_unassigned: list[str] = []
    skipped_nonspawnable: list[str] = []
    skipped_per_profile_capped: list[dict[str, Any]] = []
    warnings: list[str] = []

    def results(self) -> dict[str, int]:
        """Count the cards in each category that is not empty."""
        found = {name: getattr(self, name) for name in self.__struct_fields__ if name != "warnings"}
        return {
            name: value if isinstance(value, int) else len(value)
            for name, value in found.items()
            if value
        }

    @property
    def is_idle(self) -> bool:
        return all(name.startswith("skipped_") for name in self.results())

    def note_exit(self, run: Run) -> None:
        self.exited.append(
            Exited(
                task_id=run.card_id,
                run_id=run.id,
                outcome=run.outcome,
                exit_kind=run.exit_kind,
                exit_code=run.exit_code,
            )
        )
        by_outcome = {
            "crashed": self.crashed,
            "spawn_failed": self.crashed,
            "timed_out": self.timed_out,
            "stale": self.stale,
            "rate_limited": self.rate_limited,
        }
        by_outcome.get(str(run.outcome), []).append(run.card_id)
        self.reclaimed += run.outcome in ("reclaimed", "stale")

    def note_skipped(self, board: Board) -> None:
        """List the ready cards that their lanes keep waiting."""
        capacity, started = Capacity(board), {start.task_id for start in self.spawned}
        for assignee in queue.ready_assignees(board.db):
            name = assignee or board.config.default_lane
            ready = queue.ready_ids(board.db, assignee, LISTED_PER_LANE)
            waiting = [card_id for card_id in ready if card_id not in started]
            if name is None:
                self.skipped_unassigned += waiting
            elif capacity.fault(name):
                self.skipped_nonspawnable += waiting
            elif (current := capacity.live.get(name, 0)) == board.config.lanes[name].max_parallel:
                self.skipped_per_profile_capped += [
                    {"task_id": card_id, "assignee": name, "current": current}
                    for card_id in waiting
                ]


class Dispatcher:
    """Makes passes. All state is on the board, so any number may run and any may be killed."""

    def __init__(
        self,
        board: Board,
        engine: Engine | None = None,
        *,
        failure_limit: int = DEFAULT_FAILURE_LIMIT,
    ) -> None:
        self._board = board
        self._engine = engine or ForkServer(board.paths)
        self._failure_limit = failure_limit

    def tick(self, *, close_lost: bool = True) -> Pass:
        result = self.update_cards(close_lost=close_lost)
        self.start_runs(result)
        return result

    def update_cards(self, *, close_lost: bool = True) -> Pass:
        """The first half of a pass: follow git, close lost runs, and wake or create what is due."""
        board = self._board
        self._engine.reap()
        tracking.follow(board)
        if close_lost:
            close_lost_runs(board)
        if cannot_add_tests(board):
            with board.write():
                for card, why in cannot_add_tests(board):
                    proof.fall_back(board, card, why)
        follow_clock(board)
        result = Pass(promoted=wake_scheduled(board), fired=firing.fire_due(board))
        for run in take_ended_runs(board):
            result.note_exit(run)
            if caused_give_up(board, run):
                result.auto_blocked.append(run.card_id)
        return result

    def start_runs(self, result: Pass) -> None:
        board = self._board
        while self._has_picks():
            # Picked again under the write lock, so that the caps hold across dispatchers.
            with board.write():
                claimed = [self._claim(pick, result) for pick in pick(board)]
            for run in filter(None, claimed):
                launch(self._engine, board, run)
            if all(claimed):
                break
        board.sync.send_base()

    def dry_run(self) -> Pass:
        """Report what a pass would start, without changing anything."""
        with self._board.read():
            picks = pick(self._board)
        return Pass(spawned=[_spawned(pick) for pick in picks])

    def _has_picks(self) -> bool:
        with self._board.read():
            return bool(pick(self._board))

    def _claim(self, pick: Pick, result: Pass) -> Run | None:
        board, card = self._board, pick.card
        if why := starts.why_no_more_runs(board, card):
            exits.give_up(board, card, why)
            if card.status != "landing":  # with its first hand-in
                result.auto_blocked.append(card.id)
            return None
        if pick.purpose != "work":
            run = starts.open_side_run(board, card, pick.lane, pick.purpose, self._failure_limit)
        elif add_examiner(board, card, pick.lane):
            return None
        else:
            if card.assignee is None:
                result.auto_assigned_default.append(card.id)
            run = starts.claim_for_lane(board, card, pick.lane, self._failure_limit)
        result.spawned.append(_spawned(pick, run.id))
        return run


def pick(board: Board) -> list[Pick]:
    """Choose a card for each free slot. Reviews go first, since finished work waits on them.

    It only reads, so an idle pass takes no lock.
    """
    capacity, picks = _capacity(board), []
    for candidate in _candidates(board, capacity):
        if capacity.free_slots(candidate.lane) and not verdicts.forged_cards(board, candidate.card):
            capacity.take_slot(candidate.lane)
            picks.append(candidate)
    return picks + _pick_rating(board, capacity)


def cannot_add_tests(board: Board) -> list[tuple[Card, str]]:
    """Find the cards whose run for tests, or its review, cannot start, each with the reason."""
    reasons = WaitReasons(board)

    def fault(card: Card) -> str | None:
        if card.status == "qc_review" and card.reviewer and card.current_run_id is None:
            return reasons.capacity.fault(card.reviewer)
        is_ours = board.landing_for(card) is not None
        return reasons.fault(card) if card.status == "ready" and is_ours else None

    faults = ((card, fault(card)) for card in cards.asked_for_tests(board.db))
    return [(card, why) for card, why in faults if why and proof.first_hand_in(board, card)]


def forged_cards(board: Board) -> list[Card]:
    """Find the cards whose forged evidence keeps `pick` from starting a card."""
    with board.read():
        candidates = _candidates(board, _capacity(board))
        return [card for each in candidates for card in verdicts.forged_cards(board, each.card)]


def wants_preflight(board: Board) -> bool:
    """Whether the preflight is all that keeps an agent from starting on code."""
    capacity = Capacity(board)
    return any(
        queue.has_ready_code(board.db, assignee) and not capacity.fault(lane.name)
        for assignee, lane in _lanes_by_assignee(board).items()
    )


def _capacity(board: Board) -> Capacity:
    """Count free slots, treating a rating's as free: it is only advice, so no work waits for it."""
    capacity = Capacity(board)
    for lane in runs.rating_lanes(board.db):
        capacity.live[lane] = capacity.live.get(lane, 1) - 1
    return capacity


def _pick_rating(board: Board, capacity: Capacity) -> list[Pick]:
    """Choose a card to rate, if no rating is running and work has left a slot free."""
    lane = ratings.rating_lane(board)
    if lane is None or capacity.blocker(lane.name) or runs.rating_lanes(board.db):
        return []
    card = ratings.next_to_rate(board, lane)
    return [Pick(card, lane, "fidelity")] if card else []


def _candidates(board: Board, capacity: Capacity) -> Iterator[Pick]:
    config = board.config
    open_lanes = [lane for lane in config.lanes.values() if not capacity.blocker(lane.name)]
    # A lane on trial takes the card that it has failed least lately, in case the fault was theirs.
    streaks = filter(None, (streak_of(name).get(board.db) for name in capacity.on_trial))
    failed = [card_id for streak in streaks for card_id in streak.failed]
    for lane in open_lanes:
        due = queue.awaiting_reviewer(board.db, lane.name, capacity.free_slots(lane) + len(failed))
        for card in sorted(due, key=lambda it: failed.index(it.id) if it.id in failed else -1):
            yield Pick(card, lane, "review")
    kinds: list[WorkspaceKind] = ["scratch", "dir"]
    if not preflight_problem(board):
        kinds.append("worktree")
    lanes = {name: lane for name, lane in _lanes_by_assignee(board).items() if lane in open_lanes}
    queues = [(assignee, kind) for assignee in lanes for kind in kinds]
    room = max(map(capacity.free_slots, open_lanes), default=0)
    choices = (_next_cards(board, queues, room, failed[n:]) for n in range(len(failed) + 1))
    for card in next(filter(None, choices), list[Card]()):
        yield Pick(card, lanes[card.assignee], "work")


def _next_cards(
    board: Board, queues: list[tuple[str | None, WorkspaceKind]], room: int, left_out: list[str]
) -> list[Card]:
    """List the next ready cards, at most one for each `dir:` folder and for each turn to land.

    A card whose folder or turn is taken may have crowded others out, so the query is then repeated.
    """
    repo = board.config.landing.repo if board.config.landing else None
    chosen: dict[str, Card] = {}
    taken = set(queue.folders_in_use(board.db)) if queues else set()
    turns = LandingTurns(board)
    while len(chosen) < room * len(queues):
        held_back = [*turns.not_to_start(), *left_out]
        for card in queue.next_in_line(
            board.db, queues, repo=repo, limit=room, apart_from=taken, held_back=held_back
        ):
            if turns.start_waits_for(card.id):
                break
            turns.note_start(card)
            if card.workspace_kind == "dir":
                if card.workspace_path in taken:
                    break
                taken.add(str(card.workspace_path))
            chosen[card.id] = card
        else:
            break
    return list(chosen.values())


def _lanes_by_assignee(board: Board) -> dict[str | None, Lane]:
    config = board.config
    lanes: dict[str | None, Lane] = {lane.name: lane for lane in config.lanes.values()}
    if config.default_lane:
        lanes[None] = config.lanes[config.default_lane]
    return lanes


def _spawned(pick: Pick, run_id: int | None = None) -> Spawned:
    card = pick.card
    return Spawned(
        task_id=card.id, assignee=pick.lane.name, workspace=card.workspace_path, run_id=run_id
    )
