"""What a supervisor records of its run, and what a run that ends badly does to its card."""

from typing import Any

from kanproof.board import transitions
from kanproof.board.context import Board
from kanproof.board.evidence import proof
from kanproof.board.runs import false_starts, lane_pauses, starts, turns
from kanproof.model.cards import Card
from kanproof.model.errors import (
    GitError,
    InvalidConfig,
    KanproofError,
    StaleRun,
    StorageError,
    Unreachable,
)
from kanproof.model.events import EventKind
from kanproof.model.limits import format_duration
from kanproof.model.runs import LaneTrouble, Outcome, Run, WorkerExit
from kanproof.model.text import count_of, one_line, printable
from kanproof.store import events, runs
from kanproof.util.backoff import backoff
from kanproof.util.files import explain_os_error

_OUT_OF_BUDGET = "The agent stopped itself, having spent what was left of `budget_usd`."
_FIRST_GIT_PAUSE, _LONGEST_GIT_PAUSE = 2, 3600  # seconds


def begin(board: Board, run_id: int) -> Run | None:
    """Let a supervisor take its run over, unless it came so late that the run was given up."""
    with board.write():
        run = runs.get(board.db, run_id)
        if not run.is_open or run.began_at is not None:
            return None
        now, lease = board.now(), board.config.lease
        held = {"began_at": now, "lease_seconds": lease, "lease_expires_at": now + lease}
        runs.update(board.db, run, **held, **starts.location_fields(board, run))
    return run


def spawned(board: Board, run: Run, pid: int, **facts: Any) -> None:
    with board.write():
        runs.update(board.db, run, worker_pid=pid)
        board.emit("spawned", board.card(run.card_id), run=run, pid=pid, **facts)


def abandon_launch(board: Board, run_id: int, why: str = "", *, is_free: bool = False) -> bool:
    """Close a run that never started, as no failure. If `is_free`, `max_runs` is not spent."""
    with board.write():
        run = runs.get(board.db, run_id)
        if run.began_at is not None or not run.live:
            return False
        if run.is_open:
            card = board.card(run.card_id)
            _reclaim(board, card, f"Its supervisor never started. {why}")
            board.change(card, runs_spent=max(card.runs_spent - is_free, 0))
        runs.update(board.db, run, live=False)
    return True


def record(board: Board, run_id: int, ended: WorkerExit) -> None:
    """Store how a run's processes ended. A run that gave no ending of its own has failed."""
    with board.write():
        run = runs.get(board.db, run_id)
        card = board.card(run.card_id)
        if not run.live and not run.is_open:
            if ended.usage and run.usage is None:  # given up for lost, but what it spent counts
                _record_exit(board, card, run, ended)
            return
        _record_exit(board, card, run, ended)
        trouble = _lane_trouble(card, run, ended)
        is_false_start = run.is_open and false_starts.is_false_start(run, ended)
        if is_false_start and not trouble:
            error = _classify_failure(run, ended)[2]
            trouble = false_starts.blame_lane(board, card, run, ended, error)
        if trouble and run.lane and (run.is_open or trouble.kind != "no_board"):
            lane_pauses.pause_for(board, run.lane, run, trouble)
        elif not run.is_open or (_ended_itself(ended) and not is_false_start):
            lane_pauses.reset_backoff(board, run)
            false_starts.note_work(board, run)
        if run.is_open and trouble:
            _requeue_for_lane(board, card, run, trouble)
            if is_false_start:
                false_starts.excuse(board, card, run)
        elif run.is_open and ended.out_of_budget:
            ending = transitions.RunOutcome("out_of_budget", error=_OUT_OF_BUDGET)
            put_back(board, card, "requeued", _facts(run) | {"error": _OUT_OF_BUDGET}, ending)
        elif run.is_open and ended.machine_lost:
            _reclaim(board, card, f"The run was lost with its machine. {ended.detail}")
        elif run.is_open and ended.git_failed and card.status == "running":
            _retry_after_git_failure(board, card, run, one_line(str(ended.detail)))
        elif run.is_open and ended.storage_failed:
            _reclaim(board, card, str(ended.detail))
        elif run.is_open:
            _fail(board, card, run, ended)
        if run.supervised:
            run = runs.get(board.db, run.id)
            metadata = turns.with_delegation_record(board, card.id, run.id, run.metadata)
            runs.update(board.db, run, metadata=metadata)
            board.emit("worker_exited", card, run=run, **_facts(run), outcome=run.outcome)


