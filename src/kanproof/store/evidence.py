"""Append-only evidence, and the seals on it, on each card's rules and on its being done.

A row that was written or edited by hand has no seal that fits. A seal is `KEY_ID:SIGNATURE`.
One made on a node is followed by `/` and its warrant, and counts as made by the warrant's signer.
"""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kanproof.model.cards import Card
from kanproof.model.errors import Refused
from kanproof.model.evidence import Evidence, HandIn, Judged, Located, Reverted, Review
from kanproof.model.proof import UNGRADED, Proof
from kanproof.store import keys
from kanproof.store.database import HIGHEST, Database, as_json

# The fields that decide how a card is judged. Reviewers judge by its text.
RULES = (
    "title",
    "body",
    "workspace_kind",
    "base",
    "base_source",
    "goal_mode",
    "check_command",
    "hidden_check",
    "may_edit",
    "require_approval",
    "require_proof",
    "require_qc",
    "qc_threshold",
    "reviewer",
    "examiner",
    "examines",
    "undoes",
)
RULES_EDITED = "Its text, base, checks, `may_edit` or gates were edited in the board's file."


class RulesEdited(Refused):
    def __init__(self, card: Card) -> None:
        message = f"{card.id} cannot go on until a person has looked at it. {RULES_EDITED}"
        super().__init__(message, task_id=card.id)


class SealedFact(Struct, frozen=True):
    """One piece of a card's evidence. Its seal covers the one before, so none can be taken out."""

    id: int
    kind: str
    seal: str | None
    key_id: str | None  # None where the seal does not fit


def seal_for_rules(card: Card) -> str:
    """A delegated key also seals the cards that its run makes, so the seal names the run's card."""
    warranted = keys.delegated_card() or card.id
    key, warrant = keys.key_for(warranted)
    seal = keys.signed(key, _rules(card))
    return f"{seal}/{warrant}/{warranted}" if warrant else seal


def sealer_of_rules(card: Card) -> str | None:
    own, _, vouching = str(card.rules_seal).partition("/")
    key_id = _signer(own, _rules(card))
    if not (key_id and vouching):
        return key_id
    warrant, _, warranted = vouching.partition("/")
    return _signer(warrant, keys.delegation_text(warranted, key_id))


def check_rules(card: Card) -> None:
    if not sealer_of_rules(card):
        raise RulesEdited(card)


def with_seal(card: Card, changes: dict[str, Any]) -> dict[str, Any]:
    """The changes, and a new seal if they touch a rule. A broken seal stays broken."""
    if changes.keys().isdisjoint((*RULES, "config_path")) or not sealer_of_rules(card):
        return changes
    changed = replace(card, **changes)
    if _rules(changed) == _rules(card):
        return changes
    return changes | {"rules_seal": seal_for_rules(changed)}


def chain(db: Database, card: Card) -> list[SealedFact]:
    """The evidence of the card's current hand-in, oldest first."""
    if card.hand_in_id is None:
        return []
    links, before = [], _seal_before(db, card.id, card.hand_in_id)
    sql = "SELECT id, kind, seal, fact FROM evidence WHERE card_id = ? AND id >= ? ORDER BY id"
    for row_id, kind, seal, fact in db.execute(sql, (card.id, card.hand_in_id)):
        links.append(
            SealedFact(row_id, kind, seal, _sealer(seal, "evidence", card.id, before, fact))
        )
        before = seal
    return links


def seal_done(db: Database, card: Card) -> None:
    db.execute("UPDATE cards SET done_seal = ? WHERE id = ?", (_seal(*_done(card)), card.id))


def sealer_of_done(db: Database, card: Card) -> str | None:
    """The id of the key that vouches for the card's being done, if any does."""
    return _sealer(db.value("SELECT done_seal FROM cards WHERE id = ?", (card.id,)), *_done(card))


def done_unsealed(db: Database) -> list[str]:
    """Cards that claim to be done, with no seal at all. An index holds just these."""
    return db.column(
        """SELECT id FROM cards WHERE done_seal IS NULL
           AND (status = 'done' OR completed_at IS NOT NULL OR verified = 1)"""
    )


def _rules(card: Card) -> bytes:
    """Rules that are not set are left out, so that adding to `RULES` breaks no older seal."""
    rules = {name: rule for name in RULES if (rule := getattr(card, name))}
    rules["has_config"] = card.config_path is not None  # its paths change when a folder is moved
    # True, 1 and 1.0 are one value to the database.
    rules |= {name: float(rule) for name, rule in rules.items() if isinstance(rule, int)}
    digest = keys.digest(msgspec.json.encode(rules, order="sorted"))
    return _message(("rules", card.id, digest))


def _done(card: Card) -> tuple[str, str, object, object, object]:
    return "done", card.id, card.completed_at, card.hand_in_id, card.landed_commit


def _seal_before(db: Database, card_id: str, row_id: int) -> object:
    sql = "SELECT seal FROM evidence WHERE card_id = ? AND id < ? ORDER BY id DESC LIMIT 1"
    return db.value(sql, (card_id, row_id))


def _seal(what: str, card_id: str, *facts: object) -> str:
    key, warrant = keys.key_for(card_id)
    seal = keys.signed(key, _message((what, card_id, *facts)))
    return f"{seal}/{warrant}" if warrant else seal


