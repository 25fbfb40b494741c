"""A card's workspace: preparing it, taking the work from it, and removing it.

Only what the board made is deleted, and never unlanded work. All of this is slow, so call it
outside a transaction.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from kanproof.board import bases
from kanproof.board.context import Board
from kanproof.board.evidence import carried_tests
from kanproof.board.machines import folder_path
from kanproof.board.operations import Reply, Request, operation
from kanproof.board.runs import plan_context
from kanproof.board.runs.checks import context_for
from kanproof.checks.execution import run_setup
from kanproof.git import checkouts, commits, diffs, hand_ins, workspaces
from kanproof.git.checkouts import Workspace
from kanproof.git.command import Git, some_of
from kanproof.guard import dependencies
from kanproof.model.cards import FINISHED, Card
from kanproof.model.errors import EmptyHandIn, Refused
from kanproof.model.evidence import HandIn, Landed
from kanproof.model.lifecycle import PERSON
from kanproof.model.runs import Run
from kanproof.model.settings import Landing
from kanproof.model.text import one_line
from kanproof.process.locks import Lock
from kanproof.store import cards, events, evidence, memos, runs, sinks
from kanproof.util.untrusted_folders import locate_inside, remove_path

Days = Annotated[int, Meta(ge=0, le=36_500)]
_DAY = 86400


class ReadyWorkspace(Struct, frozen=True):
    """A workspace, and what its worker should know of the state it is in."""

    path: Path
    conflicts: tuple[str, ...] = ()
    setup_failure: str | None = None


def prepare(
    board: Board, card: Card, run: Run, cancelled: Callable[[], bool] | None = None
) -> ReadyWorkspace:
    if not card.is_code:
        return ReadyWorkspace(folder_for(board, card))
    _update_workspace_path(board, card)
    _removal_lock(board).release()  # a card reopened just as it landed waits for its folder to go
    landing = _landing_config(board, card)
    repo = board.sync.repo_for_run(landing.repo, run, cancelled or (lambda: False))
    is_mirror, landing = str(repo) != landing.repo, replace(landing, repo=str(repo))

    def set_up(folder: Path) -> None:
        log = board.paths.logs(card.id) / f"run-{run.id}-setup.log"
        state = checkouts.load_state(workspace)
        is_new = state and not (state.saved or state.tree)
        tree = workspace.checkout.git.text("write-tree") if is_new and landing.setup else None
        run_setup(context_for(board, landing, cancelled or (lambda: False)), folder, log, tree)

    own_files = [board.config.path, *(memos.PLAN_FILES.get(board.db) or ())]
    private, top = [Path(name) for name in own_files if name], str(card.repo)
    workspace = replace(workspace_of(board, card), remote=landing.remote)
    board.sync.catch_up(card, workspace)
    if landing.remote and not is_mirror:
        from kanproof.forges.registry import refresh_base  # HTTP is slow to import

        refresh_base(landing, workspace.base)
    if not is_mirror:  # a mirror has only some branches, and the queue looks again
        bases.check_parents(board, card)
    ready = workspaces.prepare(
        workspace,
        copy=landing.copy,
        private=private,
        plans=[str(p.relative_to(top)) for p in private if p.is_relative_to(top)],
        set_up=set_up,
        landed=_last_landed(board, card),
        with_tests=lambda tip: carried_tests.on_top_of(board, card, repo, tip),
    )
    return ReadyWorkspace(workspace.path, ready.conflicts, ready.setup_failure)


def folder_for(board: Board, card: Card) -> Path:
    """Prepare the workspace of a card that lands no code."""
    _update_workspace_path(board, card)
    folder = board.sync.fetch_folder(card)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def pin(board: Board, card: Card) -> HandIn:
    if card.workspace_path is None:
        raise Refused(f"{card.id} has no work to hand in: it has never been run or claimed.")
    workspace, copy = workspace_of(board, card), _landing_config(board, card).copy
    if snapshot := board.sync.newer_work(card, workspace):  # a person hands in what a node did
        pinned = hand_ins.pinned(workspace, snapshot)
    else:
        pinned = hand_ins.pin(workspace, copy=copy, message=_message(card))
        board.sync.send_work(card, workspace)
    change = (Git(workspace.repo), pinned.base_commit, pinned.commit)
    return HandIn(
        run_id=card.current_run_id,
        commit=pinned.commit,
        base_commit=pinned.base_commit,
        files=pinned.files,
        lines=diffs.count_lines(*change),
        new_dependencies=dependencies.new_between(*change, pinned.files),
    )


def check_unchanged(board: Board, card: Card) -> str | None:
    """Refuse if the card has work that would be lost. Return the commit that its worker saw."""
    if card.workspace_path is None:
        return None
    try:
        files = pin(board, card).files
    except EmptyHandIn as empty:
        return str(empty.details["base_commit"])
    raise Refused(
        f"{card.id} cannot end with no change: its workspace has changes to {some_of(files)}. "
        "Complete it as usual to hand them in, or undo them."
    )


def save(board: Board, card: Card, workspace: Workspace, state: checkouts.WorkspaceState) -> None:
    """Snapshot the work under the card's title, as this commit may be the one handed in."""
    hand_ins.take_snapshot(workspace, state, _message(card), _landing_config(board, card).copy)


