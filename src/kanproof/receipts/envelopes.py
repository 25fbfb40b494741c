"""Signing a statement into a DSSE envelope, and opening one."""

from typing import Any

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from msgspec import Struct
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import Error as SigningError
from securesystemslib.signer import CryptoSigner, SSlibKey  # type: ignore[attr-defined]

from kanproof.receipts import statements
from kanproof.receipts.statements import BadReceipt, Predicate, Statement
from kanproof.store import keys

PAYLOAD_TYPE = "application/vnd.in-toto+json"


class Opened(Struct, frozen=True):
    """`key_id` did sign the statement. Whether that key is trusted is another question."""

    statement: Statement
    key_id: str


class _Signature(Struct):
    keyid: str
    sig: str


class _Shape(Struct, rename="camel"):
    payload: str
    payload_type: str
    signatures: tuple[_Signature]


def sign(predicate: Predicate) -> str:
    """One line of JSON. The same predicate and key always give the same line."""
    private = keys.private_key()
    envelope = Envelope(statements.encode(predicate), PAYLOAD_TYPE, {})
    envelope.sign(CryptoSigner(private, _public(keys.id_of(private))))
    return msgspec.json.encode(envelope.to_dict()).decode()


def open_envelope(text: str | bytes) -> Opened:
    try:
        shape = msgspec.json.decode(text, type=_Shape)
        plain: dict[str, Any] = msgspec.to_builtins(shape)
        envelope, key = Envelope.from_dict(plain), _public(shape.signatures[0].keyid)
    except (msgspec.DecodeError, ValueError, SigningError):
        raise BadReceipt("is not a DSSE envelope with one ed25519 signature") from None
    try:
        envelope.verify([key], threshold=1)
    except SigningError:
        raise BadReceipt("has a signature that does not match what it says") from None
    if envelope.payload_type != PAYLOAD_TYPE:
        raise BadReceipt("does not hold an in-toto statement")
    return Opened(statements.decode(envelope.payload), key.keyid)


def _public(key_id: str) -> SSlibKey:
    return SSlibKey.from_crypto(Ed25519PublicKey.from_public_bytes(bytes.fromhex(key_id)), key_id)
