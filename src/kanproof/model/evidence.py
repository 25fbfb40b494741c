"""What the board records about a piece of work. Evidence is only ever appended."""

from msgspec import Struct


class Fact(Struct, frozen=True, kw_only=True, tag_field="kind"):
    """One piece of evidence. Its tag and field names are stored, so they never change."""


class HandIn(Fact, frozen=True, kw_only=True, tag="hand_in"):
    """Work on offer. `commit` is None where the card is not a code card."""

    run_id: int | None
    commit: str | None = None
    base_commit: str | None = None  # what it was built on: the diff runs from here to `commit`
    files: tuple[str, ...] = ()


class Review(Fact, frozen=True, kw_only=True, tag="review"):
    by: str
    approved: bool
    score: float | None
    feedback: str | None


class Approval(Fact, frozen=True, kw_only=True, tag="approval"):
    """A person accepted this very hand-in, having been shown `reason`."""

    by: str
    commit: str | None
    reason: str | None


Evidence = HandIn | Review | Approval
