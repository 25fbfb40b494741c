"""Translating a Hermes card, with its history and files, into records that are not yet stored."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

import msgspec
from msgspec import Struct

from kanproof.board.attachments import plain_name
from kanproof.board.card_options import Placement, Placer, check_lanes, lane_name
from kanproof.board.cards.blocking import FOR_A_PERSON
from kanproof.board.context import Board
from kanproof.board.gates.artifacts import REFUSED_EVENT
from kanproof.board.notes import as_reason
from kanproof.git import locate
from kanproof.hermes.sources import RawRow, SourceBoard, SourceCard, SourceRow, Warn, as_text
from kanproof.model import cards as model
from kanproof.model import limits
from kanproof.model.cards import FINISHED, Attachment, BlockKind, Card, Comment, Event, Status
from kanproof.model.errors import InvalidInput, KanproofError
from kanproof.model.events import EventKind
from kanproof.model.limits import ATTACHMENT_BYTES, LOG_BYTES, NOTE_BYTES, format_size
from kanproof.model.runs import Outcome, Run
from kanproof.skills import is_path
from kanproof.util.logs import read_log

T = TypeVar("T")

_OUTCOMES: dict[str | None, Outcome] = {outcome: outcome for outcome in get_args(Outcome)}
_NEAREST_OUTCOMES: dict[str | None, Outcome] = {
    "done": "completed",
    "gave_up": "spawn_failed",
    "review_requested": "completed",
    "changes_requested": "reviewed",
}
_OLD_KINDS = {"ready": "promoted", "priority": "reprioritized", "spawn_auto_blocked": "gave_up"}
_KINDS = {
    *("created", "assigned", "linked", "unlinked", "commented", "attached", "attachment_removed"),
    *("promoted", "promoted_manual", "archived", "claimed", "claim_rejected", "claim_extended"),
    *("spawned", "heartbeat", "completed", REFUSED_EVENT, "suspected_hallucinated_references"),
    *("edited", "blocked", "block_loop_detected", "dependency_wait", "scheduled", "unblocked"),
    *("crashed", "protocol_violation", "rate_limited", "timed_out", "spawn_failed", "gave_up"),
    *("reclaimed", "reclaim_deferred", "stale", "respawn_guarded", "tip_scratch_workspace"),
    *("specified", "decomposed", "status", "reprioritized", "review_requested", "reconciled"),
}


class _TypedPayload(Struct):
    """The keys of a payload whose type our readers rely on."""

    reason: str | None = None
    error: str | None = None
    summary: str | None = None
    feedback: str | None = None
    phantom_cards: list[str] = []
    phantom_refs: list[str] = []


# These mean something to our readers that they did not mean to Hermes.
_RESERVED_KEYS = {
    *("from_status", "to_status", "seconds"),
    *("phantom_artifacts", "dropped_claims", "advisory_artifacts"),
}


def _run(row: SourceRow, card: Card, now: int) -> Run:
    """A run that Hermes left open is closed: its worker cannot reach this board."""
    number, status, said = row.number("id", most=2**62), row.text("status"), row.text("outcome")
    started, ended = row.moment("started_at") or card.created_at, row.moment("ended_at")
    error, outcome = row.text("error", NOTE_BYTES), _OUTCOMES.get(said or status)
    if ended is None and said is None:
        outcome, ended = "reclaimed", max(now, started)
        error = error or "It was still open in Hermes when the card was imported."
    elif outcome is None:
        outcome = _NEAREST_OUTCOMES.get(said or status, "reclaimed")
        row.warn(f"A run's outcome '{said or status}' is recorded as '{outcome}'.")
    digest = sha256(repr((card.id, number, started)).encode()).hexdigest()
    return Run(
        id=number or 0,
        card_id=card.id,
        lane=lane_name(row.text("profile")),
        host=(row.text("claim_lock") or "").rpartition(":")[0],
        trace_parent=f"00-{digest[:32]}-{digest[32:48]}-01",
        max_runtime_seconds=row.number("max_runtime_seconds"),
        lease_seconds=0,
        lease_expires_at=row.moment("claim_expires") or started,
        started_at=started,
        last_heartbeat_at=row.moment("last_heartbeat_at"),
        worker_pid=row.number("worker_pid"),
        ended_at=ended or started,
        reported=True,
        outcome=outcome,
        summary=row.text("summary", NOTE_BYTES),
        metadata=row.mapping("metadata"),
        error=error,
    )


def _event(row: SourceRow, card: Card) -> Event:
    kind = row.text("kind") or "unnamed"
    kind = _OLD_KINDS.get(kind, kind)
    if kind not in _KINDS:  # or it could pass for one of ours, such as `verified`
        row.warn(f"Its events of the unknown kind '{kind}' are named 'hermes_{kind}'.")
        kind = f"hermes_{kind}"
    return Event(
        id=row.id(),
        card_id=card.id,
        run_id=row.id("run_id") or None,
        lane=None,
        kind=cast(EventKind, kind),  # perhaps one that only Hermes has, which matches nothing
        actor=model.HERMES_HISTORY,
        payload=_payload(kind, row),
        created_at=row.moment("created_at") or card.created_at,
    )


def _payload(kind: str, row: SourceRow) -> dict[str, Any] | None:
    payload = row.mapping("payload") or {}
    if not _is_readable(payload):
        row.warn("An event's payload is not as Hermes writes it, so it is kept under `raw`.")
        payload = {"raw": payload}
    if kind == REFUSED_EVENT:
        payload["phantom_artifacts"] = [
            {"kind": "card", "id": phantom} for phantom in payload.get("phantom_cards", ())
        ]
    if kind == "suspected_hallucinated_references":
        payload.setdefault("phantom_refs", [])
    return payload or None


def _is_readable(payload: dict[str, Any]) -> bool:
    try:
        msgspec.convert(payload, _TypedPayload)
    except msgspec.ValidationError:
        return False
    return _RESERVED_KEYS.isdisjoint(payload)


def _comment(row: SourceRow, card: Card) -> Comment:
    return Comment(
        id=row.id(),
        card_id=card.id,
        author=row.text("author") or "unknown",
        body=row.text("body", NOTE_BYTES) or "",
        created_at=row.moment("created_at") or card.created_at,
    )


class WorkspaceMapper:
    """Chooses where an imported card will work. It is never a workspace that Hermes made."""

    def __init__(self, board: Board, default_workdir: str | None) -> None:
        self._placer, self._default_workdir = Placer(board), default_workdir

    def assign(self, card: Card, kind: str, path: str | None, warn: Warn) -> None:
        """A queued card whose workspace cannot be used is blocked."""
        try:
            place = self._place(kind, path, warn)
        except KanproofError as error:
            warn(why := f"Its workspace is now a scratch folder. {error}")
            if card.status in ("ready", "todo"):
                card.status, card.reason = "blocked", as_reason(why)
            return
        card.workspace_kind, card.workspace_path = place.kind, place.path
        card.repo, card.base, card.config_path = place.repo, place.base, place.config_path
        card.base_source = place.base_source
        if path and path not in (place.path, place.repo) and _has_files(path):
            warn("Its next run starts afresh. What it has done so far stays in Hermes's workspace.")

    def _place(self, kind: str, path: str | None, warn: Warn) -> Placement:
        if kind == "scratch":
            return Placement("scratch")
        if kind == "worktree":
            return self._in_repo(path or self._default_workdir, warn)
        place = self._parse(f"{kind}:{path or ''}")
        if not os.path.isdir(str(place.path)):
            warn(f"Its folder {place.path} is missing, so it would start in an empty one.")
        return place

    def _in_repo(self, path: str | None, warn: Warn) -> Placement:
        if path is None:
            return self._parse("worktree")
        repo = _repo_of(Path(os.path.expanduser(path)))
        try:
            return self._parse(f"worktree:{repo}")
        except InvalidInput:
            if not repo.is_absolute():
                raise
            warn(f"It cannot run until {repo} is a repository with a branch named main.")
            return Placement("worktree", None, str(repo), "main")

    def _parse(self, workspace: str) -> Placement:
        return self._placer.place(model.Draft(title="", workspace=workspace), None)


def _repo_of(path: Path) -> Path:
    """Hermes stores the repository until the first run, and after that its worktree."""
    if path.parent.name == ".worktrees":
        return path.parent.parent
    top = locate.repo_root(path) if path.is_absolute() else None
    if top is None:
        return path
    shared = locate.common_dir(top)
    return shared.parent if shared.name == ".git" else top


def _has_files(path: str) -> bool:
    with suppress(OSError):
        return any(Path(path).iterdir())
    return False


_SAME: tuple[Status, ...] = ("triage", "todo", "scheduled", "ready", "blocked", "done", "archived")
_STATUSES: dict[str, Status] = {status: status for status in _SAME}
_STATUSES |= {"running": "ready", "review": "qc_review"}
_BLOCK_KINDS: dict[str | None, BlockKind] = {kind: kind for kind in get_args(BlockKind)}
_STOPS = ("blocked", "block_loop_detected", "gave_up", "scheduled")
_RELEASES = ("unblocked", "promoted", "promoted_manual", "claimed")
_LANDS_NOTHING = "Approving it lands nothing. Merge Hermes's branch yourself, or run it again."
# These repeat what the card's runs and events hold.
_REDUNDANT = (
    *("id", "claim_lock", "claim_expires", "worker_pid", "last_heartbeat_at", "current_run_id"),
    "block_recurrences",
)


class ImportedCard(Struct):
    """The ids of its runs, events and comments are still Hermes's."""

    source: SourceCard
    warn: Warn
    card: Card
    runs: list[Run]
    events: list[Event]
    comments: list[Comment]
    original: dict[str, Any]  # values that the card could not keep, for its `imported` event

    @property
    def awaits_review(self) -> bool:
        card = self.card
        is_held = card.status == "blocked" and str(card.reason).lower().startswith(
            model.REVIEW_REQUIRED
        )
        return card.status == "qc_review" or is_held


