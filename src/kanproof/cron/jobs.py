"""The `cronjob` and `jobs` operations.

Every supervisor imports this module, so what parses schedules is imported late.
"""

import os
from collections.abc import Callable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from kanproof.board.card_options import Placer, check_card_allowance, check_lanes
from kanproof.board.cards import creation
from kanproof.board.context import Board
from kanproof.board.operations import Reply, Request, operation
from kanproof.cron.firing import latest_card, make_card
from kanproof.model.cards import FINISHED, Card, Draft, Job, Schedule, Status
from kanproof.model.errors import (
    Forbidden,
    InvalidInput,
    KanproofError,
    LimitExceeded,
    NotFound,
    Refused,
)
from kanproof.model.events import EventKind
from kanproof.model.lifecycle import DOERS, PERSON
from kanproof.model.limits import BODY_BYTES, JOBS_PER_RUN, NOTE_BYTES, TITLE_BYTES
from kanproof.model.text import check_text, did_you_mean, one_line, require_text
from kanproof.store import events, evidence, jobs

View = dict[str, Any]

_SCHEDULE = "'every 30m', 'in 2h', a cron expression such as '0 9 * * MON', or an ISO time."
_UNSUPPORTED = Meta(description="Not supported; leave it out.")
_A_COMMAND_LANE = "Assign the job to a lane whose `command` runs the script."
_ON_THE_LANE = "The lane decides that: choose one with `assignee`."
_INSTEAD = {
    "deliver": "Each firing makes a card, and the result stays on that card.",
    "attach_to_session": "Each firing makes a card of its own.",
    "script": _A_COMMAND_LANE,
    "no_agent": _A_COMMAND_LANE,
    "context_from": "Say in the prompt which cards to read.",
    "enabled_toolsets": _ON_THE_LANE,
    "provider": _ON_THE_LANE,
    "base_url": _ON_THE_LANE,
}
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
_PLACEMENT = ("workspace_kind", "workspace_path", "repo", "base", "base_source", "config_path")
# A job's cards may make jobs in turn, so the cap on each run alone would not bound them.
LIVE_JOBS_FROM_RUNS = 200


class ModelChoice(Struct, forbid_unknown_fields=True):
    model: str | None = None
    provider: str | None = None


class CronRequest(Request, kw_only=True):
    action: Literal["create", "list", "update", "pause", "resume", "run", "remove"]
    job_id: Annotated[str, Meta(description="An id, unique name or idempotency key.")] | None = None
    prompt: Annotated[str, Meta(description="The body of each card.")] | None = None
    schedule: Annotated[str, Meta(description=_SCHEDULE)] | None = None
    tz: Annotated[str, Meta(description="A time zone, such as Europe/Berlin.")] | None = None
    name: str | None = None
    idempotency_key: str | None = None
    repeat: Annotated[int, Meta(ge=0, le=10**9, description="0 is for ever.")] | None = None
    assignee: str | None = None
    workspace: Annotated[str, Meta(description="scratch, worktree or dir:PATH.")] | None = None
    workdir: str | None = None
    model: str | ModelChoice | None = None
    skill: str | None = None
    skills: list[str] | None = None
    reason: Annotated[str, Meta(description="Why it is paused.")] | None = None
    include_disabled: bool = True
    deliver: Annotated[str, _UNSUPPORTED] | None = None
    attach_to_session: Annotated[bool, _UNSUPPORTED] | None = None
    script: Annotated[str, _UNSUPPORTED] | None = None
    no_agent: Annotated[bool, _UNSUPPORTED] | None = None
    context_from: Annotated[list[str], _UNSUPPORTED] | None = None
    enabled_toolsets: Annotated[list[str], _UNSUPPORTED] | None = None
    provider: Annotated[str, _UNSUPPORTED] | None = None
    base_url: Annotated[str, _UNSUPPORTED] | None = None


