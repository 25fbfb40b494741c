"""One repository on a forge: what we ask of it, and what GitHub and Gitea do alike.

What the forges tell us, in the same terms for each.

Finding the pull request that someone names.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from kanproof.forges import rest
from kanproof.forges.addresses import check_repo_name
from kanproof.forges.http import Api
from kanproof.model.ci import CiReport, Requirement
from kanproof.model.errors import Denied, ForgeError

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


class ChangeRequest(Struct, frozen=True):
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


_HUNK_LINES = 4
_MAY_MERGE = ("clean", "unstable", "has_hooks", "")  # Gitea tells none, and refuses instead


class Forge(ABC):
    def __init__(self, api: Api) -> None:
        self.api = api
        self.address = api.address
        self.path = f"/repos/{api.address.repo}"

    def repository(self) -> Repository:
        """Read it first: if it has been renamed, later requests use the new name."""
        try:
            found = self.api.get(self.path, rest.Repository)
        except Denied as denial:
            if denial.status != 404:
                raise
            raise ForgeError(
                f"{self.address.site} has no repository {self.address.repo}, or hides it from "
                "this token. Check the name, and what the token may read."
            ) from None
        self.path = f"/repos/{check_repo_name(found.full_name)}"
        allowed: dict[Method, bool] = {
            "merge": found.allow_merge_commit and found.allow_merge_commits,
            "squash": found.allow_squash_merge,
            "rebase": found.allow_rebase_merge and found.allow_rebase,
        }
        return Repository(
            id=found.id,
            name=found.full_name,
            # These are a user's rights. An app's token is shown none, whatever it may do.
            may_push=found.permissions != rest.Rights(pull=True, push=False),
            methods=tuple(method for method, is_allowed in allowed.items() if is_allowed),
        )

    @property
    def name(self) -> str:
        return self.path.removeprefix("/repos/")

    def pull(self, number: int) -> Pull:
        return as_pull(self.api.get(f"{self.path}/pulls/{number}", rest.Pull))

    def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull:
        order = {"head": branch, "base": base, "title": title, "body": body}
        answer = self.api.write("POST", f"{self.path}/pulls", order)
        return as_pull(self.api.decode(answer, rest.Pull))

    def describe(self, number: int, title: str, body: str) -> None:
        self.api.write("PATCH", f"{self.path}/pulls/{number}", {"title": title, "body": body})

    def close_pull(self, number: int) -> None:
        self.api.write("PATCH", f"{self.path}/pulls/{number}", {"state": "closed"})

    def delete_branch(self, branch: str) -> None:
        """Tidying is worth no trouble: the forge may have done it already, or may forbid it."""
        with suppress(ForgeError):
            self.api.write("DELETE", self._branch_path(branch), None)

    def objections(self, number: int) -> list[ChangeRequest]:
        """Anyone may review in public, so only those who may write are listened to."""
        reviews = self.api.listing(f"{self.path}/pulls/{number}/reviews", rest.Review)
        verdicts = {
            rest.login_of(review.user): review
            for review in sorted(reviews, key=lambda each: each.id)
            if review.state in ("APPROVED", "DISMISSED", "CHANGES_REQUESTED", "REQUEST_CHANGES")
        }
        return [
            ChangeRequest(review.id, login, self._words_of(number, review))
            for login, review in verdicts.items()
            if "CHANGES" in review.state and not review.dismissed and self._may_write(review)
        ]

    def issues(self, label: str) -> list[Issue]:
        """The open ones, oldest first. Gitea ignores a label that it lacks, so we look too."""
        listed = self.api.listing(f"{self.path}/issues", rest.Issue, state="open", labels=label)
        return [
            Issue(each.number, each.html_url, each.title, each.body or "", rest.login_of(each.user))
            for each in sorted(listed, key=lambda each: each.number)
            if not each.pull_request
            and label.lower() in (str(tag.get("name")).lower() for tag in each.labels or ())
        ]

    def barred_methods(self, base: str) -> set[Method]:
        """The ways of merging that the base's rules forbid, whatever the repository allows."""
        return set()

    def queue_place(self, number: int, base: str) -> QueuePlace | None:
        """None where the base has no merge queue."""
        return None

    def enqueue(self, pull: Pull) -> None:
        raise ForgeError(f"{self.address.title} has no merge queue.")

    @abstractmethod
    def pulls_from(self, branch: str) -> list[Pull]:
        """The open ones, and at least the latest that are not. Merged ones may read as closed."""

    @abstractmethod
    def merge(self, pull: Pull, method: Method) -> None:
        """Only if its head is still `pull.head`. Read it again to learn what came of that."""

    @abstractmethod
    def required(self, base: str, reports: Sequence[CiReport]) -> list[Requirement]:
        """What the base's rules require. `reports` give the names that a pattern stands for."""

    @abstractmethod
    def reports(self, commit: str) -> list[CiReport]:
        """All that counts of what CI has said about the commit."""

    @abstractmethod
    def output(self, commit: str, report: CiReport) -> str:
        """What a failed check printed, as far as that can be had."""

    @abstractmethod
    def deploys(self, environment: str, commits: Sequence[str]) -> list[tuple[str, CiReport]]:
        """How each deploy of one of these commits, which come newest first, has fared."""

    @abstractmethod
    def _may_write(self, review: rest.Review) -> bool: ...

    @abstractmethod
    def _branch_path(self, branch: str) -> str: ...

    def _words_of(self, number: int, review: rest.Review) -> str:
        notes = [
            "\n".join([f"{each.path}:", *each.diff_hunk.splitlines()[-_HUNK_LINES:], each.body])
            for each in self._comments(f"{self.path}/pulls/{number}/reviews/{review.id}/comments")
            if rest.login_of(each.user) == rest.login_of(review.user)
        ]
        return "\n\n".join(filter(None, (review.body, *notes)))

    def _comments(self, path: str) -> list[rest.ReviewComment]:
        return self.api.listing(path, rest.ReviewComment)


def as_pull(found: rest.Pull) -> Pull:
    base, head = found.base, found.head
    return Pull(
        number=found.number,
        url=found.html_url,
        state="merged" if found.merged else "open" if found.state == "open" else "closed",
        repo_id=base.repo.id if base.repo else 0,
        base=base.ref,
        head=head.sha,
        branch=head.ref if head.repo and head.repo == base.repo else None,
        landed=found.merge_commit_sha if found.merged else None,
        is_draft=found.draft,
        is_stacked=bool(found.stack),
        lacks_approval=found.mergeable_state == "blocked",
        is_allowed=found.mergeable_state in _MAY_MERGE,
        must_catch_up=found.mergeable_state == "behind",
    )


def find_pull(forge: Forge, named: str) -> Pull | str:
    """By number, OWNER/NAME#NUMBER or link; or else why not. A link is never followed."""
    repo, site = re.escape(forge.repository().name), re.escape(forge.address.site)
    spelling = rf"(?:#|{repo}#|{site}/{repo}/pulls?/)?([0-9]{{1,9}})(?:[/#?].*)?"
    if (found := re.fullmatch(spelling, named, re.IGNORECASE)) is None:
        return f"it is not the number of, or a link to, a pull request of {forge.name}"
    try:
        return forge.pull(int(found[1]))
    except Denied as denial:
        if denial.status == 404:
            return f"{forge.name} has no such pull request"
        raise
