"""The gates on a hand-in's proof: asking once for tests, and holding what is not proven.

Asking must never cost a card its work. So until it lands, the card keeps `first_hand_in_id`, and
whatever would stop it calls `fall_back` first. Write inside `board.write()`.
"""

from msgspec.structs import replace

from kanproof.board import transitions
from kanproof.board.context import Board
from kanproof.model.cards import Card
from kanproof.model.evidence import (
    Approval,
    CheckResult,
    Cleared,
    Evidence,
    HandIn,
    Held,
    Landed,
    Review,
    SentBack,
)
from kanproof.model.proof import Proof, describe, in_brief, is_proven
from kanproof.model.text import one_line
from kanproof.store import evidence, runs

_PARTS_NAMED = 30
_REQUEST = (
    "Its checks pass, but no test fails without its change. Add a test that does, and complete "
    "the card. If none should, as for a refactor or a speed-up, change nothing, and complete it "
    "with the reason as your summary."
)


def refusal(board: Board, card: Card, proof: Proof) -> SentBack | Held | None:
    """Say why a hand-in that has passed its checks is not to land yet, if its proof is why."""
    if is_proven(proof) or card.undoes:  # a person asked for an undo, which has no worker
        return None
    if proof.grade == "no-code" and card.first_hand_in_id:
        return SentBack(reason="The second hand-in left out the change.", output="")
    facts = evidence.of_hand_in(board.db, card)
    if proof.grade == "untested" and _may_ask(board, card, facts):
        parts = "\n".join(describe(proof, _PARTS_NAMED))
        return SentBack(reason=_REQUEST, output=parts, for_tests=True)
    landing = board.landing_for(card)
    # The config speaks for all cards, and some of those are meant to change only docs.
    by_config = landing and landing.require_proof and proof.grade != "no-code"
    if not (card.require_proof or by_config) or _is_waived(facts):
        return None
    why = f"it is not proven ({in_brief(proof)}). `kanproof approve {card.id}` lands it as it is."
    return Held(reason=why, for_proof=True)


def ask_for_tests(board: Board, card: Card, request: SentBack) -> None:
    """Return the card for one more run, which counts against none of its limits but money."""
    evidence.append(board.db, card.id, request, board.now())
    transitions.move(
        board,
        card,
        "send back",
        "ready",
        "tests_requested",
        first_hand_in_id=card.hand_in_id,
        runs_spent=max(card.runs_spent - 1, 0),
    )


def fall_back(
    board: Board, card: Card, why: str, ending: transitions.RunOutcome | None = None
) -> bool:
    """Queue the first hand-in again, with its reviews, if tests were asked for. Return whether.

    Whoever stops a card from outside means to stop all of its work, so they get no fall-back.
    """
    is_outsider = board.actor.role != "system" and board.actor.card_id != card.id
    if is_outsider or not (facts := first_hand_in(board, card)):
        return False
    reviews = [fact for fact in facts if isinstance(fact, Review)]
    ids = [evidence.append(board.db, card.id, fact, board.now()) for fact in (facts[0], *reviews)]
    payload = {"reason": one_line(why, 400)}
    transitions.move(
        board,
        card,
        "fall back",
        "landing",
        "fell_back",
        payload,
        ending=ending,
        hand_in_id=ids[0],
        first_hand_in_id=None,
    )
    return True


def first_hand_in(board: Board, card: Card) -> list[Evidence]:
    """Return the evidence of the hand-in that went back for tests, while it may still land."""
    if card.first_hand_in_id is None:
        return []
    first = replace(card, hand_in_id=card.first_hand_in_id)
    if not all(fact.key_id for fact in evidence.chain(board.db, first)):
        return []  # copying it would put a seal on an edit
    facts = evidence.of_hand_in(board.db, first)
    for index, fact in enumerate(facts):
        if isinstance(fact, HandIn) != (index == 0):
            break
        if _is_request(fact):
            return facts[:index]
    return []


def adds_nothing(board: Board, card: Card, second: HandIn) -> bool:
    """Whether the run for tests has handed in the same commit again."""
    return any(
        isinstance(first, HandIn) and second.commit == first.commit
        for first in first_hand_in(board, card)
    )


def report_notes(board: Board, card: Card) -> list[str]:
    """Say how the run for tests ended, in its worker's own words where it left any."""
    run = runs.last_work(board.db, card.id) if card.is_code and card.hand_in_id else None
    if not (run and run.for_tests and (hand_in := evidence.latest_hand_in(board.db, card.id))):
        return []
    said = f'said: "{one_line(run.summary, 400)}"' if run.summary else "gave no answer."
    kept = "" if hand_in.run_id == run.id else " The first hand-in was kept."
    return [f"Asked for tests, its worker {said}{kept}"]


def _may_ask(board: Board, card: Card, facts: list[Evidence]) -> bool:
    """Ask only where a new test would be seen, and no person would have to read it all again."""
    run_id = facts[0].run_id if isinstance(facts[0], HandIn) else None
    run = runs.get(board.db, run_id) if run_id else None
    lane = board.config.lanes.get(run.lane or "") if run and run.supervised else None
    return (
        bool(lane and lane.asks_for_tests)
        and any(isinstance(fact, CheckResult) and fact.tests for fact in facts)
        and not (card.require_qc and card.reviewer is None)
        and not any(isinstance(fact, Approval | Cleared) for fact in facts)
        and transitions.queue_status(board, card) == "ready"
        and not _was_asked(board, card)
    )


def _was_asked(board: Board, card: Card) -> bool:
    for fact in reversed(evidence.of_card(board.db, card.id)):
        if isinstance(fact, Landed) or _is_request(fact):
            return _is_request(fact)
    return False


def _is_request(fact: Evidence) -> bool:
    return isinstance(fact, SentBack) and fact.for_tests


def _is_waived(facts: list[Evidence]) -> bool:
    """Whether a person has approved the hand-in since being told that it is not proven."""
    was_told = False
    for fact in facts:
        was_told |= isinstance(fact, Held) and fact.for_proof
        if was_told and isinstance(fact, Approval):
            return True
    return False