def translate(
    board: Board, source: SourceCard, card_id: str, workspaces: WorkspaceMapper, warn: Warn
) -> ImportedCard:
    def read_all(table: str, noun: str, read: Callable[[SourceRow, Card], T]) -> Iterator[T]:
        for raw in source.tables[table]:
            yield read(each := SourceRow(noun, raw, warn), card)
            each.warn_of_rest()

    row, now = SourceRow("The card", source.row, warn), board.now()
    status = row.text("status") or "none"
    card = _card(row, card_id, status, now)
    runs = list(read_all("task_runs", "A run", partial(_run, now=now)))
    events = list(read_all("task_events", "An event", _event))
    comments = list(read_all("task_comments", "A comment", _comment))
    imported = ImportedCard(source, warn, card, runs, events, comments, {"from_status": status})
    moments = [card.completed_at or 0, *(event.created_at for event in events)]
    card.updated_at = max(card.created_at, *moments)
    _set_status_fields(imported, row)
    _set_workspace(imported, row, workspaces)
    card.skills = skills_from(row)
    if card.status not in FINISHED:
        for warning in check_lanes(board, card.assignee):
            warn(warning)
    row.skip(*_REDUNDANT)
    for name, value in row.rest().items():
        warn(f"Kanproof has no field {name}. Its value is in the card's `imported` event.")
        imported.original.setdefault("fields", {})[name] = value
    return imported


