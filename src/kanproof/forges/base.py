"""The interface of a forge, and the records that it returns."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal
from urllib.parse import urlsplit

from msgspec import Struct

from kanproof.model.ci import CiReport, Requirement
from kanproof.model.errors import Denied, ForgeError, InvalidConfig
from kanproof.model.settings import FORGES, REPO_PATTERN

Method = Literal["merge", "squash", "rebase"]
Clock = Callable[[], float]


class Address(Struct, frozen=True):
    kind: str  # a key of FORGES
    site: str  # as a browser shows it, with no slash at the end
    repo: str  # OWNER/NAME

    @property
    def host(self) -> str:
        return urlsplit(self.site).netloc


class Repository(Struct, frozen=True, kw_only=True):
    id: int  # unlike the name, it is never reused
    name: str  # OWNER/NAME
    may_push: bool
    methods: tuple[Method, ...]  # the allowed ways to merge, preferred first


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
    is_allowed: bool = True  # also False until the forge has evaluated the rules
    must_catch_up: bool = False  # the rules allow no merge while it is behind the base


class ChangeRequest(Struct, frozen=True):
    """An unresolved request for changes, by someone who may write to the repository."""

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


class Forge(ABC):
    """A client for one repository. Making one sends nothing."""

    title: ClassVar[str]
    token_advice: ClassVar[str]  # tells a person how to give a token
    site_pattern: ClassVar[str]  # a site whose address has this is taken to run this forge
    public_site: ClassVar[str] = ""  # the hosted service, if there is one
    wildcards: ClassVar[str] = ""  # the characters that make a required check a pattern
    git_url: ClassVar[str]  # a template, with {site} and {name}
    pull_ref: ClassVar[str]  # a template for the ref of a pull request's head, with {number}
    pull_link: ClassVar[str]  # a pattern for what a link has between the repository and the number

    def __init__(self, address: Address, token: str | None, clock: Clock) -> None:
        self.address = address
        self.name = address.repo
        self.token = token

    @classmethod
    def canonical_site(cls, url: str) -> str:
        """The site's usual address, given another of its addresses or that of its API."""
        return url

    @classmethod
    def find_token(cls, address: Address) -> str | None:
        return token_from_environment(FORGES[address.kind])

    def hide_token(self, output: bytes) -> str:
        text = output.decode("utf-8-sig", "replace")
        return text.replace(self.token, "***") if self.token else text

    @abstractmethod
    def repository(self) -> Repository:
        """Call this first: if the repository was renamed, it updates `name` for later requests."""

    @abstractmethod
    def issues(self, label: str) -> list[Issue]:
        """The open issues with this label, oldest first."""

    @abstractmethod
    def pull(self, number: int) -> Pull: ...

    @abstractmethod
    def pulls_from(self, branch: str) -> list[Pull]:
        """All open pull requests, and at least the latest others. Merged may read as closed."""

    @abstractmethod
    def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull: ...

    @abstractmethod
    def describe(self, number: int, title: str, body: str) -> None: ...

    @abstractmethod
    def close_pull(self, number: int) -> None: ...

    @abstractmethod
    def objections(self, number: int) -> list[ChangeRequest]:
        """Only from people with write access, since anyone can review a public pull request."""

    @abstractmethod
    def merge(self, pull: Pull, method: Method) -> None:
        """Merge if the head is still `pull.head`. Read the pull request again for the result."""

    @abstractmethod
    def delete_branch(self, branch: str) -> None:
        """Ignore a failure: the forge may have deleted it already, or may forbid that."""

    @abstractmethod
    def required(self, base: str) -> list[Requirement]:
        """The checks that the base's rules require."""

    @abstractmethod
    def reports(self, commit: str) -> list[CiReport]:
        """The commit's CI results that can satisfy a requirement."""

    @abstractmethod
    def output(self, commit: str, report: CiReport) -> str:
        """What a failed check printed, if the forge has it."""

    @abstractmethod
    def deploys(self, environment: str, commits: Sequence[str]) -> list[tuple[str, CiReport]]:
        """The result of each deploy of one of `commits`, which come newest first."""

    def is_pattern(self, name: str) -> bool:
        """Whether this name in the base's rules stands for every check that it matches."""
        return any(each in name for each in self.wildcards)

    def usual_checks(self, base: str, tip: str) -> set[str]:
        """The checks that history shows a pull request to get. Only a pattern needs them."""
        return set()

    def is_quiet(self, commit: str) -> bool:
        """Whether CI has said nothing of the commit for a while. Only a pattern waits for that."""
        return True

    def name_on_base(self, name: str) -> str:
        """What a pull request's check is called when it runs on the base."""
        return name

    def barred_methods(self, base: str) -> set[Method]:
        """The ways of merging that the base's rules forbid, whatever the repository allows."""
        return set()

    def cautions(self, base: str, *, signs: bool) -> list[str]:
        """What in the base's rules will stop a green card. `signs`: whether commits are signed."""
        return []

    def push_risks_approval(self, pull: Pull) -> bool:
        """Whether it has an approval that the base's rules may dismiss at the next push."""
        return False

    def queue_place(self, number: int, base: str) -> QueuePlace | None:
        """None where the base has no merge queue."""
        return None

    def enqueue(self, pull: Pull) -> None:
        raise ForgeError(f"{self.title} has no merge queue.")


def find_pull(forge: Forge, named: str) -> Pull | str:
    """Find it by number, OWNER/NAME#NUMBER or link, or say why not. A link is never followed."""
    repo, site = re.escape(forge.repository().name), re.escape(forge.address.site)
    spelling = rf"(?:#|{repo}#|{site}/{repo}/{forge.pull_link}/)?([0-9]{{1,9}})(?:[/#?].*)?"
    if (found := re.fullmatch(spelling, named, re.IGNORECASE)) is None:
        return f"it is not the number of, or a link to, a pull request of {forge.name}"
    try:
        return forge.pull(int(found[1]))
    except Denied as denial:
        if denial.status == 404:
            return f"{forge.name} has no such pull request"
        raise


def token_from_environment(names: Sequence[str]) -> str | None:
    for name in names:
        if token := os.environ.get(name, "").strip():
            return check_token(token, name)
    return None


def check_token(token: str, origin: str) -> str:
    """Refuse one that cannot go in a header. The HTTP library's own error would quote it."""
    if not re.fullmatch(r"[!-~]+", token):
        raise ForgeError(f"{origin} holds a space or an odd character. Copy the token afresh.")
    return token


def check_repo_name(name: str) -> str:
    if not re.fullmatch(REPO_PATTERN, name):
        raise InvalidConfig(f"{name!r:.80} is not a repository's name. Write it as OWNER/NAME.")
    return name


def is_loopback(url: str) -> bool:
    return bool(re.fullmatch(r"localhost|::1|127(\.\d+){3}", urlsplit(url).hostname or ""))


def is_private(url: str) -> bool:
    """Whether the network in between cannot read a request to it."""
    return url.startswith("https://") or (url.startswith("http://") and is_loopback(url))
