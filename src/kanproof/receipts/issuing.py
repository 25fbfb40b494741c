"""Making a verified card's receipt. Nothing is signed that Kanproof did not record itself."""

import hashlib

import msgspec

from kanproof.board.context import Board
from kanproof.board.proof import tampering
from kanproof.model.cards import Card
from kanproof.model.checker import last_trial
from kanproof.model.errors import Refused
from kanproof.model.evidence import CheckResult, Evidence, HandIn
from kanproof.receipts import envelopes, trust
from kanproof.receipts.statements import CardName, Containment, Predicate
from kanproof.receipts.withholding import Censor
from kanproof.store import evidence, receipts, seals
from kanproof.system import bubblewrap, landlock, sandbox
from kanproof.system.environment import granted_secrets

_LIMITS = {"bubblewrap": bubblewrap.limits, "landlock": landlock.limits}


def receipt_of(board: Board, reference: str) -> str:
    """The card's envelope. In the moment before it is stored, this gives the same one."""
    with board.read():
        card = board.card(reference)
        stored = receipts.of_card(board.db, card)
        return stored.envelope if stored and card.verified else issue(board, card)


def issue(board: Board, card: Card) -> str:
    """Call it inside `board.read()`, so that what is signed is what was examined."""
    if what := tampering.forgery(board, card):
        raise Refused(f"{card.id} has no receipt. {what}")
    if not card.verified:
        why = card.reason or f"It is {card.status}."
        raise Refused(f"{card.id} is not verified, so it has no receipt. {why}")
    if strangers := sealers(board, card) - trust.trusted():
        stranger = min(strangers)
        raise Refused(
            f"{card.id} has no receipt yet, as its evidence was recorded with another key than "
            f"this machine's. {trust.how_to_trust(stranger)}"
        )
    return envelopes.sign(_predicate(board, card))


def sealers(board: Board, card: Card) -> set[str]:
    """The ids of the keys that vouch for the card."""
    on_evidence = (link.key_id for link in seals.chain(board.db, card))
    on_card = seals.sealer_of_rules(card), seals.sealer_of_done(board.db, card)
    return set(filter(None, (*on_evidence, *on_card)))


def seal_digest(link: seals.Link) -> str:
    return hashlib.sha256(str(link.seal).encode()).hexdigest()


def _predicate(board: Board, card: Card) -> Predicate:
    facts, chain = evidence.of_hand_in(board.db, card), seals.chain(board.db, card)
    assert isinstance(facts[0], HandIn)
    assert card.completed_at is not None
    censor = Censor(str(chain[0].seal), granted_secrets(board.config.granted))
    return Predicate(
        card=CardName(card.id, censor.copy(card.title)),
        base=str(card.base),
        hand_in=str(facts[0].commit),
        landed=str(card.landed_commit),
        landed_at=card.completed_at,
        containment=_containment(facts),
        evidence=tuple(censor.copy(msgspec.to_builtins(facts))),
        seal_digest=seal_digest(chain[-1]),
    )


def _containment(facts: list[Evidence]) -> tuple[Containment, ...]:
    _, since = last_trial(facts)
    names = sorted({fact.containment for fact in since if isinstance(fact, CheckResult)})
    unconfined = sandbox.containment("off").limits
    return tuple(Containment(n, _LIMITS[n]() if n in _LIMITS else unconfined) for n in names)
