"""Logs that keep the beginning and the end of any amount of output."""

import os
from collections.abc import Iterable
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Self

from kanproof.model.limits import LOG_BYTES
from kanproof.util.secrets import Masker

_SMALLEST_LIMIT = 256  # a quarter of it must hold the note


class CappedLog:
    """A file that never grows past `limit`, and in which no secret appears.

    When it is full, its first and last quarters stay, around a note of how much was cut. Output
    that the disk will not take is dropped: a run matters more than its log.
    """

    def __init__(
        self,
        path: Path,
        *,
        limit: int = LOG_BYTES,
        secrets: Iterable[str] = (),
        append: bool = False,
    ) -> None:
        if limit < _SMALLEST_LIMIT:
            raise ValueError(f"A log's limit is at least {_SMALLEST_LIMIT} bytes.")
        self._limit = limit
        self._quarter = limit // 4
        self._masker = Masker(secrets)
        self._cut = self._note_size = 0
        self._file: FileIO | None = None
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            flags = os.O_RDWR | os.O_CREAT | (0 if append else os.O_TRUNC)
            self._file = FileIO(os.open(path, flags, 0o600), "r+")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, data: bytes) -> None:
        self._store(self._masker.feed(data))

    def close(self) -> None:
        self._store(self._masker.finish())
        if self._file:
            with suppress(OSError):
                self._file.close()
        self._file = None

    def _store(self, data: bytes) -> None:
        if self._file is None:
            return
        with suppress(OSError):
            for start in range(0, len(data), self._quarter):
                piece = data[start : start + self._quarter]
                if (size := self._file.seek(0, os.SEEK_END)) + len(piece) > self._limit:
                    self._cut_middle(self._file, size)
                self._file.write(piece)

    def _cut_middle(self, file: FileIO, size: int) -> None:
        """Done in place: a second file would take the log over its limit."""
        file.seek(size - self._quarter)
        end = file.read(self._quarter)
        self._cut += size - 2 * self._quarter - self._note_size
        note = f"\n[... {self._cut} bytes cut ...]\n".encode()
        self._note_size = len(note)
        file.seek(self._quarter)
        file.write(note + end)
        file.truncate()


def read_log(path: Path, tail: int | None = None) -> bytes:
    """The log as it stands, or its last `tail` bytes. Empty if there is none."""
    try:
        with path.open("rb") as file:
            if tail is None:
                return file.read()
            file.seek(max(file.seek(0, os.SEEK_END) - tail, 0))
            return file.read(max(tail, 0))
    except FileNotFoundError:
        return b""