@operation("cronjob", DOERS)
def cronjob(board: Board, request: CronRequest) -> View:
    """Create, list, update, pause, resume, run or remove a job; each firing creates a card.
    Create needs a schedule and a prompt. Give it an idempotency_key, such as your card's id:
    the same key returns the same job, with reused set to true.
    """
    try:
        _check_request(request)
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
        _check_allowance(board)
        jobs.insert(board.db, job)
        _emit(board, "job_created", job)
    return _created(board, job, reused=False) | {"warnings": warnings}


def _new_job(board: Board, request: CronRequest) -> Job:
    schedule = _parse_schedule(board, request.schedule or "", request.tz or None)
    template = new_template(board, request)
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
        reference = _reference(request)
        found = _matching(board, reference) if reference else jobs.every(board.db)
        shown = [job for job in found if request.include_disabled or job.state == "scheduled"]
        return {"count": len(shown), "jobs": [_view(board, job) for job in shown]}


def _update(board: Board, request: CronRequest) -> View:
    before = _find_job(board, request)
    if not (request.job_id or request.idempotency_key):
        request = replace(request, name=None)  # it said which job, not what to call it
    edits = _template_changes(board, before.template, request)
    schedule, old = None, before.schedule
    if request.schedule or request.tz:
        schedule = _parse_schedule(board, request.schedule or old.text, request.tz or old.tz)
    if not edits and schedule is None and request.repeat is None:
        raise InvalidInput("Say what to change: the schedule, prompt, name, assignee and so on.")
    warnings = check_lanes(board, edits.get("assignee"))
    with board.write():
        job = _find_job(board, replace(request, job_id=before.id))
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
        _check_allowance(board)
    if repeat is not None or job.state == "completed":
        jobs.update(board.db, job, fired=0, repeat=job.repeat if repeat is None else repeat or None)
    jobs.update(board.db, job, schedule=schedule or job.schedule)
    if job.state == "completed" or (schedule and job.state == "scheduled"):
        jobs.update(board.db, job, state="scheduled", next_run_at=_next_run(board, job.schedule))


def _pause(board: Board, request: CronRequest) -> View:
    with board.write():
        job = _unfinished(_find_job(board, request))
        if job.state == "scheduled":
            paused = {"paused_at": board.now(), "paused_reason": request.reason or None}
            jobs.update(board.db, job, state="paused", next_run_at=None, **paused)
            _emit(board, "job_paused", job)
        return {"job": _view(board, job)}


def _resume(board: Board, request: CronRequest) -> View:
    with board.write():
        job = _unfinished(_find_job(board, request))
        if job.state == "paused":
            going = {"state": "scheduled", "next_run_at": _next_run(board, job.schedule)}
            jobs.update(board.db, job, paused_at=None, paused_reason=None, **going)
            _emit(board, "job_resumed", job)
        return {"job": _view(board, job)}


def _run(board: Board, request: CronRequest) -> View:
    with board.write():
        job = _find_job(board, request)
        card = make_card(board, job, None)
        done = {"executed": True, "execution_success": True}
        return {"job": _view(board, job) | done, "task_id": card.id}


def _remove(board: Board, request: CronRequest) -> View:
    with board.write():
        job = _find_job(board, request)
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


def _emit(board: Board, kind: EventKind, job: Job) -> None:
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


def _check_request(request: CronRequest) -> None:
    given = {name: getattr(request, name) for name in _INSTEAD}
    if isinstance(request.model, ModelChoice) and request.model.provider:
        given["provider"] = request.model.provider
    for name, value in given.items():
        if value and (name, value) != ("deliver", "local"):
            raise InvalidInput(f"A job cannot take `{name}`. {_INSTEAD[name]}")
    if request.workdir and request.workspace:
        raise InvalidInput("Give a job either a workdir or a workspace, not both.")
    for name in ("job_id", "name", "idempotency_key", "tz"):
        check_text(f"The job's {name}", getattr(request, name), TITLE_BYTES)
    check_text("The reason", request.reason, NOTE_BYTES)


