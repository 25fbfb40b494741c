"""A `cronjob` request: its checks, the job that it names and the card that it describes."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from kanproof.board import card_options
from kanproof.board.card_options import Placer
from kanproof.board.cards import creation
from kanproof.board.context import Board
from kanproof.board.operations import Request
from kanproof.model.cards import Card, Draft, Job
from kanproof.model.errors import Forbidden, InvalidInput, LimitExceeded, NotFound
from kanproof.model.limits import BODY_BYTES, JOBS_PER_RUN, NOTE_BYTES, TITLE_BYTES
from kanproof.model.text import check_text, did_you_mean, one_line, require_text
from kanproof.store import jobs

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


def check_request(request: CronRequest) -> None:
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


def template_changes(board: Board, old: Card, request: CronRequest) -> dict[str, Any]:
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


def reference_in(request: CronRequest) -> str | None:
    return request.job_id or request.idempotency_key or request.name


def matching(board: Board, reference: str) -> list[Job]:
    exact = jobs.get(board.db, reference.lower()) or jobs.by_idempotency_key(board.db, reference)
    return [exact] if exact else jobs.named(board.db, one_line(reference))


def find_job(board: Board, request: CronRequest) -> Job:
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


def check_job_allowance(board: Board) -> None:
    if board.actor.run_id is None:
        return
    card_options.check_card_allowance(board)
    if jobs.count_made_by(board.db, board.actor.run_id) >= JOBS_PER_RUN:
        raise LimitExceeded(f"One run may create at most {JOBS_PER_RUN} jobs.")
    if jobs.count_live_from_runs(board.db) >= LIVE_JOBS_FROM_RUNS:
        raise LimitExceeded(
            f"Runs have made {LIVE_JOBS_FROM_RUNS} of this board's live jobs, which is the limit. "
            "Ask a person to remove some."
        )
