"""GitHub, hosted or Enterprise. Its CI results are check runs, made by apps, and statuses."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, get_args
from urllib.parse import quote

from msgspec import Struct
from msgspec.structs import replace

from kanproof.forges import base, rest
from kanproof.forges.base import Address, Clock, Method, Pull, QueuePlace
from kanproof.forges.http import Api
from kanproof.model.ci import NOT_STARTED, CiReport, Requirement
from kanproof.model.errors import Denied, ForgeError, Outage
from kanproof.model.settings import FORGES
from kanproof.model.text import one_line

_HEADERS = {
    "Accept": "application/vnd.github+json",
    "X-GitHub-Api-Version": "2022-11-28",  # later ones leave out `merge_commit_sha`
}
_WRITE_GAP = 1.0  # seconds between writes, as the hosted service asks
_GH_SECONDS = 15
_ANY_APP = -1
_DEPLOYMENT_PAGES = 3  # missing a deployment can only leave a card unverified
_ACTIONS = "github-actions"
# GitHub lists the jobs of other workflow runs too, but does not let them satisfy a requirement.
_COUNTED_EVENTS = (
    *("push", "pull_request", "pull_request_review", "pull_request_target"),
    *("deployment", "deployment_status", "merge_group"),
    "dynamic",  # GitHub's own workflows, such as CodeQL's default setup
)
# A job that gets no runner, as when the minutes are spent, fails with only this note to show it.
_NO_RUNNER = ("The job was not started", "The job was not acquired")
_NO_JOBS = ("startup_failure", "failure")  # a workflow that cannot be read ends in either
_RULE_CAUTIONS = {
    "required_signatures": "wants signed commits, and git's `commit.gpgsign` is not set",
    "update": "may be updated only by those who can bypass its rules",
}
_TIMESTAMP = r"(?m)^\d{4}-\d\d-\d\dT[\d:.]+Z "
_QUEUE_QUERY = """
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
_ENQUEUE = """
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


class _Wanted(Struct):
    context: str
    app_id: int | None = None
    integration_id: int | None = None  # a ruleset's name for it


class _ClassicChecks(Struct):
    contexts: list[str] = []
    checks: list[_Wanted] = []


class _Protection(Struct):
    enabled: bool = False
    required_status_checks: _ClassicChecks | None = None


class _Branch(Struct):
    protection: _Protection | None = None


class _Parameters(Struct):
    required_status_checks: list[_Wanted] = []
    allowed_merge_methods: list[str] = []
    required_approving_review_count: int = 0
    dismiss_stale_reviews_on_push: bool = False
    require_last_push_approval: bool = False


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


class _App(Struct):
    id: int
    slug: str = ""


class _Output(Struct):
    title: str | None = None
    summary: str | None = None
    text: str | None = None


class _CheckRun(Struct):
    id: int
    name: str
    status: str
    conclusion: str | None = None
    app: _App | None = None
    check_suite: rest.Numbered | None = None
    html_url: str | None = None
    output: _Output | None = None


class _CheckRuns(Struct):
    total_count: int
    check_runs: list[_CheckRun]


class _WorkflowRun(Struct):
    id: int
    workflow_id: int
    path: str
    event: str
    status: str | None = None
    conclusion: str | None = None
    html_url: str = ""
    check_suite_id: int = 0
    run_attempt: int = 1


class _WorkflowRuns(Struct):
    workflow_runs: list[_WorkflowRun]


class _Annotation(Struct):
    path: str
    start_line: int
    message: str | None = None


class GitHub(rest.RestForge):
    title = "GitHub"
    token_advice = "Set GH_TOKEN (GH_ENTERPRISE_TOKEN for your own server), or run `gh auth login`."
    site_pattern = r"github|\.ghe\.com"
    public_site = "https://github.com"

    def __init__(self, address: Address, token: str | None, clock: Clock) -> None:
        super().__init__(address, token, clock)
        if _is_hosted(address):
            self.api = Api(self, f"https://api.{address.host}", clock, _WRITE_GAP)
        else:
            self.api = Api(self, f"{address.site}/api/v3", clock)
        self.api.headers |= _HEADERS
        self._apps: dict[str, tuple[str, ...]] = {}

    @classmethod
    def canonical_site(cls, url: str) -> str:
        subdomain = r"(?<=://)(api|ssh|www)\.(?=(github\.com|[^/]+\.ghe\.com)(/|$))"
        return re.sub(subdomain, "", super().canonical_site(url))

    @classmethod
    def find_token(cls, address: Address) -> str | None:
        """As with `gh`, the hosted service and an Enterprise Server never get the other's."""
        names = [n for n in FORGES[address.kind] if _is_hosted(address) != ("ENTERPRISE" in n)]
        return base.token_from_environment(names) or _token_from_gh(address.host)

    def pulls_from(self, branch: str) -> list[Pull]:
        head = f"{self.name.partition('/')[0]}:{branch}"
        listed = self.api.listing(f"{self.path}/pulls", rest.PullJson, head=head, state="all")
        return [pull for pull in map(rest.as_pull, listed) if pull.branch == branch]

    def merge(self, pull: Pull, method: Method) -> None:
        fields = {"sha": pull.head, "merge_method": method}
        self.api.write("PUT", f"{self.path}/pulls/{pull.number}/merge", fields)

    def barred_methods(self, base: str) -> set[Method]:
        """From rulesets only: classic protection shows this to administrators alone."""
        barred: set[Method] = set()
        for rule in self._rules_if_any(base):
            if rule.type == "required_linear_history":
                barred.add("merge")
            if rule.parameters and (allowed := rule.parameters.allowed_merge_methods):
                barred.update(each for each in get_args(Method) if each not in allowed)
        return barred

    def cautions(self, base: str, *, signs: bool) -> list[str]:
        rules = self._rules_if_any(base)
        kinds = {rule.type for rule in rules} - ({"required_signatures"} if signs else set())
        found = [words for kind, words in _RULE_CAUTIONS.items() if kind in kinds]
        if any(r.parameters and r.parameters.required_approving_review_count for r in rules):
            found.append("wants an approval, which the token's owner cannot give, being the author")
        return [f"{base} {words}, so green cards may wait for a person." for words in found]

    def push_risks_approval(self, pull: Pull) -> bool:
        """Classic protection is taken to dismiss, as it tells only administrators if it does."""
        reviews = self._verdicts(pull.number).values()
        if not any(review.state == "APPROVED" and self._may_write(review) for review in reviews):
            return False
        return self._protection(pull.base).enabled or any(
            asked.dismiss_stale_reviews_on_push or asked.require_last_push_approval
            for rule in self._rules_if_any(pull.base)
            if (asked := rule.parameters)
        )

    def queue_place(self, number: int, base: str) -> QueuePlace | None:
        if (pull := self._queued_pull(number, base)) is None:
            return None
        removals = pull.timeline_items.nodes
        reason = removals[0].reason if removals else None
        return QueuePlace(pull.is_in_merge_queue or pull.merged, reason)

    def enqueue(self, pull: Pull) -> None:
        if found := self._queued_pull(pull.number, pull.base):
            self.api.rate_limit.wait_to_write()
            _raise_errors(self._graphql(_ENQUEUE, pull=found.id, head=pull.head))

    def required(self, base: str) -> list[Requirement]:
        """Classic protection and rulesets both apply."""
        classic = self._protection(base).required_status_checks or _ClassicChecks()
        wanted = [*(classic.checks or map(_Wanted, classic.contexts))]
        for rule in self._rules(base):
            if rule.type == "required_status_checks" and rule.parameters:
                wanted += rule.parameters.required_status_checks
        return list(dict.fromkeys(map(_as_requirement, wanted)))

    def reports(self, commit: str) -> list[CiReport]:
        return [*self._check_runs(commit), *self._statuses(commit)]

    def output(self, commit: str, report: CiReport) -> str:
        if report.source == "status":
            return ""
        path, parts = f"{self.path}/check-runs/{report.id}", []
        with suppress(Denied):  # logs expire, and not every token may read them
            output = self.api.get(path, _CheckRun).output or _Output()
            parts += [output.summary, output.text]
            notes = self._annotations(report)
            parts += [f"{note.path}:{note.start_line}: {note.message}" for note in notes]
            if f"{_ACTIONS}[bot]" in report.by:  # a job has its check run's id
                log = self.api.log(f"{self.path}/actions/jobs/{report.id}/logs")
                parts.append(_up_to_failure(log))
        return "\n".join(filter(None, parts))

    def deploys(self, environment: str, commits: Sequence[str]) -> list[tuple[str, CiReport]]:
        path, wanted = f"{self.path}/deployments", set(commits)
        pages = self.api.pages(path, list[_Deployment], environment=environment)
        listed = (each for page in islice(pages, _DEPLOYMENT_PAGES) for each in page)
        return [(d.sha, self._outcome(d, environment)) for d in listed if d.sha in wanted]

    def _outcome(self, deployment: _Deployment, environment: str) -> CiReport:
        """Its last status, apart from `inactive`, which a later deployment sets."""
        path = f"{self.path}/deployments/{deployment.id}/statuses"
        statuses = [
            each for each in self.api.listing(path, _DeploymentStatus) if each.state != "inactive"
        ]
        last = max(statuses, key=lambda each: each.id, default=_DeploymentStatus(0, "pending"))
        return CiReport(
            id=deployment.id,
            name=last.environment or environment,
            state=last.state,
            by=(rest.login_of(last.creator),),
            source="deployment",
            url=last.log_url,
        )

    def _check_runs(self, commit: str) -> Iterator[CiReport]:
        path = f"{self.path}/commits/{commit}/check-runs"
        pages = list(self.api.pages(path, _CheckRuns, filter="all"))
        runs = [run for page in pages for run in page.check_runs]
        if len(runs) < pages[0].total_count:
            raise ForgeError(f"GitHub lists only some of the checks of {commit[:12]}.")
        jobs = {run.id for run in runs if run.app and run.app.slug == _ACTIONS}
        try:
            workflows = self._counted_workflows(commit)
        except Denied:
            if jobs:
                raise
            workflows = {}  # Actions is off, or not for this token to see
        for run in runs:
            if run.id not in jobs:
                yield _as_report(run, None)
            elif run.check_suite and run.check_suite.id in workflows:
                yield self._with_cause(_as_report(run, workflows[run.check_suite.id]))
        if all(workflow.status == "completed" for workflow in workflows.values()):
            begun = {run.check_suite.id for run in runs if run.check_suite}
            for suite, workflow in workflows.items():
                if workflow.conclusion in _NO_JOBS and suite not in begun:
                    yield _as_startup_failure(workflow)

    def _with_cause(self, job: CiReport) -> CiReport:
        with suppress(Denied):
            for note in self._annotations(job) if job.state == "failure" else ():
                if note.message and note.message.startswith(_NO_RUNNER):
                    return replace(job, state=NOT_STARTED, detail=one_line(note.message, 200))
        return job

    def _annotations(self, check: CiReport) -> list[_Annotation]:
        path = f"{self.path}/check-runs/{check.id}/annotations"
        return self.api.get(path, list[_Annotation], per_page=100)

    def _counted_workflows(self, commit: str) -> dict[int, _WorkflowRun]:
        """By check suite: the newest run of each workflow for each event."""
        pages = self.api.pages(f"{self.path}/actions/runs", _WorkflowRuns, head_sha=commit)
        runs = sorted((run for page in pages for run in page.workflow_runs), key=lambda r: r.id)
        newest = {(run.workflow_id, run.event): run for run in runs if run.event in _COUNTED_EVENTS}
        return {run.check_suite_id: run for run in newest.values()}

    def _names_of(self, login: str) -> tuple[str, ...]:
        """A rule names an app by its id, and a status by its account."""
        if not login.endswith("[bot]"):
            return (login,)
        if login not in self._apps:
            slug = login.removesuffix("[bot]")
            try:
                self._apps[login] = _app_names(self.api.get(f"/apps/{quote(slug, safe='')}", _App))
            except Denied:  # a private app
                self._apps[login] = (login,)
        return self._apps[login]

    def _queued_pull(self, number: int, base: str) -> _Pull | None:
        """None if the base has no merge queue. Only the GraphQL API knows about queues."""
        owner, name = self.name.split("/")
        reply = self._graphql(_QUEUE_QUERY, owner=owner, name=name, number=number, base=base)
        if any(error.extensions.get("code") == "undefinedField" for error in reply.errors):
            return None  # an Enterprise Server from before there were queues
        _raise_errors(reply)
        found = reply.data and reply.data.repository
        if not (found and found.pull_request):
            raise ForgeError(f"GitHub's GraphQL API does not know pull request #{number}.")
        return found.pull_request if found.merge_queue else None

    def _graphql(self, query: str, **variables: object) -> _Reply:
        url = f"{self.api.url.removesuffix('/v3')}/graphql"
        response = self.api.request("POST", url, {"query": query, "variables": variables})
        reply = self.api.decode(response, _Reply)
        if any(e.type.startswith("RATE_LIMIT") or "rate limit" in e.message for e in reply.errors):
            raise self.api.rate_limit.pause(response.headers)  # here a limit comes with status 200
        if any(error.message.startswith("Something went wrong") for error in reply.errors):
            raise Outage("GitHub's GraphQL API is failing.")  # and so does a fault of its own
        return reply

    def _protection(self, base: str) -> _Protection:
        path = f"{self.path}/branches/{quote(base, safe='')}"
        return self.api.get(path, _Branch).protection or _Protection()

    def _rules_if_any(self, base: str) -> list[_Rule]:
        try:
            return self._rules(base)
        except Denied:  # some plans have no rulesets, and refuse to list them
            return []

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


