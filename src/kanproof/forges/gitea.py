"""Gitea. All of its CI, and any deploy, shows as commit statuses."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from math import ceil
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from kanproof.forges import rest
from kanproof.forges.base import Address, Clock, Method, Pull
from kanproof.forges.http import Api
from kanproof.model.ci import CiReport, Requirement, current
from kanproof.model.errors import Denied
from kanproof.util.http import Response

_NEWEST_COMMITS = 20  # looked at for a deploy, beside the one that landed
_EARLIER_PULLS = 5  # whose checks show what a pattern stands for
_QUIET_SECONDS = 60


class _Posted(Struct):
    created_at: datetime


class _Branch(Struct):
    enable_status_check: bool = False
    status_check_contexts: list[str] | None = None


class _Object(Struct):
    sha: rest.Sha


class _Ref(Struct):
    ref: str
    object: _Object


class _Job(Struct):
    id: int
    head_sha: str
    html_url: str


class _Jobs(Struct):
    jobs: list[_Job]
    total_count: int


class _Api(Api):
    page_size_key = "limit"

    def next_page(self, response: Response, number: int, page: object, seen: int) -> str | None:
        """Gitea's links are missing from some lists, and may name another host. So count."""
        if not page or str(seen) == response.headers.get("X-Total-Count"):
            return None
        return f"{response.url.partition('&page=')[0]}&page={number + 1}"


class Gitea(rest.RestForge):
    title = "Gitea"
    token_advice = "Set GITEA_TOKEN to one that may write to repositories and issues."
    site_pattern = "gitea"
    wildcards = "*?[{"

    def __init__(self, address: Address, token: str | None, clock: Clock) -> None:
        super().__init__(address, token, clock)
        self.api = _Api(self, f"{address.site}/api/v1", clock)
        self._clock = clock

    def pull(self, number: int) -> Pull:
        """After a merge, `head` keeps following the branch, so read the head from the ref."""
        pull, name = super().pull(number), f"pull/{number}/head"
        if pull.state != "merged":
            return pull
        refs = self.api.get(f"{self.path}/git/refs/{name}", list[_Ref])
        return replace(pull, head=next((r.object.sha for r in refs if r.ref == f"refs/{name}"), ""))

    def pulls_from(self, branch: str) -> list[Pull]:
        listed = self.api.listing(f"{self.path}/pulls", rest.PullJson, state="open")
        listed += self._last_closed()
        # When a merged branch is deleted, only the label keeps its name.
        return [
            replace(pull, branch=branch)
            for each in listed
            if (pull := rest.as_pull(each)).branch and branch in (pull.branch, each.head.label)
        ]

    def merge(self, pull: Pull, method: Method) -> None:
        fields = {"Do": method, "head_commit_id": pull.head}
        self.api.write("POST", f"{self.path}/pulls/{pull.number}/merge", fields)

    def required(self, base: str) -> list[Requirement]:
        branch = self.api.get(self._branch_path(base), _Branch)
        names = (branch.status_check_contexts or []) if branch.enable_status_check else []
        return [Requirement(name) for name in dict.fromkeys(names)]

    def usual_checks(self, base: str, tip: str) -> set[str]:
        """Those of the last merged pull requests and the base, less those for the base alone."""
        merged = [p for p in self._last_closed() if p.merged and p.base.ref == base]
        del merged[_EARLIER_PULLS:]
        # Gitea Actions and others put the event in the name, and a pull request's will differ.
        on_base = {name for name in self._names_on([tip]) if not re.search(r"\bpush\b", name)}
        on_pulls = self._names_on(pull.head.sha for pull in merged)
        if on_pulls and on_base - on_pulls:
            on_base -= self._names_on(pull.merge_commit_sha for pull in merged)
        return on_pulls | on_base

    def is_quiet(self, commit: str) -> bool:
        path = f"{self.path}/commits/{commit}/statuses"
        newest = self.api.get(path, list[_Posted])  # the first page has the newest
        return all(self._clock() - s.created_at.timestamp() >= _QUIET_SECONDS for s in newest)

    def name_on_base(self, name: str) -> str:
        """Gitea Actions ends a name with the event."""
        return re.sub(r"\(pull_request\)$", "(push)", name)

    def reports(self, commit: str) -> list[CiReport]:
        """Gitea's combined status covers only one page, and counts skipped as success."""
        # Sorted by time, those of one second come in any order, and pages overlap.
        return self._statuses(commit, sort="highestindex")

    def output(self, commit: str, report: CiReport) -> str:
        """Only a job of Gitea Actions has any."""
        if "/actions/runs/" not in report.url:
            return ""
        with suppress(Denied):
            for job in self._failed_jobs():
                if job.head_sha == commit and job.html_url.endswith(report.url):
                    return self.api.log(f"{self.path}/actions/jobs/{job.id}/logs")
        return ""

    def deploys(self, environment: str, commits: Sequence[str]) -> list[tuple[str, CiReport]]:
        return [
            (commit, report)
            for commit in dict.fromkeys([*commits[:_NEWEST_COMMITS], *commits[-1:]])
            for report in current(self.reports(commit))
            if report.name == environment
        ]

    def _names_on(self, commits: Iterable[str | None]) -> set[str]:
        names = set[str]()
        for commit in filter(None, commits):
            with suppress(Denied):  # a rewritten base may have lost it
                names.update(report.name for report in self.reports(commit))
        return names

    def _last_closed(self) -> list[rest.PullJson]:
        path = f"{self.path}/pulls"
        return self.api.get(path, list[rest.PullJson], state="closed", sort="recentupdate")

    def _failed_jobs(self) -> list[_Job]:
        """The first page and the last, as Gitea does not say which end is the newest."""
        ask = partial(self.api.get, f"{self.path}/actions/jobs", _Jobs, status="failure")
        first = ask()
        if len(first.jobs) in (0, first.total_count):
            return first.jobs
        return first.jobs + ask(page=ceil(first.total_count / len(first.jobs))).jobs

    def _may_write(self, review: rest.Review) -> bool:
        return review.official

    def _branch_path(self, branch: str) -> str:
        return f"{self.path}/branches/{quote(branch)}"

    def _comments(self, path: str) -> list[rest.ReviewComment]:
        return self.api.get(path, list[rest.ReviewComment])  # this list has no pages


FORGE = Gitea
