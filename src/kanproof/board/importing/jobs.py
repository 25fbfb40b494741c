"""One Hermes profile's cron jobs. Here each firing makes a card, for the lane of that name."""

import os
import re
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from kanproof.board.cards.routing import vet_lanes
from kanproof.board.context import Board
from kanproof.board.cron.requests import CronRequest, new_template
from kanproof.board.importing import ledger, settings, sources
from kanproof.board.importing.arrivals import skills_from
from kanproof.board.importing.ledger import Entry, Fate, Tally
from kanproof.board.importing.notes import Notes, Warn
from kanproof.board.importing.rows import Row, as_text
from kanproof.model import limits
from kanproof.model.cards import Card
from kanproof.model.errors import InvalidInput, LimitExceeded
from kanproof.model.jobs import Job, Schedule
from kanproof.model.schedules import next_firing, parse_iso, parse_schedule
from kanproof.model.zones import spell_moment
from kanproof.store import imports, jobs

# Hermes's own bookkeeping, and what it also stores under another name.
_OF_NO_USE = (
    *("id", "schedule", "schedule_display", "repeat", "enabled", "skill", "origin"),
    *("provider_snapshot", "model_snapshot", "run_claim", "fire_claim"),
)


def import_jobs(board: Board, profile: str, folder: Path, tally: Tally, notes: Notes) -> None:
    path = sources.jobs_file(folder)
    stored = sources.read_json(path, notes)
    listed = stored.get("jobs") if isinstance(stored, dict) else stored
    if not isinstance(listed, list):
        notes.add(path, "It was not imported: it holds no list of jobs.")
        return
    zone = settings.zone_of(folder, notes)
    for number, record in enumerate(listed, 1):
        if not isinstance(record, dict):
            notes.add(path, f"Its entry {number} was left out: it is not a job.")
            continue
        warn = notes.about(f"job {as_text(record.get('id') or number)}")
        try:
            tally.count(*_import_job(board, profile, record, zone, warn))
        except (InvalidInput, LimitExceeded) as fault:
            warn(f"It was left out. {fault}")
    if listed and any(folder.glob("cron/output/*")):
        notes.add(folder / "cron" / "output", "The output of past firings stays here.")


def _import_job(
    board: Board, profile: str, record: dict[str, Any], zone: str, warn: Warn
) -> tuple[Fate, str]:
    theirs, job_id = ledger.digest(record), as_text(record.get("id"))
    identity = ledger.digest(profile, record.get("id") or record, record.get("created_at"))
    fate: Fate = "created"
    if entry := ledger.look_up(board, identity):
        fate, job_id = ledger.fate_of(entry, theirs, _state_of(board, entry.id), warn), entry.id
    elif not re.fullmatch("[0-9a-f]{6,32}", job_id) or imports.has_job(board.db, job_id):
        job_id = os.urandom(6).hex()
        warn(f"This id is taken or unfit, so the job is now {job_id}.")
    if fate in ("created", "updated"):
        job = _job(board, job_id, profile, record, zone, warn)
        if known := jobs.get(board.db, job_id):
            jobs.update(board.db, known, **asdict(job))
            jobs.accept_rules(board.db, known)
        else:
            jobs.insert(board.db, job)
        ledger.record(board, identity, Entry(job_id, theirs, _state_of(board, job_id)))
    return fate, job_id


def _state_of(board: Board, job_id: str) -> str:
    return ledger.digest(jobs.get(board.db, job_id))


def _job(
    board: Board, job_id: str, profile: str, record: dict[str, Any], zone: str, warn: Warn
) -> Job:
    own = record | {"skills": record.get("skills") or list(filter(None, [record.get("skill")]))}
    row, repeat = Row("The job", own, warn), _inner(record, "repeat", warn)
    due = row.moment("next_run_at", zone)
    schedule = _schedule(_inner(record, "schedule", warn), due, zone, board.now())
    template, script = _template(board, profile, row)
    job = Job(
        id=job_id,
        name=template.title,
        state="scheduled",
        schedule=schedule,
        template=template,
        created_at=row.moment("created_at", zone) or board.now(),
        next_run_at=next_firing(schedule, board.now()),
        last_run_at=row.moment("last_run_at", zone),
        repeat=repeat.number("times") or None,
        fired=repeat.number("completed") or 0,
    )
    state, why = row.text("state"), row.text("paused_reason", limits.NOTE_BYTES)
    paused_at = row.moment("paused_at", zone) or board.now()
    if state == "completed" or job.fired >= (job.repeat or job.fired + 1):
        job.state, job.next_run_at = "completed", None
    elif state == "paused" or not record.get("enabled", True):
        _pause(job, paused_at, why)
    elif script or job.next_run_at is None:
        why = f"Give it a lane that runs {script}" if script else "Its time has passed"
        warn(f"It is paused. {why}; `kanproof cron resume` lets it fire.")
        _pause(job, paused_at, f"{why}.")
    else:
        warn("It now fires here. Pause it in Hermes, or it fires in both.")
        for warning in vet_lanes(board, template.assignee):
            warn(warning)
    row.skip(*_OF_NO_USE, *(["deliver"] if record.get("deliver") == "local" else []))
    row.warn_of_rest()
    return job


def _pause(job: Job, moment: int, why: str | None) -> None:
    job.state, job.next_run_at, job.paused_at, job.paused_reason = "paused", None, moment, why


def _inner(record: dict[str, Any], name: str, warn: Warn) -> Row:
    values = record.get(name) or {}
    if not isinstance(values, dict):
        raise InvalidInput(f"Its {name} is not as Hermes writes one.")
    return Row(f"The {name}", values, warn)


def _template(board: Board, profile: str, row: Row) -> tuple[Card, str | None]:
    """With the script that Hermes ran for the job, if any."""
    script, workdir = (
        row.text("script", limits.TITLE_BYTES),
        row.text("workdir", limits.TITLE_BYTES),
    )
    row.skip("no_agent")
    if workdir and not os.path.isdir(workdir):
        row.warn(f"Its folder {workdir} is missing, so it would start in an empty one.")
    request = CronRequest(
        action="create",
        name=row.text("name", limits.TITLE_BYTES),
        prompt=row.text("prompt", limits.BODY_BYTES) or (script and f"Run {script}."),
        assignee=profile,
        workspace=f"dir:{workdir}" if workdir else "scratch",
        model=row.text("model"),
        skills=skills_from(row),
    )
    return new_template(board, request), script


def _schedule(row: Row, due: int | None, zone: str, now: int) -> Schedule:
    match row.text("kind"):
        case "once":
            moment = parse_iso(row.text("run_at") or "", zone)
            return Schedule(kind="once", text=spell_moment(moment, zone), tz=zone, start=moment)
        case "interval":
            every = parse_schedule(f"every {row.number('minutes') or 0}m", tz=zone, now=now)
            return replace(every, start=due - every.seconds) if due else every  # to keep its beat
        case "cron":
            return parse_schedule(row.text("expr") or "", tz=zone, now=now)
    raise InvalidInput("Its schedule is of an unknown kind.")