def is_over(card: Card) -> bool:
    """Say whether the card's workspace may be removed."""
    return card.status == "archived" or _has_landed(card)


def sync_state_path(folder: Path) -> Path:
    """Name the file that records a folder's last sync. It is out of a worker's reach."""
    return folder.with_name(f"{folder.name}.shared")


def holds_commit(board: Board, card: Card, commit: str) -> bool:
    has_clone = card.is_code and card.workspace_path is not None
    return has_clone and hand_ins.holds_commit(workspace_of(board, card), commit)


def remove(board: Board, card: Card) -> bool:
    """Remove what the board made. A `dir` is the user's, and unlanded code is pinned first."""
    with _removal_lock(board):
        return _remove(board, card)


def clones_here(board: Board) -> list[str]:
    """The ids of the code cards that have a workspace on this machine."""
    folder = board.paths.workspaces
    names = set(os.listdir(folder) if folder.is_dir() else ())  # scratch ones can be very many
    return [name for name in names if f"{name}.host" in names]


def landed_and_idle(board: Board, card_id: str) -> Card | None:
    card = cards.get(board.db, card_id)
    is_over = card and _has_landed(card) and card.status == "done"
    return card if is_over and not runs.live_of_card(board.db, card_id) else None


def remove_landed(board: Board, card_id: str) -> None:
    """Remove the workspace, unless the card was reopened or it holds work that did not land."""
    with _removal_lock(board):
        if not ((card := landed_and_idle(board, card_id)) and (landing := board.landing_for(card))):
            return
        hand_in = evidence.latest_hand_in(board.db, card.id)
        workspace = workspace_of(board, card)
        commit = hand_in.commit or hand_in.base_commit if hand_in else None
        if not commit or workspace.path != board.paths.workspaces / card.id:
            return
        if _has_unsaved_artifacts(board, card, workspace, commit):
            return
        if workspaces.remove_landed(workspace, commit, landing.copy):
            _remove_private_files(board, card)


def workspace_of(board: Board, card: Card) -> Workspace:
    return Workspace(
        path=folder_path(board.paths, card),
        repo=board.repos.path(str(card.repo)),
        base=str(card.base),
        branch=str(card.branch_name),
        card_id=card.id,
    )


class Collect(Request, kw_only=True):
    event_retention_days: Days = 30
    log_retention_days: Days = 30


class Collected(Reply, kw_only=True):
    workspaces: int = 0
    events: int = 0
    logs: int = 0
    warnings: list[str] = []


