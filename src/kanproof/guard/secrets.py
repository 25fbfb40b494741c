"""Finds credentials in a text, or in what some commits add."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from msgspec import Struct

from kanproof.git import objects
from kanproof.git.command import Git

SHORTEST_KNOWN = 8  # a granted value such as "1" or "debug" is in every file

# Only shapes that their issuers made recognisable: guessing from entropy holds honest work.
_SHAPES = {
    "an AWS access key": r"A[KS]IA[A-Z2-7]{16}\b",
    "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{36,255}\b|github_pat_\w{60,255}",
    "a GitLab token": r"glpat-[\w-]{20,255}",
    "an Anthropic key": r"sk-ant-[\w-]{32,255}",
    "an OpenAI key": r"sk-(?:proj|svcacct|admin)-[\w-]{32,255}|sk-[A-Za-z0-9]{48}\b",
    "a Google key": r"AIza[\w-]{35}",
    "a Slack token": r"xox[abprs]-\d[\w-]{20,255}",
    "a Stripe key": r"[rs]k_live_[A-Za-z0-9]{20,255}",
    "an npm token": r"npm_[A-Za-z0-9]{36}\b",
    "a PyPI token": r"pypi-AgE[\w-]{50,255}",
    "a Hugging Face token": r"hf_[A-Za-z]{34}\b",
    # Code that parses keys names the header too, but goes on with a quote.
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:\s*$|\\n[\w+/]{16})",
}
# A pattern that starts with a literal is found many times faster, so `_scan` checks the boundary.
_PATTERNS = {kind: re.compile(shape.encode(), re.MULTILINE) for kind, shape in _SHAPES.items()}
_PLACEHOLDER = re.compile(rb"EXAMPLE|([xX0])\1{11}")
_INSIDE_A_WORD = re.compile(rb"(?<=\w)\w")
_LONGEST_SHAPE = 512
_KEY_START = 200  # every key has the same header, so this much of what follows tells them apart
_MAX_PER_FILE = 100

_Hit = tuple[int, str, bytes]  # a line, a kind and a value


class Secret(Struct, frozen=True):
    """The place of a secret. Its value is never kept."""

    path: str
    line: int
    kind: str


def find_secrets(git: Git, base: str, commit: str, known: Sequence[str] = ()) -> list[Secret]:
    """Find the secrets that commits since `base` add. `known` holds more values to look for."""
    edits, new = objects.edits(git, base, [commit]), objects.added(git, base, [commit])
    paths = {edit.new: edit.path for edit in edits if edit.new and edit.new in new}
    suspects = [blob for blob, data in objects.read(git, paths) if any(_scan(data, known))]
    found: list[Secret] = []
    if suspects:
        replaced = objects.sizes(git, {blob for edit in edits for blob in edit.old} - new.keys())
        old = {hit[2] for _, data in objects.read(git, replaced) for hit in _scan(data, known)}
        for blob, data in objects.read(git, suspects):
            found += _first_occurrences(paths[blob], _scan(data, known), old)
    messages = ("log", "--no-show-signature", "--format=%B", f"{base}..{commit}")
    with objects.output(git, *messages) as file:
        found += _first_occurrences("a commit message", _scan(objects.pieces(file), known), set())
    return list(dict.fromkeys(found))


def holds_secret(text: str, known: Sequence[str] = ()) -> bool:
    return any(_scan([text.encode(errors="surrogatepass")], known))


def _first_occurrences(path: str, hits: Iterable[_Hit], seen: set[bytes]) -> list[Secret]:
    """Locate each value that is not in `seen` yet, and add it there."""
    found = []
    for line, kind, value in hits:
        if value not in seen:
            seen.add(value)
            found.append(Secret(path, line, kind))
            if len(found) == _MAX_PER_FILE:
                break
    return found


def _scan(chunks: Iterable[bytes], known: Sequence[str]) -> Iterator[_Hit]:
    """Each chunk is searched with the end of the last, so a secret may span the two."""
    # Each line of a value counts by itself, as a file may indent them.
    lines = {os.fsencode(line.strip()) for value in known for line in value.splitlines()}
    values = [line for line in lines if len(line) >= SHORTEST_KNOWN]
    granted = [("the value of a granted variable", re.compile(re.escape(v))) for v in values]
    overlap = max([_LONGEST_SHAPE, *map(len, values)])
    text, line = b"\n", 0  # its first byte is only there to show a word's boundary
    for chunk in chain(chunks, [None]):
        text += chunk or b""
        end = len(text) if chunk is None else len(text) - overlap
        if end <= 1:
            continue
        hits = [
            (match.start(), kind, _value(match))
            for kind, pattern in (*granted, *_PATTERNS.items())
            for match in pattern.finditer(text, 1)
            if match.start() < end and (kind not in _PATTERNS or _is_real(match))
        ]
        counted = 0
        for start, kind, value in sorted(hits):
            line, counted = line + text.count(b"\n", counted, start), start
            yield line, kind, value
        line, text = line + text.count(b"\n", counted, end - 1), text[end - 1 :]


def _is_real(match: re.Match[bytes]) -> bool:
    return not (_INSIDE_A_WORD.match(match.string, match.start()) or _PLACEHOLDER.search(match[0]))


def _value(match: re.Match[bytes]) -> bytes:
    is_key = match.re is _PATTERNS["a private key"]
    return match.string[match.start() : match.end() + (_KEY_START if is_key else 0)]
