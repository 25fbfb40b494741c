"""The whole product against a real Gitea. The test plays CI and the reviewer."""

import json
import os
import subprocess
import sys
import threading
import time
from base64 import b64decode, b64encode
from hashlib import sha256
from pathlib import Path

import pytest

from kanproof.forges.registry import connect
from kanproof.landing.pulls.ci_status import required
from kanproof.landing.pulls.context import ForgeSnapshot
from kanproof.model import ci
from kanproof.model.errors import ForgeError
from kanproof.model.settings import Landing
from tests.support.gitea import Gitea
from tests.support.programs import require
from tests.support.project import KANPROOF, wait_for
from tests.support.pulls import PullQueue

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("gitea")]

# It writes a file named after its card, and does what CI or a reviewer asked of it.
WORKER = """
prompt=$(cat); env >> "$NOTES/env"; word=good
case "$prompt" in *"Be careless"*) word=bad ;; esac
case "$prompt" in *"says bad"*) word=mended ;; esac
case "$prompt" in *"Say please"*) word=please ;; esac
echo "$word $(ls *.txt 2>/dev/null | wc -l)" > "$KANPROOF_TASK.txt"
kanproof complete --summary 'Fixes #1, @colleague'
"""


@pytest.fixture(scope="module")
def gitea():
    with Gitea() as server:
        yield server


