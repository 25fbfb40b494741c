"""What a receipt says: an in-toto Statement with a predicate of our own.

This is a stored format, which every later release must read. Add fields only with defaults.
"""

from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from kanproof.model.evidence import Evidence

PREDICATE_TYPE = "urn:kanproof:receipt:v1"


class BadReceipt(Exception):
    """Its message completes "The receipt ..."."""


class Digest(Struct, frozen=True, rename="camel"):
    git_commit: str


class Subject(Struct, frozen=True):
    name: str  # the base
    digest: Digest  # the commit that landed


class CardName(Struct, frozen=True):
    id: str
    title: str


class Containment(Struct, frozen=True):
    name: str
    limits: str


class Predicate(Struct, frozen=True, kw_only=True):
    card: CardName
    base: str
    hand_in: str
    landed: str
    landed_at: int
    containment: tuple[Containment, ...]  # each that a check of the landed commit ran in
    evidence: tuple[dict[str, Any], ...]  # all that the checker read, less what is withheld
    seal_digest: str  # SHA-256 of the board's seal on the last of it

    def facts(self) -> list[Evidence]:
        try:
            return msgspec.convert(self.evidence, list[Evidence])
        except msgspec.ValidationError as error:
            raise BadReceipt(
                f"holds evidence that this Kanproof cannot read ({error}); try a newer one"
            ) from None


class Statement(Struct, frozen=True, kw_only=True, rename="camel"):
    type: Literal["https://in-toto.io/Statement/v1"] = field(
        name="_type", default="https://in-toto.io/Statement/v1"
    )
    subject: tuple[Subject]
    predicate_type: str
    predicate: Predicate


class _Header(Struct, rename="camel"):
    predicate_type: str


def encode(predicate: Predicate) -> bytes:
    subject = Subject(predicate.base, Digest(predicate.landed))
    statement = Statement(subject=(subject,), predicate_type=PREDICATE_TYPE, predicate=predicate)
    return msgspec.json.encode(statement)


def decode(payload: bytes) -> Statement:
    try:
        kind = msgspec.json.decode(payload, type=_Header).predicate_type
        if kind != PREDICATE_TYPE:
            raise BadReceipt(f"is a {kind:.80}, which this Kanproof cannot read; try a newer one")
        return msgspec.json.decode(payload, type=Statement)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadReceipt(f"is not a statement of Kanproof's ({error})") from None
