"""Finds where landed work is, after people have reverted, rebased, squashed or reset it.

Commits are compared by the lines they add and remove, which a rebase or a squash leaves the same.
"""

import os
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kanproof.git import boxes, mirrors
from kanproof.git.command import Git
from kanproof.git.locate import HEADS, read_ref, refs_of
from kanproof.model.cards import TRAILER
from kanproof.model.evidence import Located, Reverted

# Hashes of a line's file, of its text without margins (0 if it has none), and of all of it.
Line = tuple[int, int, int]
# How many copies of each line were added, or below zero, removed.
# The deltas of a run of commits add up to the delta of their squash.
Delta = dict[Line, int]

# A large file counts as binary, so git need not compare it line by line.
_SETTINGS = ("core.bigFileThreshold=1m", "i18n.logOutputEncoding=UTF-8")
_PATCHES = (
    *("--stdin", "--always", "--root", "--patch", "--unified=0", "--full-index", "--no-renames"),
    *("--diff-merges=first-parent", "--no-ext-diff", "--no-textconv", "--pretty=raw"),
)
_MODES = {b"new file mode": 1, b"new mode": 1, b"deleted file mode": -1, b"old mode": -1}

_MAX_SAMPLES = 100  # of the landed commits, to find the branches that have any
_LANDING_TRAILER = f"\n{TRAILER}: "
_REVERTS = re.compile(r"^This reverts commit ([0-9a-f]{7,64})\b", re.MULTILINE)

Effect = dict[str, bool]  # of one commit, by landing: whether it puts the work in or takes it out


class CommitDelta(Struct, frozen=True):
    id: str
    parents: tuple[str, ...]
    author: str  # with the time
    message: str
    delta: Delta  # against its first parent


class Location(Struct, frozen=True):
    # The landed commit itself, or the one with which its work arrived after a rewrite.
    # None where the branch's history has no trace of the work.
    commit: str | None
    reverted_by: str | None = None
    moved_to: str | None = None  # the branch that has it, if not the one that was searched first

    @property
    def is_in(self) -> bool:
        return self.commit is not None and self.reverted_by is None

    def as_fact(self, branch: str) -> Reverted | Located:
        if self.commit and self.is_in:
            return Located(branch=self.moved_to or branch, commit=self.commit)
        return Reverted(branch=self.moved_to or branch, by=self.reverted_by)


class Tip(Struct, frozen=True):
    ref: str
    commit: str

    @property
    def branch(self) -> str:
        return self.ref.split("/", 2 if self.ref.startswith(HEADS) else 3)[-1]


def read_deltas(git: Git, ids: Iterable[str]) -> dict[str, CommitDelta]:
    """Read these commits' deltas, in the order given, with one run of git."""
    listing = "".join(f"{commit}\n" for commit in ids).encode()
    with tempfile.TemporaryFile() as patches:
        Git(git.folder, _SETTINGS).stream("diff-tree", *_PATCHES, source=listing, sink=patches)
        patches.seek(0)
        commits = map(_parse_commit, _split(patches, b"commit "))
        return {commit.id: commit for commit in commits}


def total(deltas: Iterable[Delta]) -> Delta:
    counts: Counter[Line] = Counter()
    for delta in deltas:
        counts.update(delta)
    return {line: count for line, count in counts.items() if count}


def search(
    repo: Path,
    base: str,
    landed: Collection[str],
    last_seen_as: Mapping[str, str],
    *,
    remote: str | None,
    current_base: str | None,
    undos: Mapping[str, Collection[str]] = {},
) -> tuple[Tip | None, dict[str, Location]]:
    """Return the base's tip, and the location of each commit that landed on it.

    A deleted base gives way to the branch with the most of its work. Work that it has lost is
    looked for on the `current_base` too, where a person may have moved it.
    """
    git, best = Git(repo), None
    locations, most = dict.fromkeys(landed, Location(None)), -1
    for ref in _base_or_successors(git, base, remote, landed):
        if commit := read_ref(repo, ref):
            there = trace(git, commit, landed, last_seen_as, undos)
            if (count := sum(bool(location.commit) for location in there.values())) > most:
                best, locations, most = Tip(ref, commit), there, count
            if most == len(landed):
                return best, locations
    if current_base and current_base != base:
        tip = read_ref(repo, refs_of(current_base, remote)[0])
        for each, location in trace(git, tip, landed, last_seen_as, undos).items():
            if location.commit and not locations[each].commit:
                locations[each] = replace(location, moved_to=current_base)
    return best, locations


