"""Receipts in git: each is a note on the commit that landed."""

from collections.abc import Container
from pathlib import Path

from kanproof.repo.commits import identity
from kanproof.repo.git import Git

REF = "refs/notes/kanproof"
HOW_TO_FETCH = f"`git fetch origin {REF}:{REF}`"


def write(repo: Path, commit: str, envelope: str) -> None:
    """The caller keeps other writers away: git lets the later of two drop the other's note."""
    author = tuple(map("=".join, identity(Git(repo).config()).items()))
    note = ("notes", f"--ref={REF}", "add", "--force", "--file=-", commit)
    Git(repo, author).run(*note, stdin=f"{envelope}\n")


def read_all(repo: Path, apart_from: Container[str] = ()) -> dict[str, bytes]:
    """Each note, by the commit that it is on."""
    git = Git(repo)
    pairs = [line.split() for line in git.text("notes", f"--ref={REF}", "list").splitlines()]
    pairs = [pair for pair in pairs if pair[1] not in apart_from]
    if not pairs:
        return {}
    done = git.attempt("cat-file", "--batch", stdin="".join(f"{blob}\n" for blob, _ in pairs))
    if done.returncode:
        raise git.failure("cat-file", done)
    found, at = {}, 0
    for _, commit in pairs:
        start = done.stdout.index(b"\n", at) + 1
        size = done.stdout[at:start].split()[-1]
        length = -1 if size == b"missing" else int(size)  # a missing blob has no body to skip
        found[commit], at = done.stdout[start : start + length].strip(), start + length + 1
    return found
