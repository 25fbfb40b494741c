"""Codex's own checkout, cut from the worker's files. The host never trusts the `.git` in either."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kanproof.board.runs.rehearsal import describe_failure
from kanproof.model.errors import BadHandIn, KanproofError
from kanproof.repo import clones, ledgers, pins, snapshots
from kanproof.repo.commits import commit_tree
from kanproof.repo.git import Git
from kanproof.repo.ledgers import Ledger, Saved, Workspace
from kanproof.repo.setup import Site


class Change(Struct, frozen=True):
    """All that Codex did, as one commit on its starting point. Its own history is left behind."""

    start: str
    commit: str
    files: list[str]
    problem: str | None


def save_workers_files(workspace: Workspace, copy: tuple[str, ...]) -> Saved:
    if (ledger := ledgers.load(workspace)) is None:
        raise BadHandIn(f"The board has lost its notes on {workspace.path}. Block the card.")
    snapshot = snapshots.take(workspace, ledger, "Save unfinished work", copy)
    if snapshot.problem:
        raise BadHandIn(snapshot.problem)
    return snapshot.saved


class CodexCheckout:
    def __init__(self, workers: Workspace, folder: Path, branch: str, start: str) -> None:
        # Its commits are pinned apart from the card's, to be let go of whole.
        self._workspace = replace(
            workers, path=folder, branch=branch, card_id=f"{workers.card_id}/codex"
        )
        self._ledger = Ledger(ready=True, bases=[start], heads=(start,), tree=start)
        self._git = Git(self._workspace.repo)
        self._start = start

    def lay_out(self, site: Site) -> None:
        checkout, ledger = self._workspace.checkout, self._ledger
        self._workspace.host_folder.mkdir(parents=True)
        checkout.write(self._start)
        clones.attach(checkout, self._start, branch=self._workspace.branch)
        ledger.withheld = checkout.copy_originals(site.landing.copy)
        if set_up := site.set_up(None):
            if not set_up.succeeded:
                raise KanproofError(describe_failure(str(site.landing.setup), set_up))
            checkout.write(self._start)  # what set-up did is not Codex's work
            ledger.generated = checkout.strays(ledger.ignored, "--directory")
        clones.exclude(checkout, ledger.ignored)

    def change(self, message: str) -> Change:
        snapshot = snapshots.take(self._workspace, self._ledger, message)
        commit = commit_tree(self._git, snapshot.saved.tree, [self._start], message)
        pins.keep(self._git, self._workspace.card_id, commit)
        return Change(self._start, commit, snapshot.files, snapshot.problem)

    def unpin(self) -> None:
        """Also of what a run whose supervisor was killed has left."""
        name = self._workspace.card_id
        refs = self._git.text("for-each-ref", "--format=%(refname)", pins.ref(name, "")).split()
        pins.keep(self._git, name, drop=refs)
