"""The kinds of artifact that can be checked. Other packages add kinds through an entry point."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from kanproof.board.context import Board
from kanproof.board.travel import homes
from kanproof.model.cards import Card
from kanproof.model.claims import Artifact, Claim
from kanproof.model.errors import KanproofError
from kanproof.model.text import one_line
from kanproof.store import cards, links
from kanproof.system import inside_files

ENTRY_POINT_GROUP = "kanproof.verifiers"
TIMEOUT_SECONDS = 15.0
_ANOTHERS = "it exists, but this card's work did not create it"

# True: it exists. A string: why not. False: nothing can check this kind.
Finding = bool | str


def verify(board: Board, card: Card, claimed: Sequence[Artifact]) -> list[Finding]:
    """Outside verifiers all run at once, against one deadline."""
    plugins = _plugins() if any(item.kind not in BUILT_IN for item in claimed) else {}
    outside = {
        index: _Question(plugin, Claim(item.kind, item.id, card.id, card.workspace_path))
        for index, item in enumerate(claimed)
        if item.kind not in BUILT_IN and (plugin := plugins.get(item.kind))
    }
    deadline = time.monotonic() + TIMEOUT_SECONDS
    return [
        outside[index].answer(deadline) if index in outside else _built_in(board, card, item)
        for index, item in enumerate(claimed)
    ]


def _built_in(board: Board, card: Card, item: Artifact) -> Finding:
    if item.kind not in BUILT_IN:
        return False
    try:
        return BUILT_IN[item.kind](board, card, item.id)
    except (KanproofError, OSError) as error:
        return f"could not check it: {one_line(str(error), 200)}"


def _card(board: Board, card: Card, claimed_id: str) -> Finding:
    claimed = cards.get(board.db, claimed_id)
    if claimed is None:
        return "there is no such card"
    if cards.maker_of(board.db, claimed.id) == card.id:
        return True
    # Work done by hand has no run to show for itself.
    by_hand = not board.actor.in_run and claimed.created_by_run is None and claimed.id != card.id
    if by_hand and (
        claimed.created_by in (card.id, card.assignee or card.id)
        or card.id in links.parent_ids(board.db, claimed.id)
    ):
        return True
    return _ANOTHERS


def _cron(board: Board, card: Card, job_id: str) -> Finding:
    from kanproof.store import jobs

    job = jobs.get(board.db, job_id)
    if job is None:
        return "there is no cron job with this id"
    by_hand = not board.actor.in_run and job.created_by_card is None
    if job.created_by_card == card.id or (by_hand and job.created_at >= card.created_at):
        return True
    return _ANOTHERS


def _file(board: Board, card: Card, path: str) -> Finding:
    if card.workspace_path is None:
        return "the card has no workspace yet"
    inside = inside_files.locate(Path(card.workspace_path), path)
    if inside is None:
        return "it is not inside the workspace"
    return (
        os.path.exists(Path(card.workspace_path, inside))
        or "there is no such file in the workspace"
    )


def _commit(board: Board, card: Card, commit: str) -> Finding:
    from kanproof.board.runs import workspaces

    return workspaces.holds_commit(board, card, commit) or "it is not a commit of this card's work"


def _pull_request(board: Board, card: Card, named: str) -> Finding:
    """It shows only that one exists. The queue never takes a card's pull request from a claim."""
    rules = board.config.landing
    if rules is None or rules.remote is None:
        return False
    if homes.elsewhere(board, rules.repo) and not (rules.forge_url and rules.forge_repo):
        return "this machine can check it only with `forge_url` and `forge_repo` under [landing]"
    from kanproof.board.proof import pulls
    from kanproof.forges import claims, connecting

    found = claims.find_pull(connecting.connect(rules), named)
    if isinstance(found, str):
        return found
    is_its_own = not card.is_code or found.branch == pulls.branch_of(card)
    return is_its_own or "it exists, but is not from this card's branch"


BUILT_IN: dict[str, Callable[[Board, Card, str], Finding]] = {
    "card": _card,
    "cron": _cron,
    "file": _file,
    "commit": _commit,
    "pr": _pull_request,
}


def _plugins() -> dict[str, EntryPoint]:
    return {entry.name.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


class _Question(threading.Thread):
    """Asks an outside verifier, in a thread that is abandoned if it hangs."""

    def __init__(self, plugin: EntryPoint, claim: Claim) -> None:
        super().__init__(daemon=True)
        self._plugin, self._claim = plugin, claim
        self._finding: Finding = f"could not check it: no answer in {TIMEOUT_SECONDS:g} seconds"
        self.start()

    def run(self) -> None:
        try:
            answer = self._plugin.load()(self._claim)
        except BaseException as error:  # another package's code: however it fails, we refuse
            self._finding = f"could not check it: {one_line(repr(error), 200)}"
            return
        if isinstance(answer, bool):
            self._finding = answer or "it does not exist"
        elif isinstance(answer, str) and answer.strip():
            self._finding = one_line(answer, 400)
        else:
            self._finding = f"could not check it: its verifier gave a {type(answer).__name__}"

    def answer(self, deadline: float) -> Finding:
        self.join(max(deadline - time.monotonic(), 0))
        return self._finding
