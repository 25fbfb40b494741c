"""GitHub, hosted or Enterprise."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import get_args
from urllib.parse import quote

from msgspec import Struct

from kanproof.forges import github_queue, wire
from kanproof.forges.api import Api
from kanproof.forges.errors import Denied
from kanproof.forges.forge import Forge, as_pull
from kanproof.forges.github_checks import Checks
from kanproof.forges.records import Method, Pull, QueuePlace
from kanproof.model.ci import Report, Requirement

_ANY_APP = -1
_DEPLOYMENT_PAGES = 3  # one that we miss can only leave a card unverified


class _Wanted(Struct):
    context: str
    app_id: int | None = None
    integration_id: int | None = None  # a ruleset's name for it


class _ClassicChecks(Struct):
    contexts: list[str] = []
    checks: list[_Wanted] = []


class _Protection(Struct):
    required_status_checks: _ClassicChecks | None = None


class _Branch(Struct):
    protection: _Protection | None = None


class _Parameters(Struct):
    required_status_checks: list[_Wanted] = []
    allowed_merge_methods: list[str] = []


class _Rule(Struct):
    type: str
    parameters: _Parameters | None = None


class _Permission(Struct):
    permission: str


class _Deployment(Struct):
    id: int
    sha: str


class _DeploymentStatus(Struct):
    id: int
    state: str
    creator: wire.User | None = None
    environment: str = ""
    log_url: str = ""


class GitHub(Forge):
    def __init__(self, api: Api) -> None:
        super().__init__(api)
        self._checks = Checks(api)

    def pulls_from(self, branch: str) -> list[Pull]:
        head = f"{self.name.partition('/')[0]}:{branch}"
        listed = self.api.listing(f"{self.path}/pulls", wire.Pull, head=head, state="all")
        return [pull for pull in map(as_pull, listed) if pull.branch == branch]

    def merge(self, pull: Pull, method: Method) -> None:
        order = {"sha": pull.head, "merge_method": method}
        self.api.write("PUT", f"{self.path}/pulls/{pull.number}/merge", order)

    def barred_methods(self, base: str) -> set[Method]:
        """By rulesets. Only an administrator is shown what classic protection says of this."""
        barred: set[Method] = set()
        with suppress(Denied):  # some plans have no rulesets, and refuse to list them
            for rule in self._rules(base):
                if rule.type == "required_linear_history":
                    barred.add("merge")
                if rule.parameters and (allowed := rule.parameters.allowed_merge_methods):
                    barred.update(each for each in get_args(Method) if each not in allowed)
        return barred

    def queue_place(self, number: int, base: str) -> QueuePlace | None:
        return github_queue.place(self.api, self.name, number, base)

    def enqueue(self, pull: Pull) -> None:
        github_queue.join(self.api, self.name, pull)

    def required(self, base: str, reports: Sequence[Report]) -> list[Requirement]:
        """Classic protection and rulesets both apply."""
        path = f"{self.path}/branches/{quote(base, safe='')}"
        protection = self.api.get(path, _Branch).protection
        classic = (protection and protection.required_status_checks) or _ClassicChecks()
        wanted = [*(classic.checks or map(_Wanted, classic.contexts))]
        for rule in self._rules(base):
            if rule.type == "required_status_checks" and rule.parameters:
                wanted += rule.parameters.required_status_checks
        return list(dict.fromkeys(map(_as_requirement, wanted)))

    def reports(self, commit: str) -> list[Report]:
        return self._checks.reports(self.path, commit)

    def output(self, commit: str, report: Report) -> str:
        return self._checks.output(self.path, report)

    def deploys(self, environment: str, commits: Sequence[str]) -> list[tuple[str, Report]]:
        path, wanted = f"{self.path}/deployments", set(commits)
        pages = self.api.pages(path, list[_Deployment], environment=environment)
        listed = (each for page in islice(pages, _DEPLOYMENT_PAGES) for each in page)
        return [(d.sha, self._outcome(d, environment)) for d in listed if d.sha in wanted]

    def _outcome(self, deployment: _Deployment, environment: str) -> Report:
        """A deployment is only a request. A later one makes it inactive, which undoes nothing."""
        path = f"{self.path}/deployments/{deployment.id}/statuses"
        told = [
            each for each in self.api.listing(path, _DeploymentStatus) if each.state != "inactive"
        ]
        last = max(told, key=lambda each: each.id, default=_DeploymentStatus(0, "pending"))
        return Report(
            id=deployment.id,
            name=last.environment or environment,
            state=last.state,
            by=(wire.login_of(last.creator),),
            source="deployment",
            url=last.log_url,
        )

    def _rules(self, base: str) -> list[_Rule]:
        return self.api.listing(f"{self.path}/rules/branches/{quote(base, safe='')}", _Rule)

    def _may_write(self, review: wire.Review) -> bool:
        if review.user is None:
            return False
        path = f"{self.path}/collaborators/{quote(review.user.login, safe='')}/permission"
        try:
            return self.api.get(path, _Permission).permission in ("admin", "write")
        except Denied as denial:
            if denial.status == 404:  # not a user, such as an app
                return False
            raise

    def _branch_path(self, branch: str) -> str:
        return f"{self.path}/git/refs/heads/{quote(branch)}"


def _as_requirement(wanted: _Wanted) -> Requirement:
    app = wanted.app_id or wanted.integration_id
    return Requirement(wanted.context, None if app in (None, _ANY_APP) else f"app:{app}")
