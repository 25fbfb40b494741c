"""Trying checks on work that is not handed in yet. It informs an agent, and is never evidence.

This is slow, so call it outside a transaction. A hidden check is never run here.
"""

import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from kanproof.board.context import Board
from kanproof.board.proof.preflights import hidden_paths, last_preflight
from kanproof.checks.results import Collector
from kanproof.checks.setup import ProjectDir
from kanproof.cluster import repo_owner, work_sync
from kanproof.git import workspaces
from kanproof.git.checkouts import Checkout
from kanproof.git.command import Git
from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.trees import tree_of
from kanproof.model.cards import Card
from kanproof.model.limits import KIB
from kanproof.model.settings import Landing
from kanproof.model.text import clip, one_line
from kanproof.process.command import Finished
from kanproof.runners import junit
from kanproof.sandbox.environment import allowed_environment, granted_secrets
from kanproof.util.untrusted_folders import make_room, remove_path

_OUTPUT_BYTES = 6 * KIB

Known = Mapping[str, Collection[str]]  # tests that may fail, by the check's command


def known_failures(board: Board, card: Card) -> Known:
    """The tests that fail on the base too. The card's own check is excused none."""
    last = last_preflight(board)
    if last is None or last.landing.repo != card.repo:
        return {}
    known = {last.landing.checks[name]: tests for name, tests in last.known.items() if tests}
    return {command: tests for command, tests in known.items() if command != card.check_command}


def site_for(
    board: Board, card: Card, folder: Path, private: Path, cancelled: Callable[[], bool]
) -> ProjectDir:
    rules = board.landing_for(card) if card.is_code else board.config.landing
    return ProjectDir(
        folder=folder,
        private=private,
        repo=repo_owner.local_path(board, card.repo) if card.repo else None,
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
    known: Known | None = None,
) -> str | None:
    """Run them on a fresh checkout of `commit`, or with none in the card's own workspace."""
    if not commands:
        return None
    private = Path(
        tempfile.mkdtemp(prefix="checks-", dir=board.places.run(board.actor.run_id or 0))
    )
    try:
        if commit is None:
            site = site_for(board, card, work_sync.folder_path(board, card), private, cancelled)
            return next(filter(None, (_run(site, command) for command in commands)), None)
        repo = repo_owner.local_path(board, card.repo)
        checkout = Checkout(repo, private / "files" / repo.name, private / "index")
        site = site_for(board, card, checkout.folder, private, cancelled)
        workspaces.fill(checkout, commit, copy=site.landing.copy)
        if (set_up := site.set_up(None)) and not set_up.succeeded:
            return describe_failure(str(site.landing.setup), set_up)
        for number, command in enumerate(commands):
            checkout.write(commit)  # whatever ran before may have edited tracked files
            if excused := (known or {}).get(command):
                reach = CommandFiles(tree_of(Git(repo), commit), [command])
                failure = _run_on_red_base(site, command, reach, excused, f"tmp/report-{number}")
            else:
                failure = _run(site, command)
            if failure:
                return failure
        return None
    finally:
        remove_path(private)


def describe_failure(command: str, finished: Finished) -> str:
    """A sentence, and below it how the output ended."""
    how = "timed out" if finished.timed_out else "failed"
    output = clip(finished.tail.strip(), _OUTPUT_BYTES, keep_end=True)
    return f"`{one_line(command, 200)}` {how}.\n\n{output}".strip()


def _run(site: ProjectDir, command: str) -> str | None:
    finished = site.run(command, None, {"KANPROOF_JUNIT": str(site.private / "tmp/report.xml")})
    return None if finished.succeeded else describe_failure(command, finished)


def _run_on_red_base(
    site: ProjectDir, command: str, reach: CommandFiles, excused: Collection[str], folder: str
) -> str | None:
    """It may fail, if its report is whole and shows no failure but the base's."""
    granted = site.landing.env
    with Collector(make_room(site.private, folder)) as collector:
        asking = collector.variables(allowed_environment(granted), reach, lenient=False)
        finished = site.run(command, None, asking)
    if finished.succeeded:
        return None
    report = collector.report(site.folder, granted_secrets(granted))
    if finished.timed_out or not (report and report.having("failed")):
        return describe_failure(command, finished)
    fault = junit.fault(report, None, promised=True, known=excused)
    return fault and f"{describe_failure(command, finished)}\n\nBeyond the base's failures: {fault}"
