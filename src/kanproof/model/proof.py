"""How well a change is tested: whether any test would notice if it were missing."""

from typing import Literal

from msgspec import Struct

Grade = Literal["independent", "tested", "untested", "no-code", "unknown"]
PROVEN: tuple[Grade, ...] = ("independent", "tested")


class Part(Struct, frozen=True):
    """Changed code, by its first and last line in the new file, counted from 1."""

    path: str
    start: int
    end: int


class Proof(Struct, frozen=True):
    """A *witness* is a test or check that passes with the change, and fails without it."""

    grade: Grade
    tests: tuple[str, ...] = ()  # the witnesses
    untested: tuple[Part, ...] = ()  # no witness notices these
    reason: str | None = None  # why the grade is unknown, or why not every part was tried
