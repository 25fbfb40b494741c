"""Whose signatures count: this user's own key, and those that they have chosen to trust."""

import re
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from kanproof.config.values import read_text
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import KIB
from kanproof.store import keys

_KEY_ID = "[0-9a-fA-F]{64}"


def trusted() -> set[str]:
    return own() | {marker.stem for marker in keys.folder().glob("*.pub")}


def own() -> set[str]:
    """Return the id of this user's key, if they have one yet."""
    return {keys.id_of(keys.private_key())} if keys.exists() else set()


def add(key_id: str) -> None:
    keys.folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    (keys.folder() / f"{key_id}.pub").write_text(as_pem(key_id))


def as_pem(key_id: str) -> str:
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key_id))
    form = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_bytes(serialization.Encoding.PEM, form).decode()


def read_key(named: str) -> str:
    """Return the id of a public key, given as an id or as a file that `kanproof key` wrote."""
    if re.fullmatch(_KEY_ID, named):
        return named.lower()
    path = Path(named).expanduser()
    try:
        key = serialization.load_pem_public_key(read_text(path, 16 * KIB).encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise InvalidInput(
            f"{path} is not an ed25519 public key in PEM form. Whoever signed the receipts can "
            "make one with `kanproof key > FILE`."
        )
    return key.public_bytes_raw().hex()


def how_to_trust(key_id: str) -> str:
    return (
        f"If its owner confirms that key, `kanproof key --trust {key_id}` trusts it for good, "
        "and `audit --key` for one audit."
    )