def _is_hosted(address: Address) -> bool:
    return address.site == GitHub.public_site or address.host.endswith(".ghe.com")


def _token_from_gh(host: str) -> str | None:
    try:
        done = subprocess.run(
            ["gh", "auth", "token", "--hostname", host],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GH_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    token = os.fsdecode(done.stdout).strip() if done.returncode == 0 else ""
    return base.check_token(token, "The answer of `gh auth token`") if token else None


def _raise_errors(reply: _Reply) -> None:
    if reply.errors:
        words = one_line(reply.errors[0].message, 300)
        raise Denied(f"GitHub refused a request about the merge queue ({words}).", 422, words)


def _as_report(run: _CheckRun, workflow: _WorkflowRun | None) -> CiReport:
    state = (run.conclusion or "unknown") if run.status == "completed" else run.status
    is_rerun = workflow and workflow.run_attempt > 1 and workflow.status != "completed"
    return CiReport(
        id=run.id,
        name=run.name,
        state="queued" if is_rerun else state,  # its last attempt stays listed meanwhile
        by=_app_names(run.app) if run.app else (),
        source=workflow.path if workflow else "check",
        trigger=workflow.event if workflow else "",
        url=run.html_url or "",
        detail=one_line((run.output and run.output.title) or "", 200),
    )


def _as_startup_failure(workflow: _WorkflowRun) -> CiReport:
    return CiReport(
        id=workflow.id,
        name=workflow.path,
        state=NOT_STARTED,
        by=(),
        source=workflow.path,
        trigger=workflow.event,
        url=workflow.html_url,
        detail="The workflow failed at startup. Its file may be invalid.",
    )


def _app_names(app: _App) -> tuple[str, ...]:
    return f"{app.slug.lower()}[bot]", f"app:{app.id}"


def _up_to_failure(log: str) -> str:
    """Drop the timestamps, and the clean-up steps that follow the last error."""
    end = log.find("\n", log.rfind("##[error]")) if "##[error]" in log else -1
    return re.sub(_TIMESTAMP, "", log if end < 0 else log[:end])


FORGE = GitHub
