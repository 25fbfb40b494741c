"""The main job: work and land until nothing can move."""

from collections.abc import Callable
from contextlib import suppress

from kanproof.board.context import Board
from kanproof.board.outbox import digests
from kanproof.board.proof import deploys, preflights, pulls
from kanproof.dispatch import selection
from kanproof.dispatch.patience import Patience
from kanproof.dispatch.post import Post
from kanproof.dispatch.service import Service
from kanproof.landing import preflight
from kanproof.model.errors import PreflightFailed, StorageError, Unreachable
from kanproof.observe import report
from kanproof.observe.notices import as_digest
from kanproof.store import cards, events, queue, runs
from kanproof.system.sandbox import containment

_SETTLING_SECONDS = 0.02


def work_through(
    board: Board,
    *,
    allow_red_base: bool = False,
    wait_for_lanes: bool = True,
    warn: Callable[[str], None] = lambda _: None,
    say: Callable[[str], None] = lambda _: None,
    progress: Callable[[], None] = lambda: None,
) -> None:
    """Raises `PreflightFailed`, before any agent starts, if the checks cannot judge work."""
    warn_if_unconfined(board, warn)

    def get_ready() -> None:
        if queue.has_unfinished_code(board.db):
            if preflights.preflight_obstacle(board):
                say("Trying the checks on the base, before any agent starts.")
            _try_base(board, allow_red_base, warn)
        deploys.ask_again(board)

    patience = Patience(board)
    waiting_for: str | None = None
    with Service(board, warn=warn, first=get_ready) as service:
        while True:
            was_written = service.step() is not None
            try:
                with board.read():
                    latest = events.last_id(board.db)
                    is_moving = can_move(board)
                    patience.note_served()
                    awaited = patience.awaited() if wait_for_lanes and not is_moving else None
                progress()
            except Unreachable:  # `step` tells of it, and the server may come back
                service.rest()
                continue
            if awaited and awaited != waiting_for:
                say(awaited)
            is_busy, waiting_for = is_moving or awaited is not None, awaited
            if was_written and not is_busy and service.has_integrated(latest):
                _log_digest(board)
                return
            service.rest(None if is_busy or not was_written else _SETTLING_SECONDS)


def _try_base(board: Board, allow_red_base: bool, warn: Callable[[str], None]) -> None:
    try:
        if (rules := board.config.landing) and rules.remote:
            from kanproof.landing.pulls import readiness  # HTTP is slow to import

            readiness.ensure(rules, warn)
        preflight.ensure(board, allow_red_base=allow_red_base, retry=True)
    except PreflightFailed:
        with Post(board, warn):  # whoever has gone to bed should hear that nothing will start
            raise
    for note in preflights.preflight_notes(board):
        warn(note)


def _log_digest(board: Board) -> None:
    with suppress(StorageError):  # the report says the same, and must still be printed
        if digests.wants_digest(board):
            digests.log_digest(board, as_digest(report.build(board)))


def warn_if_unconfined(board: Board, warn: Callable[[str], None]) -> None:
    """Raises `SandboxUnavailable` where one is required."""
    in_force = containment(board.config.sandbox)
    if in_force.name == "none" and board.config.sandbox == "auto":
        warn(f"No sandbox works on this machine. {in_force.limits}")


def can_move(board: Board) -> bool:
    return bool(
        runs.live(board.db)
        or pulls.is_anything_expected(board)
        or selection.pick(board)
        # With no reason, it is being checked, perhaps by another process.
        or any(card.reason is None for card in cards.search(board.db, status="landing"))
    )
