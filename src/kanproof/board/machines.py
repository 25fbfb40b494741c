"""The single-machine behaviour of `Board.repos` and `Board.sync`.

`cluster` has a subclass of each for a board that machines share. `Board` chooses between them.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from kanproof.git import locate
from kanproof.model.cards import Card
from kanproof.model.runs import Run
from kanproof.util.paths import BoardPaths

if TYPE_CHECKING:  # git is slow to import
    from kanproof.git.checkouts import Workspace
    from kanproof.git.hand_ins import Snapshot


def folder_path(paths: BoardPaths, card: Card) -> Path:
    """Where a card's workspace is on this machine. The card may name another machine or home."""
    if card.workspace_kind == "dir":
        return Path(str(card.workspace_path))
    return paths.workspaces / card.id


class Repos:
    """Knows which machine owns each repository. Only the owner lands work in it."""

    are_all_here = True

    def elsewhere(self, repo: str | None) -> str | None:
        """Return the owner's host name, if the owner is known to be another machine."""
        return None

    def claim(self, repo: str) -> None:
        """Make this machine the repository's owner, unless it has one."""

    def path(self, repo: str) -> Path:
        """Where this machine runs git for it."""
        return Path(repo)

    def base_for(self, repo: str, named: str | None) -> str:
        """The branch on which new work would land."""
        return locate.resolve_base(Path(repo), named)

    def awaited(self, repo: str | None) -> str | None:
        """Return the reason to show for a card that waits for another machine, if it does."""
        return None


class Sync:
    """Carries code, workspaces and logs between machines. With one, all is here already."""

    def __init__(self, paths: BoardPaths) -> None:
        self._places = paths

    def repo_for_run(self, repo: str, run: Run, cancelled: Callable[[], bool]) -> Path:
        """Return the repository, or a mirror whose base is no older than the run."""
        return Path(repo)

    def fetch_commit(self, card: Card, commit: str) -> Path:
        """A repository on this machine that has a commit which the card handed in or landed."""
        return Path(str(card.repo))

    def fetch_folder(self, card: Card) -> Path:
        """The folder of a card that lands no code, on this machine and up to date."""
        return folder_path(self._places, card)

    def catch_up(self, card: Card, workspace: "Workspace") -> None:
        """Bring into the workspace what has been done on the card elsewhere."""

    def newer_work(self, card: Card, workspace: "Workspace") -> "Snapshot | None":
        """The card's latest work, now in this machine's repository, if the workspace is behind."""
        return None

    def send_base(self) -> None:
        """Send the base of each repository here that another machine wants."""

    def send_work(self, card: Card, workspace: "Workspace") -> None:
        """Send the work that was last saved from the workspace."""

    def send_folder(self, card: Card) -> None:
        """Send a scratch workspace."""

    def send_log(self, card_id: str, path: Path, prefix: str = "") -> None:
        """Send the finished log of a check or a deploy. Call it inside a transaction."""

    def sending(self, run: Run, in_turn: Callable[..., None]) -> AbstractContextManager[object]:
        """Send a run's logs as they grow, and then its work. `in_turn` lends the run's board."""
        return nullcontext()

    def forget(self, card_id: str) -> None:
        """Drop what was sent for a card that has been deleted. Unlanded work is pinned first."""

    def collect_garbage(self, *, logs_before: float) -> int:
        """Delete what has been delivered. Return the number of logs that only the board had."""
        return 0
