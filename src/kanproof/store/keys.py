"""This user's ed25519 signing key. A key goes by its id: its public half, in hexadecimal.

`cryptography` is imported only on use, since most commands sign nothing.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from kanproof.model.errors import StorageError
from kanproof.util.files import atomic_write
from kanproof.util.paths import kanproof_home, make_private

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

_KEY_BYTES = 32


class Delegation(Struct, frozen=True):
    """A dispatcher's word that a node's own key counts for one card. It holds no secret."""

    card_id: str
    key_id: str
    warrant: str  # `KEY_ID:SIGNATURE`, by the dispatcher's key
    review_warrant: str | None = None  # an orchestrator's, which may review any card as well


_delegated: Delegation | None = None


def delegate(card_id: str, key_id: str, *, may_review: bool = False) -> Delegation:
    own = private_key()
    review_warrant = signed(own, review_delegation_text(key_id)) if may_review else None
    warrant = signed(own, delegation_text(card_id, key_id))
    return Delegation(card_id, key_id, warrant, review_warrant)


def signed(key: "Ed25519PrivateKey", message: bytes) -> str:
    return f"{id_of(key)}:{key.sign(message).hex()}"


def digest(content: bytes) -> str:
    """SHA-256, by the library that signing loads anyway. `hashlib` would load a second OpenSSL."""
    from cryptography.hazmat.primitives import hashes

    hashed = hashes.Hash(hashes.SHA256())
    hashed.update(content)
    return hashed.finalize().hex()


def act_under(delegations: Iterable[Delegation]) -> None:
    """For the rest of this process, seal under the one that is for this machine's key."""
    global _delegated
    _delegated = next((each for each in delegations if each.key_id == id_of(private_key())), None)


def delegated_card() -> str | None:
    """The card for whose run this process seals, if it has a delegated key."""
    return _delegated.card_id if _delegated else None


def key_for(card_id: str) -> "tuple[Ed25519PrivateKey, str | None]":
    """The key with which to seal a card's records, and its warrant if it is a delegated one."""
    if _delegated and _delegated.card_id == card_id:
        return private_key(), _delegated.warrant
    return private_key(), _delegated.review_warrant if _delegated else None


def delegation_text(card_id: str, key_id: str) -> bytes:
    """The prefix keeps a warrant from ever passing for a seal or a receipt's signature."""
    return f"kanproof warrant 1\0{card_id}\0{key_id}".encode()


def review_delegation_text(key_id: str) -> bytes:
    return f"kanproof review warrant 1\0{key_id}".encode()


def folder() -> Path:
    return _key_file().parent


def private_key() -> "Ed25519PrivateKey":
    """Made on first use."""
    path = _key_file()
    if not os.path.exists(path):
        _create(path)
    try:
        with open(path, "rb", buffering=0) as file:
            return _from_secret(file.read().decode("utf-8-sig"))
    except ValueError:
        raise StorageError(
            f"The signing key {path} is damaged. Restore it from a backup, or delete it to have "
            "a new one made."
        ) from None


def exists() -> bool:
    return _key_file().exists()


def id_of(key: "Ed25519PrivateKey") -> str:
    return key.public_key().public_bytes_raw().hex()


@lru_cache(maxsize=4096)  # the dispatcher asks about the same parents on every pass
def has_signed(key_id: str, signature: str, message: bytes) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key_id))
        key.verify(bytes.fromhex(signature), message)
    except (InvalidSignature, ValueError):
        return False
    return True


@lru_cache(maxsize=4)  # working out the public half takes as long as signing
def _from_secret(secret: str) -> "Ed25519PrivateKey":
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(secret))


def _key_file() -> Path:
    return _key_file_in(kanproof_home())


@lru_cache(maxsize=1)  # each seal asks, and joining paths takes as long as signing
def _key_file_in(home: Path) -> Path:
    return home / "keys" / "signing.key"


def _create(path: Path) -> None:
    try:
        make_private(path.parent)
        with suppress(FileExistsError):  # another process came first
            atomic_write(path, f"{os.urandom(_KEY_BYTES).hex()}\n".encode(), overwrite=False)
    except OSError as error:
        raise StorageError(f"Cannot make the signing key {path}: {error.strerror}.") from None
