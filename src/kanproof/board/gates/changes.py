"""What a hand-in changes, for whoever must judge it."""

from pathlib import Path

from kanproof.board.context import Board
from kanproof.board.operations import CardRequest, Reply, operation
from kanproof.board.travel import mirroring, work
from kanproof.model.actors import ANYONE
from kanproof.model.cards import Card
from kanproof.model.errors import NotFound
from kanproof.model.evidence import HandIn
from kanproof.model.limits import MIB
from kanproof.repo import diffs, versions
from kanproof.repo.git import Git
from kanproof.store import evidence


class DiffRequest(CardRequest, kw_only=True):
    patch: bool = False  # give `patch_base64`, for `git apply`, in place of the text


class Diff(Reply, kw_only=True):
    task_id: str
    commit: str
    base_commit: str
    diff: str = ""
    patch_base64: bytes | None = None


@operation("diff", ANYONE)
def diff(board: Board, request: DiffRequest) -> Diff:
    """The changes in a card's latest hand-in."""
    card = board.own_card(request.task_id, "see the diff of")
    hand_in = latest_hand_in(board, card)
    if not (hand_in and hand_in.commit and hand_in.base_commit):
        raise NotFound(f"{card.id} has handed in no code.")
    if card.repo and (landed := card.landed_commit):
        git = Git(mirroring.with_commit(board, card.repo, landed))
        if not versions.exists(git, hand_in.commit):  # it landed squashed, and has been pruned
            parent = git.text("rev-parse", "--verify", f"{landed}^")
            return between(git.folder, parent, landed, card, patch=request.patch)
    repo = work.fetch(board, card, hand_in)
    return between(repo, hand_in.base_commit, hand_in.commit, card, patch=request.patch)


def between(repo: Path, base_commit: str, commit: str, card: Card, *, patch: bool) -> Diff:
    reply = Diff(task_id=card.id, commit=commit, base_commit=base_commit)
    if patch:
        reply.patch_base64 = diffs.as_patch(repo, base_commit, commit)
    else:
        reply.diff = diffs.as_text(repo, base_commit, commit, limit=16 * MIB)
    return reply


def latest_hand_in(board: Board, card: Card) -> HandIn | None:
    facts = evidence.of_latest_hand_in(board.db, card.id)
    return next((fact for fact in facts if isinstance(fact, HandIn)), None)
