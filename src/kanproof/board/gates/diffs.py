"""A hand-in's diff, whole or by file, for whoever must judge it."""

import re
from pathlib import Path
from typing import get_args

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.board.operations import CardRequest, Reply, operation
from kanproof.git import commits, diffs
from kanproof.git.command import Git
from kanproof.guard.rules import Classifier, PathClass
from kanproof.model.cards import Card
from kanproof.model.errors import NotFound
from kanproof.model.evidence import Finding, HandIn, Held, format_findings
from kanproof.model.lifecycle import ANYONE, PERSON
from kanproof.model.limits import MIB
from kanproof.store import evidence

_STRICTEST_FIRST = get_args(PathClass)


class DiffRequest(CardRequest, kw_only=True):
    patch: bool = False  # give `patch_base64`, for `git apply`, in place of the text


class Diff(Reply, kw_only=True):
    task_id: str
    commit: str
    base_commit: str
    diff: str = ""
    patch_base64: bytes | None = None
    untested: dict[str, list[int]] = {}  # by path: lines of `commit` that no test notices


@operation("diff", ANYONE, reads=True)
def diff(board: Board, request: DiffRequest) -> Diff:
    """The changes in a card's latest hand-in."""
    card = board.own_card(request.task_id, "see the diff of")
    hand_in = evidence.latest_hand_in(board.db, card.id)
    if hand_in and hand_in.no_change and (base := hand_in.base_commit):
        empty = b"" if request.patch else None
        return Diff(task_id=card.id, commit=base, base_commit=base, patch_base64=empty)
    if not (hand_in and hand_in.commit and hand_in.base_commit):
        raise NotFound(f"{card.id} has handed in no code.")
    if card.repo and (landed := card.landed_commit):
        git = Git(board.sync.fetch_commit(card, landed))
        if not commits.exists(git, hand_in.commit):  # it landed squashed, and has been pruned
            parent = git.text("rev-parse", "--verify", f"{landed}^")
            reply = between(git.folder, parent, landed, card, patch=request.patch)
            return _with_untested(board, card, git, reply)
    repo = board.sync.fetch_commit(card, hand_in.commit)
    reply = between(repo, hand_in.base_commit, hand_in.commit, card, patch=request.patch)
    return _with_untested(board, card, Git(repo), reply)


def between(repo: Path, base_commit: str, commit: str, card: Card, *, patch: bool) -> Diff:
    reply = Diff(task_id=card.id, commit=commit, base_commit=base_commit)
    if patch:
        reply.patch_base64 = diffs.as_patch(repo, base_commit, commit)
    else:
        reply.diff = diffs.as_text(repo, base_commit, commit, limit=16 * MIB)
    return reply


def _with_untested(board: Board, card: Card, git: Git, reply: Diff) -> Diff:
    """The proof numbers lines as the merge has them, which may not be as the hand-in does."""
    judged = evidence.judgement(board.db, card)
    if not (reply.diff and judged and judged.proof):
        return reply
    for part in judged.proof.untested:
        reply.untested.setdefault(part.path, []).extend(range(part.start, part.end + 1))
    if reply.untested and commits.exists(git, judged.commit):
        for path, lines in reply.untested.items():
            reply.untested[path] = diffs.lines_in(git, judged.commit, reply.commit, path, lines)
    return reply


def mark_untested(text: str, untested: dict[str, list[int]]) -> str:
    """Give a diff a margin, in which each line that no test notices is marked."""
    if not untested:
        return text
    summary, *files = re.split(r"(?m)^(?=diff --git )", text)
    marked = [summary]
    for file in files:
        wanted, number = set(untested.get(parse_patches(file)[0].path, ())), 0
        for line in file.removesuffix("\n").split("\n"):
            if hunk := re.match(r"@@ \S+ \+(\d+)", line):
                number = int(hunk[1])
            is_new = number > 0 and line.startswith(("+", " "))
            marked.append(f"{'untested' if is_new and number in wanted else '':8} | {line}\n")
            number += is_new
    return "".join(marked)


