"""Judges a code card whose worker says that no change is needed: its checks run on the base."""

from collections.abc import Callable
from itertools import chain
from pathlib import Path

from kanproof.board.bases import check_parents
from kanproof.board.context import Board
from kanproof.board.evidence import carried_tests, flaky_tests, preflights
from kanproof.checks import execution
from kanproof.checks.execution import CheckContext, configured_checks
from kanproof.checks.flaky import FlakyTests
from kanproof.checks.results import describe_failure, last_output_line, result_of
from kanproof.git import bases
from kanproof.git.command import Git
from kanproof.landing import ticks
from kanproof.landing.attempts import Accept, Outcome, Wait
from kanproof.landing.candidates import own_checks
from kanproof.landing.evaluate import refusal_for
from kanproof.model.cards import Card
from kanproof.model.evidence import SentBack
from kanproof.model.settings import Landing
from kanproof.runners import junit


def job_for(board: Board, card: Card, landing: Landing) -> Callable[[CheckContext], Outcome]:
    """Read what is needed from the board, which the job's thread cannot use."""
    check_parents(board, card)
    if tests := carried_tests.must_pass(board, card):
        reason = (
            f"It cannot end with no change, as its examiner's tests failed on {card.base}: "
            f"{junit.some(tests)}. Make them pass, or block and say why they are wrong."
        )
        return lambda _: Outcome(SentBack(reason=reason, output=""))
    git = Git(Path(landing.repo))
    tip = bases.tip(git.folder, str(card.base), landing.remote)
    ticked = None if landing.remote else ticks.last_commit(board, card, git, tip)
    tip = ticked or tip
    preflight = preflights.last_preflight(board) if landing is board.config.landing else None
    known = preflight.known if preflight else {}
    known_flaky, own = flaky_tests.known(board, card), own_checks(card)
    checks = (*configured_checks(landing), *own)

    def judge(context: CheckContext) -> Outcome:
        flaky = FlakyTests(context.with_rules_of(tip), tip, known_flaky, chain(*known.values()))
        runs = execution.run_and_cache(flaky.settling_context(), tip, checks) if checks else {}
        results = tuple(result_of(run, run, known.get(c.name, ())) for c, run in runs.items())
        if not (red := [result for result in results if result.result != "pass"]):
            return Outcome(Accept(ticked), results)
        if any(result.check in own for result in red) or (preflight and preflight.red_allowed):
            when = f" on {card.base}, so the card cannot end with no change"
            return Outcome(
                refusal_for(sorted(red, key=lambda r: r.check not in own), when), results
            )
        why = f"{describe_failure(red[0])} on {card.base}{last_output_line(red[0])}."
        return Outcome(Wait(f"{why} Fix that, and the card is tried again."), results)

    return judge
