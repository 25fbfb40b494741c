"""One pass: rescue lost runs, wake what is due, and start the next cards.

Which cards run next. It only reads, so an idle pass takes no lock.

What one pass of the dispatcher did and saw. The keys are Hermes's, and a few more.

What a dispatcher does first: bring the board into line with git and with its config.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from kanproof.board import bases, ratings, verdicts
from kanproof.board.context import Board
from kanproof.board.proof import tracking
from kanproof.board.proof.preflights import preflight_problem
from kanproof.board.runs import exits, starts
from kanproof.board.runs.lanes import Capacity
from kanproof.board.runs.recovery import (
    caused_give_up,
    close_lost_runs,
    take_ended_runs,
    wake_scheduled,
)
from kanproof.cron import firing
from kanproof.dispatch.engines import Engine, launch
from kanproof.git.locate import is_repo
from kanproof.model.cards import Card, WorkspaceKind
from kanproof.model.errors import GitError, KanproofError
from kanproof.model.runs import DEFAULT_FAILURE_LIMIT, Purpose, Run
from kanproof.model.settings import Lane
from kanproof.receipts import recovery
from kanproof.receipts.statements import CardName
from kanproof.store import bases as store_bases
from kanproof.store import cards, queue, runs
from kanproof.supervisor.fork_server import ForkServer


class Pick(Struct, frozen=True):
    card: Card
    lane: Lane
    purpose: Purpose


def pick(board: Board) -> list[Pick]:
    """As many as there is room for. Reviews go first, since finished work waits on them."""
    capacity, picks = _capacity(board), []
    for candidate in _candidates(board, capacity):
        if capacity.free_slots(candidate.lane) and not verdicts.forged_cards(board, candidate.card):
            capacity.take_slot(candidate.lane)
            picks.append(candidate)
    return picks + _rating(board, capacity)


def forged_cards(board: Board) -> list[Card]:
    """The cards whose forgeries keep `pick` from starting a card."""
    with board.read():
        in_line = _candidates(board, _capacity(board))
        return [card for each in in_line for card in verdicts.forged_cards(board, each.card)]


def wants_preflight(board: Board) -> bool:
    """Whether the preflight is all that keeps an agent from starting on code."""
    capacity = Capacity(board)
    return any(
        queue.has_ready_code(board.db, assignee) and not capacity.fault(lane.name)
        for assignee, lane in _lanes_by_assignee(board).items()
    )


def _capacity(board: Board) -> Capacity:
    """A rating is only advice, so no work waits for its slot."""
    capacity = Capacity(board)
    for lane in runs.rating_lanes(board.db):
        capacity.live[lane] = capacity.live.get(lane, 1) - 1
    return capacity


def _rating(board: Board, capacity: Capacity) -> list[Pick]:
    """One at a time, and only in a slot that no work wants."""
    lane = ratings.rating_lane(board)
    if lane is None or capacity.obstacle(lane.name) or runs.rating_lanes(board.db):
        return []
    card = ratings.next_to_rate(board, lane)
    return [Pick(card, lane, "fidelity")] if card else []


def _candidates(board: Board, capacity: Capacity) -> Iterator[Pick]:
    config = board.config
    open_lanes = [lane for lane in config.lanes.values() if not capacity.obstacle(lane.name)]
    for lane in open_lanes:
        for card in queue.awaiting_reviewer(board.db, lane.name, capacity.free_slots(lane)):
            yield Pick(card, lane, "review")
    kinds: list[WorkspaceKind] = ["scratch", "dir"]
    if not preflight_problem(board):
        kinds.append("worktree")
    lanes = {name: lane for name, lane in _lanes_by_assignee(board).items() if lane in open_lanes}
    queues = [(assignee, kind) for assignee in lanes for kind in kinds]
    room = max(map(capacity.free_slots, open_lanes), default=0)
    for card in _in_line(board, queues, room):
        yield Pick(card, lanes[card.assignee], "work")


def _in_line(board: Board, queues: list[tuple[str | None, WorkspaceKind]], room: int) -> list[Card]:
    """One card for each `dir:` folder. Asking again finds those that its others crowded out."""
    repo = board.config.landing.repo if board.config.landing else None
    line: dict[str, Card] = {}
    taken = set(queue.folders_in_use(board.db)) if queues else set()
    while len(line) < room * len(queues):
        for card in queue.next_in_line(board.db, queues, repo=repo, limit=room, apart_from=taken):
            if card.workspace_kind == "dir":
                if card.workspace_path in taken:
                    break
                taken.add(str(card.workspace_path))
            line[card.id] = card
        else:
            break
    return list(line.values())


def _lanes_by_assignee(board: Board) -> dict[str | None, Lane]:
    config = board.config
    lanes: dict[str | None, Lane] = {lane.name: lane for lane in config.lanes.values()}
    if config.default_lane:
        lanes[None] = config.lanes[config.default_lane]
    return lanes


LISTED_PER_LANE = 100  # so that a pass costs the same however many cards wait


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
        """How many cards met each end, where any did."""
        found = {name: getattr(self, name) for name in self.__struct_fields__ if name != "warnings"}
        return {name: it if isinstance(it, int) else len(it) for name, it in found.items() if it}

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
    """It keeps nothing that matters, so any number may run and any may be killed."""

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

    def tick(self, *, rescuing: bool = True) -> Pass:
        done = self.tidy(rescuing=rescuing)
        self.start_runs(done)
        return done

    def tidy(self, *, rescuing: bool = True) -> Pass:
        board = self._board
        self._engine.reap()
        tracking.follow(board)
        if rescuing:
            close_lost_runs(board)
        done = Pass(promoted=wake_scheduled(board), fired=firing.fire_due(board))
        for run in take_ended_runs(board):
            done.note_exit(run)
            if caused_give_up(board, run):
                done.auto_blocked.append(run.card_id)
        return done

    def start_runs(self, done: Pass) -> None:
        board = self._board
        while self._has_picks():
            # Picked again under the write lock, so that the caps hold across dispatchers.
            with board.write():
                claimed = [self._claim(pick, done) for pick in pick(board)]
            for run in filter(None, claimed):
                launch(self._engine, board, run)
            if all(claimed):
                break
        board.sync.send_base()

    def rehearse(self) -> Pass:
        """What a pass would start. It changes nothing."""
        with self._board.read():
            picks = pick(self._board)
        return Pass(spawned=[_spawned(pick) for pick in picks])

    def _has_picks(self) -> bool:
        with self._board.read():
            return bool(pick(self._board))

    def _claim(self, pick: Pick, done: Pass) -> Run | None:
        board, card = self._board, pick.card
        if why := starts.why_no_more_runs(board, card):
            exits.give_up(board, card, why)
            done.auto_blocked.append(card.id)
            return None
        if pick.purpose != "work":
            run = starts.open_side_run(board, card, pick.lane, pick.purpose, self._failure_limit)
        else:
            if card.assignee is None:
                done.auto_assigned_default.append(card.id)
            run = starts.claim_for_lane(board, card, pick.lane, self._failure_limit)
        done.spawned.append(_spawned(pick, run.id))
        return run


def _spawned(pick: Pick, run_id: int | None = None) -> Spawned:
    card = pick.card
    return Spawned(
        task_id=card.id, assignee=pick.lane.name, workspace=card.workspace_path, run_id=run_id
    )


GIT_SECONDS = 70  # for git to work again; a card's sixth try comes after 60


def outwait_git(step: Callable[[], object]) -> None:
    """For what must succeed before any card starts."""
    deadline, pause = time.monotonic() + GIT_SECONDS, 1
    while True:
        try:
            step()
            return
        except KanproofError as error:
            git_failed = isinstance(error, GitError) or error.details.get("git_failed")
            if not git_failed or (left := deadline - time.monotonic()) <= 0:
                raise
        time.sleep(min(pause, left))
        pause *= 2


def catch_up(board: Board, warn: Callable[[str], None]) -> list[str]:
    """Gives the cards that git showed to have landed without the board's knowing.

    It raises rather than let a card start that may have landed.
    """
    found, rules = list[str](), board.config.landing

    def recover(repo: str) -> None:
        found.extend(recovery.recover(board, repo))

    for repo in _repos_here(board):
        if rules and rules.repo == repo and queue.has_unfinished_code(board.db):
            outwait_git(partial(recover, repo))
            continue
        try:
            recover(repo)
        except GitError as error:  # one broken repository must not stop the cards of another
            warn(f"Cannot look in {repo} for cards that have already landed. {error}")
    tracking.follow(board)
    bases.follow_config(board)
    return found


def landed_off_board(board: Board, since: int) -> list[CardName]:
    """The cards that have receipts in git from that time on, and are not on the board."""
    found = []
    for repo in _repos_here(board):
        with suppress(GitError):  # `catch_up` tells of it
            for receipt, _ in recovery.unknown_receipts(board, repo):
                said = receipt.statement.predicate
                if said.landed_at >= since and not cards.exists(board.db, said.card.id):
                    found.append(said.card)
    return found


def _repos_here(board: Board) -> list[str]:
    rules = board.config.landing
    repos = dict.fromkeys([*store_bases.repos(board.db), *([rules.repo] if rules else [])])
    return [repo for repo in repos if not board.repos.elsewhere(repo) and is_repo(Path(repo))]
