"""Setting up the context in which checks run, and running them before a hand-in."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.board.evidence.preflights import hidden_paths, last_preflight
from kanproof.board.machines import folder_path
from kanproof.checks.execution import (
    CheckContext,
    Interrupted,
    fresh_checkout,
    run_each,
    run_in_folder,
)
from kanproof.checks.results import CheckRun, how_it_ended, result_of
from kanproof.model.cards import Card
from kanproof.model.evidence import OWN_CHECK, Check
from kanproof.model.limits import KIB
from kanproof.model.settings import Landing
from kanproof.model.text import clip, one_line

_OUTPUT_BYTES = 6 * KIB

Known = Mapping[str, Collection[str]]  # tests that may fail, by the check's command


def known_failures(board: Board, card: Card) -> Known:
    """List the tests that fail on the base too. None is excused in the card's own check."""
    last = last_preflight(board)
    if last is None or last.landing.repo != card.repo:
        return {}
    known = {last.landing.checks[name]: tests for name, tests in last.known.items() if tests}
    return {command: tests for command, tests in known.items() if command != card.check_command}


def context_for(
    board: Board, landing: Landing | None, cancelled: Callable[[], bool], **fields: Any
) -> CheckContext:
    """Build the context for running checks. Work that is not code may have no [landing]."""
    return CheckContext(
        landing=landing or Landing(repo=""),
        config=board.config,
        paths=board.paths,
        cancelled=cancelled,
        hidden=tuple(hidden_paths(board)),
        **fields,
    )


def context_for_run(board: Board, card: Card, cancelled: Callable[[], bool]) -> CheckContext:
    """Build the context for a card whose worker runs here, perhaps on a mirror."""
    landing = board.config.landing
    if card.is_code:
        repo = str(board.repos.path(str(card.repo)))
        landing = replace(board.landing_for(card) or Landing(repo=repo), repo=repo)
    scratch = board.paths.run(board.actor.run_id or 0)
    return context_for(board, landing, cancelled, scratch=scratch, persons_check=card.persons_check)


def first_failure(
    board: Board,
    card: Card,
    commit: str | None,
    commands: Sequence[str],
    cancelled: Callable[[], bool],
    known: Known | None = None,
) -> str | None:
    """Run `commands` on a checkout of `commit`, or with none in the card's own workspace.

    This informs an agent, and is never evidence. It is slow, so call it outside a transaction.
    """
    if not commands:
        return None
    context = context_for_run(board, card, cancelled)
    checks = [Check(OWN_CHECK, command) for command in commands]
    try:
        if commit is None:
            folder = folder_path(board.paths, card)
            return _first_failure((run_in_folder(context, folder, check) for check in checks), {})
        with fresh_checkout(context.with_rules_of(commit), commit) as (checkout, runner):
            return _first_failure(run_each(checkout, runner, checks), known or {})
    except Interrupted:
        return "was cancelled."


def _first_failure(runs: Iterable[CheckRun], known: Known) -> str | None:
    for run in runs:
        command = run.result.check.command
        result = result_of(run, run, known.get(command, ()))
        if result.result != "pass":
            output = clip(result.output.strip(), _OUTPUT_BYTES, keep_end=True)
            return f"`{one_line(command, 200)}` {how_it_ended(result)}.\n\n{output}".strip()
    return None
