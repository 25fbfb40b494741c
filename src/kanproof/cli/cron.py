"""The verbs for cron jobs, which create cards on a schedule."""

import time
from argparse import SUPPRESS, Namespace
from datetime import datetime
from itertools import islice
from typing import Any

from kanproof.cli import output, viewing
from kanproof.cli.invocation import Invocation, count
from kanproof.cli.verbs import REASON, arg, flag, repeated, verb
from kanproof.model.errors import InvalidInput, NotFound
from kanproof.model.lifecycle import DISPATCHER
from kanproof.model.text import count_of, one_line

_LONGEST_PREVIEW = 10_000
_LATE_SECONDS = 60
_FORMS = "'every 30m', 'in 2h', '0 9 * * MON-FRI', '@daily', or an ISO time"
_JOB = arg("job_id", metavar="JOB", help="a job's id, unique name or idempotency key")
_TZ = arg("--tz", metavar="ZONE", help="such as Europe/Berlin; default: this machine's")
_SETTINGS = (
    arg("--name", help="the job's name, and the title of its cards"),
    arg("--assignee", metavar="LANE"),
    _TZ,
    arg("--repeat", type=int, metavar="N", help="end after this many cards; 0 is for ever"),
    arg("--workspace", help="scratch, worktree or dir:PATH"),
    arg("--workdir", metavar="PATH", help="the same as --workspace dir:PATH"),
    arg("--model"),
    repeated("--skill", "skills", "SKILL", "a skill for its cards"),
    # Hermes's. The operation refuses what it cannot do, and says what to use instead.
    arg("--deliver", help=SUPPRESS),
    arg("--script", help=SUPPRESS),
    arg("--no-agent", action="store_true", help=SUPPRESS),
)
_PASSED_ON = (
    *("schedule", "prompt", "name", "assignee", "tz", "repeat"),
    *("workspace", "workdir", "model", "skills", "deliver", "script", "no_agent"),
)


@verb(
    "cron create",
    arg("schedule", metavar="SCHEDULE", help=_FORMS),
    arg("prompt", metavar="PROMPT", nargs="?", help="the body of each card"),
    *_SETTINGS,
    arg("--idempotency-key", metavar="KEY", help="a job that has this key is returned instead"),
)
def create(cli: Invocation, args: Namespace) -> None:
    """Create a job; each firing makes a card.

    Jobs fire while a dispatcher runs, such as `kanproof daemon`.
    """
    reply = cli.call("cronjob", *_PASSED_ON, "idempotency_key", action="create")
    _answer_with_job(cli, reply, "Reused" if reply["reused"] else "Created")


@verb(
    "cron list",
    arg(*_JOB.names, **_JOB.options, nargs="?"),
    flag("--all", "as in Hermes; paused and ended jobs are always listed"),
)
def list_jobs(cli: Invocation, args: Namespace) -> None:
    """List the jobs."""
    reply = cli.call("cronjob", "job_id", action="list")
    rows = [("ID", "NAME", "SCHEDULE", "STATE", "NEXT", "LATEST CARD"), *map(_row, reply["jobs"])]
    cli.answer(reply, output.table(rows) if reply["jobs"] else "No jobs.")


def _row(job: dict[str, Any]) -> tuple[object, ...]:
    latest = job["last_status"] and f"{job['last_card_id']} ({job['last_status']})"
    name, note = one_line(job["name"], 40), job["reason"] or latest
    return job["job_id"], name, job["schedule"], job["state"], job["next_run_at"], note


@verb(
    "cron update",
    _JOB,
    arg("--schedule", help=_FORMS),
    arg("--prompt"),
    *_SETTINGS,
    repeated("--add-skill", "added", "SKILL", "one more skill"),
    repeated("--remove-skill", "removed", "SKILL", "a skill to drop"),
    flag("--clear-skills", "drop every skill"),
    arg("--agent", dest="no_agent", action="store_false", help=SUPPRESS),
)
def update(cli: Invocation, args: Namespace) -> None:
    """Change a job."""
    if args.added or args.removed or args.clear_skills:
        kept = [] if args.clear_skills else args.skills or _skills_of(cli)
        args.skills = [s for s in (*kept, *(args.added or ())) if s not in (args.removed or ())]
    if args.workdir == "":  # how Hermes clears it
        args.workspace = args.workspace or "scratch"
    _answer_with_job(cli, cli.call("cronjob", "job_id", *_PASSED_ON, action="update"), "Updated")