def failure_to_start(error: KanproofError | OSError) -> WorkerExit:
    cause = explain_os_error(error) if isinstance(error, OSError) else error
    return WorkerExit(
        kind="stopped" if isinstance(cause, StaleRun) else "spawn_failed",
        detail=printable(str(cause)),
        machine_lost=isinstance(cause, Unreachable),
        git_failed=isinstance(cause, GitError),
        storage_failed=isinstance(cause, StorageError),
        bad_config=isinstance(cause, InvalidConfig),
    )


def give_up(board: Board, card: Card, why: str, run: Run | None = None, **facts: Any) -> None:
    """Stop trying, and leave the card for a person."""
    if proof.fall_back(board, card, why):
        return
    if card.status in ("ready", "todo"):
        transitions.move(
            board,
            card,
            "give up",
            "blocked",
            "gave_up",
            {"error": why, **facts},
            run=run,
            reason=why,
            needs_person=starts.why_no_more_runs(board, card) is not None,
        )
    elif card.status == "qc_review":
        leave_review_to_person(board, card, why)


def leave_review_to_person(board: Board, card: Card, why: str) -> None:
    reason = f"Lane {card.reviewer} gave no verdict, so a person must. {why}"
    board.change(card, current_run_id=None, needs_person=True, reason=reason)
    board.emit("review_abandoned", card, reason=reason)


def put_back(
    board: Board,
    card: Card,
    event: EventKind,
    facts: dict[str, Any],
    ending: transitions.RunOutcome,
) -> None:
    if proof.fall_back(board, card, ending.error or "", ending):
        return
    if card.status == "running":
        to = transitions.queue_status(board, card)
        transitions.move(board, card, "requeue", to, event, facts, ending=ending)
    else:
        board.emit(event, card, run=transitions.end_run(board, card, ending), **facts)
        board.change(card, current_run_id=None)


def describe(who: str, ended: WorkerExit, cap: int | None = None) -> str:
    """Say how a worker, a judge or Codex ended."""
    if ended.kind == "over_limit":
        return f"{who} was stopped {ended.detail}."
    how = {
        "signaled": f"was killed by signal {ended.code}",
        "timed_out": f"was stopped at its runtime cap of {format_duration(cap or 0)}",
        "stopped": "was stopped",
        "spawn_failed": "could not be started",
    }.get(ended.kind, f"exited with status {ended.code}")
    return f"{who} {how}. {_cause(ended)}".strip()


def _cause(ended: WorkerExit) -> str:
    detail = ended.detail or (ended.last_error and f"Its last error: {ended.last_error}")
    down = [f"Nothing answered at {host}." for host in ended.unreachable_hosts]
    return " ".join(filter(None, (*down, detail)))


def _record_exit(board: Board, card: Card, run: Run, ended: WorkerExit) -> None:
    cost = ended.usage.cost_usd if ended.usage else None
    runs.update(
        board.db,
        run,
        live=False,
        exit_kind=ended.kind,
        exit_code=ended.code,
        usage=ended.usage,
        cost_usd=cost,
        conversation_id=ended.conversation_id,
    )
    if cost is not None:
        board.change(card, cost_usd=round((card.cost_usd or 0) + cost, 6))


def _ended_itself(ended: WorkerExit) -> bool:
    """A run that was cut short says nothing of its lane."""
    return ended.kind in ("clean_exit", "nonzero_exit") and not ended.storage_failed


