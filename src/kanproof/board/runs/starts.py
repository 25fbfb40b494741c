"""Opening a run. Call these inside `board.write()`."""

import os
from typing import Any

from kanproof.board import transitions
from kanproof.board.context import Board
from kanproof.model.cards import Card
from kanproof.model.errors import Refused
from kanproof.model.events import STARTS
from kanproof.model.lifecycle import check_move
from kanproof.model.runs import DEFAULT_FAILURE_LIMIT, Purpose, Run
from kanproof.model.settings import Lane
from kanproof.store import queue, runs
from kanproof.util.paths import machine_id

# How long a run may wait for its supervisor: until one is started on this machine, until one on
# another has begun it, and once Ray has accepted it.
LAUNCH_SECONDS, DISTANT_LAUNCH_SECONDS, PLACED_SECONDS = 10, 60, 300


def machine(board: Board) -> str | None:
    """Return this machine's id, or None if the board is not shared."""
    return machine_id(board.paths.home) if board.paths.is_shared else None


def location_fields(board: Board, run: Run) -> dict[str, Any]:
    """Return the fields that say a run is on this machine."""
    directory = str(board.paths.run(run.id))
    return {"host": os.uname().nodename, "machine": machine(board), "directory": directory}


def note_placed(board: Board, run_id: int) -> None:
    """Give a run that Ray has accepted longer to start."""
    with board.db.transaction():
        if (run := runs.get(board.db, run_id)).began_at is None:
            expires = run.started_at + PLACED_SECONDS
            runs.update(board.db, run, lease_seconds=PLACED_SECONDS, lease_expires_at=expires)


def is_placed(run: Run) -> bool:
    """Say whether the run waits for Ray to start it."""
    return run.began_at is None and run.lease_seconds == PLACED_SECONDS


def claim_by_hand(board: Board, card: Card, ttl: int) -> Run:
    """Open a run with no supervisor. Its holder keeps it alive by heartbeats."""
    _check_claimable(board, card)
    lane = board.config.lanes.get(card.assignee or "")
    run = _open(
        board,
        card,
        lane=card.assignee,
        lease_seconds=ttl,
        failure_limit=_failure_limit(card, lane, DEFAULT_FAILURE_LIMIT),
        max_runtime_seconds=card.max_runtime_seconds,
    )
    _claim(board, card, run)
    return run


def claim_for_lane(
    board: Board, card: Card, lane: Lane, failure_limit: int = DEFAULT_FAILURE_LIMIT
) -> Run:
    _check_claimable(board, card)
    if card.assignee is None:
        board.change(card, assignee=lane.name)
        board.emit("assigned", card, assignee=lane.name, source="default_lane")
    run = _open_supervised(board, card, lane, "work", failure_limit)
    _claim(board, card, run)
    return run


def open_side_run(
    board: Board,
    card: Card,
    lane: Lane,
    purpose: Purpose,
    failure_limit: int = DEFAULT_FAILURE_LIMIT,
) -> Run:
    """Open a run that judges or plans a card, and leave the card's status as it is."""
    run = _open_supervised(board, card, lane, purpose, failure_limit)
    board.change(card, current_run_id=run.id, runs_spent=card.runs_spent + 1)
    board.emit(STARTS[purpose], card, run=run, run_id=run.id)
    return run


def open_for_hand_off(board: Board, card: Card, ending: transitions.RunOutcome) -> None:
    """Give an unclaimed card a run of no length, since a hand-off is stored on a run."""
    if card.current_run_id is None and (ending.summary or ending.metadata):
        run = _open(board, card, lane=card.assignee, lease_seconds=0, reported=True)
        board.change(card, current_run_id=run.id)


def why_no_more_runs(board: Board, card: Card) -> str | None:
    """Say why a card may have no more runs. This ends every loop that other limits do not."""
    if card.runs_spent >= board.config.max_runs:
        return f"It has had {card.runs_spent} runs, which is the cap (max_runs)."
    if card.budget_usd is not None and (card.cost_usd or 0) >= card.budget_usd:
        return (
            f"It has spent ${card.cost_usd:.2f} of its ${card.budget_usd:g} budget; "
            f"`kanproof edit {card.id} --budget-usd N` raises it."
        )
    return None


def _check_claimable(board: Board, card: Card) -> None:
    check_move("claim", card, board.actor)
    if not queue.is_quiet(board.db, card.id):
        raise Refused(
            f"An earlier run's processes have not ended yet. Claim {card.id} in a moment."
        )


def _claim(board: Board, card: Card, run: Run) -> None:
    is_own = card.workspace_kind != "dir"
    path = str(board.paths.workspaces / card.id) if is_own else card.workspace_path
    transitions.move(
        board,
        card,
        "claim",
        "running",
        "claimed",
        {"lock": f"{run.host}:{os.getpid()}", "expires": run.lease_expires_at, "run_id": run.id},
        run=run,
        current_run_id=run.id,
        runs_spent=card.runs_spent + 1,
        started_at=card.started_at or run.started_at,
        workspace_path=path,
        branch_name=card.branch_name or (card.default_branch if card.is_code else None),
    )


def _open_supervised(
    board: Board, card: Card, lane: Lane, purpose: Purpose, failure_limit: int
) -> Run:
    own_cap = card.max_runtime_seconds if purpose == "work" else None
    run = _open(
        board,
        card,
        lane=lane.name,
        purpose=purpose,
        supervised=True,
        for_tests=purpose == "work" and card.first_hand_in_id is not None,
        live=True,
        lease_seconds=LAUNCH_SECONDS,
        failure_limit=_failure_limit(card, lane, failure_limit),
        max_runtime_seconds=own_cap or lane.max_runtime,
    )
    if board.config.engine == "local":
        runs.update(board.db, run, **location_fields(board, run))
    return run


def _open(board: Board, card: Card, *, lease_seconds: int, **fields: Any) -> Run:
    now = board.now()
    run = Run(
        id=0,
        card_id=card.id,
        host=os.uname().nodename,
        trace_parent=f"00-{os.urandom(16).hex()}-{os.urandom(8).hex()}-01",
        started_at=now,
        lease_seconds=lease_seconds,
        lease_expires_at=now + lease_seconds,
        **fields,
    )
    return runs.insert(board.db, run)


def _failure_limit(card: Card, lane: Lane | None, default: int) -> int:
    return card.max_retries or (lane and lane.max_retries) or default
