"""Why a card is not moving, or not verified. Worked out on reading, so it is never stale."""

from functools import cached_property
from typing import TYPE_CHECKING

from kanproof.board import relocation
from kanproof.board.context import Board
from kanproof.board.evidence.lost_races import LandingTurns
from kanproof.board.runs.lanes import Capacity, format_time
from kanproof.model.cards import Card
from kanproof.model.evidence import Reverted
from kanproof.model.text import first_few
from kanproof.store import bases, evidence, links, queue, runs

if TYPE_CHECKING:
    from kanproof.board.evidence.preflights import Preflight

_PARENTS_NAMED = 5


def why_no_landing_rules(card: Card) -> str:
    """Explain a card for which `Board.landing_for` finds none."""
    if relocation.has_left(str(card.repo)):
        import shlex

        return (
            f"Its repository is not at {card.repo} on this machine. If it has moved, run "
            f"`kanproof adopt-repo {shlex.quote(str(card.repo))}` in its new folder."
        )
    return f"Its landing rules are in {card.config_path}; run the dispatcher from there."


class WaitReasons:
    """Explains why cards wait. It caches, so use each instance for one transaction."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self.capacity = Capacity(board)

    def of(self, card: Card) -> str | None:
        match card.status:
            case "triage" if card.current_run_id is not None:
                run = runs.get(self._board.db, card.current_run_id)
                return (
                    f"Lane {run.lane} is at work on it ({run.purpose}); "
                    f"`kanproof reclaim {card.id}` stops that."
                )
            case "triage":
                return card.reason or (
                    f"It is in triage; `kanproof promote {card.id}` queues it, and "
                    f"`kanproof decompose {card.id}` has an orchestrator split it."
                )
            case "todo":
                return self._parents_reason(card)
            case "scheduled" if card.scheduled_at and card.waits_for == "git":
                return f"It is tried again at {format_time(card.scheduled_at)}: {card.reason}"
            case "scheduled" if card.scheduled_at is not None:
                return f"It is scheduled for {format_time(card.scheduled_at)}."
            case "ready":
                return self.fault(card) or self._queue_reason(card)
            case "qc_review":
                return card.reason or self._review_reason(card)
            case "landing" if other := self._turns.landing_waits_for(card):
                return f"It is waiting for {other}, which clashed with other work and lands first."
            case "landing":
                awaited = card.reason or self._board.repos.awaited(card.repo)
                return awaited or "It is in the landing queue, waiting for its checks."
            case "done" if bases.is_undone(self._board.db, card):
                return f"It was undone. `kanproof reopen {card.id} --reason WHAT` has it redone."
            case "done" if reverted := evidence.reverted(self._board.db, card):
                return f"{card.reason} {_advice_for_reverted(card, reverted)}"
            case "done" if not card.verified:
                return card.reason or "It landed no code, so there is nothing to verify."
        return card.reason

    def fault(self, card: Card) -> str | None:
        """Return what keeps a ready card from starting, other than waiting its turn."""
        lane = card.assignee or self._board.config.default_lane
        if lane is None:
            return f"It has no lane; `kanproof assign {card.id} LANE` gives it one."
        if card.is_code and self._board.landing_for(card) is None:
            return why_no_landing_rules(card)
        if lane_fault := self.capacity.fault(lane):
            return lane_fault
        # The dispatcher tries the base by itself, so only a try that has failed is a fault.
        return self._preflight.failure if card.is_code and self._preflight else None

    def for_triage(self, card: Card) -> list[str]:
        """Return the next commands. Once planning has begun, `promote` would skip it."""
        if card.current_run_id is not None:
            return []
        for run in runs.of_card(self._board.db, card.id, last=1):
            if run.purpose in ("specify", "decompose") and run.outcome != "completed":
                answer = [f"comment {card.id} 'YOUR ANSWER'"] if run.outcome == "blocked" else []
                return [*answer, f"{run.purpose} {card.id}"]
        return [f"promote {card.id}"]

    def _queue_reason(self, card: Card) -> str:
        if not queue.is_quiet(self._board.db, card.id):
            return "It is waiting for an earlier run's processes to end."
        busy = queue.folders_in_use(self._board.db) if card.workspace_kind == "dir" else {}
        if user := busy.get(str(card.workspace_path)):
            return f"It is waiting for {user}, which is using its folder."
        if other := self._turns.start_waits_for(card.id):
            return f"It clashed with work that landed first, and runs again after {other}."
        if card.is_code and self._why_untried:
            return self._why_untried
        lane = card.assignee or self._board.config.default_lane
        return self.capacity.blocker(str(lane)) or "It is waiting for the dispatcher's next pass."

    def _parents_reason(self, card: Card) -> str:
        waited_for = links.open_parents(self._board.db, card.id)
        for parent_id, status in waited_for:
            if status in ("reverted", "cancelled", "archived"):
                return (
                    f"It builds on {parent_id}, which was {status}. `kanproof reopen {parent_id}` "
                    f"has that done again, and `kanproof unlink {parent_id} {card.id}` lets this "
                    "card go without it."
                )
        if not waited_for:
            return "Its parents read as done, but none released it; run `kanproof audit`."
        named = [f"{parent} ({status})" for parent, status in waited_for]
        return f"It is waiting for {first_few(named, _PARENTS_NAMED)}."

    def _review_reason(self, card: Card) -> str:
        if card.reviewer is None:
            return f"It is waiting for a review that scores at least {card.qc_threshold:g}."
        if card.current_run_id is not None:
            return f"Lane {card.reviewer} is reviewing it."
        return self.capacity.blocker(card.reviewer) or f"It is waiting for lane {card.reviewer}."

    @cached_property
    def _turns(self) -> LandingTurns:
        return LandingTurns(self._board)

    @cached_property
    def _preflight(self) -> "Preflight | None":
        from kanproof.board.evidence.preflights import last_preflight

        return last_preflight(self._board)

    @cached_property
    def _why_untried(self) -> str | None:
        from kanproof.board.evidence.preflights import why_untried

        return None if self._preflight else why_untried(self._board)


def _advice_for_reverted(card: Card, reverted: Reverted) -> str:
    again = f"`kanproof reopen {card.id}` has it done again"
    if reverted.by:
        return (
            f"`git revert {reverted.by[:12]}` brings it back, {again}, and "
            f"`kanproof archive {card.id}` leaves it out."
        )
    return f"{again}; to leave it out, follow that with `kanproof cancel {card.id}`."