def trace(
    git: Git,
    tip: str | None,
    landed: Collection[str],
    last_seen_as: Mapping[str, str] = {},
    undos: Mapping[str, Collection[str]] = {},
) -> dict[str, Location]:
    """Locate each landed commit on the branch at `tip`. Nothing is written to the repository.

    Where git has pruned a commit, the one that it was `last_seen_as` is traced in its place.
    `undos` maps each commit that landed an undo to the commits that it reverts.
    """
    present = mirrors.present(git, {*landed, *last_seen_as.values()})
    traced = {each: each if each in present else last_seen_as.get(each) for each in landed}
    landings = present.intersection(traced.values())
    locations = _History(git, tip, landings, undos).locations() if tip and landings else {}
    return {each: locations.get(str(traced[each]), Location(None)) for each in landed}


def _split(lines: Iterable[bytes], heading: bytes) -> Iterator[list[bytes]]:
    """Split at each heading. Git prefixes messages and patch lines, so neither can fake one."""
    part: list[bytes] = []
    for line in lines:
        if line.startswith(heading) and part:
            yield part
            part = []
        part.append(line.removesuffix(b"\n"))
    if part:
        yield part


def _parse_commit(lines: list[bytes]) -> CommitDelta:
    head, *files = _split(lines, b"diff --git ")
    text = list(map(os.fsdecode, head))

    def fields(name: str) -> list[str]:
        return [line.removeprefix(name) for line in text if line.startswith(name)]

    return CommitDelta(
        id=text[0].split()[1],
        parents=tuple(fields("parent ")),
        author="".join(fields("author ")),
        message="\n".join(fields("    ")),
        delta=total(map(_delta_of_file, files)),
    )


def _delta_of_file(patch: list[bytes]) -> Delta:
    header, *hunks = _split(patch, b"@@ ")
    name, signs = header[0], {b"+": 1, b"-": -1}
    edited = [(line[1:], signs[line[:1]]) for hunk in hunks for line in hunk if line[:1] in signs]
    file = hash(name)

    def key(text: bytes | str) -> Line:
        return file, hash(text.strip()), hash(text)

    lines = total({key(text): sign} for text, sign in edited)
    parts = [lines]
    if boxes.is_markdown(os.fsdecode(name).rstrip('"')):  # a tick in a plan is no part of the work
        parts = [{key(boxes.unticked(os.fsdecode(text))): sign} for text, sign in edited]
    for line in header:
        what, _, mode = line.rpartition(b" ")
        if what in _MODES:
            parts.append({(file, 0, hash(mode)): _MODES[what]})
        elif line.startswith(b"index ") and not lines:  # binary, or only reordered
            old, new = line.split()[1].split(b"..")
            parts.append({key(b"blob " + old): -1, key(b"blob " + new): 1})
    return total(parts)


def _base_or_successors(
    git: Git, base: str, remote: str | None, landed: Collection[str]
) -> list[str]:
    own, other = refs_of(base, remote)
    if read_ref(git.folder, own):
        return [own]
    refs = [*refs_of("main", remote), *refs_of("master", remote), other]
    refs += git.text("symbolic-ref", "--quiet", "HEAD", accept=(0, 1)).split()
    if samples := sorted(mirrors.present(git, landed))[:_MAX_SAMPLES]:
        containing = (f"--contains={commit}" for commit in samples)
        refs += git.text("for-each-ref", "--format=%(refname)", *containing, HEADS).split()
    return list(dict.fromkeys(refs))


