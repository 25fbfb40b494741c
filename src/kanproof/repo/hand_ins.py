"""A hand-in: all the work in a workspace as one pinned commit, which later edits cannot change."""

import re
from collections.abc import Sequence

from msgspec import Struct

from kanproof.model.errors import BadHandIn, EmptyHandIn, GitError
from kanproof.repo import ledgers, pins, snapshots
from kanproof.repo.git import Git, readable
from kanproof.repo.histories import fetch_head, fetched_ref
from kanproof.repo.ledgers import Workspace


class Pinned(Struct, frozen=True):
    commit: str
    base_commit: str
    files: tuple[str, ...]


def pin(workspace: Workspace, *, copy: Sequence[str], message: str) -> Pinned:
    """Keep the worker's commits, and add one with `message` for whatever it left uncommitted."""
    ledger = ledgers.load(workspace)
    if ledger is None or not ledger.ready or not workspace.path.is_dir():
        raise BadHandIn(
            f"{workspace.card_id} has no workspace at {workspace.path}, so there is no work to "
            "hand in. One is made when the card is run or claimed."
        )
    try:
        snapshot = snapshots.take(workspace, ledger, message, copy)
    except GitError as error:
        raise BadHandIn(f"The workspace could not be read. {error}", **error.details) from None
    return pinned(workspace, snapshot)


def pinned(workspace: Workspace, snapshot: snapshots.Snapshot) -> Pinned:
    """The snapshot as a hand-in, if it is fit to be one."""
    if snapshot.problem:
        raise BadHandIn(snapshot.problem)
    if not snapshot.files:
        raise EmptyHandIn(
            f"There is nothing to hand in: the files in {workspace.path} are the same as on "
            f"{workspace.base}, ignored files aside. Make the change there, or block the card "
            "and say why none is needed."
        )
    saved = snapshot.saved
    return Pinned(saved.commit, saved.built_on, tuple(map(readable, snapshot.files)))


def holds_commit(workspace: Workspace, commit: str) -> bool:
    """Whether a commit, named in full or in short, is the worker's own and is on its HEAD."""
    ledger = ledgers.load(workspace)
    if not (ledger and ledger.ready and re.fullmatch("[0-9a-fA-F]{7,64}", commit)):
        return False
    if (fetched := fetch_head(workspace)) is None:
        return False
    git = Git(workspace.repo)
    own = git.text("rev-list", fetched[0], f"^{ledger.bases[-1]}").split()
    pins.keep(git, workspace.card_id, drop=[fetched_ref(workspace)])
    return any(name.startswith(commit.lower()) for name in own)