def skills_from(row: SourceRow) -> list[str]:
    """A path would be read into a prompt, and in Hermes an agent may have written it."""
    named = row.names("skills")
    for path in filter(is_path, named):
        row.warn(f"Its skill '{path}' was left out: here that would name a file.")
    return [name for name in dict.fromkeys(named) if not is_path(name)]


def _card(row: SourceRow, card_id: str, status: str, now: int) -> Card:
    if status == "running":
        row.warn("It was running in Hermes, and is back in line. Stop its worker there.")
    elif status not in _STATUSES:
        row.warn(f"Its status '{status}' is unknown, so it is in triage.")
    created_at = row.moment("created_at") or now
    return Card(
        id=card_id,
        title=row.text("title", limits.TITLE_BYTES) or "(untitled)",
        status=_STATUSES.get(status, "triage"),
        created_at=created_at,
        updated_at=created_at,
        body=row.text("body", limits.BODY_BYTES),
        assignee=lane_name(row.text("assignee")),
        priority=row.number("priority", least=-(2**31)) or 0,
        tenant=row.text("tenant"),
        project_id=row.text("project_id"),
        session_id=row.text("session_id"),
        workflow_template_id=row.text("workflow_template_id"),
        current_step_key=row.text("current_step_key"),
        idempotency_key=row.text("idempotency_key", limits.TITLE_BYTES) or None,
        created_by=row.text("created_by"),
        started_at=row.moment("started_at"),
        completed_at=row.moment("completed_at"),
        result=row.text("result", NOTE_BYTES),
        model_override=row.text("model_override"),
        goal_mode=bool(row.number("goal_mode")),
        goal_max_turns=row.number("goal_max_turns", least=1),
        max_runtime_seconds=row.number("max_runtime_seconds", 1, limits.LONGEST_DURATION),
        max_retries=row.number("max_retries", least=1),
        consecutive_failures=max(
            row.number("consecutive_failures") or 0, row.number("spawn_failures") or 0
        ),
    )


