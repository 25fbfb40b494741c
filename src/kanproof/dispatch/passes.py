"""What one pass of the dispatcher did and saw. The keys are Hermes's, and a few more."""

from typing import Any

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.board.runs.capacity import Capacity
from kanproof.model.runs import Run
from kanproof.store import queue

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
