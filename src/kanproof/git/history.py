"""Gives a workspace of a partial clone a history that is whole as far as it goes.

Git fetches a partial clone's old contents on demand, and a worker has no way to the remote. So the
host fetches the recent ones first, and the workspace's history ends where they do.
"""

from collections.abc import Collection, Sequence
from pathlib import Path
from zlib import crc32

from msgspec import Struct

from kanproof.git.command import Git
from kanproof.model.errors import GitError
from kanproof.model.limits import MIB
from kanproof.process.locks import Lock
from kanproof.util.paths import kanproof_home

DEPTHS = (4, 16, 64, 256, 1024, 4096)  # in commits. Only a fetch shows how big its objects are
ENOUGH_BYTES = 100 * MIB  # of old contents, after which it goes no deeper

# As git itself asks for missing objects.
_SETTINGS = ("fetch.negotiationAlgorithm=noop", "http.lowSpeedLimit=1", "http.lowSpeedTime=60")
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")


class Span(Struct, frozen=True):
    commits: frozenset[str]
    ends: frozenset[str]  # those among them whose parents are left out


def fetch_recent(repo: Path, head: str, tip: str) -> Span | None:
    """Return the commits whose contents are here, or None if that is all of them.

    `head` is a card's work, and `tip` its base. If the remote cannot be reached, that is no error.
    """
    git = Git(repo, _SETTINGS)
    filters = [key for key in git.config() if key.endswith(".partialclonefilter")]
    if not filters:
        return None
    remote = filters[0].removeprefix("remote.").rpartition(".")[0]
    own = _span(git, head, f"^{tip}")
    whole = Span(own.commits | {tip}, own.ends | {tip})  # the host has checked these out
    current = _bytes(git, whole.commits)
    with Lock.acquire(kanproof_home() / "locks" / f"history-{crc32(bytes(repo)):08x}"):
        for depth in DEPTHS:
            deeper = _span(git, f"--max-count={len(own.commits) + depth}", head, tip)
            if not _fetch(git, remote, deeper.commits):
                break
            if not deeper.ends:
                return None
            whole = deeper
            if _bytes(git, whole.commits) - current > ENOUGH_BYTES:
                break
    return whole


def _span(git: Git, *selection: str) -> Span:
    lines = git.text("rev-list", "--boundary", *selection).split()
    ends = frozenset(line[1:] for line in lines if line.startswith("-"))
    return Span(frozenset(line.removeprefix("-") for line in lines), ends)


def _fetch(git: Git, remote: str, commits: Collection[str]) -> bool:
    """Fetch what these commits hold, and return whether it is all here."""
    for _ in ("trees", "their files"):
        if not (missing := _missing(git, commits)):
            return True
        wanted = "\n".join([*missing, ""])
        try:
            if git.once(*_FETCH, "--filter=blob:none", "--stdin", remote, stdin=wanted).returncode:
                return False
        except GitError:  # the remote never answered
            return False
    return not _missing(git, commits)


def _missing(git: Git, commits: Collection[str]) -> Sequence[str]:
    return _objects(git, commits, "--missing=print", "--quiet").replace("?", "").split()


def _bytes(git: Git, commits: Collection[str]) -> int:
    return int(_objects(git, commits, "--missing=allow-any", "--disk-usage"))


def _objects(git: Git, commits: Collection[str], *options: str) -> str:
    listing = "".join(f"{commit}\n" for commit in commits)
    return git.text("rev-list", *options, "--objects", "--no-walk", "--stdin", stdin=listing)
