"""How well a change is tested: whether any test would notice if it were missing."""

from typing import Literal

from msgspec import Struct

from kanproof.model.text import code_line, count_of, first_few, one_line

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


UNGRADED = Proof("unknown", reason="It was judged before changes were graded.")

_MEANINGS: dict[Grade, str] = {
    "independent": "Proven: a check or test that the worker could not change fails without it.",
    "tested": "Proven: a test of the worker's own fails without it.",
    "untested": "Not proven: code changed, and no test was seen to fail without it.",
    "no-code": "Not proven: only docs, comments, formatting or tests changed.",
    "unknown": "Not proven: it could not be measured.",
}


def is_proven(proof: Proof | None) -> bool:
    return proof is not None and proof.grade in PROVEN


def describe(proof: Proof, most: int) -> list[str]:
    """Say in lines what the grade means, naming up to `most` witnesses and untested parts."""
    lines = [f"{_MEANINGS[proof.grade]} {one_line(proof.reason or '')}".rstrip()]
    if proof.tests:
        lines.append(f"Fails without the change: {first_few(proof.tests, most, code_line)}")
    if proof.untested:
        lines.append(f"Untested: {first_few(proof.untested, most, _place)}")
    return lines


def in_brief(proof: Proof) -> str:
    """A few words for a list, as in "tested by 2 tests, except app.py:3-9"."""
    parts = first_few(proof.untested, 1, _place)
    if is_proven(proof):
        noun = "test" if proof.grade == "tested" else "independent check"
        said = f"tested by {count_of(len(proof.tests), noun)}{parts and ', except '}{parts}"
        return f"{said}, but not every part was tried" if proof.reason else said
    if proof.grade == "untested":
        return f"untested{parts and ': '}{parts}"
    return "no code changed" if proof.grade == "no-code" else "not measured"


def _place(part: Part) -> str:
    lines = part.start if part.start == part.end else f"{part.start}-{part.end}"
    return f"{code_line(part.path)}:{lines}"