class _History:
    """The commits of the branch since the first landing, and those that it has lost."""

    def __init__(
        self, git: Git, tip: str, landings: set[str], undos: Mapping[str, Collection[str]]
    ) -> None:
        self._git, self._landings, self._undos = git, landings, undos
        self._graph = self._parents(tip, *landings)
        self._tip = tip
        self._on_branch = self._ancestors([tip])
        self._commits = read_deltas(git, self._since_first_landing())
        self._effects: dict[str, Effect] = defaultdict(dict)
        self._squashed: set[str] = set()  # landings that were found only as part of a sum
        self._reverted_by: dict[str, str | None] = {}  # for each landing so far
        # Oldest first, the landings so far that add (True) or remove each line.
        self._by_line: dict[tuple[Line, bool], list[str]] = defaultdict(list)

    def locations(self) -> dict[str, Location]:
        found = {each: each for each in self._landings & self._on_branch}
        lost_commits: set[str] = set()
        for lost in self._lost_chains():
            found = self._replacements(lost) | found
            lost_commits.update(commit.id for commit in lost)
        for landing, replacement in found.items():
            for name in (landing, replacement, *self._own_work(landing)):
                self._effects[name][landing] = True
        # A commit can undo only what came before it. A squash hides reverts, so lost ones count.
        positions = {commit: position for position, commit in enumerate(self._commits)}
        starts = {
            each: positions[each if each in self._squashed else found[each]] for each in found
        }
        pending = sorted(starts, key=lambda each: (starts[each], positions[each]), reverse=True)
        reverted_by = self._reverted_by
        for commit in self._human_commits(lost_commits, found):
            while pending and starts[pending[-1]] <= positions[commit.id]:
                reverted_by[landing := pending.pop()] = None
                for line in _signed_lines(self._commits[landing].delta):
                    self._by_line[line].append(landing)
            for landing, is_in in self._effect_of(commit).items():
                if landing in reverted_by:
                    reverted_by[landing] = None if is_in else commit.id
        return {
            each: Location(replacement, reverted_by.get(each))
            for each, replacement in found.items()
        }

    def _parents(self, *tips: str) -> dict[str, list[str]]:
        """Map each commit to its parents, with parents listed before their children."""
        options = ("--topo-order", "--reverse", "--parents", "--stdin")
        listing = self._git.run("rev-list", *options, stdin="\n".join(tips) + "\n")
        return {commit: parents for commit, *parents in map(str.split, listing.splitlines())}

    def _ancestors(self, tips: Iterable[str], excluding: Collection[str] = ()) -> set[str]:
        found, unseen = set(), list(tips)
        while unseen:
            if (commit := unseen.pop()) not in found and commit not in excluding:
                found.add(commit)
                unseen += self._graph[commit]
        return found

    def _since_first_landing(self) -> list[str]:
        first = next(commit for commit in self._graph if commit in self._landings)
        before = self._ancestors(self._graph[first][:1]) & self._on_branch
        lost = self._ancestors(self._landings, excluding=self._on_branch)
        for fork in {parent for commit in lost for parent in self._graph[commit][:1]} - lost:
            before &= self._ancestors([fork])
        # What was lost goes first, as it came before whatever has replaced it.
        wanted = (commit for commit in self._graph if commit not in before)
        return sorted(wanted, key=lambda commit: commit in self._on_branch)

    def _own_work(self, landing: str) -> list[str]:
        """List the worker's commits that the landing merged."""
        own, at = [], self._graph[landing][1:]
        while at and at[0] in self._commits and at[0] not in self._main_line:
            own.append(at[0])
            at = self._graph[at[0]]
        return own

    @cached_property
    def _main_line(self) -> set[str]:
        """Every commit that was reached other than by a landing's merging it."""
        found, unseen = set(), [self._tip, *self._landings]
        while unseen:
            if (commit := unseen.pop()) not in found and commit in self._commits:
                found.add(commit)
                # The trailer marks landings that the board no longer claims, and other boards'.
                is_landing = (
                    commit in self._landings or _LANDING_TRAILER in self._commits[commit].message
                )
                unseen += self._graph[commit][: 1 if is_landing else None]
        return found

    def _human_commits(self, lost: set[str], found: Collection[str]) -> Iterator[CommitDelta]:
        """Yield people's commits and undos. A worker's is neither a revert nor a restore."""
        for commit in self._commits.values():
            is_seen = commit.id in self._on_branch or commit.id in lost
            is_human = commit.id in self._main_line and commit.id not in self._landings
            if commit.id in self._undos:
                if commit.id in self._on_branch or commit.id in found:
                    yield commit
            elif is_seen and is_human and len(commit.parents) == 1:
                yield commit

    def _lost_chains(self) -> Iterator[list[CommitDelta]]:
        """Yield each chain of first parents that left the branch with a landing, oldest first."""
        unseen = self._landings - self._on_branch
        for head in reversed(self._commits):
            if head in unseen:
                line, at = [], [head]
                while at and at[0] not in self._on_branch:
                    line.append(self._commits[at[0]])
                    at = self._graph[at[0]]
                unseen.difference_update(commit.id for commit in line)
                yield line[::-1]

    def _replacements(self, line: list[CommitDelta]) -> dict[str, str]:
        """Map each lost landing whose work is on the branch to the commit that completed it."""
        # Not what the landings merged: a rebase keeps a worker's commit if its parent stays.
        pulled = [p for c in line if c.id not in self._landings for p in c.parents[1:]]
        shared = self._ancestors([*line[0].parents[:1], *pulled])
        new = [c for c in self._commits.values() if c.id in self._on_branch and c.id not in shared]
        # Where each line of text, and each commit, first shows in the new history.
        lines: dict[tuple[Line, bool], int] = {}
        copies: dict[tuple[str, ...], int] = {}
        for position, commit in enumerate(new):
            if commit.id in self._main_line:
                copies.setdefault((commit.author, commit.message), position)
                if merged := commit.parents[1:]:
                    copies.setdefault(merged, position)
            for key in _signed_lines(commit.delta):
                lines.setdefault(key, position)

        def completed_at(delta: Delta) -> int | None:
            return _last_if_all_found(map(lines.get, _signed_lines(delta)))

        def copy(landing: str) -> int | None:
            """A rebase keeps each commit's author, time and message, even through a conflict."""
            if (merged := self._commits[landing].parents[1:]) in copies:  # amended, or merged anew
                return copies[merged]
            own = [self._commits[each] for each in self._own_work(landing) or [landing]]
            own = [commit for commit in own if len(commit.parents) == 1]  # it drops merges
            return _last_if_all_found(copies.get((commit.author, commit.message)) for commit in own)

        found: dict[str, str] = {}
        so_far: Counter[Line] = Counter()
        unfound: list[str] = []
        for commit in line:
            so_far.update(commit.delta)
            if commit.id not in self._landings:
                continue
            if (at := copy(commit.id)) is not None or (
                at := completed_at(commit.delta)
            ) is not None:
                found[commit.id] = new[at].id
            else:
                unfound.append(commit.id)
            # A squash has only the sum, in which a later card may have changed this one's lines.
            if unfound and (at := completed_at(so_far)) is not None:
                found |= dict.fromkeys(unfound, new[at].id)
                self._squashed.update(unfound)
                unfound = []
        return found

    def _effect_of(self, commit: CommitDelta) -> Effect:
        effect = {} if commit.id in self._undos else self._by_content(commit)
        for named in self._undos.get(commit.id) or _REVERTS.findall(commit.message):
            effect |= {each: not is_in for each, is_in in self._effect_of_named(named).items()}
        self._effects[commit.id] |= effect
        return effect

    def _effect_of_named(self, name: str) -> Effect:
        named = name if name in self._commits else None
        named = named or next((each for each in self._commits if each.startswith(name)), None)
        if named is None:
            return {}
        onto, *merged = self._graph[named] or [named]
        if named in self._landings or named in self._undos or not merged:
            return self._effects[named]
        brought = self._ancestors(merged, excluding=self._ancestors([onto]))
        effects = (self._effects[commit] for commit in self._commits if commit in brought)
        return {each: is_in for effect in effects for each, is_in in effect.items()}

    def _by_content(self, commit: CommitDelta) -> Effect:
        """Find the effect of a commit that undoes landings or redoes them, alone or with more."""
        deltas = {
            is_in: commit.delta if is_in else _reverse(commit.delta) for is_in in (False, True)
        }
        for is_in, delta in deltas.items():
            if parts := self._adding_up_to(delta):
                return dict.fromkeys(parts, is_in)
        # A card's own work, rebased, builds on what came before it.
        if _LANDING_TRAILER in commit.message or (commit.author, commit.message) in self._workers:
            return {}
        return {
            each: is_in
            for is_in, delta in deltas.items()
            for each in self._parts_of(delta)
            if not self._is_elsewhere(commit.id, each, is_in=is_in)
        }

    def _is_elsewhere(self, commit: str, landing: str, *, is_in: bool) -> bool:
        """Whether a commit that seems to undo or redo a landing edits like lines in other places.

        It does if what it seems to do can still be done.
        """
        parent = self._commits[landing].parents[:1]
        if not parent or is_in == (self._reverted_by[landing] is None):
            return False
        ends = (*parent, landing) if is_in else (landing, *parent)
        with tempfile.TemporaryDirectory(prefix="kanproof-index-") as folder:
            index = {"GIT_INDEX_FILE": str(Path(folder, "index"))}
            git = Git(self._git.folder, (*_SETTINGS, "core.splitIndex=false"), index)
            patch = git.run("diff-tree", "--patch", "--no-ext-diff", "--no-textconv", *ends)
            git.run("read-tree", commit)
            options = ("--cached", "--check", "--no-ignore-whitespace", "--whitespace=nowarn")
            return git.attempt("apply", *options, stdin=patch).returncode == 0

    @cached_property
    def _workers(self) -> set[tuple[str, str]]:
        own = (commit for commit in self._commits.values() if commit.id not in self._main_line)
        return {(commit.author, commit.message) for commit in own}

    def _parts_of(self, left: Delta) -> Iterator[str]:
        """Yield the landings, newest first, that `left` holds whole among other changes."""
        near = {each for line in _signed_lines(left) for each in self._by_line.get(line, ())}
        for landing in filter(near.__contains__, reversed(self._commits)):
            if _is_within(part := self._commits[landing].delta, left):
                rest = total([left, _reverse(part)])
                if not _is_reworked(part, rest):
                    left = rest
                    yield landing

    def _adding_up_to(self, left: Delta) -> set[str]:
        """Find the landings whose deltas sum to `left`, though one may change another's lines.

        The line that fewest landings could account for decides which is taken next.
        """
        taken: set[str] = set()
        while left:
            fewest = min((self._by_line.get(line, []) for line in _signed_lines(left)), key=len)
            if not (choices := [each for each in reversed(fewest) if each not in taken]):
                return set()
            landing = max(choices, key=lambda each: _is_within(self._commits[each].delta, left))
            taken.add(landing)
            left = total([left, _reverse(self._commits[landing].delta)])
        return taken