def new_template(board: Board, request: CronRequest) -> Card:
    """Its title is the job's name. Building it applies every rule that a new card meets."""
    skills = _skills(request)
    prompt = request.prompt or (f"Follow the skills: {', '.join(skills)}." if skills else None)
    prompt = require_text("The prompt", prompt, BODY_BYTES)
    draft = Draft(
        title=one_line(request.name or "") or _name_for(prompt),
        body=prompt,
        assignee=request.assignee,
        workspace=f"dir:{request.workdir}" if request.workdir else request.workspace,
        model=request.model.model if isinstance(request.model, ModelChoice) else request.model,
        skills=skills,
    )
    return creation.build(board, draft, Placer(board))


def _template_changes(board: Board, old: Card, request: CronRequest) -> dict[str, Any]:
    """The fields that an update sets. The gates that the job took from its maker all stay."""
    moves = bool(request.workdir or request.workspace)
    whole = replace(
        request,
        prompt=old.body if request.prompt is None else request.prompt,
        workspace=request.workspace if moves else "scratch",
    )
    new = new_template(board, whole)
    was_unnamed = old.title == _name_for(old.body or "")
    asked = {
        "body": request.prompt is not None,
        "title": request.name is not None or (request.prompt is not None and was_unnamed),
        "assignee": request.assignee is not None,
        "model_override": request.model is not None,
        "skills": request.skills is not None or request.skill is not None,
        "require_approval": moves and new.require_approval,
        **dict.fromkeys(_PLACEMENT, moves),
    }
    return {field: getattr(new, field) for field, wanted in asked.items() if wanted}


def _skills(request: CronRequest) -> list[str]:
    return list(dict.fromkeys(filter(None, [request.skill, *(request.skills or ())])))


def _name_for(prompt: str) -> str:
    return one_line(prompt[:1000], 60)


def _reference(request: CronRequest) -> str | None:
    return request.job_id or request.idempotency_key or request.name


def _matching(board: Board, reference: str) -> list[Job]:
    exact = jobs.get(board.db, reference.lower()) or jobs.by_idempotency_key(board.db, reference)
    return [exact] if exact else jobs.named(board.db, one_line(reference))


def _find_job(board: Board, request: CronRequest) -> Job:
    if not (reference := _reference(request)):
        raise InvalidInput(f"Say which job to {request.action}: give its id or name as job_id.")
    found, shown = _matching(board, reference), one_line(reference, 80)
    if not found:
        hint = did_you_mean(shown, jobs.names(board.db)) or " `kanproof cron list` shows them all."
        raise NotFound(f"No job '{shown}' on board {board.paths.name}.{hint}")
    if len(found) > 1:
        ids = [job.id for job in found]
        raise NotFound(f"'{shown}' names {', '.join(ids[:10])}. Give one of the ids.", matches=ids)
    if board.actor.in_run and found[0].created_by_card != board.actor.card_id:
        raise Forbidden(f"A run may {request.action} only a job that its own card made.")
    return found[0]


def _check_allowance(board: Board) -> None:
    if board.actor.run_id is None:
        return
    check_card_allowance(board)
    if jobs.count_made_by(board.db, board.actor.run_id) >= JOBS_PER_RUN:
        raise LimitExceeded(f"One run may create at most {JOBS_PER_RUN} jobs.")
    if jobs.count_live_from_runs(board.db) >= LIVE_JOBS_FROM_RUNS:
        raise LimitExceeded(
            f"Runs have made {LIVE_JOBS_FROM_RUNS} of this board's live jobs, which is the limit. "
            "Ask a person to remove some."
        )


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
    from kanproof.model.schedules import format_moment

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


class JobView(Struct, kw_only=True):
    job_id: str
    name: str
    prompt: str | None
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
    version: int  # for a later write's `if_version`


@operation("jobs", PERSON, reads=True)
def jobs_of(board: Board, request: Request) -> Jobs:
    """The jobs that make cards on a schedule. Unlike `cronjob`, it can only read."""
    with board.read():
        views = [_view(board, job) | {"prompt": job.template.body} for job in jobs.every(board.db)]
        return Jobs(jobs=msgspec.convert(views, list[JobView]), version=events.last_id(board.db))
