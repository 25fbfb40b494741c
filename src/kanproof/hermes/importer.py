"""Importing a Hermes home: every board and every profile's cron jobs, or else nothing."""

import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct
from msgspec.structs import asdict, replace

from kanproof.board import registry
from kanproof.board.card_options import check_lanes
from kanproof.board.context import Board
from kanproof.config.values import read_text
from kanproof.cron.jobs import CronRequest, new_template
from kanproof.hermes import sources, writer
from kanproof.hermes.differences import setting_advice
from kanproof.hermes.sources import DEFAULT, ImportWarnings, SourceBoard, SourceRow, Warn, as_text
from kanproof.hermes.translation import skills_from
from kanproof.hermes.writer import Action, BoardImport, ImportCounts, ImportRecord
from kanproof.model.cards import Card, Job, Schedule
from kanproof.model.errors import InvalidInput, LimitExceeded
from kanproof.model.limits import BODY_BYTES, CONFIG_BYTES, NOTE_BYTES, TITLE_BYTES
from kanproof.model.schedules import (
    format_moment,
    next_firing,
    parse_iso,
    parse_schedule,
    zone_name,
)
from kanproof.store import jobs
from kanproof.util.paths import BoardPaths
from kanproof.util.untrusted_folders import remove_path

# Hermes's own bookkeeping, and what it also stores under another name.
_UNUSED_JOB_FIELDS = (
    *("id", "schedule", "schedule_display", "repeat", "enabled", "skill", "origin"),
    *("provider_snapshot", "model_snapshot", "run_claim", "fire_claim"),
)
_CONFIG_FILE = "config.yaml"
_LABELS = ("name", "description", "icon", "color", "default_workdir")
_OWN_DISPATCHER = "A dispatcher works one board, so this needs a `kanproof daemon --board NAME`."


class ImportedBoard(Struct):
    source: str
    board: str
    cards: ImportCounts


class Imported(Struct, kw_only=True):
    ok: bool = True
    boards: list[ImportedBoard]
    jobs: ImportCounts
    warnings: list[str]
    notes: dict[str, list[str]]  # each warning, with all that it is about


def import_hermes(path: Path, target: BoardPaths, open_board: Callable[[], Board]) -> Imported:
    """Hermes's default board and the jobs go to `target`, and a named board to one of that name.

    `target` is opened only once it is known not to be Hermes's, as HERMES_KANBAN_DB may make it.
    """
    notes, jobs, done = ImportWarnings(), ImportCounts(), []
    found, profiles = sources.board_files(path, notes), sources.profile_folders(path)
    if not found and not profiles:
        raise InvalidInput(f"{path} is not a Hermes home: it has no kanban.db, board or cron job.")
    _check_apart(target, [*found.values()])
    origins = {name: sources.read_board(file, notes) for name, file in found.items()}
    _advise_on_settings(path, notes)
    main = open_board()
    with ExitStack() as undo:
        with ExitStack() as pending:
            # The target goes last: a server ends a transaction that is left waiting.
            for name in sorted(origins, key=lambda name: name == DEFAULT):
                board, origin = main, origins[name]
                if name != DEFAULT and (places := registry.named(name)).database != target.database:
                    _make(places, origin, undo, notes)
                    board = pending.enter_context(Board(places, main.config, main.actor))
                    notes.add(f"board {places.name}", _OWN_DISPATCHER)
                elif origin.label:
                    notes.add(origin.path, "Its board.json stays there. See `kanproof boards`.")
                pending.enter_context(board.write())
                cards = BoardImport(board, origin, notes, undo).run()
                done.append(ImportedBoard(str(origin.path), board.paths.name, cards))
            pending.enter_context(main.write())
            for profile, folder in profiles.items():
                import_jobs(main, profile, folder, jobs, notes)
        undo.pop_all()
    return Imported(boards=done, jobs=jobs, warnings=notes.in_brief(), notes=notes.in_full())


def _check_apart(target: BoardPaths, files: list[Path]) -> None:
    if os.path.exists(target.database) and any(file.samefile(target.database) for file in files):
        raise InvalidInput(
            f"{target.database} cannot be imported into itself. Name another board with --db, "
            "or unset HERMES_KANBAN_DB."
        )


def _make(places: BoardPaths, origin: SourceBoard, undo: ExitStack, notes: ImportWarnings) -> None:
    if not os.path.isdir(places.state):
        undo.callback(remove_path, Path(places.state))
        row = SourceRow("The board", origin.label, notes.about(origin.path))
        label = {name: value for name in _LABELS if (value := row.text(name, TITLE_BYTES))}
        registry.create(places, created_at=row.moment("created_at"), **label)


def _read_config(folder: Path, notes: ImportWarnings) -> dict[str, Any]:
    path = folder / _CONFIG_FILE
    try:
        settings = yaml.safe_load(read_text(path, CONFIG_BYTES)) if path.is_file() else None
    except (InvalidInput, yaml.YAMLError, ValueError):  # the last is for an impossible date
        notes.add(path, "It cannot be read, so jobs follow this machine's time zone.")
        return {}
    return settings if isinstance(settings, dict) else {}


def _advise_on_settings(folder: Path, notes: ImportWarnings) -> None:
    table = _read_config(folder, notes).get("kanban")
    for key in map(as_text, table if isinstance(table, dict) else ()):
        advice = setting_advice(key) or "is not read by Kanproof."
        notes.add(folder / _CONFIG_FILE, f"kanban.{key} {advice}")