def _skills_of(cli: Invocation) -> list[str]:
    """The update that follows refuses a name that fits no job, or several."""
    jobs = cli.call("cronjob", "job_id", action="list")["jobs"]
    return [skill for job in jobs for skill in job["skills"]]


@verb("cron pause", _JOB, REASON)
def pause(cli: Invocation, args: Namespace) -> None:
    """Stop a job from firing."""
    _answer_with_job(cli, cli.call("cronjob", "job_id", "reason", action="pause"), "Paused")


@verb("cron resume", _JOB)
def resume(cli: Invocation, args: Namespace) -> None:
    """Let a paused job fire again."""
    _answer_with_job(cli, cli.call("cronjob", "job_id", action="resume"), "Resumed")


@verb("cron run", _JOB)
def run(cli: Invocation, args: Namespace) -> None:
    """Make a job's card now."""
    reply = cli.call("cronjob", "job_id", action="run")
    cli.answer(reply, f"Created {reply['task_id']} from job {reply['job']['job_id']}")


@verb("cron remove", _JOB)
def remove(cli: Invocation, args: Namespace) -> None:
    """Remove a job, keeping its cards."""
    reply = cli.call("cronjob", "job_id", action="remove")
    cli.answer(reply, reply["message"])


@verb(
    "cron runs",
    arg(*_JOB.names, **_JOB.options, nargs="?"),
    arg("--limit", type=count, default=20, metavar="N", help="default: 20"),
)
def runs(cli: Invocation, args: Namespace) -> None:
    """List the cards that jobs have made, newest first."""
    newest = {"sort": "created-desc", "include_archived": True}
    jobs = cli.call("cronjob", "job_id", action="list")["jobs"]
    if args.job_id and not jobs:
        raise NotFound(
            f"No job '{one_line(args.job_id, 80)}'. `kanproof cron list` shows them all."
        )
    cards = [
        card
        for job in jobs
        for card in cli.call("list", "limit", created_by=f"cron:{job['job_id']}", **newest)
    ]
    cards = sorted(cards, key=lambda card: -card["created_at"])[: args.limit]
    cli.answer(cards, "\n".join(map(viewing.card_row, cards)) or "No job has fired.")


@verb("cron status")
def status(cli: Invocation, args: Namespace) -> None:
    """Say when the next job is due, and whether any is late."""
    jobs = cli.call("cronjob", action="list", include_disabled=False)["jobs"]
    due = {job["job_id"]: datetime.fromisoformat(job["next_run_at"]) for job in jobs}
    late = [job_id for job_id, at in due.items() if at.timestamp() < time.time() - _LATE_SECONDS]
    soonest = min(due.values()).isoformat() if due else None
    text = count_of(len(jobs), "active job") + (f"; the next is due at {soonest}" if due else "")
    if late:
        text += f".\nNo dispatcher has fired {', '.join(late)}. Start `kanproof daemon`"
    cli.answer({"active": len(jobs), "next_run_at": soonest, "late": late}, f"{text}.")


@verb("cron tick")
def tick(cli: Invocation, args: Namespace) -> None:
    """Make the cards of the jobs that are due, without running them."""
    from kanproof.cron.firing import fire_due

    fired = fire_due(cli.board.acting_as(DISPATCHER))
    cli.answer({"fired": fired}, f"Created {', '.join(fired)}" if fired else "No job is due.")


@verb(
    "cron next",
    arg("schedule", metavar="SCHEDULE", help=_FORMS),
    _TZ,
    arg("--from", dest="start", metavar="ISO", help="default: now"),
    arg("--count", type=int, default=5, metavar="N", help="default: 5"),
)
def preview(cli: Invocation, args: Namespace) -> None:
    """Print when a schedule would fire, as a JSON list."""
    from kanproof.model.schedules import firings, format_moment, parse_iso, parse_schedule

    if not 1 <= args.count <= _LONGEST_PREVIEW:
        raise InvalidInput(f"--count must be from 1 to {_LONGEST_PREVIEW}.")
    start = time.time() if args.start is None else parse_iso(args.start, args.tz)
    schedule = parse_schedule(args.schedule, tz=args.tz, now=start)
    moments = islice(firings(schedule, start), args.count)
    output.say_json([format_moment(moment, schedule.tz) for moment in moments])


def _answer_with_job(cli: Invocation, reply: dict[str, Any], past_tense: str) -> None:
    job = reply["job"]
    following = f"next at {job['next_run_at']}" if job["next_run_at"] else job["state"]
    cli.answer(reply, f"{past_tense} job: {job['job_id']} ({job['schedule']}; {following})")
