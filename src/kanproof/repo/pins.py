"""Refs under refs/kanproof/ in the user's repository, which keep a card's commits from pruning."""

from collections.abc import Iterable

from kanproof.repo.git import Git


def ref(card_id: str, name: str) -> str:
    return f"refs/kanproof/{card_id}/{name}"


def keep(git: Git, card_id: str, *commits: str, drop: Iterable[str] = ()) -> None:
    """Each commit gets a ref of its own, so that pinning one never lets go of another."""
    updates = "".join(f"update {ref(card_id, commit)} {commit}\n" for commit in set(commits))
    deletions = "".join(f"delete {name}\n" for name in set(drop))
    # Only deleting needs packed-refs.lock, and a ref that stays too long holds up no work.
    if git.once("update-ref", "--stdin", stdin=updates + deletions).returncode:
        git.run("update-ref", "--stdin", stdin=updates)


def keep_candidate(git: Git, card_id: str, commit: str) -> None:
    """A merge under test is no work of the card's, so it is kept apart, to be let go of whole."""
    git.run("update-ref", ref(card_id, f"candidates/{commit}"), commit)


def release(git: Git, card_id: str, tip: str, *commits: str) -> None:
    """Let go of `commits`, and of whatever `tip` now holds. Other work stays pinned."""
    listing = ("for-each-ref", "--format=%(refname)")
    landed = git.text(*listing, f"--merged={tip}", ref(card_id, "")).split()
    candidates = git.text(*listing, ref(card_id, "candidates/")).split()
    keep(git, card_id, drop=[*landed, *candidates, *(ref(card_id, name) for name in commits)])