def _signed_lines(delta: Delta) -> Iterator[tuple[Line, bool]]:
    return ((key, count > 0) for key, count in delta.items() if count)


def _is_within(part: Delta, whole: Delta) -> bool:
    return all(whole.get(key, 0) / count >= 1 for key, count in part.items())


def _reverse(delta: Delta) -> Delta:
    return {line: -count for line, count in delta.items()}


def _is_reworked(work: Delta, rest: Delta) -> bool:
    """Whether a commit that reverses `work` and `rest` may be moving or rewriting the work."""
    added, removed = ({line for line, n in work.items() if line[1] and n * s > 0} for s in (1, -1))
    others = [line for line, count in rest.items() if count < 0]  # what else the commit adds
    texts = {text for _, text, _ in added}
    if texts and 2 * len(texts.intersection(text for _, text, _ in others)) >= len(texts):
        return True
    # Work that only adds, or only deletes, may have given way to new lines in each of its files.
    files = {file for file, _, _ in added | removed}
    return not (added and removed) and files <= {file for file, _, _ in others}


def _last_if_all_found(positions: Iterable[int | None]) -> int | None:
    """Return the greatest position, or None if there are none or any is missing."""
    last = None
    for position in positions:
        if position is None:
            return None
        last = max(position, last or 0)
    return last