class Patch(Struct, kw_only=True):
    path: str
    renamed_from: str | None = None
    kind: PathClass = "source"
    findings: list[str] = []  # what the landing queue holds against it
    header: list[str] = []  # git's words on modes, renames and binary files
    hunks: str | None = None  # None where the diff was cut short of this file
    added: int = 0
    removed: int = 0
    untested: list[int] = []  # lines of the new file


class Patches(Reply, kw_only=True):
    task_id: str
    commit: str
    base_commit: str
    files: list[Patch]


@operation("patches", PERSON, reads=True)
def patches(board: Board, request: CardRequest) -> Patches:
    """The changes in a card's latest hand-in, by file, with protected files and tests marked."""
    card = board.card(request.task_id)
    whole = diff(board, DiffRequest(task_id=card.id))
    paths, findings = _paths_and_findings(board, card)
    files = parse_patches(whole.diff)
    shown = {name for patch in files for name in (patch.path, patch.renamed_from)}
    files += [Patch(path=path) for path in paths if path not in shown]
    for patch in files:
        patch.untested = whole.untested.get(patch.path, [])
    _classify(board, card, files, findings)
    files.sort(key=lambda patch: (not patch.findings, _STRICTEST_FIRST.index(patch.kind)))
    return Patches(task_id=card.id, commit=whole.commit, base_commit=whole.base_commit, files=files)


def parse_patches(diff: str) -> list[Patch]:
    """Split a diff by file. Content lines have a prefix, so none can pass for a file's header."""
    return [_parse_patch(text) for text in re.split(r"(?m)^diff --git ", diff)[1:]]


def _parse_patch(text: str) -> Patch:
    head, at, rest = text.removesuffix("\n").partition("\n@@")
    both_names, *header = head.split("\n")
    hunks = at[1:] + rest
    renamed = dict(line.split(" ", 2)[1:] for line in header if line.startswith("rename "))
    if "to" in renamed:
        path = _unquote(renamed["to"])
    else:  # "a/NAME b/NAME", where the name may hold spaces
        path = _unquote(both_names[: len(both_names) // 2]).removeprefix("a/")
    return Patch(
        path=path,
        renamed_from=_unquote(renamed["from"]) if "from" in renamed else None,
        header=[line for line in header if not line.startswith(("index ", "--- ", "+++ "))],
        hunks=hunks,
        added=hunks.count("\n+"),
        removed=hunks.count("\n-"),
    )


def _unquote(name: str) -> str:
    """Git writes a name with a quote, backslash or control character as a C string."""
    if not (name.startswith('"') and name.endswith('"')):
        return name
    octets = name[1:-1].encode().decode("unicode_escape", "replace").encode("latin-1", "replace")
    return octets.decode(errors="backslashreplace")


def _paths_and_findings(board: Board, card: Card) -> tuple[tuple[str, ...], list[Finding]]:
    paths: tuple[str, ...] = ()
    findings: list[Finding] = []
    for fact in evidence.of_card(board.db, card.id):
        if isinstance(fact, HandIn):
            paths, findings = fact.files, []
        elif isinstance(fact, Held):
            findings += fact.findings
    return paths, findings


def _classify(board: Board, card: Card, files: list[Patch], findings: list[Finding]) -> None:
    landing = board.landing_for(card)
    classifier = (
        Classifier(protected=landing.protected, tests=landing.tests) if landing else Classifier()
    )
    by_path: dict[str | None, list[Finding]] = {}
    for finding in dict.fromkeys(findings):
        by_path.setdefault(finding.path or finding.subject, []).append(finding)
    for patch in files:
        names = [name for name in (patch.path, patch.renamed_from) if name]
        against = [finding for name in names for finding in by_path.get(name, ())]
        is_protected = any(finding.rule == "protected" for finding in against)
        patch.kind = "protected" if is_protected else classifier.classify(*names)
        patch.findings = format_findings(against)