def _lane_trouble(card: Card, run: Run, ended: WorkerExit) -> LaneTrouble | None:
    if ended.machine_lost or ended.storage_failed:
        return None
    has_own_settings = card.budget_usd is not None or card.model_override
    if ended.bad_config and run.purpose in ("work", "review") and not has_own_settings:
        return LaneTrouble(kind="config", detail=str(ended.detail))
    if ended.trouble is None and ended.kind == "rate_limited":
        return LaneTrouble(kind="usage_limit", detail="Its worker exited with status 75.")
    return ended.trouble


def _reclaim(board: Board, card: Card, why: str) -> None:
    ending = transitions.RunOutcome("reclaimed", error=why.strip())
    put_back(board, card, "reclaimed", {"manual": False, "reason": ending.error}, ending)


def _retry_after_git_failure(board: Board, card: Card, run: Run, why: str) -> None:
    """Try again after a pause that doubles. If no worker started, `max_runs` is not spent."""
    ending = transitions.RunOutcome("scheduled", error=why)
    if proof.fall_back(board, card, why, ending):
        return
    earlier = (event.payload or {} for event in events.of_kind(board.db, card.id, "scheduled"))
    count = sum(bool(facts.get("git_failed")) for facts in earlier)
    at = board.now() + backoff(count, _FIRST_GIT_PAUSE, _LONGEST_GIT_PAUSE)
    transitions.move(
        board,
        card,
        "schedule",
        "scheduled",
        "scheduled",
        {"reason": why, "at": at, "git_failed": True},
        ending=ending,
        scheduled_at=at,
        reason=why,
        waits_for="git",
        runs_spent=max(card.runs_spent - (run.worker_pid is None), 0),
    )


def _requeue_for_lane(board: Board, card: Card, run: Run, trouble: LaneTrouble) -> None:
    outcome: Outcome = "rate_limited" if trouble.kind == "usage_limit" else "lane_paused"
    event: EventKind = "rate_limited" if trouble.kind == "usage_limit" else "requeued"
    put_back(board, card, event, _facts(run), transitions.RunOutcome(outcome, error=trouble.detail))


def _fail(board: Board, card: Card, run: Run, ended: WorkerExit) -> None:
    outcome, event, error = _classify_failure(run, ended)
    failures = card.consecutive_failures + 1
    facts = _facts(run) | {"error": error, "failures": failures}
    if outcome == "timed_out":
        elapsed = board.now() - run.started_at
        facts |= {"elapsed_seconds": elapsed, "limit_seconds": run.max_runtime_seconds}
    metadata = {"protocol_violation": True} if event == "protocol_violation" else None
    put_back(
        board, card, event, facts, transitions.RunOutcome(outcome, metadata=metadata, error=error)
    )
    if card.status == "landing":  # with its first hand-in, so no try is spent
        return
    board.change(card, consecutive_failures=failures)
    if failures >= run.failure_limit or ended.filled_disk:  # a retry would take what is left
        why = f"Gave up after {count_of(failures, 'failed run')}. {one_line(error, 400)}"
        facts = {"failures": failures, "effective_limit": run.failure_limit}
        give_up(board, card, why, run, trigger_outcome=outcome, **facts)


def _classify_failure(run: Run, ended: WorkerExit) -> tuple[Outcome, EventKind, str]:
    """Return the run's outcome, the event's kind, and a sentence for a person."""
    sentence = describe("The worker", ended, run.max_runtime_seconds)
    match ended.kind:
        case "clean_exit":
            silent = "The worker exited without completing or blocking its card."
            return "crashed", "protocol_violation", f"{silent} {_cause(ended)}".strip()
        case "nonzero_exit" | "signaled" | "over_limit":
            return "crashed", "crashed", sentence
        case "timed_out" | "spawn_failed":
            return ended.kind, ended.kind, sentence
    return "stale", "stale", f"The run was lost. {ended.detail or ''}".strip()


def _facts(run: Run) -> dict[str, Any]:
    return {"pid": run.worker_pid, "exit_kind": run.exit_kind, "exit_code": run.exit_code}
