"""Makes a verified card's receipt. Nothing is signed that Kanproof did not record itself."""

import hashlib
import hmac
from collections.abc import Sequence
from typing import Any

import msgspec

from kanproof.board import verdicts
from kanproof.board.context import Board
from kanproof.guard.secrets import holds_secret
from kanproof.model.cards import Card
from kanproof.model.checker import latest_candidate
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
_FIXED_FIELDS = {"kind", "result", "rule", "containment", "base", "grade"}


class Redactor:
    """Replaces with digests what a receipt's readers, workers among them, must not see.

    It goes by field names, so it serves any kind of fact. Equal texts get equal digests, so the
    checker reaches the same verdict on the copy. `salt` stays on the board, so a short hidden check
    cannot be found by guessing.
    """

    def __init__(self, salt: str, secrets: Sequence[str]) -> None:
        self._salt = salt.encode()
        self._secrets = secrets

    def copy(self, value: Any, *, private: bool = False) -> Any:
        """Return a redacted copy of a JSON value, in the same shape."""
        if isinstance(value, dict):
            return {
                name: inner
                if name in _FIXED_FIELDS and isinstance(inner, str)
                else self.copy(inner, private=private or name in _PRIVATE_FIELDS)
                for name, inner in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.copy(inner, private=private) for inner in value]
        if isinstance(value, str) and value and (private or self._is_sensitive(value)):
            return self.digest(value)
        return value

    def digest(self, text: str) -> str:
        return WITHHELD + hmac.digest(self._salt, text.encode(), "sha256").hex()

    def _is_sensitive(self, text: str) -> bool:
        if text.startswith(WITHHELD):  # a plain digest, against which guesses could be tried
            return True
        return holds_secret(text, self._secrets)


def receipt_of(board: Board, reference: str) -> str:
    """Return the card's envelope. If none is stored yet, sign the same one that will be."""
    with board.read():
        card = board.card(reference)
        stored = receipts.of_card(board.db, card)
        return stored.envelope if stored and card.verified else issue(board, card)


def issue(board: Board, card: Card) -> str:
    """Sign the card's receipt. Call it inside `board.read()`, so the card cannot change."""
    if forgery := verdicts.forgery(board, card):
        raise Refused(f"{card.id} has no receipt. {forgery}")
    if not card.verified:
        why = card.reason or f"It is {card.status}."
        raise Refused(f"{card.id} is not verified, so it has no receipt. {why}")
    if untrusted := sealers(board, card) - trust.trusted():
        raise Refused(
            f"{card.id} has no receipt yet, as its evidence was recorded with another key than "
            f"this machine's. {trust.how_to_trust(min(untrusted))}"
        )
    return statements.sign(_predicate(board, card))


def sealers(board: Board, card: Card) -> set[str]:
    """Return the ids of the keys that sealed the card and its evidence."""
    on_evidence = (link.key_id for link in evidence.chain(board.db, card))
    on_card = evidence.sealer_of_rules(card), evidence.sealer_of_done(board.db, card)
    return set(filter(None, (*on_evidence, *on_card)))


def seal_digest(link: evidence.SealedFact) -> str:
    return hashlib.sha256(str(link.seal).encode()).hexdigest()


def _predicate(board: Board, card: Card) -> Predicate:
    facts, chain = evidence.of_hand_in(board.db, card), evidence.chain(board.db, card)
    assert isinstance(facts[0], HandIn)
    assert card.completed_at is not None
    redactor = Redactor(str(chain[0].seal), granted_secrets(board.config.granted))
    return Predicate(
        card=CardName(card.id, redactor.copy(card.title)),
        base=str(card.base),
        hand_in=str(facts[0].commit),
        landed=str(card.landed_commit),
        landed_at=card.completed_at,
        containment=_containment(facts),
        evidence=tuple(redactor.copy(msgspec.to_builtins(facts))),
        seal_digest=seal_digest(chain[-1]),
    )


def _containment(facts: list[Evidence]) -> tuple[Containment, ...]:
    _, since = latest_candidate(facts)
    names = sorted({fact.containment for fact in since if isinstance(fact, CheckResult)})
    known, unconfined = backends.BACKENDS, backends.NoSandbox()
    return tuple(Containment(name, known.get(name, unconfined).limits) for name in names)
