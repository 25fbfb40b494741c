"""GitHub's CI, which is two systems: check runs, made by apps such as Actions, and statuses."""

import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import quote

from msgspec import Struct

from kanproof.forges import rest
from kanproof.forges.http import Api
from kanproof.model.ci import CiReport
from kanproof.model.errors import Denied, ForgeError
from kanproof.model.text import one_line

_ACTIONS = "github-actions"
# GitHub lists the jobs of other workflow runs too, but does not let them satisfy a requirement.
_COUNTED_EVENTS = (
    *("push", "pull_request", "pull_request_review", "pull_request_target"),
    *("deployment", "deployment_status"),
)
_TIMESTAMP = r"(?m)^\d{4}-\d\d-\d\dT[\d:.]+Z "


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
    check_suite_id: int = 0
    run_attempt: int = 1


class _WorkflowRuns(Struct):
    workflow_runs: list[_WorkflowRun]


class _Status(Struct):
    id: int
    context: str
    state: str
    creator: rest.User | None = None
    description: str | None = None
    target_url: str | None = None


class _Annotation(Struct):
    path: str
    start_line: int
    message: str | None = None


class Checks:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._apps: dict[str, tuple[str, ...]] = {}

    def reports(self, repo: str, commit: str) -> list[CiReport]:
        return [*self._check_runs(repo, commit), *self._statuses(repo, commit)]

    def output(self, repo: str, report: CiReport) -> str:
        if report.source == "status":
            return ""
        path, parts = f"{repo}/check-runs/{report.id}", []
        with suppress(Denied):  # logs expire, and not every token may read them
            said = self._api.get(path, _CheckRun).output or _Output()
            parts += [said.summary, said.text]
            notes = self._api.get(f"{path}/annotations", list[_Annotation], per_page=100)
            parts += [f"{note.path}:{note.start_line}: {note.message}" for note in notes]
            if f"{_ACTIONS}[bot]" in report.by:  # a job has its check run's id
                parts.append(_up_to_failure(self._api.log(f"{repo}/actions/jobs/{report.id}/logs")))
        return "\n".join(filter(None, parts))

    def _check_runs(self, repo: str, commit: str) -> Iterator[CiReport]:
        path = f"{repo}/commits/{commit}/check-runs"
        pages = list(self._api.pages(path, _CheckRuns, filter="all"))
        runs = [run for page in pages for run in page.check_runs]
        if len(runs) < pages[0].total_count:
            raise ForgeError(f"GitHub lists only some of the checks of {commit[:12]}.")
        is_job = {run.id for run in runs if run.app and run.app.slug == _ACTIONS}
        workflows = self._counted_workflows(repo, commit) if is_job else {}
        for run in runs:
            if run.id not in is_job:
                yield _as_report(run, None)
            elif run.check_suite and run.check_suite.id in workflows:
                yield _as_report(run, workflows[run.check_suite.id])

    def _counted_workflows(self, repo: str, commit: str) -> dict[int, _WorkflowRun]:
        """By check suite: the newest run of each workflow for each event."""
        pages = self._api.pages(f"{repo}/actions/runs", _WorkflowRuns, head_sha=commit)
        runs = sorted((run for page in pages for run in page.workflow_runs), key=lambda r: r.id)
        newest = {(run.workflow_id, run.event): run for run in runs if run.event in _COUNTED_EVENTS}
        return {run.check_suite_id: run for run in newest.values()}

    def _statuses(self, repo: str, commit: str) -> Iterator[CiReport]:
        for status in self._api.listing(f"{repo}/commits/{commit}/statuses", _Status):
            login = rest.login_of(status.creator)
            yield CiReport(
                id=status.id,
                name=status.context,
                state=status.state,
                by=self._app_names(login) if login.endswith("[bot]") else (login,),
                source="status",
                url=status.target_url or "",
                detail=one_line(status.description or "", 200),
            )

    def _app_names(self, login: str) -> tuple[str, ...]:
        """A rule names an app by its id, and a status by its account."""
        if login not in self._apps:
            slug = login.removesuffix("[bot]")
            try:
                self._apps[login] = _names_of(self._api.get(f"/apps/{quote(slug, safe='')}", _App))
            except Denied:  # a private app
                self._apps[login] = (login,)
        return self._apps[login]


def _as_report(run: _CheckRun, workflow: _WorkflowRun | None) -> CiReport:
    state = (run.conclusion or "unknown") if run.status == "completed" else run.status
    is_rerun = workflow and workflow.run_attempt > 1 and workflow.status != "completed"
    return CiReport(
        id=run.id,
        name=run.name,
        state="queued" if is_rerun else state,  # its last attempt stays listed meanwhile
        by=_names_of(run.app) if run.app else (),
        source=workflow.path if workflow else "check",
        trigger=workflow.event if workflow else "",
        url=run.html_url or "",
        detail=one_line((run.output and run.output.title) or "", 200),
    )


def _names_of(app: _App) -> tuple[str, ...]:
    return f"{app.slug.lower()}[bot]", f"app:{app.id}"


def _up_to_failure(log: str) -> str:
    """A job's log ends with its cleaning up, which tells nothing."""
    end = log.find("\n", log.rfind("##[error]")) if "##[error]" in log else -1
    return re.sub(_TIMESTAMP, "", log if end < 0 else log[:end])