def _set_status_fields(imported: ImportedCard, row: SourceRow) -> None:
    """Set the reason and the other fields that go with the card's status."""
    card, kind = imported.card, _BLOCK_KINDS.get(row.text("block_kind"))
    spawn_error = row.text("last_spawn_error", NOTE_BYTES)
    if error := row.text("last_failure_error", NOTE_BYTES) or spawn_error:
        imported.original["last_failure_error"] = error
    said = _why_stopped(imported)
    match card.status:
        case "done":
            card.completed_at, card.reason = (
                card.completed_at or card.updated_at,
                model.DONE_IN_HERMES,
            )
        case "archived":
            card.reason = (
                model.DONE_IN_HERMES if card.completed_at else "It was archived in Hermes."
            )
        case "blocked":
            card.reason = as_reason(said or error or "It was blocked in Hermes.")
            card.block_kind = kind
            has_asked = kind is None and any(run.outcome == "blocked" for run in imported.runs[-1:])
            card.needs_person = imported.awaits_review or kind in FOR_A_PERSON or has_asked
        case "scheduled":
            card.scheduled_at = row.moment("scheduled_at")
            card.reason = as_reason(said or "It was set aside in Hermes, until it is unblocked.")
        case "triage" if said:
            card.reason = as_reason(said)
        case "qc_review":
            card.require_qc = True
    if card.status not in FINISHED:
        card.completed_at = None  # Hermes's dashboard leaves it on a card that it reopens


def _why_stopped(imported: ImportedCard) -> str | None:
    for event in reversed(imported.events):
        if event.kind in _STOPS:
            payload = event.payload or {}
            return payload.get("reason") or payload.get("error")
        if event.kind in _RELEASES:
            break
    return next((r.summary for r in imported.runs[-1:] if r.outcome == imported.card.status), None)


def _set_workspace(imported: ImportedCard, row: SourceRow, workspaces: WorkspaceMapper) -> None:
    card, kind = imported.card, row.text("workspace_kind") or "scratch"
    path, branch = row.text("workspace_path", limits.TITLE_BYTES) or None, row.text("branch_name")
    # Where a finished card worked no longer matters.
    workspaces.assign(card, kind, path, (lambda _: None) if card.status in FINISHED else row.warn)
    if branch and card.is_code and branch != card.base and _is_branch(branch):
        card.branch_name = branch
    theirs = {"workspace_kind": kind, "workspace_path": path, "branch_name": branch}
    imported.original |= {
        name: value for name, value in theirs.items() if value != getattr(card, name)
    }
    if branch and card.branch_name is None:
        row.warn("Its branch's name cannot be used here. It is in the card's `imported` event.")
    if imported.awaits_review and card.is_code:
        row.warn(_LANDS_NOTHING)
        card.reason = f"{card.reason or 'It was in review in Hermes.'} ({_LANDS_NOTHING})"


