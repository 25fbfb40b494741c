"""One of Hermes's rows. Its schema checks nothing, so any value may be of any kind."""

from collections.abc import Mapping
from typing import Any

import msgspec

from kanproof.board.cards.notes import check_metadata
from kanproof.board.importing.notes import Warn
from kanproof.model.errors import InvalidInput, KanproofError
from kanproof.model.limits import NAME_BYTES, NOTE_BYTES, spell_size
from kanproof.model.schedules import parse_iso
from kanproof.model.text import clip

_LATEST_MOMENT = 2**33  # in the year 2242; a span's nanoseconds must fit in 64 bits


def as_text(value: object) -> str:
    raw = value if isinstance(value, bytes) else str(value).encode(errors="replace")
    return raw.decode(errors="replace").replace("\0", "\N{REPLACEMENT CHARACTER}")


class Row:
    """Each reading gives a value that the board can hold, and warns if that changed it."""

    def __init__(self, noun: str, values: Mapping[str, Any], warn: Warn) -> None:
        self._noun, self._unread, self.warn = noun, dict(values), warn

    def text(self, name: str, limit: int = NAME_BYTES) -> str | None:
        if (value := self._unread.pop(name, None)) is None:
            return None
        text = as_text(value)
        if isinstance(value, bytes | str) and value not in (text, text.encode()):
            self._fault(name, "held a NUL or bytes that are not UTF-8, which were replaced")
        if (kept := clip(text, limit)) != text:
            self._fault(name, f"was cut to the limit of {spell_size(limit)}")
        return kept

    def number(self, name: str, least: int = 0, most: int = 2**31 - 1) -> int | None:
        if (value := self._unread.pop(name, None)) is None:
            return None
        try:
            number = int(float(value))
        except (ValueError, OverflowError, TypeError):
            number = least - 1
        if least <= number <= most:
            return number
        self._fault(name, f"was left out: it is not a number from {least} to {most}")
        return None

    def moment(self, name: str, zone: str = "UTC") -> int | None:
        """Epoch seconds, or an ISO time."""
        if ":" in (written := as_text(self._unread.get(name))):
            try:
                self._unread[name] = parse_iso(written, zone)
            except InvalidInput:
                self._unread[name] = written
        return self.number(name, most=_LATEST_MOMENT)

    def mapping(self, name: str) -> dict[str, Any] | None:
        """A JSON object. Anything else is kept as text, under `raw`."""
        if not (text := self.text(name, NOTE_BYTES)):
            return None
        try:
            decoded: dict[str, Any] | None = msgspec.json.decode(text, type=dict[str, Any] | None)
            check_metadata(decoded)
        except (msgspec.MsgspecError, RecursionError, KanproofError):
            self._fault(name, "is not a JSON object within the limits, so it is kept as `raw` text")
            return {"raw": text}
        return decoded

    def names(self, name: str) -> list[str]:
        """A list of text, or one in JSON."""
        value = self._unread.pop(name, None) or []
        try:
            listed = msgspec.json.decode(value) if isinstance(value, bytes) else value
            return [clip(as_text(each), NAME_BYTES) for each in msgspec.convert(listed, list[str])]
        except (msgspec.MsgspecError, RecursionError, UnicodeError):
            self._fault(name, "was left out: it is not a list of names")
            return []

    def skip(self, *names: str) -> None:
        for name in names:
            self._unread.pop(name, None)

    def rest(self) -> dict[str, str]:
        """What nothing has read, where it holds anything."""
        filled = [name for name, value in self._unread.items() if value]
        return {as_text(name): self.text(name, NOTE_BYTES) or "" for name in filled}

    def warn_of_rest(self) -> None:
        for name in self.rest():
            self._fault(name, "was left out: Kanproof has no such field")

    def _fault(self, name: str, what: str) -> None:
        self.warn(f"{self._noun}'s {name} {what}.")
