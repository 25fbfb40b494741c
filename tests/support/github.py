"""A stand-in for GitHub Enterprise on loopback, over a real git repository.

Its answers hold only fields that GitHub's do, but not all of them. Tests set its attributes.
"""

import hashlib
import itertools
import json
import os
import re
import subprocess
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.support.repos import git

TOKEN = "made-up-token-0123456789"
ACTIONS = {"id": 15368, "slug": "github-actions"}
ROUTES = []


class Request(NamedTuple):
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Reply(NamedTuple):
    status: int
    body: object = None
    headers: dict = {}


def route(method, pattern):
    def declare(handler):
        ROUTES.append((method, pattern, handler))
        return handler

    return declare


class Server:
    """Gives each request to `answer`, and keeps them all."""

    def __init__(self, answer):
        self.requests = []
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                parts = urlsplit(self.path)
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                query = dict(parse_qsl(parts.query))
                request = Request(self.command, parts.path, query, self.headers, body)
                outer.requests.append(request)
                status, body, headers = answer(request)
                data = body if isinstance(body, bytes) else json.dumps(body).encode()
                data = b"" if status in (204, 304) else data
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(data)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class GitHub(Server):
    def __init__(self, folder):
        super().__init__(self._answer)
        self.bare = folder / "shop.git"
        git(folder, "init", "--quiet", "--bare", "--template=", "-b", "main", self.bare)
        self.name, self.id, self.may_push = "acme/shop", 7001, True
        self.allows = {"allow_merge_commit": True, "allow_squash_merge": True}
        self.pulls, self.issues, self.rules, self.classic = {}, [], [], []
        self.check_runs, self.workflow_runs, self.statuses, self.deployments = [], [], [], []
        self.logs, self.writers, self.has_queue = {}, {"maintainer"}, False
        self.page_size, self.notes = 100, {}  # a check run's annotation, by its id
        self.on_push = lambda commit: None  # CI
        self.intercept = lambda request: None  # gives a Reply to answer in our place
        self.answers = []  # (handler's name, body)
        self._ids = itertools.count(100)
        self._lock = threading.RLock()

    # What people and CI do there.

    def git(self, *words):
        return git(self.bare, *words)

    def job(self, commit, name="test", conclusion="success", *, log="", run=None, **workflow):
        """A job of Actions; by default in a new run. No conclusion: it is still going."""
        run = run or self.workflow(commit, **workflow)
        job = self.check(commit, name, conclusion, app=ACTIONS, suite=run["check_suite_id"])
        self.logs[job["id"]] = log
        return run

    def workflow(self, commit, *, file="ci.yml", event="pull_request"):
        run = {"id": next(self._ids), "check_suite_id": next(self._ids), "head_sha": commit}
        run |= {"workflow_id": sum(file.encode()), "path": f".github/workflows/{file}"}
        self.workflow_runs.append(run | {"event": event, "status": "completed", "run_attempt": 1})
        return self.workflow_runs[-1]

    def check(self, commit, name, conclusion, *, app, suite=1):
        run = {"id": next(self._ids), "name": name, "head_sha": commit, "app": app}
        run |= {"status": "completed" if conclusion else "in_progress", "conclusion": conclusion}
        run |= {"check_suite": {"id": suite}, "html_url": f"{self.url}/runs/{run['id']}"}
        self.check_runs.append(run | {"output": {"title": None, "summary": None, "text": None}})
        return run

    def status(self, commit, context, state, by="ci"):
        status = {"id": next(self._ids), "context": context, "state": state}
        status |= {"creator": {"login": by}, "description": None, "target_url": None}
        self.statuses.append((commit, status))

    def deploy(self, commit, *states, environment="production", by="deployer"):
        told = {"creator": {"login": by}, "environment": environment}
        statuses = [{"id": next(self._ids), "state": state} | told for state in states]
        made = {"id": next(self._ids), "sha": commit, "environment": environment}
        self.deployments.append((made, statuses))

    def review(self, number, by, state, body="", comments=()):
        user = {"user": {"login": by}}
        notes = [{"path": "app.txt", "body": c, "diff_hunk": "+line"} | user for c in comments]
        review = {"id": next(self._ids), "state": state, "body": body} | user
        self.pulls[number]["reviews"].append((review, notes))

    def issue(self, title, body, labels=("agent",), **more):
        number = 500 + len(self.issues)
        made = {"number": number, "title": title, "body": body, "user": {"login": "stranger"}}
        made |= {"html_url": f"{self.url}/{self.name}/issues/{number}"}
        self.issues.append(made | {"labels": [{"name": name} for name in labels]} | more)
        return number

    def open(self, branch, base="main", title="", body=""):
        number = len(self.pulls) + 1
        self.pulls[number] = {"number": number, "state": "open", "merged": False, "reviews": []}
        self.pulls[number] |= {"branch": branch, "base": base, "title": title, "body": body}
        self.follow_branches()
        return number

    def merge(self, number, method="merge"):
        pull = self.pulls[number]
        base, head = self.git("rev-parse", pull["base"]), pull["head"]
        tree = self.git("merge-tree", "--write-tree", base, head)
        parents = ["-p", base, *(["-p", head] if method == "merge" else [])]
        landed = self.git("commit-tree", *parents, "-m", f"{pull['title']} (#{number})", tree)
        self.git("update-ref", f"refs/heads/{pull['base']}", landed, base)
        pull |= {"state": "closed", "merged": True, "landed": landed, "queued": False}
        return landed

    def follow_branches(self):
        listing = self.git("for-each-ref", "--format=%(refname:strip=2) %(objectname)")
        heads = dict(line.split() for line in listing.splitlines())
        for number, pull in self.pulls.items():
            head = heads.get(pull["branch"])
            if pull["state"] == "open" and head and head != pull.get("head"):
                pull["head"] = head
                self.git("update-ref", f"refs/pull/{number}/head", head)
                self.on_push(head)

    def asked(self, method, ending):
        return [r for r in self.requests if r.method == method and r.path.endswith(ending)]

    # The server.

    def _answer(self, request):
        with self._lock:
            return self.intercept(request) or self.serve(request)

    def serve(self, request):
        if request.path.startswith(f"/{self.name}.git/"):
            return self._git_http(request)
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return Reply(401, {"message": "Bad credentials"})
        assert request.headers["X-GitHub-Api-Version"] == "2022-11-28"
        path = request.path.replace(f"/api/v3/repos/{self.name}", "", 1)
        for method, pattern, handler in ROUTES:
            if method == request.method and (found := re.fullmatch(pattern, path)):
                reply = handler(self, request, *map(unquote, found.groups()))
                reply = reply if isinstance(reply, Reply) else Reply(200, reply)
                if reply.status < 300:
                    self.answers.append((handler.__name__, reply.body))
                return _with_etag(request, reply)
        return Reply(404, {"message": "Not Found"})

    def _git_http(self, request):
        secret = b64encode(f"x-access-token:{TOKEN}".encode()).decode()
        if request.headers.get_all("Authorization") != [f"Basic {secret}"]:
            return Reply(401, b"", {"WWW-Authenticate": 'Basic realm="GitHub"'})
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.bare),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "token",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path.removeprefix(f"/{self.name}.git"),
            "QUERY_STRING": urlencode(request.query),
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        }
        said = subprocess.check_output(["git", "http-backend"], input=request.body, env=variables)
        head, _, body = said.partition(b"\r\n\r\n")
        if request.path.endswith("git-receive-pack"):
            self.follow_branches()
        return Reply(200, body, dict(line.split(": ", 1) for line in head.decode().split("\r\n")))

    def _page(self, request, items, key=None):
        size = min(int(request.query.get("per_page", 30)), self.page_size)
        number = int(request.query.get("page", 1))
        page, headers = items[(number - 1) * size : number * size], {}
        if number * size < len(items):
            query = urlencode(request.query | {"page": number + 1})
            headers["Link"] = f'<{self.url}{request.path}?{query}>; rel="next"'
        return Reply(200, {"total_count": len(items), key: page} if key else page, headers)

    def _brief(self, pull):
        repo = {"id": self.id}
        return {
            "number": pull["number"],
            "html_url": f"{self.url}/{self.name}/pull/{pull['number']}",
            "state": pull["state"],
            "draft": pull.get("draft", False),
            "merge_commit_sha": pull.get("landed", "7" * 40),  # a trial merge, on no branch
            "base": {"ref": pull["base"], "sha": "0" * 40, "repo": repo},
            "head": {"ref": pull["branch"], "sha": pull["head"], "repo": pull.get("fork", repo)},
        }

    @route("GET", "")
    def repository(self, request):
        rights = {"permissions": {"pull": True, "push": self.may_push}, "allow_rebase_merge": False}
        return {"id": self.id, "full_name": self.name} | rights | self.allows

    @route("GET", "/pulls")
    def list_pulls(self, request):
        branch = request.query["head"].removeprefix("acme:")
        listed = [self._brief(pull) for pull in self.pulls.values() if pull["branch"] == branch]
        return self._page(request, listed[::-1])

    @route("POST", "/pulls")
    def create_pull(self, request):
        order = request.json
        if any((p["branch"], p["state"]) == (order["head"], "open") for p in self.pulls.values()):
            errors = [{"message": f"A pull request already exists for acme:{order['head']}."}]
            return Reply(422, {"message": "Validation Failed", "errors": errors})
        number = self.open(order["head"], order["base"], order["title"], order["body"])
        return Reply(201, self.pull(request, number))

    @route("GET", r"/pulls/(\d+)")
    def pull(self, request, number):
        if (pull := self.pulls.get(int(number))) is None:
            return Reply(404, {"message": "Not Found"})
        state = pull.get("mergeable_state", "clean")
        return self._brief(pull) | {"merged": pull["merged"], "mergeable_state": state}

    @route("PATCH", r"/pulls/(\d+)")
    def edit_pull(self, request, number):
        self.pulls[int(number)] |= request.json
        return self.pull(request, number)

    @route("PUT", r"/pulls/(\d+)/merge")
    def merge_pull(self, request, number):
        """As for an administrator, whom no rule stops."""
        pull = self.pulls[int(number)]
        if pull["state"] != "open" or self.has_queue:
            return Reply(405, {"message": "Pull Request is not mergeable"})
        if request.json["sha"] != pull["head"]:
            return Reply(409, {"message": "Head branch was modified. Review and try again."})
        landed = self.merge(int(number), request.json["merge_method"])
        return {"sha": landed, "merged": True, "message": "Pull Request successfully merged"}

    @route("GET", r"/pulls/(\d+)/reviews")
    def reviews(self, request, number):
        return self._page(request, [review for review, _ in self.pulls[int(number)]["reviews"]])

    @route("GET", r"/pulls/(\d+)/reviews/(\d+)/comments")
    def review_comments(self, request, number, review_id):
        reviews = self.pulls[int(number)]["reviews"]
        return self._page(request, next(c for r, c in reviews if r["id"] == int(review_id)))

    @route("GET", "/collaborators/([^/]+)/permission")
    def permission(self, request, login):
        return {"permission": "write" if login in self.writers else "read"}

    @route("DELETE", "/git/refs/heads/(.+)")
    def delete_branch(self, request, branch):
        self.git("update-ref", "-d", f"refs/heads/{branch}")
        return Reply(204)

    @route("GET", "/branches/([^/]+)")
    def branch(self, request, name):
        checks = {"contexts": [each["context"] for each in self.classic], "checks": self.classic}
        protection = {"enabled": bool(self.classic), "required_status_checks": checks}
        return {"name": name, "protection": protection}

    @route("GET", "/rules/branches/([^/]+)")
    def branch_rules(self, request, name):
        return self._page(request, self.rules)

    @route("GET", r"/commits/(\w{40})/check-runs")
    def list_check_runs(self, request, commit):
        listed = [run for run in self.check_runs if run["head_sha"] == commit]
        return self._page(request, listed[::-1], "check_runs")

    @route("GET", r"/check-runs/(\d+)")
    def check_run(self, request, number):
        return next(run for run in self.check_runs if run["id"] == int(number))

    @route("GET", r"/check-runs/(\d+)/annotations")
    def annotations(self, request, number):
        message = self.notes.get(int(number), "Exit code 1.")
        return [{"path": ".github", "start_line": 9, "message": message}]

    @route("GET", "/actions/runs")
    def list_workflow_runs(self, request):
        listed = [run for run in self.workflow_runs if run["head_sha"] == request.query["head_sha"]]
        return self._page(request, listed[::-1], "workflow_runs")

    @route("GET", r"/actions/jobs/(\d+)/logs")
    def job_log(self, request, number):
        return Reply(302, b"", {"Location": f"{self.url}/stored-logs/{number}"})

    @route("GET", r"/stored-logs/(\d+)")
    def stored_log(self, request, number):
        return self.logs[int(number)].encode()

    @route("GET", r"/commits/(\w{40})/statuses")
    def list_statuses(self, request, commit):
        return self._page(request, [status for sha, status in self.statuses if sha == commit][::-1])

    @route("GET", "/api/v3/apps/([^/]+)")
    def app(self, request, slug):
        return {"id": sum(slug.encode()), "slug": slug}

    @route("GET", "/deployments")
    def list_deployments(self, request):
        wanted = request.query["environment"]
        listed = [made for made, _ in self.deployments if made["environment"] == wanted]
        return self._page(request, listed[::-1])

    @route("GET", r"/deployments/(\d+)/statuses")
    def deployment_statuses(self, request, number):
        return self._page(request, next(s for d, s in self.deployments if d["id"] == int(number)))

    @route("GET", "/issues")
    def list_issues(self, request):
        label = {"name": request.query["labels"]}
        return self._page(request, [each for each in self.issues if label in each["labels"]][::-1])

    @route("POST", "/api/graphql")
    def graphql(self, request):
        given = request.json["variables"]
        if "enqueuePullRequest" in request.json["query"]:
            pull = self.pulls[int(given["pull"].removeprefix("PR_"))]
            assert given["head"] == pull["head"]
            pull["queued"] = True
            return {"data": {"enqueuePullRequest": {"clientMutationId": None}}}
        pull = self.pulls[given["number"]]
        removals = [{"reason": pull["dropped"]}] if "dropped" in pull else []
        told = {"id": f"PR_{pull['number']}", "merged": pull["merged"]}
        told |= {"isInMergeQueue": pull.get("queued", False), "timelineItems": {"nodes": removals}}
        queue = {"id": "MQ_1"} if self.has_queue else None
        return {"data": {"repository": {"mergeQueue": queue, "pullRequest": told}}}


def _with_etag(request, reply):
    if request.method != "GET" or reply.status != 200:
        return reply
    tag = f'"{hashlib.sha256(repr(reply.body).encode()).hexdigest()[:16]}"'
    status = 304 if request.headers.get("If-None-Match") == tag else 200
    return Reply(status, reply.body, reply.headers | {"ETag": tag})
