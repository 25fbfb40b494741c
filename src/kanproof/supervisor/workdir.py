"""Where a run works, and what it is told: one kind of station for each purpose of a run."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.board.runs import task_prompt, workspaces
from kanproof.git import bases, diffs
from kanproof.git.workspaces import check_out
from kanproof.model.cards import Card
from kanproof.model.evidence import HandIn
from kanproof.model.limits import KIB
from kanproof.model.runs import Run
from kanproof.model.settings import Lane
from kanproof.model.text import clip, visible
from kanproof.store import evidence, links
from kanproof.supervisor import system_prompt

_DIFF_BYTES = 48 * KIB
_PARENTS_LOOKED_AT = 100


class WorkDir(Struct, frozen=True):
    folder: Path
    brief: Callable[[int], str]  # given its room, in bytes
    notes: str = ""  # sections to follow the brief
    writable: bool = True
    code: Path | None = None  # a checkout of the base, only to be read


def prepare(
    board: Board, card: Card, run: Run, lane: Lane, cancelled: Callable[[], bool]
) -> WorkDir:
    if lane.role == "reviewer":
        if card.repo:
            board.sync.repo_for_run(card.repo, run, cancelled)
        folder = Path(str(run.directory), "review")
        return for_review(board, card, evidence.latest_hand_in(board.db, card.id), folder)
    if lane.role == "orchestrator":
        return _for_planning(board, card, run, lane, cancelled)
    return _for_work(board, card, run, cancelled)


def code_folder(board: Board, card: Card) -> Path:
    """The same in each run, since some agents find their conversation by its folder."""
    return board.paths.checkouts / f"base-{card.id}"


def for_review(
    board: Board, card: Card, hand_in: HandIn | None, folder: Path, summary: str | None = None
) -> WorkDir:
    """A reviewer gets a copy of the very hand-in, or else a look at the workspace."""
    text = task_prompt.review_prompt(board, card, summary)
    if hand_in and hand_in.commit and hand_in.base_commit:
        repo = board.sync.fetch_commit(card, hand_in.commit)
        check_out(repo, hand_in.commit, folder)
        diff = diffs.as_text(repo, hand_in.base_commit, hand_in.commit, limit=_DIFF_BYTES)
        text += f"\n## The diff (`kanproof diff` has it whole)\n\n{visible(diff)}\n"
    elif card.workspace_path and (workspace := board.sync.fetch_folder(card)).is_dir():
        return WorkDir(workspace, lambda room: clip(text, room), writable=False)
    folder.mkdir(parents=True, exist_ok=True)
    return WorkDir(folder, lambda room: clip(text, room))


def _for_work(board: Board, card: Card, run: Run, cancelled: Callable[[], bool]) -> WorkDir:
    ready = workspaces.prepare(board, card, run, cancelled)
    trouble = []
    if ready.conflicts:
        files = clip(", ".join(ready.conflicts), 2 * KIB)
        trouble.append(f"The base has been merged in. Resolve the conflicts in: {files}")
    if ready.setup_failure:
        trouble.append(ready.setup_failure)
    notes = "\n## State of the workspace\n\n" + "\n\n".join(trouble) + "\n" if trouble else ""
    code = _check_out_base(board, card, run, cancelled) if _follows_code(board, card) else None
    return WorkDir(ready.path, _brief(board, card), notes + _point_at(code), code=code)


def _for_planning(
    board: Board, card: Card, run: Run, lane: Lane, cancelled: Callable[[], bool]
) -> WorkDir:
    """An agent starts in the code, as some read nowhere else. A program keeps a folder to write."""
    code = _check_out_base(board, card, run, cancelled)
    notes = _point_at(code)
    if run.purpose != "work":
        notes += "\n" + system_prompt.section(run.purpose, lane)
    folder, writable = Path(str(run.directory), "desk"), True
    if card.workspace_kind == "dir":
        folder, writable = board.sync.fetch_folder(card), False
    elif code and lane.agent:
        folder, writable = code, False
    elif card.workspace_kind == "scratch" and card.workspace_path:
        folder = workspaces.folder_for(board, card)
    folder.mkdir(parents=True, exist_ok=True)
    return WorkDir(folder, _brief(board, card), notes, writable, code)


def _brief(board: Board, card: Card) -> Callable[[int], str]:
    return lambda room: task_prompt.task_prompt(board, card, room)


def _follows_code(board: Board, card: Card) -> bool:
    """A card with no clone of its own, such as a swarm's verifier, must see what parents landed."""
    parents = [] if card.is_code else links.done_parents(board.db, card.id, _PARENTS_LOOKED_AT)
    return any(parent.landed_commit for parent in parents)


def _check_out_base(
    board: Board, card: Card, run: Run, cancelled: Callable[[], bool]
) -> Path | None:
    landing = board.config.landing
    named = card.repo or (landing.repo if landing and card.workspace_kind == "scratch" else None)
    if named is None:
        return None
    repo = board.sync.repo_for_run(named, run, cancelled)
    base = card.base or board.repos.base_for(named, landing.base if landing else None)
    folder = code_folder(board, card)
    remote = landing.remote if landing and landing.repo == named else None
    check_out(repo, bases.tip(repo, base, remote), folder)
    return folder


def _point_at(code: Path | None) -> str:
    told = f"\n## The code\n\nThe base, as it is now, is in {code} ($KANPROOF_CODE), read-only.\n"
    return told if code else ""