def _is_branch(name: str) -> bool:
    try:
        locate.check_branch_name(name)
    except KanproofError:
        return False
    return True


def sizes(board: SourceBoard, source: SourceCard) -> list[int]:
    """They change when a log grows, or a missing file turns up."""
    stored = [_stored(board, source, row) for row in source.tables["task_attachments"]]
    return [path.stat().st_size for path in (*stored, *_logs(board, source)) if path]


def attachment_from(
    board: SourceBoard, imported: ImportedCard, raw: RawRow
) -> tuple[Attachment, bytes] | None:
    card, warn = imported.card, imported.warn
    row = SourceRow("An attachment", raw, warn)
    name, path = row.text("filename") or "", _stored(board, imported.source, raw)
    try:
        if path is None:
            raise KanproofError("its file is missing, or is not among Hermes's attachments")
        if path.stat().st_size > ATTACHMENT_BYTES:
            raise KanproofError(f"it is over the limit of {format_size(ATTACHMENT_BYTES)}")
        content = path.read_bytes()
    except (KanproofError, OSError) as error:
        warn(f"Its attachment '{name}' was left out: {error}.")
        return None
    attachment = Attachment(
        id=row.id(),
        card_id=card.id,
        filename=_name(name, warn),
        content_type=row.text("content_type"),
        size=len(content),
        uploaded_by=row.text("uploaded_by") or "unknown",
        created_at=row.moment("created_at") or card.created_at,
    )
    row.skip("stored_path", "size")
    row.warn_of_rest()
    return attachment, content


def log_of(board: SourceBoard, source: SourceCard, warn: Warn) -> bytes:
    """Hermes keeps one log for all of a card's runs."""
    try:
        whole = b"".join(read_log(path, LOG_BYTES + 1) for path in _logs(board, source))
    except OSError as error:
        warn(f"Its log was left out: {error.strerror}.")
        return b""
    if len(whole) > LOG_BYTES:
        warn(f"Its log was cut to the last {format_size(LOG_BYTES)}.")
    return whole[-LOG_BYTES:]


def _stored(board: SourceBoard, source: SourceCard, row: RawRow) -> Path | None:
    """The stored path is absolute, and the home may have been moved or copied since.

    Workers will read the file, and a row can name any path, such as that of a key.
    """
    written = as_text(row.get("stored_path"))
    name = written.replace("\\", "/").rpartition("/")[2]
    places = (board.folder / "attachments" / source.id / name, Path(written))
    for path in filter(os.path.isfile, places):
        # HERMES_KANBAN_ATTACHMENTS_ROOT may have put the cards' folders anywhere.
        is_its_own = source.id.startswith("t_") and path.resolve().parent.name == source.id
        if is_its_own or _is_under(board.folder / "attachments", path):
            return path
    return None


def _is_under(folder: Path, file: Path) -> bool:
    return os.path.isfile(file) and file.resolve().is_relative_to(folder.resolve())


def _logs(board: SourceBoard, source: SourceCard) -> list[Path]:
    """Oldest first: Hermes rotates ID.log to ID.log.1, and so on."""
    latest = f"{board.folder}/logs/{os.path.basename(source.id)}.log"
    found = [latest]
    while os.path.isfile(older := f"{latest}.{len(found)}"):
        found.append(older)
    return [path for path in map(Path, reversed(found)) if _is_under(board.folder / "logs", path)]


def _name(written: str, warn: Warn) -> str:
    try:
        name = plain_name(written)
    except KanproofError:
        name = "attachment"
    if name != written:
        warn(f"Its attachment '{written}' is named '{name}'.")
    return name
