"""Trying checks on work that is not handed in yet. It informs an agent, and is never evidence.

This is slow, so call it outside a transaction. A hidden check is never run here.
"""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from kanproof.board.briefing import open_checks
from kanproof.board.context import Board
from kanproof.board.landing import hidden_paths, last_preflight
from kanproof.model.cards import Card
from kanproof.model.limits import KIB
from kanproof.model.settings import Landing
from kanproof.model.text import clip, one_line
from kanproof.repo import clones
from kanproof.repo.checkouts import Checkout
from kanproof.repo.files import remove_path
from kanproof.repo.setup import Site
from kanproof.system.commands import Finished

_OUTPUT_BYTES = 6 * KIB


def binding_checks(board: Board, card: Card) -> list[str]:
    """Less those with tests that fail on the base too: only landing can tell what is new there."""
    last = last_preflight(board)
    lenient = (
        [last.landing.checks[name] for name, tests in last.known.items() if tests] if last else []
    )
    return [
        check
        for check in open_checks(board, card)
        if check not in lenient or check == card.check_command
    ]


def site_for(
    board: Board, card: Card, folder: Path, private: Path, cancelled: Callable[[], bool]
) -> Site:
    rules = board.landing_for(card) if card.is_code else board.config.landing
    return Site(
        folder=folder,
        private=private,
        repo=Path(card.repo) if card.repo else None,
        landing=rules or Landing(repo=""),
        config=board.config,
        places=board.places,
        cancelled=cancelled,
        hidden=tuple(hidden_paths(board)),
    )


def first_failure(
    board: Board,
    card: Card,
    commit: str | None,
    commands: Sequence[str],
    cancelled: Callable[[], bool],
) -> str | None:
    """Run them on a fresh checkout of `commit`, or with none in the card's own workspace."""
    if not commands:
        return None
    private = Path(
        tempfile.mkdtemp(prefix="checks-", dir=board.places.run(board.actor.run_id or 0))
    )
    try:
        if commit is None:
            site = site_for(board, card, Path(str(card.workspace_path)), private, cancelled)
            return _run_all(site, commands, lambda: None)
        repo = Path(str(card.repo))
        checkout = Checkout(repo, private / "files" / repo.name, private / "index")
        site = site_for(board, card, checkout.folder, private, cancelled)
        clones.fill(checkout, commit, copy=site.landing.copy)
        if (set_up := site.set_up(None)) and not set_up.succeeded:
            return describe_failure(str(site.landing.setup), set_up)
        return _run_all(site, commands, lambda: checkout.write(commit))
    finally:
        remove_path(private)


def describe_failure(command: str, finished: Finished) -> str:
    """A sentence, and below it how the output ended."""
    how = "timed out" if finished.timed_out else "failed"
    output = clip(finished.tail.strip(), _OUTPUT_BYTES, keep_end=True)
    return f"`{one_line(command, 200)}` {how}.\n\n{output}".strip()


def _run_all(site: Site, commands: Sequence[str], restore: Callable[[], None]) -> str | None:
    for command in commands:
        restore()  # whatever ran before may have edited tracked files
        finished = site.run(command, None, {"KANPROOF_JUNIT": str(site.private / "tmp/report.xml")})
        if not finished.succeeded:
            return describe_failure(command, finished)
    return None
