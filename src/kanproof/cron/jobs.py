"""The `cronjob` and `jobs` operations.

Every supervisor imports this module, so what parses schedules is imported late.
"""

import os
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kanproof.board.card_options import check_lanes
from kanproof.board.context import Board
from kanproof.board.operations import Reply, Request, operation
from kanproof.cron import requests
from kanproof.cron.firing import latest_card, make_card
from kanproof.cron.requests import CronRequest, check_job_allowance, find_job
from kanproof.model.cards import FINISHED, Card, Job, Schedule, Status
from kanproof.model.errors import InvalidInput, KanproofError, Refused
from kanproof.model.lifecycle import DOERS, PERSON
from kanproof.model.text import one_line
from kanproof.store import evidence, jobs

View = dict[str, Any]


def _view(board: Board, job: Job) -> View:
    """Hermes's keys, then ours."""
    template, latest = job.template, latest_card(board, job)
    return {
        "job_id": job.id,
        "name": job.name,
        "skill": next(iter(template.skills), None),
        "skills": template.skills,
        "prompt_preview": one_line((template.body or "")[:1000], 100),
        "model": template.model_override,
        "provider": None,
        "base_url": None,
        "schedule": job.schedule.text,
        "repeat": _repeat(job),
        "deliver": "local",
        "next_run_at": _iso(job, job.next_run_at),
        "last_run_at": _iso(job, job.last_run_at),
        "last_status": latest.status if latest else None,
        "last_delivery_error": None,
        "enabled": job.state == "scheduled",
        "state": job.state,
        "paused_at": _iso(job, job.paused_at),
        "paused_reason": job.paused_reason,
        "workdir": template.workspace_path,
        "tz": job.schedule.tz,
        "assignee": template.assignee,
        "workspace_kind": template.workspace_kind,
        "idempotency_key": job.idempotency_key,
        "created_by": template.created_by,
        "last_card_id": job.last_card_id,
        "reason": _reason(job, latest),
    }


def _iso(job: Job, moment: int | None) -> str | None:
    from kanproof.model.zones import format_moment

    return None if moment is None else format_moment(moment, job.schedule.tz)


def _repeat(job: Job) -> str:
    if job.schedule.kind == "once":
        return "once"
    if job.repeat is None:
        return "forever"
    return f"{job.fired}/{job.repeat}" if job.fired else f"{job.repeat} times"


def _reason(job: Job, latest: Card | None) -> str | None:
    if job.state == "scheduled" and job.skipped and latest and latest.status not in FINISHED:
        return f"It skips its turns ({job.skipped} so far) while {latest.id} is {latest.status}."
    return None


_CREATED_KEYS = (
    "job_id",
    "name",
    "skill",
    "skills",
    "schedule",
    "repeat",
    "deliver",
    "next_run_at",
)


@operation("cronjob", DOERS)
def cronjob(board: Board, request: CronRequest) -> View:
    """Create, list, update, pause, resume, run or remove a job; each firing creates a card.
    Create needs a schedule and a prompt. Give it an idempotency_key, such as your card's id:
    the same key returns the same job, with reused set to true.
    """
    try:
        requests.check_request(request)
        return {"ok": True, "success": True, **_ACTIONS[request.action](board, request)}
    except KanproofError as refusal:
        refusal.details["success"] = False
        raise


def _create(board: Board, request: CronRequest) -> View:
    key = request.idempotency_key or None
    # Looked for first, as a retry may come after the time that it names.
    if known := key and jobs.by_idempotency_key(board.db, key):
        return _created(board, known, reused=True)
    job = _new_job(board, request)
    warnings = check_lanes(board, job.template.assignee)
    with board.write():
        if known := key and jobs.by_idempotency_key(board.db, key):
            return _created(board, known, reused=True)
        check_job_allowance(board)
        jobs.insert(board.db, job)
        _emit(board, "job_created", job)
    return _created(board, job, reused=False) | {"warnings": warnings}


def _new_job(board: Board, request: CronRequest) -> Job:
    schedule = _parse_schedule(board, request.schedule or "", request.tz or None)
    template = requests.new_template(board, request)
    return Job(
        id=os.urandom(6).hex(),
        name=template.title,
        state="scheduled",
        schedule=schedule,
        template=template,
        created_at=board.now(),
        idempotency_key=request.idempotency_key or None,
        created_by_run=board.actor.run_id,
        created_by_card=board.actor.card_id,
        next_run_at=_next_run(board, schedule),
        repeat=request.repeat or None,
    )


def _created(board: Board, job: Job, *, reused: bool) -> View:
    view = _view(board, job)
    message = f"Job {job.id} {'already has this key' if reused else 'was created'}."
    rest = {"job": view, "reused": reused, "message": message, "warnings": []}
    return {key: view[key] for key in _CREATED_KEYS} | rest


