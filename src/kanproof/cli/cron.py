"""Jobs: cards that the board makes on a schedule."""

import time
from argparse import Namespace
from itertools import islice
from typing import Any

from kanproof.cli import output
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import REASON, arg, flag, repeated, verb
from kanproof.model.errors import InvalidInput
from kanproof.model.text import one_line

_LONGEST_PREVIEW = 10_000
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
)
_PASSED_ON = (
    *("schedule", "prompt", "name", "assignee", "tz", "repeat"),
    *("workspace", "workdir", "model", "skills"),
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
    _tell(cli, reply, "Reused" if reply["reused"] else "Created")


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


@verb("cron update", _JOB, arg("--schedule", help=_FORMS), arg("--prompt"), *_SETTINGS)
def update(cli: Invocation, args: Namespace) -> None:
    """Change a job."""
    _tell(cli, cli.call("cronjob", "job_id", *_PASSED_ON, action="update"), "Updated")


@verb("cron pause", _JOB, REASON)
def pause(cli: Invocation, args: Namespace) -> None:
    """Stop a job from firing."""
    _tell(cli, cli.call("cronjob", "job_id", "reason", action="pause"), "Paused")


@verb("cron resume", _JOB)
def resume(cli: Invocation, args: Namespace) -> None:
    """Let a paused job fire again."""
    _tell(cli, cli.call("cronjob", "job_id", action="resume"), "Resumed")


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
    "cron next",
    arg("schedule", metavar="SCHEDULE", help=_FORMS),
    _TZ,
    arg("--from", dest="start", metavar="ISO", help="default: now"),
    arg("--count", type=int, default=5, metavar="N", help="default: 5"),
)
def preview(cli: Invocation, args: Namespace) -> None:
    """Print when a schedule would fire, as a JSON list."""
    from kanproof.model.schedules import firings, parse_iso, parse_schedule
    from kanproof.model.zones import spell_moment

    if not 1 <= args.count <= _LONGEST_PREVIEW:
        raise InvalidInput(f"--count must be from 1 to {_LONGEST_PREVIEW}.")
    start = time.time() if args.start is None else parse_iso(args.start, args.tz)
    schedule = parse_schedule(args.schedule, tz=args.tz, now=start)
    moments = islice(firings(schedule, start), args.count)
    output.say_json([spell_moment(moment, schedule.tz) for moment in moments])


def _tell(cli: Invocation, reply: dict[str, Any], done: str) -> None:
    job = reply["job"]
    following = f"next at {job['next_run_at']}" if job["next_run_at"] else job["state"]
    cli.answer(reply, f"{done} job {job['job_id']} ({job['schedule']}; {following})")