def _time_zone(folder: Path, notes: ImportWarnings) -> str:
    written = _read_config(folder, notes).get("timezone")
    try:
        return zone_name(as_text(written) if written else None)
    except InvalidInput as error:
        notes.add(folder / _CONFIG_FILE, f"Its jobs follow this machine's time zone. {error}")
        return zone_name(None)


def import_jobs(
    board: Board, profile: str, folder: Path, counts: ImportCounts, notes: ImportWarnings
) -> None:
    path = sources.jobs_file(folder)
    stored = sources.read_json(path, notes)
    listed = stored.get("jobs") if isinstance(stored, dict) else stored
    if not isinstance(listed, list):
        notes.add(path, "It was not imported: it holds no list of jobs.")
        return
    zone = _time_zone(folder, notes)
    for number, record in enumerate(listed, 1):
        if not isinstance(record, dict):
            notes.add(path, f"Its entry {number} was left out: it is not a job.")
            continue
        warn = notes.about(f"job {as_text(record.get('id') or number)}")
        try:
            counts.add(*_import_job(board, profile, record, zone, warn))
        except (InvalidInput, LimitExceeded) as error:
            warn(f"It was left out. {error}")
    if listed and any(folder.glob("cron/output/*")):
        notes.add(folder / "cron" / "output", "The output of past firings stays here.")


def _import_job(
    board: Board, profile: str, record: dict[str, Any], zone: str, warn: Warn
) -> tuple[Action, str]:
    theirs, job_id = writer.digest(record), as_text(record.get("id"))
    identity = writer.digest(profile, record.get("id") or record, record.get("created_at"))
    action: Action = "created"
    if entry := writer.find_record(board, identity):
        action, job_id = entry.action(theirs, _our_digest(board, entry.id), warn), entry.id
    elif not re.fullmatch("[0-9a-f]{6,32}", job_id) or _is_taken(board, job_id):
        job_id = os.urandom(6).hex()
        warn(f"This id is taken or unfit, so the job is now {job_id}.")
    if action in ("created", "updated"):
        job = _job(board, job_id, profile, record, zone, warn)
        if known := jobs.get(board.db, job_id):
            jobs.update(board.db, known, **asdict(job))
            jobs.accept_rules(board.db, known)
        else:
            jobs.insert(board.db, job)
        writer.save_record(
            board, identity, ImportRecord(job_id, theirs, _our_digest(board, job_id))
        )
    return action, job_id


def _is_taken(board: Board, job_id: str) -> bool:
    """Even by a job that was removed."""
    return bool(board.db.value("SELECT 1 FROM jobs WHERE id = ?", (job_id,)))


def _our_digest(board: Board, job_id: str) -> str:
    return writer.digest(jobs.get(board.db, job_id))


def _job(
    board: Board, job_id: str, profile: str, record: dict[str, Any], zone: str, warn: Warn
) -> Job:
    own = record | {"skills": record.get("skills") or list(filter(None, [record.get("skill")]))}
    row, repeat = SourceRow("The job", own, warn), _inner(record, "repeat", warn)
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
    state, why = row.text("state"), row.text("paused_reason", NOTE_BYTES)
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
        for warning in check_lanes(board, template.assignee):
            warn(warning)
    row.skip(*_UNUSED_JOB_FIELDS, *(["deliver"] if record.get("deliver") == "local" else []))
    row.warn_of_rest()
    return job


def _pause(job: Job, moment: int, why: str | None) -> None:
    job.state, job.next_run_at, job.paused_at, job.paused_reason = "paused", None, moment, why


def _inner(record: dict[str, Any], name: str, warn: Warn) -> SourceRow:
    values = record.get(name) or {}
    if not isinstance(values, dict):
        raise InvalidInput(f"Its {name} is not as Hermes writes one.")
    return SourceRow(f"The {name}", values, warn)


def _template(board: Board, profile: str, row: SourceRow) -> tuple[Card, str | None]:
    """With the script that Hermes ran for the job, if any."""
    script, workdir = row.text("script", TITLE_BYTES), row.text("workdir", TITLE_BYTES)
    row.skip("no_agent")
    if workdir and not os.path.isdir(workdir):
        row.warn(f"Its folder {workdir} is missing, so it would start in an empty one.")
    request = CronRequest(
        action="create",
        name=row.text("name", TITLE_BYTES),
        prompt=row.text("prompt", BODY_BYTES) or (script and f"Run {script}."),
        assignee=profile,
        workspace=f"dir:{workdir}" if workdir else "scratch",
        model=row.text("model"),
        skills=skills_from(row),
    )
    return new_template(board, request), script


def _schedule(row: SourceRow, due: int | None, zone: str, now: int) -> Schedule:
    match row.text("kind"):
        case "once":
            moment = parse_iso(row.text("run_at") or "", zone)
            return Schedule(kind="once", text=format_moment(moment, zone), tz=zone, start=moment)
        case "interval":
            every = parse_schedule(f"every {row.number('minutes') or 0}m", tz=zone, now=now)
            return (
                replace(every, start=due - every.seconds) if due else every
            )  # so it fires at the same times
        case "cron":
            return parse_schedule(row.text("expr") or "", tz=zone, now=now)
    raise InvalidInput("Its schedule is of an unknown kind.")
