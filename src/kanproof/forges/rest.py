"""The fields that we read, of the answers that GitHub and Gitea spell alike."""

from typing import Annotated, Any

from msgspec import Meta, Struct

Sha = Annotated[str, Meta(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})\Z")]  # so safe to give to git


class User(Struct):
    login: str


class Numbered(Struct):
    id: int


class Rights(Struct):
    pull: bool = False
    push: bool = False


class Repository(Struct):
    id: int
    full_name: str
    permissions: Rights | None = None
    # GitHub leaves these out for some tokens.
    allow_merge_commit: bool = True
    allow_merge_commits: bool = True  # Gitea's spelling
    allow_squash_merge: bool = True
    allow_rebase_merge: bool = True
    allow_rebase: bool = True  # Gitea's spelling


class Side(Struct):
    ref: str
    sha: str
    label: str | None = None
    repo: Numbered | None = None


class Pull(Struct):
    number: int
    html_url: str
    state: str
    base: Side
    head: Side
    merged: bool = False  # GitHub's lists leave it out
    merge_commit_sha: Sha | None = None  # a trial merge, until it is merged
    draft: bool = False
    mergeable_state: str = ""
    stack: Any = None


class Review(Struct):
    id: int
    state: str
    user: User | None = None
    body: str | None = None
    official: bool = False  # these two are Gitea's
    dismissed: bool = False


class ReviewComment(Struct):
    path: str
    body: str
    diff_hunk: str = ""
    user: User | None = None


class Issue(Struct):
    number: int
    html_url: str
    title: str
    body: str | None = None
    user: User | None = None
    pull_request: Any = None
    labels: list[dict[str, Any]] | None = None


def login_of(user: User | None) -> str:
    return user.login.lower() if user else "ghost"
