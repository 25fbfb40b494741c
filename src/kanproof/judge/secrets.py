"""Finding credentials in a text, or among the lines that a diff adds."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

SHORTEST_KNOWN = 8  # a granted value such as "1" or "debug" is in every file

# Only shapes that their issuers made recognisable: guessing from entropy holds honest work.
_SHAPES = {
    "an AWS access key": r"\b(?:AKIA|ASIA)[A-Z2-7]{16}\b",
    "a GitHub token": r"\bgh[pousr]_[A-Za-z0-9]{36,255}\b|\bgithub_pat_\w{60,255}",
    "a GitLab token": r"\bglpat-[\w-]{20,255}",
    "an Anthropic key": r"\bsk-ant-[\w-]{32,255}",
    "an OpenAI key": r"\bsk-(?:proj|svcacct|admin)-[\w-]{32,255}|\bsk-[A-Za-z0-9]{48}\b",
    "a Google key": r"\bAIza[\w-]{35}",
    "a Slack token": r"\bxox[abprs]-\d[\w-]{20,255}",
    "a Stripe key": r"\b[rs]k_live_[A-Za-z0-9]{20,255}",
    "an npm token": r"\bnpm_[A-Za-z0-9]{36}\b",
    "a PyPI token": r"\bpypi-AgE[\w-]{50,255}",
    "a Hugging Face token": r"\bhf_[A-Za-z]{34}\b",
    # Code that parses keys names the header too, but goes on with a quote.
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:\s*$|\\n[\w+/]{16})",
}
_PATTERNS = {kind: re.compile(shape, re.ASCII) for kind, shape in _SHAPES.items()}
_PLACEHOLDER = re.compile(r"EXAMPLE|([xX0])\1{11}")
_HUNK = re.compile(r"@@ -\d+(?:,\d+)? \+(\d+)(?:,(\d+))? @@")


class Secret(Struct, frozen=True):
    """Where one is, and never what it is."""

    path: str
    line: int
    kind: str


def find_secrets(diff: str, known: Sequence[str] = ()) -> list[Secret]:
    """Scan a unified diff, or several in a row. `known` holds values that must not be in it."""
    values = _telling_lines(known)
    found = (
        Secret(path, number, kind)
        for path, number, line in _added_lines(diff)
        for kind in _kinds(line, values)
    )
    return list(dict.fromkeys(found))


def holds_secret(text: str, known: Sequence[str] = ()) -> bool:
    values = _telling_lines(known)
    return any(any(_kinds(line, values)) for line in text.split("\n"))


def _telling_lines(known: Sequence[str]) -> list[str]:
    """Text is searched a line at a time, so each line of a value counts by itself."""
    lines = {line.strip() for value in known for line in value.splitlines()}
    return [line for line in lines if len(line) >= SHORTEST_KNOWN]


def _kinds(line: str, known: Sequence[str]) -> Iterator[str]:
    if any(value in line for value in known):
        yield "the value of a granted variable"
    for kind, pattern in _PATTERNS.items():
        if any(not _PLACEHOLDER.search(match[0]) for match in pattern.finditer(line)):
            yield kind


def _added_lines(diff: str) -> Iterator[tuple[str, int, str]]:
    """Hunks are counted out, so that an added line which looks like a header is still read."""
    path, number, left = "", 0, 0
    for line in diff.split("\n"):
        if left and line.startswith(("+", " ")):
            if line[0] == "+":
                yield path, number, line[1:]
            number, left = number + 1, left - 1
        elif line.startswith("+++ "):
            path = line[4:].rstrip("\t\r").strip('"').removeprefix("b/")
        elif hunk := _HUNK.match(line):
            number, left = int(hunk[1]), int(hunk[2] or 1)