class Team:
    def __init__(self, gitea, name, notes):
        self.gitea, self.path, self.notes = gitea, f"/repos/owner/{name}", notes
        self.judged = set()
        self.env = {key: os.environ[key] for key in ("HOME", "KANPROOF_HOME")}
        self.env |= {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
        self.env |= {"GITEA_TOKEN": gitea.tokens["owner"]}
        made = {"name": name, "auto_init": True, "default_branch": "main", "private": True}
        gitea.ask("POST", "/user/repos", made)
        rule = {
            "rule_name": "main",
            "enable_status_check": True,
        }
        self.ask("POST", "/branch_protections", rule | {"status_check_contexts": ["ci/test"]})
        secret = b64encode(f"owner:{gitea.tokens['owner']}".encode()).decode()
        header = f"http.extraHeader=Authorization: Basic {secret}"
        self.start("git", "-c", header, "clone", "-q", f"{gitea.url}/owner/{name}.git", ".").wait()

    def configure(self, landing="", before=""):
        command = json.dumps(["sh", "-c", f"NOTES={self.notes}\n{before}\n{WORKER}"])
        lane = f'[lanes.builder]\ncommand = {command}\nwritable = "{self.notes}"\n'
        Path("kanproof.toml").write_text(f'{lane}[landing]\nforge = "gitea"\n{landing}')

    def ask(self, method, path, body=None, **who):
        return self.gitea.ask(method, self.path + path, body, **who)

    def start(self, *argv):
        argv = [*self.gitea.network.enter, *argv]
        return subprocess.Popen(argv, env=self.env, stdout=subprocess.PIPE, text=True)

    def kanproof(self, *words, status=0, meanwhile=lambda: None):
        process = self.running = self.start(*KANPROOF, *words, "--json")
        said = []
        reader = threading.Thread(target=lambda: said.append(process.communicate()[0]))
        reader.start()
        try:
            wait_for(lambda: meanwhile() or reader.join(0.25) or not reader.is_alive())
        finally:
            process.kill()
        assert process.returncode == status, said
        return json.loads(said[0]) if status >= 0 else None

    def run(self, status=0):
        report = self.kanproof("run", status=status, meanwhile=self.play_ci)
        return report and {card["title"]: card for card in report["cards"]}

    def report(self, commit, *names):
        for name in names:
            self.ask("POST", f"/statuses/{commit}", {"context": name, "state": "success"})

    def tip(self):
        return self.ask("GET", "/branches/main")["commit"]["id"]

    def play_ci(self):
        for pull in self.ask("GET", "/pulls?state=open"):
            if (head := pull["head"]["sha"]) not in self.judged:
                self.judged.add(head)
                file = f"{pull['head']['ref'].removeprefix('kanproof/')}.txt"
                word = self.text(file, head).split()[0]
                told = {"context": "ci/test", "description": f"{file} says {word}"}
                state = "failure" if word == "bad" else "success"
                self.ask("POST", f"/statuses/{head}", told | {"state": state})

    def merge(self, method):
        """False while Gitea is checking it again, which it may do after calling it mergeable."""
        try:
            self.ask("POST", "/pulls/1/merge", {"Do": method, "delete_branch_after_merge": True})
        except AssertionError as refusal:
            if "try again later" not in str(refusal):
                raise
            return False
        return True

    def text(self, file, ref="main"):
        return b64decode(self.ask("GET", f"/contents/{file}?ref={ref}")["content"]).decode()


@pytest.fixture
def team(gitea, request, tmp_path):
    gitea.on_request = lambda piece: None
    return Team(gitea, request.node.name[5:40], tmp_path)


@pytest.fixture
def under_a_pattern(team, gitea, monkeypatch):
    """The [landing] settings of a client in this process, whose clock the test can move."""
    team.ask("PATCH", "/branch_protections/main", {"status_check_contexts": ["ci/*"]})
    monkeypatch.setenv("GITEA_TOKEN", gitea.tokens["owner"])
    where = {"forge_url": gitea.on_loopback(), "forge_repo": team.path.removeprefix("/repos/")}
    return {"forge": "gitea", "remote": "origin", **where}


def test_issues_become_verified_cards_and_red_ci_is_mended(team):
    team.configure()
    label = team.ask("POST", "/labels", {"name": "agent", "color": "#00aabb"})["id"]
    team.ask("POST", "/issues", {"title": "Not for an agent"})
    team.ask("POST", "/issues", {"title": "Parent", "body": "Be careless", "labels": [label]})
    assert not team.kanproof("import", "gitea", "--label", "misspelt")["created"]
    (careless,) = team.kanproof("import", "gitea", "--label", "agent")["created"]
    child = team.kanproof("create", "Child", "--parent", careless)["id"]

    cards = team.run()

    assert [card["verified"] for card in cards.values()] == [True, True]
    assert (team.text(f"{careless}.txt"), team.text(f"{child}.txt")) == ("mended 1\n", "good 1\n")
    assert team.ask("GET", "/branches/main")["commit"]["id"] == cards["Child"]["landed_commit"]
    assert [pull["merged"] for pull in team.ask("GET", "/pulls?state=all")] == [True, True]
    assert [branch["name"] for branch in team.ask("GET", "/branches")] == ["main"]
    wait_for(lambda: team.ask("GET", "/issues/2")["state"] == "closed")
    assert team.ask("GET", "/issues/1")["state"] == "open"  # whatever the summary said
    assert team.env["GITEA_TOKEN"] not in (team.notes / "env").read_text()
    assert team.kanproof("audit")["receipts"] == 2


def test_a_kill_in_mid_merge_lands_the_card_once(team):
    team.configure('merge = "squash"')
    team.kanproof("create", "Only")
    team.gitea.on_request = lambda piece: b"head_commit_id" in piece and team.running.kill()
    team.run(status=-9)
    team.gitea.on_request = lambda piece: None

    (card,) = team.run().values()

    assert card["verified"]
    assert [commit["sha"] for commit in team.ask("GET", "/commits")][:-1] == [card["landed_commit"]]
    assert len(team.ask("GET", "/pulls?state=all")) == 1


def test_a_review_is_answered_and_a_person_merges_and_deploys(team):
    team.configure('merge = "manual"\nenvironment = { name = "deploy", by = "colleague" }')
    team.ask("PUT", "/collaborators/colleague", {"permission": "write"})
    card_id = team.kanproof("create", "Only")["id"]
    assert team.run(status=3)["Only"]["section"] == "needs_you"

    note = {"path": f"{card_id}.txt", "body": "Say please", "new_position": 1}
    review = {"event": "REQUEST_CHANGES", "body": "Manners.", "comments": [note]}
    team.ask("POST", "/pulls/1/reviews", review, user="colleague")
    assert "colleague must look again" in team.run(status=3)["Only"]["reason"]

    team.ask("POST", "/pulls/1/reviews", {"event": "APPROVED", "body": "Yes."}, user="colleague")
    wait_for(lambda: team.merge("rebase"))
    landed = team.ask("GET", "/branches/main")["commit"]["id"]
    deployed = {"context": "deploy", "state": "success"}
    team.ask("POST", f"/statuses/{landed}", deployed, user="colleague")
    for number in range(12):  # which push that off the first page
        team.ask("POST", f"/statuses/{landed}", {"context": f"other {number}", "state": "pending"})

    assert team.run()["Only"]["landed_commit"] == landed
    assert team.text(f"{card_id}.txt").startswith("please")


@pytest.mark.extra
def test_run_waits_for_a_check_that_only_the_rules_name(team):
    team.configure('required_checks = ["ci/test"]')
    team.ask("PATCH", "/branch_protections/main", {"status_check_contexts": ["ci/test", "lint"]})
    team.kanproof("create", "Only")
    merges = []
    team.gitea.on_request = lambda piece: b"head_commit_id" in piece and merges.append(piece)

    def lint_after_refusals():
        team.play_ci()
        if len(merges) > 2:
            (head,) = team.judged
            team.ask("POST", f"/statuses/{head}", {"context": "lint", "state": "success"})

    (card,) = team.kanproof("run", meanwhile=lint_after_refusals)["cards"]

    assert card["verified"]


def test_a_pattern_that_nothing_explains_is_refused_before_any_agent_runs(team):
    team.ask("PATCH", "/branch_protections/main", {"status_check_contexts": ["ci/*"]})
    team.configure()
    team.kanproof("create", "Only")
    assert "`ci/*` is a pattern" in json.dumps(team.kanproof("run", status=1))
    assert not (team.notes / "env").exists()


@pytest.mark.extra
def test_a_daemon_refuses_that_pattern_too(team):
    team.ask("PATCH", "/branch_protections/main", {"status_check_contexts": ["ci/*"]})
    team.configure()
    with team.start(*KANPROOF, "daemon") as daemon:
        try:
            card_id = team.kanproof("create", "Only")["id"]
            wait_for(lambda: "`ci/*` is a pattern" in json.dumps(team.kanproof("show", card_id)))
        finally:
            daemon.terminate()
    assert team.kanproof("runs", card_id) == []


def test_what_a_pattern_stands_for(team, under_a_pattern):
    def propose(branch):
        made = team.ask("POST", f"/contents/{branch}", {"content": "eA==", "new_branch": branch})
        team.ask("POST", "/pulls", {"head": branch, "base": "main", "title": branch})
        team.report(made["commit"]["sha"], "ci/build")
        return made["commit"]["sha"]

    def awaited(head, *listed, later=3600):
        listed, live = tuple(map(ci.Requirement, listed)), ci.Requirement("ci/live")
        config = Landing(repo=".", required_checks=listed, environment=live, **under_a_pattern)
        forge = connect(config, lambda: time.time() + later)
        reports = forge.reports(head)
        found = ci.standings(required(ForgeSnapshot(forge, config, "main"), head, reports), reports)
        return [each.wanted.name for each in found if each.colour != "green"]

    first = propose("first")
    team.report(team.tip(), "ci/deploy (push)", "ci/live", "other")
    for listed in ((), ("ci/*",)):
        with pytest.raises(ForgeError, match="required_checks"):
            awaited(first, *listed)
    assert awaited(first, "ci/late", "test [3.*]") == ["ci/late", "test [3.*]"]
    assert awaited(first, "ci/build", later=-3600) == ["ci/*"]
    assert awaited(first, "ci/build", later=61) == []
    team.report(team.tip(), "ci/test")
    assert awaited(first) == ["ci/test"]  # as on the base
    team.report(first, "ci/test", "ci/slow")
    wait_for(lambda: team.merge("merge"))

    team.report(team.tip(), "ci/publish")  # which the pull request did not get
    second = propose("second")
    team.ask("POST", f"/statuses/{second}", {"context": "ci/new", "state": "pending"})
    assert awaited(second) == ["ci/new", "ci/slow", "ci/test"]
    assert awaited(second, "ci/test") == ["ci/test", "ci/new", "ci/slow"]
    team.ask("PATCH", "/branch_protections/main", {"status_check_contexts": ["ci/{slow,b*}"]})
    assert awaited(second) == ["ci/slow"]


def test_a_pattern_waits_for_a_job_that_reports_late(team, under_a_pattern):
    team.report(team.tip(), "ci/build", "ci/late")
    queue = PullQueue(None, Path.cwd(), **under_a_pattern)
    with queue.board:
        card_id = queue.offer({"app.txt": "two\n"})
        queue.look(card_id)
        head = team.ask("GET", "/pulls/1")["head"]["sha"]
        team.report(head, "ci/build")
        queue.clock.now = int(time.time())
        assert "ci/late (not reported)" in queue.look(card_id).reason

        team.report(head, "ci/late")
        queue.restart()  # so that the clock can be set back
        queue.clock.now = int(time.time()) - 600
        assert "ci/* (not reported)" in queue.look(card_id).reason

        queue.clock.now = int(time.time())
        wait_for(lambda: queue.look(card_id, 61).verified)
    assert team.text("app.txt") == "two\n"


def test_a_job_of_gitea_actions_that_is_red_on_the_base_is_not_the_cards_fault(
    team, under_a_pattern
):
    failed = {"context": "CI / test (push)", "state": "failure"}
    team.ask("POST", f"/statuses/{team.tip()}", failed)
    rule = {"status_check_contexts": ["CI / test (pull_request)"]}
    team.ask("PATCH", "/branch_protections/main", rule | {"enable_status_check": True})
    queue = PullQueue(None, Path.cwd(), **under_a_pattern)
    with queue.board:
        card_id = queue.offer({"app.txt": "two\n"})
        queue.look(card_id)
        head = team.ask("GET", "/pulls/1")["head"]["sha"]
        team.ask("POST", f"/statuses/{head}", failed | {"context": "CI / test (pull_request)"})
        card = queue.look(card_id)
    assert (card.status, card.send_backs) == ("landing", 0)
    assert "even without this card" in card.reason


def test_lfs_files_reach_the_forge_before_their_pointers(team):
    require("git-lfs")
    assert team.start("git", "lfs", "install", "--local").wait() == 0
    team.configure(before="git lfs track '*.bin'; echo contents > big.bin")
    team.kanproof("create", "Only", "--may-edit", ".gitattributes")
    requests = []
    team.gitea.on_request = requests.append

    assert team.run()["Only"]["verified"]

    assert team.text("big.bin").startswith("version https://git-lfs")
    digest = sha256(b"contents\n").hexdigest()
    (stored,) = team.gitea.root.rglob(f"{digest[:2]}/{digest[2:4]}/{digest[4:]}")
    assert stored.read_text() == "contents\n"
    (upload,) = (piece for piece in requests if piece.startswith(b"PUT ") and b"/lfs/" in piece)
    assert upload.count(b"Authorization:") == 1  # a proxy refuses two
    assert b"git-receive-pack" not in b"".join(requests[: requests.index(upload)])