def _list(board: Board, request: CronRequest) -> View:
    with board.read():
        reference = requests.reference_in(request)
        found = requests.matching(board, reference) if reference else jobs.every(board.db)
        shown = [job for job in found if request.include_disabled or job.state == "scheduled"]
        return {"count": len(shown), "jobs": [_view(board, job) for job in shown]}


def _update(board: Board, request: CronRequest) -> View:
    before = find_job(board, request)
    if not (request.job_id or request.idempotency_key):
        request = replace(request, name=None)  # it said which job, not what to call it
    edits = requests.template_changes(board, before.template, request)
    schedule, old = None, before.schedule
    if request.schedule or request.tz:
        schedule = _parse_schedule(board, request.schedule or old.text, request.tz or old.tz)
    if not edits and schedule is None and request.repeat is None:
        raise InvalidInput("Say what to change: the schedule, prompt, name, assignee and so on.")
    warnings = check_lanes(board, edits.get("assignee"))
    with board.write():
        job = find_job(board, replace(request, job_id=before.id))
        if not evidence.sealer_of_rules(job.template):
            raise Refused(f"Remove job {job.id}, and create it again. {evidence.RULES_EDITED}")
        template = replace(job.template, **evidence.with_seal(job.template, edits))
        jobs.update(board.db, job, name=template.title, template=template)
        if schedule or request.repeat is not None:
            _reschedule(board, job, schedule, request.repeat)
        _emit(board, "job_updated", job)
        return {"job": _view(board, job), "warnings": warnings}


def _reschedule(board: Board, job: Job, schedule: Schedule | None, repeat: int | None) -> None:
    """A new `repeat` counts from now, and a completed job starts again."""
    if job.state == "completed":
        if schedule is None and job.schedule.kind == "once":
            raise Refused(f"Job {job.id} has had its one firing. Give it a new schedule.")
        check_job_allowance(board)
    if repeat is not None or job.state == "completed":
        jobs.update(board.db, job, fired=0, repeat=job.repeat if repeat is None else repeat or None)
    jobs.update(board.db, job, schedule=schedule or job.schedule)
    if job.state == "completed" or (schedule and job.state == "scheduled"):
        jobs.update(board.db, job, state="scheduled", next_run_at=_next_run(board, job.schedule))


def _pause(board: Board, request: CronRequest) -> View:
    with board.write():
        job = _unfinished(find_job(board, request))
        if job.state == "scheduled":
            paused = {"paused_at": board.now(), "paused_reason": request.reason or None}
            jobs.update(board.db, job, state="paused", next_run_at=None, **paused)
            _emit(board, "job_paused", job)
        return {"job": _view(board, job)}


def _resume(board: Board, request: CronRequest) -> View:
    with board.write():
        job = _unfinished(find_job(board, request))
        if job.state == "paused":
            going = {"state": "scheduled", "next_run_at": _next_run(board, job.schedule)}
            jobs.update(board.db, job, paused_at=None, paused_reason=None, **going)
            _emit(board, "job_resumed", job)
        return {"job": _view(board, job)}


def _run(board: Board, request: CronRequest) -> View:
    with board.write():
        job = find_job(board, request)
        card = make_card(board, job, None)
        done = {"executed": True, "execution_success": True}
        return {"job": _view(board, job) | done, "task_id": card.id}


def _remove(board: Board, request: CronRequest) -> View:
    with board.write():
        job = find_job(board, request)
        jobs.update(board.db, job, state="removed", next_run_at=None)
        _emit(board, "job_removed", job)
    removed = {"id": job.id, "name": job.name, "schedule": job.schedule.text}
    return {"message": f"Job {job.id} was removed. Its cards stay.", "removed_job": removed}


def _parse_schedule(board: Board, text: str, tz: str | None) -> Schedule:
    from kanproof.model.schedules import parse_schedule

    return parse_schedule(text, tz=tz, now=board.now())


def _next_run(board: Board, schedule: Schedule) -> int:
    """A single firing whose time passed during a pause is still owed."""
    from kanproof.model.schedules import next_firing

    return next_firing(schedule, board.now()) or schedule.start


def _unfinished(job: Job) -> Job:
    if job.state == "completed":
        raise Refused(f"Job {job.id} has had its last firing. Update its schedule to start again.")
    return job


def _emit(board: Board, kind: str, job: Job) -> None:
    card = board.card(None) if board.actor.in_run else None
    board.emit(kind, card, job_id=job.id, name=job.name, schedule=job.schedule.text)


_ACTIONS: dict[str, Callable[[Board, CronRequest], View]] = {
    "create": _create,
    "list": _list,
    "update": _update,
    "pause": _pause,
    "resume": _resume,
    "run": _run,
    "remove": _remove,
}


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
        views = [_view(board, job) for job in jobs.every(board.db)]
    return Jobs(jobs=msgspec.convert(views, list[JobView]))
