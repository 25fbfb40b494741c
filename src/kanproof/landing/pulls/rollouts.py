"""Waiting for the forge to show a deploy of a merged card. The deploy is CI's own to start."""

from kanproof.board.cards import basing
from kanproof.board.context import Board
from kanproof.board.proof import pulls
from kanproof.forges.errors import Outage
from kanproof.landing.decisions import Wait
from kanproof.landing.pulls import steps
from kanproof.landing.pulls.shepherd import Connection
from kanproof.landing.pulls.steps import Expect, Watch
from kanproof.landing.pulls.visits import Round
from kanproof.model import checker
from kanproof.model.cards import Card
from kanproof.model.ci import Requirement
from kanproof.model.evidence import ForgeDeployed
from kanproof.model.pull_rules import AWAITS_DEPLOY
from kanproof.model.settings import Landing
from kanproof.model.text import one_line
from kanproof.repo import versions
from kanproof.store import evidence, receipts


class Rollouts:
    def __init__(self, board: Board, rules: Landing) -> None:
        self._board, self._rules = board, rules
        self._connection = Connection(rules, board.clock)
        self._watches: dict[int | None, Watch | None] = {}  # by hand-in; None: no deploy can help

    def tick(self) -> None:
        board, rounds, shared = self._board, dict[str, Round](), None
        landed = [c for c in receipts.landed_unverified(board.db, self._rules.repo) if _is_done(c)]
        self._watches = {card.hand_in_id: self._watch_of(card) for card in landed}
        for card in landed:
            watch, base = self._watches[card.hand_in_id], basing.deployed_from(self._board, card)
            if not (watch and watch.is_due and (wanted := self._awaited(card))):
                continue
            try:
                if shared is None and base not in rounds:
                    rounds[base] = self._connection.begin_round(base)
                found = shared or _look(rounds[base], str(card.landed_commit), wanted)
            except Exception as trouble:  # whatever goes wrong with one card, the others go on
                found = steps.after(trouble)
                shared = found if base not in rounds or isinstance(trouble, Outage) else None
            step = found if isinstance(found, ForgeDeployed) else watch.note(found, len(landed))
            self._record(card, step)

    def _watch_of(self, card: Card) -> Watch | None:
        if card.hand_in_id in self._watches:
            return self._watches[card.hand_in_id]
        return Watch(self._board.clock, self._rules.forge_timeout) if self._awaited(card) else None

    def _awaited(self, card: Card) -> Requirement | None:
        facts = evidence.of_hand_in(self._board.db, card)
        candidate, _ = checker.last_trial(facts)
        is_all_that_lacks = checker.verdict(facts).reason == AWAITS_DEPLOY
        return candidate.environment if candidate and is_all_that_lacks else None

    def _record(self, seen: Card, step: object) -> None:
        board = self._board
        with board.write():
            card = board.card(seen.id)
            if card.hand_in_id != seen.hand_in_id or card.verified or not _is_done(card):
                return
            match step:
                case ForgeDeployed():
                    pulls.see_deploy(board, card, step)
                case Expect():
                    pulls.expect(board, card, step.reason)
                case Wait(reason):
                    pulls.miss_deploy(board, card, reason)


def _look(on: Round, landed: str, wanted: Requirement) -> ForgeDeployed | Expect | Wait:
    if not (versions.exists(on.git, landed) and on.git.contains(on.tip, landed)):
        return Wait(f"Its commit is no longer on {on.base}, so no deploy can contain it.")
    later = on.git.text("rev-list", "--ancestry-path", f"{landed}..{on.tip}").split()
    told = [e for e in on.forge.deploys(wanted.name, [*later, landed]) if e[1].answers(wanted)]
    for commit, report in told:
        if report.colour == "green":
            return ForgeDeployed(landed=landed, commit=commit, report=report)
    if not told or any(report.colour == "pending" for _, report in told):
        return Expect("deploy", f"It has merged, and waits for a deploy to {wanted.name}.")
    commit, report = told[0]
    outcome = one_line(f"{report.state} {report.url}", 200)
    return Wait(f"The deploy of {commit[:12]} to {wanted.name} ended in {outcome}. Deploy again.")


def _is_done(card: Card) -> bool:
    return card.status == "done"
