"""Hiding secrets in text, and in a stream that may cut one in two."""

import os
import re
from collections.abc import Iterable

MASK = "[masked]"


def mask(text: str, secrets: Iterable[str]) -> str:
    ordered = _longest_first(secrets)
    return re.sub("|".join(map(re.escape, ordered)), MASK, text) if ordered else text


class Masker:
    """Gives what `mask` would, however the stream is cut into chunks."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = [os.fsencode(secret) for secret in _longest_first(secrets)]
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        """The masked output so far, less an ending that may yet turn out to be a secret."""
        if not self._secrets:
            return chunk
        data = self._held + chunk
        pieces, done, doubt = [], 0, self._doubt(data, 0)
        for match in self._pattern.finditer(data):
            if match.start() >= doubt:
                break
            pieces.append(data[done : match.start()])
            done = match.end()
            if done > doubt:
                doubt = self._doubt(data, done)
        self._held = data[doubt:]
        return MASK.encode().join([*pieces, data[done:doubt]])

    def finish(self) -> bytes:
        held, self._held = self._held, b""
        return self._pattern.sub(MASK.encode(), held) if held else b""

    def _doubt(self, data: bytes, start: int) -> int:
        """The first place, from `start` on, where the rest of `data` is an unfinished secret."""
        earliest = len(data)
        for secret in self._secrets:
            at = max(start, len(data) - len(secret) + 1)
            while (at := data.find(secret[:1], at, earliest)) >= 0:
                if secret.startswith(data[at:]):
                    earliest = at
                at += 1
        return earliest


def _longest_first(secrets: Iterable[str]) -> list[str]:
    """Where one secret begins with another, the longer must win."""
    return sorted(set(secrets) - {""}, key=len, reverse=True)
