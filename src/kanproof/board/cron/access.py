"""Which job a request means, and what a run may do with jobs."""

from kanproof.board.cards import follow_ups
from kanproof.board.context import Board
from kanproof.board.cron.requests import CronRequest
from kanproof.model.errors import Forbidden, InvalidInput, LimitExceeded, NotFound
from kanproof.model.jobs import Job
from kanproof.model.limits import JOBS_PER_RUN
from kanproof.model.text import did_you_mean, one_line
from kanproof.store import jobs

# A job's cards may make jobs in turn, so the cap on each run alone would not bound them.
LIVE_JOBS_FROM_RUNS = 200


def reference_in(request: CronRequest) -> str | None:
    return request.job_id or request.idempotency_key or request.name


def matching(board: Board, reference: str) -> list[Job]:
    exact = jobs.get(board.db, reference.lower()) or jobs.by_idempotency_key(board.db, reference)
    return [exact] if exact else jobs.named(board.db, one_line(reference))


def own_job(board: Board, request: CronRequest) -> Job:
    if not (reference := reference_in(request)):
        raise InvalidInput(f"Say which job to {request.action}: give its id or name as job_id.")
    found, shown = matching(board, reference), one_line(reference, 80)
    if not found:
        hint = did_you_mean(shown, jobs.names(board.db)) or " `kanproof cron list` shows them all."
        raise NotFound(f"No job '{shown}' on board {board.places.name}.{hint}")
    if len(found) > 1:
        ids = [job.id for job in found]
        raise NotFound(f"'{shown}' names {', '.join(ids[:10])}. Give one of the ids.", matches=ids)
    if board.actor.in_run and found[0].created_by_card != board.actor.card_id:
        raise Forbidden(f"A run may {request.action} only a job that its own card made.")
    return found[0]


def check_allowance(board: Board) -> None:
    if board.actor.run_id is None:
        return
    follow_ups.check_allowance(board)
    if jobs.count_made_by(board.db, board.actor.run_id) >= JOBS_PER_RUN:
        raise LimitExceeded(f"One run may create at most {JOBS_PER_RUN} jobs.")
    if jobs.count_live_from_runs(board.db) >= LIVE_JOBS_FROM_RUNS:
        raise LimitExceeded(
            f"Runs have made {LIVE_JOBS_FROM_RUNS} of this board's live jobs, which is the limit. "
            "Ask a person to remove some."
        )
