"""Putting on the board what of the base it does not have yet."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from kanproof.board.context import Board
from kanproof.board.travel import freight, labels
from kanproof.board.travel.labels import History, Manifest
from kanproof.model.errors import InvalidInput, Refused
from kanproof.model.settings import Landing
from kanproof.repo import bases, mirrors, packs
from kanproof.repo.git import Git
from kanproof.repo.locate import HEADS
from kanproof.store import parcels

MOST_INCREMENTS = 32  # then they are folded into one, so that a new machine's start stays quick


def publish(board: Board, repo: str, branches: Sequence[str]) -> None:
    rules = board.config.landing
    rules = rules if rules and rules.repo == repo else Landing(repo=repo)
    refs = {}
    for branch in branches:
        with suppress(InvalidInput):  # one card's lost base must not stop the others
            refs[HEADS + branch] = _tip(rules, branch)
    if not refs:
        raise Refused(f"{repo} has none of the branches that its cards are to land on.")
    parts = list(mirrors.describe(Path(repo), refs))
    for part in parts:
        git = Git(Path(repo, part.path))
        footings = set() if part.path else packs.present(git, _footings(board, repo))
        _send(board, repo, part.path, git, {*part.refs.values(), *footings})
    manifest = Manifest(parts, [name for name in rules.copy if Path(repo, name).exists()])
    if manifest != labels.manifest_of(board, repo):
        with board.db.transaction():
            labels.put_manifest(board, repo, manifest)


def _tip(rules: Landing, branch: str) -> str:
    if rules.remote:
        from kanproof.forges.connecting import refresh_base  # HTTP is slow to import

        refresh_base(rules, branch)
    return bases.tip(Path(rules.repo), branch, rules.remote)


def _footings(board: Board, repo: str) -> set[str]:
    """The commits that cards' work is built on, which a rewritten base may no longer hold."""
    on_board = map(labels.work_in, parcels.of_kind(board.db, "work"))
    return {work.saved.built_on for work in on_board if work.repo == repo}


def _send(board: Board, repo: str, part: str, git: Git, tips: set[str]) -> None:
    sent = labels.histories(board, repo, part)
    if tips <= {tip for _, label in sent for tip in label.tips}:
        return
    kept = sent[:1] if len(sent) > MOST_INCREMENTS else sent
    known = {tip for _, label in kept for tip in label.tips}
    new = sorted(tips - known)
    fill = partial(packs.write, git, tips=new, known=known)
    freight.send(board, "base", repo, History(part, new), fill)
    freight.discard(board, (parcel for parcel, _ in sent[len(kept) :]))
