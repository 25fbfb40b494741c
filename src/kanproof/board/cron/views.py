"""Jobs as the `cronjob` operation gives them: Hermes's keys, then ours."""

from typing import Any

from kanproof.board.context import Board
from kanproof.board.cron.firing import latest_card
from kanproof.model.cards import FINISHED, Card
from kanproof.model.jobs import Job
from kanproof.model.text import one_line

View = dict[str, Any]


def view_of(board: Board, job: Job) -> View:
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
    from kanproof.model.zones import spell_moment

    return None if moment is None else spell_moment(moment, job.schedule.tz)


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
