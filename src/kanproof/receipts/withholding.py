"""Keeping out of a receipt what its readers, workers among them, must not see.

It goes by the names of fields, so it serves any kind of fact. Equal texts get equal digests, so
the checker comes to the same verdict on the copy.
"""

import hmac
from collections.abc import Sequence
from typing import Any

from kanproof.judge.secrets import holds_secret
from kanproof.model.evidence import WITHHELD

# Free text, which may quote a check's output; and a command that often holds a secret address.
_PRIVATE_FIELDS = {"output", "fault", "detail", "feedback", "reason", "note", "deploy_command"}
# The format's own words, which must stay as they are whatever a secret happens to be.
_FIXED_FIELDS = {"kind", "result", "rule", "containment", "base"}


class Censor:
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
