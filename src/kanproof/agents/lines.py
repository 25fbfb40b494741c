"""Cuts a stream into lines, in bounded memory."""

from collections.abc import Iterator

from kanproof.model.limits import MIB

LINE_BYTES = 8 * MIB


class Lines:
    def __init__(self, limit: int = LINE_BYTES) -> None:
        self._limit = limit
        self._line = bytearray()
        self._size = 0

    def feed(self, data: bytes) -> Iterator[str]:
        """The lines that `data` completes. One over the limit is replaced by a note."""
        *endings, rest = data.split(b"\n")
        for ending in endings:
            self._add(ending)
            yield self._take()
        self._add(rest)

    def _add(self, piece: bytes) -> None:
        self._size += len(piece)
        if self._size <= self._limit:
            self._line += piece

    def _take(self) -> str:
        if self._size > self._limit:
            line = f"[left out: a line of {self._size} bytes]"
        else:
            line = self._line.decode(errors="replace").removesuffix("\r")
        self._line.clear()
        self._size = 0
        return line
