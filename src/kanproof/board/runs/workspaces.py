"""A card's workspace: making it ready, taking the work from it, and removing it.

All of this is slow, so call it outside a transaction.
"""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kanproof.board.cards.loading import PLAN_FILES
from kanproof.board.context import Board
from kanproof.board.proof.landing import hidden_paths
from kanproof.model.cards import Card
from kanproof.model.errors import KanproofError, Refused
from kanproof.model.evidence import HandIn
from kanproof.model.runs import Run
from kanproof.model.settings import Landing
from kanproof.model.text import clip, one_line
from kanproof.repo import hand_ins, workspaces
from kanproof.repo.files import remove_path
from kanproof.repo.setup import run_setup
from kanproof.repo.workspaces import Workspace
from kanproof.store import memos


class Ready(Struct, frozen=True):
    """A workspace, and what its worker should know of the state it is in."""

    path: Path
    conflicts: tuple[str, ...] = ()
    setup_failure: str | None = None


def prepare(
    board: Board, card: Card, run: Run, cancelled: Callable[[], bool] | None = None
) -> Ready:
    path = Path(str(card.workspace_path))
    if not card.is_code:
        path.mkdir(parents=True, exist_ok=True)
        return Ready(path)
    rules = _rules(board, card)

    def set_up(folder: Path) -> None:
        log = board.places.logs(card.id) / f"run-{run.id}-setup.log"
        done = run_setup(
            folder,
            rules,
            board.config,
            board.places,
            log=log,
            cancelled=cancelled,
            hidden=hidden_paths(board),
        )
        if done and not done.succeeded:
            how = "timed out" if done.timed_out else "failed"
            output = clip(done.tail.strip(), 2000, keep_end=True)
            raise KanproofError(f"Set-up (`{rules.setup}`) {how} in its workspace: {output}")

    own_files = [board.config.path, *(memos.get(board.db, PLAN_FILES, list) or ())]
    private = [Path(name) for name in own_files if name]
    workspace = replace(workspace_of(card), remote=rules.remote)
    if rules.remote:
        from kanproof.forges.connecting import refresh_base  # HTTP is slow to import

        refresh_base(rules, workspace.base)
    ready = workspaces.prepare(workspace, copy=rules.copy, private=private, set_up=set_up)
    return Ready(path, ready.conflicts, ready.setup_failure)


def pin(board: Board, card: Card) -> HandIn:
    if card.workspace_path is None:
        raise Refused(f"{card.id} has no work to hand in: it has never been run or claimed.")
    message = one_line(card.title, 200)
    pinned = hand_ins.pin(workspace_of(card), copy=_rules(board, card).copy, message=message)
    return HandIn(
        run_id=card.current_run_id,
        commit=pinned.commit,
        base_commit=pinned.base_commit,
        files=pinned.files,
    )


def holds_commit(card: Card, commit: str) -> bool:
    has_clone = card.is_code and card.workspace_path is not None
    return has_clone and hand_ins.holds_commit(workspace_of(card), commit)


def remove(board: Board, card: Card) -> bool:
    """Remove what the board made. A `dir` is the user's, and unlanded code is pinned first."""
    remove_path(board.places.agent_state(card.id))
    path = board.places.workspaces / card.id
    if card.workspace_kind == "dir" or card.workspace_path != str(path) or not path.exists():
        return False
    if card.is_code:
        rules = board.landing_for(card)
        return workspaces.remove(
            replace(workspace_of(card), remote=rules.remote if rules else None)
        )
    remove_path(path)
    return True


def _rules(board: Board, card: Card) -> Landing:
    if (rules := board.landing_for(card)) is None:
        raise Refused(f"The rules for {card.id} are in {card.config_path}. Name it with --config.")
    return rules


def workspace_of(card: Card) -> Workspace:
    return Workspace(
        path=Path(str(card.workspace_path)),
        repo=Path(str(card.repo)),
        base=str(card.base),
        branch=str(card.branch_name),
        card_id=card.id,
    )
