"""Who may use the board, and how much.

A browser sends a host's cookies to every port of it, and a worker can listen on one. So a browser's
cookie is only half of its credential. The other half is a key that the page keeps in storage, which
is private to the port, and sends in a header.
"""

import hmac
import secrets
from pathlib import Path
from typing import Literal, get_args

from kanproof.system.files import atomic_write
from kanproof.system.locks import Lock
from kanproof.system.places import Places

Access = Literal["write", "read"]
Form = Literal["token", "cookie", "key"]  # a cookie and a key are a browser's two halves

_ACCESSES: tuple[Access, ...] = get_args(Access)
_SHORTEST = 32


def token_file(places: Places) -> Path:
    """It is in the state folder, which the sandbox hides."""
    return Path(places.state, "web-token")


class Tokens:
    """All come from the one in the file, so replacing that ends every session."""

    def __init__(self, places: Places, *, renew: bool = False) -> None:
        path = token_file(places)
        with Lock.acquire(places.locks / "web-token"):
            path.touch(mode=0o600)
            path.chmod(0o600)
            self._secret = path.read_text("ascii", "ignore").strip()
            if renew or len(self._secret) < _SHORTEST:
                self._secret = secrets.token_urlsafe(32)
                atomic_write(path, f"{self._secret}\n".encode())

    def of(self, access: Access, form: Form = "token") -> str:
        if (access, form) == ("write", "token"):
            return self._secret
        return hmac.new(self._secret.encode(), f"{access} {form}".encode(), "sha256").hexdigest()

    def access_for(self, given: str | None, form: Form = "token") -> Access | None:
        offered = (given or "").encode(errors="replace")
        for access in _ACCESSES:
            if hmac.compare_digest(offered, self.of(access, form).encode()):
                return access
        return None
