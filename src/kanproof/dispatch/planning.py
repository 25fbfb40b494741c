"""Running an orchestrator on one triage card, and waiting for what it makes of it."""

from collections.abc import Callable
from typing import Any

from kanproof.board import planning
from kanproof.board.context import Board
from kanproof.board.runs import recovery
from kanproof.dispatch.engines import Engine, launch, open_engine
from kanproof.model.errors import NotFound, Refused
from kanproof.model.lifecycle import DISPATCHER
from kanproof.model.runs import Run
from kanproof.model.settings import Lane
from kanproof.process.wakeup import Listener
from kanproof.store import events, runs

_POLL_SECONDS = 0.5  # a supervisor that is killed sends no wake-up


def plan(
    board: Board,
    reference: str,
    task: planning.Task,
    *,
    lane: str | None,
    author: str | None,
    say: Callable[[str], None],
) -> dict[str, Any]:
    """Specify or decompose a card, and return the outcome as JSON."""
    try:
        card = board.card(reference)
        chosen = planning.choose_lane(board, card, lane)
        with board.listener() as listener, open_engine(board) as engine:
            run = _begin_when_free(board, card.id, task, chosen, author, listener, say)
            run = _run_to_end(board.acting_as(DISPATCHER), run, engine, listener)
    except (NotFound, Refused) as error:
        return _reply(task, reference, False, str(error)) | {"code": error.code}
    for event in events.of_kind(board.db, card.id, planning.EVENTS[task]):
        if event.run_id == run.id and (facts := event.payload):
            title = board.card(card.id).title if "title" in facts["changed_fields"] else None
            return _reply(task, card.id, True, run.summary or "", title, facts["child_ids"])
    return _reply(task, card.id, False, run.summary or run.error or f"Its run was {run.outcome}.")


def _begin_when_free(
    board: Board,
    card_id: str,
    task: planning.Task,
    lane: Lane,
    author: str | None,
    listener: Listener,
    say: Callable[[str], None],
) -> Run:
    has_said = False
    while (run := planning.begin_triage(board, card_id, task, lane, author)) is None:
        if not has_said:
            say(f"Waiting for room in lane {lane.name}.")
            has_said = True
        recovery.close_lost_runs(board.acting_as(DISPATCHER))
        listener.drain()  # the wake-up that we have just sent ourselves
        listener.wait(_POLL_SECONDS)
    return run


def _run_to_end(board: Board, run: Run, engine: Engine, listener: Listener) -> Run:
    """Launch the run and wait for it. It goes on even if this command is interrupted."""
    launch(engine, board, run)
    while (run := runs.get(board.db, run.id)).live:
        board.sync.send_base()  # no dispatcher need be running, and a node may want the code
        if not recovery.close_if_lost(board, run):
            listener.wait(_POLL_SECONDS)
    engine.reap()
    return run


def _reply(
    task: planning.Task,
    card_id: str,
    ok: bool,
    reason: str,
    title: str | None = None,
    child_ids: list[str] | None = None,
) -> dict[str, Any]:
    reply = {"task_id": card_id, "ok": ok, "reason": reason, "new_title": title}
    return reply | (
        {"fanout": bool(child_ids), "child_ids": child_ids or []} if task == "decompose" else {}
    )
