"""The receipt format: an in-toto Statement with our own predicate, signed in a DSSE envelope.

This is a stored format, which every later release must read. Add fields only with defaults.
"""

from contextlib import suppress
from typing import Annotated, Any, Literal

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from msgspec import Meta, Struct, field
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import Error as SigningError
from securesystemslib.signer import CryptoSigner, SSlibKey  # type: ignore[attr-defined]

from kanproof.model.evidence import Evidence
from kanproof.receipts import trust
from kanproof.store import keys

PREDICATE_TYPE = "urn:kanproof:receipt:v1"

PAYLOAD_TYPE = "application/vnd.in-toto+json"
_MOST_SIGNATURES = 32


class BadReceipt(Exception):
    """A receipt is invalid. The message completes the sentence "The receipt ..."."""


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


class SignedStatement(Struct, frozen=True):
    """A statement whose signature by `key_id` is valid. The key may still be untrusted."""

    statement: Statement
    key_id: str


class _Signature(Struct):
    sig: str
    keyid: str = ""


class _EnvelopeFields(Struct, rename="camel"):
    payload: str
    payload_type: str
    signatures: Annotated[list[_Signature], Meta(min_length=1, max_length=_MOST_SIGNATURES)]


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


def sign(predicate: Predicate) -> str:
    """Return the envelope as one line of JSON, always the same for one predicate and key."""
    private = keys.private_key()
    envelope = Envelope(encode(predicate), PAYLOAD_TYPE, {})
    envelope.sign(CryptoSigner(private, _public_key(keys.id_of(private))))
    return msgspec.json.encode(envelope.to_dict()).decode()


def open_envelope(text: str | bytes) -> SignedStatement:
    """In DSSE each signature stands alone. Of the valid ones, name the most trusted."""
    try:
        fields = msgspec.json.decode(text, type=_EnvelopeFields)
    except (msgspec.DecodeError, ValueError):
        raise BadReceipt(
            f"is not a DSSE envelope with 1 to {_MOST_SIGNATURES} signatures"
        ) from None
    signers = []
    for signature in fields.signatures:
        with suppress(ValueError, SigningError):  # another tool's, or a bad one
            alone = _EnvelopeFields(fields.payload, fields.payload_type, [signature])
            envelope = Envelope.from_dict(msgspec.to_builtins(alone))
            envelope.verify([_public_key(signature.keyid)], threshold=1)
            signers.append(signature.keyid)
    if not signers:
        raise BadReceipt("has a signature that does not match what it says")
    if fields.payload_type != PAYLOAD_TYPE:
        raise BadReceipt("does not hold an in-toto statement")
    if len(signers) > 1:
        own, trusted = trust.own(), trust.trusted()
        signers.sort(key=lambda key_id: (key_id not in own, key_id not in trusted))
    return SignedStatement(decode(envelope.payload), signers[0])


def _public_key(key_id: str) -> SSlibKey:
    return SSlibKey.from_crypto(Ed25519PublicKey.from_public_bytes(bytes.fromhex(key_id)), key_id)
