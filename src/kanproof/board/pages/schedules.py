"""The jobs, for a page that may only read."""

import msgspec
from msgspec import Struct

from kanproof.board.context import Board
from kanproof.board.cron import views as cron_views
from kanproof.board.operations import Reply, Request, operation
from kanproof.model.actors import PERSON
from kanproof.model.cards import Status
from kanproof.store import jobs


class JobView(Struct, kw_only=True):
    job_id: str
    name: str
    prompt_preview: str
    schedule: str
    tz: str | None
    repeat: str
    state: str
    assignee: str | None
    next_run_at: str | None
    last_run_at: str | None
    last_card_id: str | None
    last_status: Status | None
    paused_reason: str | None
    reason: str | None


class Jobs(Reply, kw_only=True):
    jobs: list[JobView]


@operation("jobs", PERSON)
def jobs_of(board: Board, request: Request) -> Jobs:
    """The jobs that make cards on a schedule. Unlike `cronjob`, it can only read."""
    with board.read():
        views = [cron_views.view_of(board, job) for job in jobs.every(board.db)]
    return Jobs(jobs=msgspec.convert(views, list[JobView]))
