"""Where a base stands now, and which branch has taken over from one that was deleted."""

from collections.abc import Collection
from pathlib import Path

from msgspec import Struct

from kanproof.git.locate import HEADS, common_dir

_USUAL = ("main", "master")
_SAMPLES = 100  # of the landed commits, to find the branches that have any


class Tip(Struct, frozen=True):
    ref: str
    commit: str

    @property
    def branch(self) -> str:
        return self.ref.split("/", 2 if self.ref.startswith(HEADS) else 3)[-1]


def refs_of(base: str, remote: str | None) -> list[str]:
    """The ref that counts comes first. A fresh clone has most branches only as its remote's."""
    refs = [HEADS + base, f"refs/remotes/{remote or 'origin'}/{base}"]
    return refs[::-1] if remote else refs


def read(repo: Path, ref: str) -> Tip | None:
    """It runs no git where files will do."""
    common = common_dir(repo)
    commit = _ask_git(repo, ref) if (common / "reftable").is_dir() else _read(common, ref)
    return Tip(ref, commit) if commit else None


def of_base(repo: Path, base: str, remote: str | None, landed: Collection[str]) -> Tip | None:
    """Once the base is deleted, that of the branch which has the most of the `landed` work."""
    from kanproof.git import (
        mirrors,
        tracing,  # not at the top: short commands import us
    )
    from kanproof.git.command import Git

    own, other = refs_of(base, remote)
    if tip := read(repo, own):
        return tip
    git = Git(repo)
    refs = [*(ref for usual in _USUAL for ref in refs_of(usual, remote)), other]
    refs += git.text("symbolic-ref", "--quiet", "HEAD", accept=(0, 1)).split()
    if samples := sorted(mirrors.present(git, landed))[:_SAMPLES]:
        containing = (f"--contains={commit}" for commit in samples)
        refs += git.text("for-each-ref", "--format=%(refname)", *containing, HEADS).split()
    best, most = None, -1
    for tip in filter(None, (read(repo, ref) for ref in dict.fromkeys(refs))):
        count = sum(bool(fate.commit) for fate in tracing.trace(git, tip.commit, landed).values())
        if count > most:
            best, most = tip, count
        if count == len(landed):
            break
    return best


def _read(common: Path, ref: str) -> str | None:
    """As git does, it reads the packed refs last, since packing removes the ref's own file."""
    try:
        text = (common / ref).read_text("utf-8", "surrogateescape").strip()
        return _read(common, text.removeprefix("ref: ")) if text.startswith("ref: ") else text
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        packed = common / "packed-refs"
        text = packed.read_text("utf-8", "surrogateescape") if packed.exists() else ""
        before, found, _ = text.partition(f" {ref}\n")
        return before.rpartition("\n")[2] if found else None


def _ask_git(repo: Path, ref: str) -> str | None:
    from kanproof.git.command import Git

    return Git(repo).text("rev-parse", "--verify", "--quiet", ref, accept=(0, 1)) or None
