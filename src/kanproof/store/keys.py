"""This user's ed25519 signing key. A key goes by its id: its public half, in hexadecimal.

`cryptography` is imported only on use, since most commands sign nothing.
"""

import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from kanproof.model.errors import StorageError
from kanproof.system.places import kanproof_home

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

_KEY_BYTES = 32


def folder() -> Path:
    return kanproof_home() / "keys"


def private_key() -> "Ed25519PrivateKey":
    """Made on first use."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    path = _key_file()
    if not path.exists():
        _create(path)
    try:
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(path.read_text("utf-8-sig")))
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


def _key_file() -> Path:
    return folder() / "signing.key"


def _create(path: Path) -> None:
    """A link fails where the name is taken, so of several makers one wins, with a whole file."""
    draft = path.with_name(f".draft-{os.urandom(8).hex()}")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(draft, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(f"{os.urandom(_KEY_BYTES).hex()}\n")
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileExistsError):
            os.link(draft, path)
    except OSError as error:
        raise StorageError(f"Cannot make the signing key {path}: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            draft.unlink()
