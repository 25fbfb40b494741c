"""Which files the deploy command runs, and whether an agent has changed one unseen.

The command has the operator's rights, and its scripts come from the commit that it deploys.
"""

import posixpath
from pathlib import Path

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.board.proof import deploys, tampering
from kanproof.judge.globs import Globs
from kanproof.judge.reach import Reach
from kanproof.judge.trees import tree_of
from kanproof.model.cards import TRAILER
from kanproof.model.checker import approved_findings
from kanproof.model.errors import InvalidInput
from kanproof.repo import bases
from kanproof.repo.git import Git, readable
from kanproof.store import cards, evidence

_MERGES = ("--merges", "--topo-order", "--ignore-missing", "--no-commit-header")
_WITH_CARD = f"--format=%H %(trailers:key={TRAILER},valueonly,separator=%x20)"


class Edit(Struct, frozen=True):
    card_id: str
    commit: str
    files: list[str]


def scripts_of(repo: Path, commit: str, command: str) -> set[str]:
    """Paths in the repository that the command would run at this commit, there or not."""
    tree = tree_of(Git(repo), commit)
    reach = Reach(tree, [command])
    named = {*reach.started, *reach.named, *reach.scripts, *reach.goals}
    if reach.package_scripts:
        named |= {path for path in tree if posixpath.basename(path) == "package.json"}
    named |= set(map(tree.follow, named))
    return {path for path in named if path and not path.startswith(("/", ".."))}


def unseen_edits(
    board: Board, repo: Path, commit: str, command: str, accepted: str | None
) -> list[Edit]:
    """Git says which merges are cards', so those of any board count, reopened or not."""
    git, now = Git(repo), scripts_of(repo, commit, command)
    since = [f"^{accepted}"] if accepted else []
    edits = []
    for line in git.text("rev-list", *_MERGES, _WITH_CARD, commit, *since).splitlines():
        merge, _, card_id = line.strip().partition(" ")
        if not card_id:
            continue
        scripts = {path.lower() for path in now | scripts_of(repo, f"{merge}^", command)}
        changed = git.fields("diff-tree", "-r", "-z", "--name-only", f"{merge}^", merge)
        touched = [path for path in changed if path.lower() in scripts]
        if files := [path for path in touched if not _is_allowed(board, card_id, merge, path)]:
            edits.append(Edit(card_id, merge, files))
    return edits


def accept_edits(board: Board, named: str) -> None:
    """A person has read the edits up to this commit. Later ones still need them."""
    assert board.config.landing is not None
    repo = Path(board.config.landing.repo)
    finding = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{named}^{{commit}}")
    commit = Git(repo).text(*finding, accept=(0, 1))
    held = [base for base in deploys.awaiting(board) if commit and bases.holds(repo, base, commit)]
    if not held:
        raise InvalidInput(
            f"'{named}' is not a commit on a base that waits for a deploy. "
            "`kanproof report` gives the one to accept."
        )
    for base in held:
        deploys.accept(board, base, commit)


def _is_allowed(board: Board, card_id: str, merge: str, path: str) -> bool:
    """By the card's author up front, or by a person who was told of this very file."""
    card = cards.get(board.db, card_id)
    if card is None or card.landed_commit != merge or tampering.forgery(board, card):
        return False
    approved = approved_findings(evidence.of_hand_in(board.db, card))
    return path in Globs(card.may_edit) or any(each.subject == readable(path) for each in approved)
