"""Keeps `verified` true to the evidence.

This is its one writer, and it writes only the checker's verdict. It also detects direct edits to
the database, and revokes what they would gain.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.model.cards import IMPORTED, Card
from kanproof.model.events import EventKind
from kanproof.model.proof import UNGRADED, in_brief, is_proven
from kanproof.store import cards, events, evidence, links

if TYPE_CHECKING:
    from kanproof.model.checker import Verdict

ALERT: EventKind = "tampering_detected"
# After one of these, nothing rests on how the card came by its earlier statuses.
_FRESH_STARTS = (ALERT, "reopened", "archived", IMPORTED)


def as_evidenced(board: Board, card: Card) -> Card:
    """Return the card for display, unverified if its evidence does not support its row."""
    if not card.verified or _verdict(board, card).verified:
        return card
    reason = "It is marked verified, but its evidence does not show that; run `kanproof audit`."
    return replace(card, verified=False, reason=reason)


def record_verdict(board: Board, card: Card) -> None:
    """Store the checker's verdict on a done card. Call it inside `board.write()`."""
    from kanproof.store import receipts

    verdict = _verdict(board, card)
    newly_verified = verdict.verified and not card.verified
    board.change(card, verified=verdict.verified, reason=verdict.reason)
    if newly_verified:
        receipts.remember(board.db, card)
        proof = evidence.proof_of(board.db, card) or UNGRADED
        board.emit(
            "verified",
            card,
            commit=card.landed_commit,
            proven=is_proven(proof),
            proof=in_brief(proof),
        )


def forgery(board: Board, card: Card) -> str | None:
    """Describe what about the card was not written by Kanproof, if anything."""
    return _forged_record(board, card) or _forged_verdict(board, card)


def forged_cards(board: Board, card: Card) -> list[Card]:
    """Return those of the card and its done parents that show a forgery."""
    family = (card, *links.done_parents(board.db, card.id))
    return [member for member in family if forgery(board, member)]


def check_for_forgeries(board: Board, others: Iterable[Card] = ()) -> None:
    """Revoke forgeries in `others`, and in cards about to land, deploy or count as done."""
    from kanproof.store import receipts

    landing = board.config.landing
    with board.read():
        in_flight = cards.search(board.db, status="landing")
        if landing and landing.deploy:
            in_flight += receipts.landed_unverified(board.db, landing.repo)
        suspect_ids = [card.id for card in in_flight if forgery(board, card)]
        suspect_ids += evidence.done_unsealed(board.db)
    for card_id in dict.fromkeys([*suspect_ids, *(card.id for card in others)]):
        revoke(board, card_id)


def revoke(board: Board, card_id: str) -> None:
    """Take back what a forgery claims, hold the card's children, and raise the alert."""
    with board.write():
        card = board.card(card_id)
        if what := _forged_record(board, card):
            _block(board, card, what)
        elif what := _forged_verdict(board, card):
            record_verdict(board, card)
            board.emit(ALERT, card, reason=f"{what} It has been put right.")


def open_alert(board: Board, card: Card) -> str | None:
    """Return the reason of the card's last alert, unless it has moved since."""
    for event in reversed(events.of_card(board.db, card.id)):
        payload = event.payload or {}
        if event.kind == ALERT:
            return str(payload.get("reason"))
        if "to_status" in payload:
            break
    return None


def _forged_record(board: Board, card: Card) -> str | None:
    claims_done = card.status == "done" or card.completed_at is not None or card.verified
    if claims_done and not evidence.sealer_of_done(board.db, card):
        return "It was marked done by an edit to the board's file, not by Kanproof."
    if kinds := [link.kind for link in evidence.chain(board.db, card) if link.key_id is None]:
        named = ", ".join(dict.fromkeys(map(str, kinds)))
        return f"Its evidence ({named}) was added to or edited in the board's file."
    if not evidence.sealer_of_rules(card):
        return evidence.RULES_EDITED
    return _forged_status(board, card)


def _forged_status(board: Board, card: Card) -> str | None:
    """Find a gap in the logged moves. Each logs its source, so later moves hide no edit."""
    logged, jump = None, None
    for event in events.of_card(board.db, card.id):
        payload = event.payload or {}
        if event.kind == "created":
            logged = payload.get("status")
        elif "to_status" in payload:
            if event.kind in _FRESH_STARTS:
                jump = None
            elif logged not in (None, payload.get("from_status")):
                jump = logged, payload.get("from_status")
            logged = payload["to_status"]
    if logged not in (None, card.status):
        jump = logged, card.status
    if jump is None:
        return None
    return f"Its status went from {jump[0]} to {jump[1]} by an edit to the board's file."


def _forged_verdict(board: Board, card: Card) -> str | None:
    if card.completed_at is None:
        return None
    verdict = _verdict(board, card)
    if verdict.verified == card.verified:
        return None
    if card.verified:
        return f"It was marked verified, but its evidence does not show that: {verdict.reason}"
    return "It was marked unverified, though its evidence verifies it."


def _block(board: Board, card: Card, what: str) -> None:
    from kanproof.board import transitions

    reason = f"{what} Find out who did that; `kanproof unblock {card.id}` then runs it again."
    if not evidence.sealer_of_rules(card):
        reason += f" That accepts it as `kanproof show {card.id}` now has it, so edit it first."
        cards.accept_rules(board.db, card)
    transitions.move(
        board,
        card,
        "impound",
        "blocked",
        ALERT,
        {"reason": reason, "landed_commit": card.landed_commit},
        reason=reason,
        needs_person=True,
        hand_in_id=None,
        completed_at=None,
        landed_commit=None,
        verified=False,
    )
    transitions.hold_children(board, card)


def _verdict(board: Board, card: Card) -> "Verdict":
    from kanproof.model import checker  # not at the top: short commands import us

    return checker.verdict(evidence.of_hand_in(board.db, card))
