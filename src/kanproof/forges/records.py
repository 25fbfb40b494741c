"""What the forges tell us, in the same terms for each."""

from typing import Literal

from msgspec import Struct

Method = Literal["merge", "squash", "rebase"]


class Repository(Struct, frozen=True, kw_only=True):
    id: int  # unlike its name, never given to another
    name: str  # OWNER/NAME
    may_push: bool
    methods: tuple[Method, ...]  # the ways of merging that it allows, in our order of liking


class Pull(Struct, frozen=True, kw_only=True):
    number: int
    url: str
    state: Literal["open", "closed", "merged"]
    repo_id: int
    base: str
    head: str
    branch: str | None  # None where the head is in a fork
    landed: str | None = None  # only once it is merged
    is_draft: bool = False
    is_stacked: bool = False
    lacks_approval: bool = False  # or anything else that the base's rules ask for
    is_allowed: bool = True  # False also while the forge has yet to work out what the rules say
    must_catch_up: bool = False  # the rules allow no merge while it is behind the base


class Objection(Struct, frozen=True):
    """A standing request for changes, by someone who may write to the repository."""

    id: int
    by: str
    text: str


class QueuePlace(Struct, frozen=True):
    """Where a pull request stands with its base's merge queue."""

    is_taken: bool  # it is in the queue, or has come out merged
    dropped_for: str | None = None


class Issue(Struct, frozen=True):
    number: int
    url: str
    title: str
    body: str
    author: str