def _sealer(seal: object, what: str, card_id: str, *facts: object) -> str | None:
    own, has_warrant, warrant = str(seal).partition("/")
    key_id = _signer(own, _message((what, card_id, *facts)))
    if not (key_id and has_warrant):
        return key_id
    voucher = _signer(warrant, keys.delegation_text(card_id, key_id))
    if voucher is None and _comes_of_review(what, facts[-1]):
        return _signer(warrant, keys.review_delegation_text(key_id))
    return voucher


def _comes_of_review(what: str, last_fact: object) -> bool:
    """A verdict, or the end of a card that landed no commit. Neither can make a card verified."""
    if what == "done":
        return last_fact is None
    try:
        return isinstance(msgspec.json.decode(str(last_fact), type=Evidence), Review)
    except msgspec.DecodeError:
        return False


def _signer(signed: str, message: bytes) -> str | None:
    key_id, _, signature = signed.partition(":")
    return key_id if keys.has_signed(key_id, signature, message) else None


def _message(parts: tuple[object, ...]) -> bytes:
    """The prefix keeps a seal from ever passing for a receipt's signature."""
    return "\0".join(map(str, ("kanproof seal 1", *parts))).encode()


_LAST_SEEN = """SELECT {column} FROM evidence WHERE card_id = {card} AND id > {since}
                AND kind IN ('reverted', 'located') ORDER BY id DESC LIMIT 1"""


def is_reverted(card: str) -> str:
    """An SQL condition on the row of `cards` that has this name."""
    kind = _LAST_SEEN.format(column="kind", card=f"{card}.id", since=f"{card}.hand_in_id")
    return f"({card}.verified = 0 AND coalesce(({kind}), '') = 'reverted')"


def latest_location(db: Database, card: Card) -> Reverted | Located | None:
    """As the checker's, without reading the rest of the evidence."""
    sql = _LAST_SEEN.format(column="fact", card="?", since="?")
    fact = card.landed_commit and db.value(sql, (card.id, card.hand_in_id))
    found: Reverted | Located | None = (
        msgspec.json.decode(fact, type=Reverted | Located) if fact else None
    )
    return found


def reverted(db: Database, card: Card) -> Reverted | None:
    latest = None if card.verified else latest_location(db, card)
    return latest if isinstance(latest, Reverted) else None


def judgement(db: Database, card: Card) -> Judged | None:
    """As the checker's `last_judgement`, without reading the rest of the evidence."""
    sql = """SELECT CASE kind WHEN 'judged' THEN fact END FROM evidence WHERE card_id = ? AND id > ?
             AND kind IN ('candidate', 'judged') ORDER BY id DESC LIMIT 1"""
    fact = card.hand_in_id and db.text(sql, (card.id, card.hand_in_id))
    return msgspec.json.decode(fact, type=Judged) if fact else None


def proof_of(db: Database, card: Card) -> Proof | None:
    judged = judgement(db, card)
    return (judged.proof or UNGRADED) if judged else None


def commit_now(db: Database, card: Card) -> str | None:
    """The commit that has the card's work on the base: the landed one, unless it was rewritten."""
    latest = latest_location(db, card)
    if isinstance(latest, Reverted):
        return None
    return latest.commit if latest else card.landed_commit


def append(db: Database, card_id: str, fact: Evidence, now: int) -> int:
    kind, text = fact.__struct_config__.tag, as_json(fact)
    sql = """INSERT INTO evidence (card_id, kind, created_at, fact, seal) VALUES (?, ?, ?, ?, ?)
             RETURNING id"""
    seal = _seal("evidence", card_id, _seal_before(db, card_id, HIGHEST), text)
    return db.number(sql, (card_id, kind, now, text, seal))


def of_card(db: Database, card_id: str, since: int = 0) -> list[Evidence]:
    """Oldest first."""
    sql = "SELECT fact FROM evidence WHERE card_id = ? AND id >= ? ORDER BY id"
    return [msgspec.json.decode(fact, type=Evidence) for fact in db.column(sql, (card_id, since))]


def given_up_with_a_pull(db: Database, repo: str) -> list[str]:
    """The cancelled and archived cards whose pull request we have not closed."""
    sql = """SELECT id FROM cards
              WHERE status IN ('cancelled', 'archived') AND completed_at IS NULL AND repo = ?
                AND (SELECT kind FROM evidence
                      WHERE card_id = cards.id AND kind IN ('proposed', 'unbound', 'merged')
                      ORDER BY evidence.id DESC LIMIT 1) = 'proposed'"""
    return db.column(sql, (repo,))


def of_latest_hand_in(db: Database, card_id: str) -> list[Evidence]:
    """As `of_hand_in`, even where that hand-in has been sent back."""
    sql = "SELECT max(id) FROM evidence WHERE card_id = ? AND kind = 'hand_in'"
    return of_card(db, card_id, db.number(sql, (card_id,)))


def latest_hand_in(db: Database, card_id: str) -> HandIn | None:
    return next((fact for fact in of_latest_hand_in(db, card_id) if isinstance(fact, HandIn)), None)


def of_hand_in(db: Database, card: Card) -> list[Evidence]:
    """The card's current hand-in, and then all that has been recorded about it."""
    return [] if card.hand_in_id is None else of_card(db, card.id, card.hand_in_id)


def no_change(db: Database, card: Card) -> str | None:
    """The worker's reason, if the current hand-in says that no change is needed."""
    fact = card.hand_in_id and db.text("SELECT fact FROM evidence WHERE id = ?", (card.hand_in_id,))
    hand_in = msgspec.json.decode(fact, type=Evidence) if fact else None
    return hand_in.no_change if isinstance(hand_in, HandIn) else None
