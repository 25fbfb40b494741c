"""Making a verified card's receipt. Nothing is signed that Kanproof did not record itself.

Keeping out of a receipt what its readers, workers among them, must not see.

It goes by the names of fields, so it serves any kind of fact. Equal texts get equal digests, so
the checker comes to the same verdict on the copy.
"""

import hashlib
import hmac
from collections.abc import Sequence
from typing import Any

import msgspec

from kanproof.board import verdicts
from kanproof.board.context import Board
from kanproof.guard.secrets import holds_secret
from kanproof.model.cards import Card
from kanproof.model.checker import last_trial
from kanproof.model.errors import Refused
from kanproof.model.evidence import WITHHELD, CheckResult, Evidence, HandIn
from kanproof.receipts import statements, trust
from kanproof.receipts.statements import CardName, Containment, Predicate
from kanproof.sandbox import backends
from kanproof.sandbox.environment import granted_secrets
from kanproof.store import evidence, receipts

# Free text, which may quote a check's output; and a command that often holds a secret address.
_PRIVATE_FIELDS = {"output", "fault", "detail", "feedback", "reason", "note", "deploy_command"}
# The format's own words, which must stay as they are whatever a secret happens to be.
_FIXED_FIELDS = {"kind", "result", "rule", "containment", "base"}


class Redactor:
    """`salt` stays on the board, so a short hidden check cannot be found by guessing."""

    def __init__(self, salt: str, secrets: Sequence[str]) -> None:
        self._salt = salt.encode()
        self._secrets = secrets

    def copy(self, value: Any, *, private: bool = False) -> Any:
        """`value` is plain JSON, and keeps its shape."""
        if isinstance(value, dict):
            return {
                name: inner
                if name in _FIXED_FIELDS and isinstance(inner, str)
                else self.copy(inner, private=private or name in _PRIVATE_FIELDS)
                for name, inner in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.copy(inner, private=private) for inner in value]
        if isinstance(value, str) and value and (private or self._gives_away(value)):
            return self.digest(value)
        return value

    def digest(self, text: str) -> str:
        return WITHHELD + hmac.digest(self._salt, text.encode(), "sha256").hex()

    def _gives_away(self, text: str) -> bool:
        if text.startswith(WITHHELD):  # a plain digest, against which guesses could be tried
            return True
        return holds_secret(text, self._secrets)


def receipt_of(board: Board, reference: str) -> str:
    """The card's envelope. In the moment before it is stored, this gives the same one."""
    with board.read():
        card = board.card(reference)
        stored = receipts.of_card(board.db, card)
        return stored.envelope if stored and card.verified else issue(board, card)


def issue(board: Board, card: Card) -> str:
    """Call it inside `board.read()`, so that what is signed is what was examined."""
    if what := verdicts.forgery(board, card):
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
    return statements.sign(_predicate(board, card))


def sealers(board: Board, card: Card) -> set[str]:
    """The ids of the keys that vouch for the card."""
    on_evidence = (link.key_id for link in evidence.chain(board.db, card))
    on_card = evidence.sealer_of_rules(card), evidence.sealer_of_done(board.db, card)
    return set(filter(None, (*on_evidence, *on_card)))


def seal_digest(link: evidence.SealedFact) -> str:
    return hashlib.sha256(str(link.seal).encode()).hexdigest()


def _predicate(board: Board, card: Card) -> Predicate:
    facts, chain = evidence.of_hand_in(board.db, card), evidence.chain(board.db, card)
    assert isinstance(facts[0], HandIn)
    assert card.completed_at is not None
    censor = Redactor(str(chain[0].seal), granted_secrets(board.config.granted))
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
    known, unconfined = backends.BACKENDS, backends.NoSandbox()
    return tuple(Containment(name, known.get(name, unconfined).limits) for name in names)