@operation("gc", PERSON)
def gc(board: Board, request: Collect) -> Collected:
    """Drop finished cards' old events and logs, and workspaces that are landed or archived."""
    removed, now = Collected(), board.clock()
    undelivered: set[str] = set()
    finished = [card.id for status in FINISHED for card in cards.search(board.db, status=status)]
    for card_id in finished:
        with board.write():
            card = cards.get(board.db, card_id)
            if card is None or card.status not in FINISHED or runs.live_of_card(board.db, card_id):
                continue
            before = int(now) + 1 - request.event_retention_days * _DAY
            if behind := sinks.awaiting(board.db, card_id):
                undelivered.update(behind)
            else:
                removed.events += events.prune(board.db, card_id, before)
        for log in board.paths.logs(card_id).glob("*.log"):
            with suppress(FileNotFoundError):  # another `gc` came first
                if log.stat().st_mtime < now - request.log_retention_days * _DAY:
                    log.unlink()
                    removed.logs += 1
        if is_over(card):
            removed.workspaces += remove(board, card)
            if card.is_code and (path := board.paths.workspaces / card_id).exists():
                removed.warnings.append(
                    f"{path} is kept, as it may hold work saved nowhere else, such as a stash "
                    "or another branch. Take what you need, and delete the folder."
                )
    removed.logs += board.sync.collect_garbage(logs_before=now - request.log_retention_days * _DAY)
    removed.warnings += [
        f"Old events are kept until {sink} has been sent them. `kanproof dispatch` sends them; "
        f"`kanproof notify-unsubscribe {sink}` gives them up."
        for sink in sorted(undelivered)
    ]
    return removed


def remove_files(board: Board, card: Card) -> None:
    remove(board, card)
    board.sync.forget(card.id)
    remove_path(board.paths.logs(card.id))
    remove_path(board.paths.attachments(card.id))


def _has_landed(card: Card) -> bool:
    """A code card that is done with no change has nothing left to land either."""
    is_handed_in = card.is_code and card.hand_in_id is not None
    return bool(card.landed_commit) or (is_handed_in and card.status == "done")


def _last_landed(board: Board, card: Card) -> HandIn | None:
    hand_in = landed = None
    for fact in evidence.of_card(board.db, card.id):
        if isinstance(fact, HandIn):
            hand_in = fact
        elif isinstance(fact, Landed):
            landed = hand_in
    return landed


def _has_unsaved_artifacts(board: Board, card: Card, workspace: Workspace, commit: str) -> bool:
    """Whether the card claimed a file that git ignores, and that no attachment holds."""
    attached = {each.filename for each in cards.attachments_of(board.db, card.id)}
    claimed = {
        locate_inside(workspace.path, claim["id"])
        for kind in ("completed", "completed_awaiting_qc")
        for event in events.of_kind(board.db, card.id, kind)
        for claim in (event.payload or {}).get("verified_artifacts", ())
        if claim["kind"] == "file" and Path(claim["id"]).name not in attached
    }
    git = Git(workspace.repo)
    return any(path and not commits.exists(git, f"{commit}:{path}") for path in claimed)


def _removal_lock(board: Board) -> Lock:
    """Take the lock that keeps two processes from removing the same files at once."""
    return Lock.acquire(board.paths.locks / "removing")


def _remove_private_files(board: Board, card: Card) -> None:
    remove_path(board.paths.agent_state(card.id))
    remove_path(board.paths.caches(card.id))
    remove_path(plan_context.copies_folder(board, card))


def _remove(board: Board, card: Card) -> bool:
    _remove_private_files(board, card)
    path = board.paths.workspaces / card.id
    if card.workspace_kind == "dir" or folder_path(board.paths, card) != path:
        return False
    was_there = path.exists()
    if card.is_code:  # even with no folder, there may be pins to let go of
        landing = board.landing_for(card)
        workspace = replace(workspace_of(board, card), remote=landing.remote if landing else None)
        return workspaces.remove(workspace) and was_there
    remove_path(path)
    remove_path(sync_state_path(path))
    return was_there


def _update_workspace_path(board: Board, card: Card) -> None:
    """Record where the workspace is now, which is on the machine of the latest run."""
    if card.workspace_path != (path := str(folder_path(board.paths, card))):
        with board.write():
            board.change(card, workspace_path=path)


def _message(card: Card) -> str:
    return one_line(card.title, 200)


def _landing_config(board: Board, card: Card) -> Landing:
    if (landing := board.landing_for(card)) is None:
        raise Refused(f"The rules for {card.id} are in {card.config_path}. Name it with --config.")
    return landing
