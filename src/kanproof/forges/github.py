"""GitHub, hosted or Enterprise.

GitHub's merge queue. Only its GraphQL API says who is in it, and why someone was dropped.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, get_args
from urllib.parse import quote

from msgspec import Struct

from kanproof.forges import rest
from kanproof.forges.base import Forge, Method, Pull, QueuePlace, as_pull
from kanproof.forges.github_checks import Checks
from kanproof.forges.http import Api
from kanproof.model.ci import CiReport, Requirement
from kanproof.model.errors import Denied, ForgeError
from kanproof.model.text import one_line

PLACE = """
query($owner: String!, $name: String!, $number: Int!, $base: String!) {
  repository(owner: $owner, name: $name) {
    mergeQueue(branch: $base) { id }
    pullRequest(number: $number) {
      id
      merged
      isInMergeQueue
      timelineItems(last: 1, itemTypes: [REMOVED_FROM_MERGE_QUEUE_EVENT]) {
        nodes { ... on RemovedFromMergeQueueEvent { reason } }
      }
    }
  }
}
"""
JOIN = """
mutation($pull: ID!, $head: GitObjectID!) {
  enqueuePullRequest(input: {pullRequestId: $pull, expectedHeadOid: $head}) { clientMutationId }
}
"""


class _Removal(Struct):
    reason: str | None = None


class _Timeline(Struct):
    nodes: list[_Removal]


class _Pull(Struct, rename="camel"):
    id: str
    merged: bool
    is_in_merge_queue: bool
    timeline_items: _Timeline


class _Repository(Struct, rename="camel"):
    merge_queue: Any
    pull_request: _Pull | None


class _Data(Struct):
    repository: _Repository | None = None


class _Error(Struct):
    message: str
    type: str = ""
    extensions: dict[str, Any] = {}


class _Reply(Struct):
    data: _Data | None = None
    errors: list[_Error] = []


def queue_place(api: Api, repo: str, number: int, base: str) -> QueuePlace | None:
    if (pull := _queued_pull(api, repo, number, base)) is None:
        return None
    removals = pull.timeline_items.nodes
    return QueuePlace(
        pull.is_in_merge_queue or pull.merged, removals[0].reason if removals else None
    )


def join_queue(api: Api, repo: str, pull: Pull) -> None:
    if found := _queued_pull(api, repo, pull.number, pull.base):
        api.pace.wait_to_write()
        _raise_any(_ask(api, JOIN, pull=found.id, head=pull.head))


def _queued_pull(api: Api, repo: str, number: int, base: str) -> _Pull | None:
    """None where the base has no queue."""
    owner, name = repo.split("/")
    reply = _ask(api, PLACE, owner=owner, name=name, number=number, base=base)
    if any(error.extensions.get("code") == "undefinedField" for error in reply.errors):
        return None  # an Enterprise Server from before there were queues
    _raise_any(reply)
    found = reply.data and reply.data.repository
    if not (found and found.pull_request):
        raise ForgeError(f"GitHub's GraphQL API does not know pull request #{number}.")
    return found.pull_request if found.merge_queue else None


def _ask(api: Api, query: str, **variables: object) -> _Reply:
    answer = api.ask("POST", api.address.graphql, {"query": query, "variables": variables})
    reply = api.decode(answer, _Reply)
    if any(e.type.startswith("RATE_LIMIT") or "rate limit" in e.message for e in reply.errors):
        raise api.pace.rest(answer.headers)  # here a limit comes with status 200
    return reply


def _raise_any(reply: _Reply) -> None:
    if reply.errors:
        words = one_line(reply.errors[0].message, 300)
        raise Denied(f"GitHub refused a request about the merge queue ({words}).", 422, words)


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
    creator: rest.User | None = None
    environment: str = ""
    log_url: str = ""


class GitHub(Forge):
    def __init__(self, api: Api) -> None:
        super().__init__(api)
        self._checks = Checks(api)

    def pulls_from(self, branch: str) -> list[Pull]:
        head = f"{self.name.partition('/')[0]}:{branch}"
        listed = self.api.listing(f"{self.path}/pulls", rest.Pull, head=head, state="all")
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
        return queue_place(self.api, self.name, number, base)

    def enqueue(self, pull: Pull) -> None:
        join_queue(self.api, self.name, pull)

    def required(self, base: str, reports: Sequence[CiReport]) -> list[Requirement]:
        """Classic protection and rulesets both apply."""
        path = f"{self.path}/branches/{quote(base, safe='')}"
        protection = self.api.get(path, _Branch).protection
        classic = (protection and protection.required_status_checks) or _ClassicChecks()
        wanted = [*(classic.checks or map(_Wanted, classic.contexts))]
        for rule in self._rules(base):
            if rule.type == "required_status_checks" and rule.parameters:
                wanted += rule.parameters.required_status_checks
        return list(dict.fromkeys(map(_as_requirement, wanted)))

    def reports(self, commit: str) -> list[CiReport]:
        return self._checks.reports(self.path, commit)

    def output(self, commit: str, report: CiReport) -> str:
        return self._checks.output(self.path, report)

    def deploys(self, environment: str, commits: Sequence[str]) -> list[tuple[str, CiReport]]:
        path, wanted = f"{self.path}/deployments", set(commits)
        pages = self.api.pages(path, list[_Deployment], environment=environment)
        listed = (each for page in islice(pages, _DEPLOYMENT_PAGES) for each in page)
        return [(d.sha, self._outcome(d, environment)) for d in listed if d.sha in wanted]

    def _outcome(self, deployment: _Deployment, environment: str) -> CiReport:
        """A deployment is only a request. A later one makes it inactive, which undoes nothing."""
        path = f"{self.path}/deployments/{deployment.id}/statuses"
        told = [
            each for each in self.api.listing(path, _DeploymentStatus) if each.state != "inactive"
        ]
        last = max(told, key=lambda each: each.id, default=_DeploymentStatus(0, "pending"))
        return CiReport(
            id=deployment.id,
            name=last.environment or environment,
            state=last.state,
            by=(rest.login_of(last.creator),),
            source="deployment",
            url=last.log_url,
        )

    def _rules(self, base: str) -> list[_Rule]:
        return self.api.listing(f"{self.path}/rules/branches/{quote(base, safe='')}", _Rule)

    def _may_write(self, review: rest.Review) -> bool:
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
