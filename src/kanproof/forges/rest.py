"""The part of the REST API that GitHub and Gitea share."""

import re
from abc import abstractmethod
from contextlib import suppress
from typing import Annotated, Any

from msgspec import Meta, Struct

from kanproof.forges.base import (
    ChangeRequest,
    Forge,
    Issue,
    Method,
    Pull,
    Repository,
    check_repo_name,
)
from kanproof.forges.http import Api
from kanproof.model.ci import CiReport
from kanproof.model.errors import Denied, ForgeError
from kanproof.model.text import one_line

Sha = Annotated[str, Meta(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})\Z")]  # so safe to give to git

_HUNK_LINES = 4
_MAY_MERGE = ("clean", "unstable", "has_hooks", "")  # Gitea gives no state, and refuses instead


class User(Struct):
    login: str


class Numbered(Struct):
    id: int


class Rights(Struct):
    pull: bool = False
    push: bool = False


class RepositoryJson(Struct):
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


class PullJson(Struct):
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


class Status(Struct):
    id: int
    context: str
    state: str = ""
    status: str = ""  # Gitea's spelling
    creator: User | None = None
    description: str | None = None
    target_url: str | None = None


class IssueJson(Struct):
    number: int
    html_url: str
    title: str
    body: str | None = None
    user: User | None = None
    pull_request: Any = None
    labels: list[dict[str, Any]] | None = None


class RestForge(Forge):
    git_url = "{site}/{name}.git"
    pull_ref = "refs/pull/{number}/head"
    pull_link = "pulls?"
    api: Api

    @classmethod
    def canonical_site(cls, url: str) -> str:
        return re.sub(r"/api/v[13]$", "", url)

    @property
    def path(self) -> str:
        return f"/repos/{self.name}"

    def repository(self) -> Repository:
        try:
            found = self.api.get(self.path, RepositoryJson)
        except Denied as denial:
            if denial.status != 404:
                raise
            raise ForgeError(
                f"{self.address.site} has no repository {self.address.repo}, or hides it from "
                "this token. Check the name, and what the token may read."
            ) from None
        self.name = check_repo_name(found.full_name)
        allowed: dict[Method, bool] = {
            "merge": found.allow_merge_commit and found.allow_merge_commits,
            "squash": found.allow_squash_merge,
            "rebase": found.allow_rebase_merge and found.allow_rebase,
        }
        return Repository(
            id=found.id,
            name=found.full_name,
            # These are a user's rights. An app's token shows none, whatever it may do.
            may_push=found.permissions != Rights(pull=True, push=False),
            methods=tuple(method for method, is_allowed in allowed.items() if is_allowed),
        )

    def pull(self, number: int) -> Pull:
        return as_pull(self.api.get(f"{self.path}/pulls/{number}", PullJson))

    def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull:
        fields = {"head": branch, "base": base, "title": title, "body": body}
        response = self.api.write("POST", f"{self.path}/pulls", fields)
        return as_pull(self.api.decode(response, PullJson))

    def describe(self, number: int, title: str, body: str) -> None:
        self.api.write("PATCH", f"{self.path}/pulls/{number}", {"title": title, "body": body})

    def close_pull(self, number: int) -> None:
        self.api.write("PATCH", f"{self.path}/pulls/{number}", {"state": "closed"})

    def delete_branch(self, branch: str) -> None:
        with suppress(ForgeError):
            self.api.write("DELETE", self._branch_path(branch), None)

    def objections(self, number: int) -> list[ChangeRequest]:
        return [
            ChangeRequest(review.id, login, self._review_text(number, review))
            for login, review in self._verdicts(number).items()
            if "CHANGES" in review.state and not review.dismissed and self._may_write(review)
        ]

    def issues(self, label: str) -> list[Issue]:
        """Gitea ignores a label that does not exist, so filter here too."""
        listed = self.api.listing(f"{self.path}/issues", IssueJson, state="open", labels=label)
        return [
            Issue(each.number, each.html_url, each.title, each.body or "", login_of(each.user))
            for each in sorted(listed, key=lambda each: each.number)
            if not each.pull_request
            and label.lower() in (str(tag.get("name")).lower() for tag in each.labels or ())
        ]

    def _verdicts(self, number: int) -> dict[str, Review]:
        """Each reviewer's last review that was more than a comment."""
        reviews = self.api.listing(f"{self.path}/pulls/{number}/reviews", Review)
        return {
            login_of(review.user): review
            for review in sorted(reviews, key=lambda each: each.id)
            if review.state in ("APPROVED", "DISMISSED", "CHANGES_REQUESTED", "REQUEST_CHANGES")
        }

    def _statuses(self, commit: str, **query: object) -> list[CiReport]:
        return [
            CiReport(
                id=status.id,
                name=status.context,
                state=status.state or status.status,
                by=self._names_of(login_of(status.creator)),
                source="status",
                url=status.target_url or "",
                detail=one_line(status.description or "", 200),
            )
            for status in self.api.listing(
                f"{self.path}/commits/{commit}/statuses", Status, **query
            )
        ]

    def _names_of(self, login: str) -> tuple[str, ...]:
        """The names by which a rule can refer to this account."""
        return (login,)

    @abstractmethod
    def _may_write(self, review: Review) -> bool: ...

    @abstractmethod
    def _branch_path(self, branch: str) -> str: ...

    def _review_text(self, number: int, review: Review) -> str:
        notes = [
            "\n".join([f"{each.path}:", *each.diff_hunk.splitlines()[-_HUNK_LINES:], each.body])
            for each in self._comments(f"{self.path}/pulls/{number}/reviews/{review.id}/comments")
            if login_of(each.user) == login_of(review.user)
        ]
        return "\n\n".join(filter(None, (review.body, *notes)))

    def _comments(self, path: str) -> list[ReviewComment]:
        return self.api.listing(path, ReviewComment)


def as_pull(found: PullJson) -> Pull:
    target, head = found.base, found.head
    return Pull(
        number=found.number,
        url=found.html_url,
        state="merged" if found.merged else "open" if found.state == "open" else "closed",
        repo_id=target.repo.id if target.repo else 0,
        base=target.ref,
        head=head.sha,
        branch=head.ref if head.repo and head.repo == target.repo else None,
        landed=found.merge_commit_sha if found.merged else None,
        is_draft=found.draft,
        is_stacked=bool(found.stack),
        lacks_approval=found.mergeable_state == "blocked",
        is_allowed=found.mergeable_state in _MAY_MERGE,
        must_catch_up=found.mergeable_state == "behind",
    )


def login_of(user: User | None) -> str:
    return user.login.lower() if user else "ghost"
