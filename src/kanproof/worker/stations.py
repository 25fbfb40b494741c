"""Where a run works, and what it is told: one kind of station for each purpose of a run."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from kanproof.board import briefing, workspaces
from kanproof.board.context import Board
from kanproof.model.cards import Card
from kanproof.model.limits import KIB
from kanproof.model.runs import Run
from kanproof.model.text import clip

_DIFF_BYTES = 48 * KIB


class Station(Struct, frozen=True):
    folder: Path
    prompt: str
    writable: bool = True


def prepare(board: Board, card: Card, run: Run, cancelled: Callable[[], bool]) -> Station:
    if run.purpose == "work":
        return _for_work(board, card, run, cancelled)
    return _for_review(board, card, run)


def _for_work(board: Board, card: Card, run: Run, cancelled: Callable[[], bool]) -> Station:
    ready = workspaces.prepare(board, card, run, cancelled)
    trouble = []
    if ready.conflicts:
        files = clip(", ".join(ready.conflicts), 2 * KIB)
        trouble.append(f"The base has been merged in. Resolve the conflicts in: {files}")
    if ready.setup_failure:
        trouble.append(ready.setup_failure)
    prompt = briefing.brief(board, card)
    if trouble:
        prompt += "\n## State of the workspace\n\n" + "\n\n".join(trouble) + "\n"
    return Station(ready.path, prompt)


def _for_review(board: Board, card: Card, run: Run) -> Station:
    """A reviewer gets a copy of the very hand-in, or else a look at the workspace."""
    from kanproof.board.changes import latest_hand_in
    from kanproof.repo import hand_ins
    from kanproof.repo.workspaces import check_out

    hand_in = latest_hand_in(board, card)
    prompt = briefing.brief_for_review(board, card)
    folder = Path(str(run.directory), "review")
    if hand_in and hand_in.commit and hand_in.base_commit:
        repo = Path(str(card.repo))
        check_out(repo, hand_in.commit, folder)
        diff = hand_ins.diff(repo, hand_in.base_commit, hand_in.commit, limit=_DIFF_BYTES)
        return Station(folder, f"{prompt}\n## The diff (`kanproof diff` has it whole)\n\n{diff}\n")
    if card.workspace_path and Path(card.workspace_path).is_dir():
        return Station(Path(card.workspace_path), prompt, writable=False)
    folder.mkdir()
    return Station(folder, prompt)
