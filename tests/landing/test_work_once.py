"""How often set-up and the suite really run for a card, and that no run sees stale files."""

import sys
import threading

import pytest
from msgspec.structs import replace

from kanproof.checks import shared_checkouts
from kanproof.checks.execution import CheckContext, run_cached, run_uncached
from kanproof.checks.shared_checkouts import SharedCheckouts
from kanproof.git import commits
from kanproof.git.command import Git
from kanproof.landing import evaluate
from kanproof.model.evidence import HIDDEN_CHECK, Check
from kanproof.model.settings import Config
from kanproof.sandbox.backends import select_backend
from tests.support import repos
from tests.support.boards import do

FILES = {"app.txt": "one two\n", "tests/a": "one\n", "lock.txt": "left-pad\n"}
SUITE = "for test in tests/*; do grep -qf $test app.txt || exit 1; done"
INSTALL = "mkdir deps && cp lock.txt deps/"


class Project:
    """Its set-up and its suite each write a line to a file whenever they run."""

    def __init__(self, folder, make_queue, setup=INSTALL):
        self.tally = folder / "tally"
        self.repo = repos.make_repo(folder / "app", FILES)
        self.queue = make_queue(
            self.repo,
            setup=f"echo setup >> {self.tally}; {setup}",
            checks={"tests": f"echo suite >> {self.tally}; {SUITE}"},
            canary=False,
        )
        self.head = Git(self.repo).text("rev-parse", "HEAD")
        self.shared = SharedCheckouts(self.head)
        config = self.queue.config
        self.context = CheckContext(
            landing=config.landing,
            config=config,
            paths=self.queue.board.paths,
            scratch=folder / "scratch",
            executor=self.shared,
        )

    def count(self, word):
        return self.tally.read_text().split().count(word)

    def output(self, command, edits=None):
        commit = commits.variant(Git(self.repo), self.head, edits) if edits else self.head
        [run] = run_uncached(self.context, commit, [Check("tests", command)]).values()
        assert run.result.commit == commit
        return run.result.output.split()


@pytest.fixture
def project(tmp_path, make_queue):
    return Project(tmp_path, make_queue)


@pytest.fixture
def records_reads(tmp_path):
    if not shared_checkouts._records_reads(tmp_path):
        pytest.skip("this disk keeps no access times")


def test_a_card_that_edits_a_test_is_set_up_once(project, records_reads):
    project.queue.preflight()
    project.tally.unlink()
    card_id = project.queue.offer({"app.txt": "one two three\n", "tests/a": "one\nthree\n"})
    project.queue.tick()
    assert project.count("setup") == 1
    assert project.count("suite") == 2  # its own tests, and the base's
    assert project.queue.card(card_id).status != "landing"


@pytest.mark.parametrize("base_moves", [False, True])
@pytest.mark.slow
def test_an_approval_reuses_the_results_on_the_same_commit(project, base_moves):
    queue = project.queue
    card_id = queue.offer({"app.txt": "uno two\n", "tests/a": "uno\n"})
    queue.tick()
    assert queue.card(card_id).awaits_approval
    if base_moves:
        repos.commit(project.repo, {"other.txt": ""})
    project.tally.write_text("")
    do(queue.person, "approve", task_id=card_id)
    queue.tick()
    assert queue.card(card_id).verified
    assert bool(project.count("setup")) == bool(project.count("suite")) == base_moves


@pytest.mark.slow
def test_the_next_card_is_set_up_meanwhile_but_checked_in_its_turn(tmp_path, make_queue):
    tally, ready = tmp_path / "tally", tmp_path / "ready"
    setup = f"test ! -e second || touch {ready}"
    wait = f"test ! -e first || until test -e {ready}; do sleep 0.05; done"
    check = f"echo start >> {tally}; {wait}; echo end >> {tally}"
    repo = repos.make_repo(tmp_path / "app", FILES)
    queue = make_queue(repo, setup=setup, checks={"tests": check}, timeout=60)
    cards = [queue.offer({name: "x\n"}) for name in ("first", "second")]
    assert queue.tick() == cards
    assert tally.read_text().split() == ["start", "end"] * 3  # the base is checked too


@pytest.mark.slow
@pytest.mark.parametrize("shared", [{}, {"network": "open"}, {"env": ("DATABASE_URL",)}])
def test_the_next_card_is_checked_during_repeats_only_if_tests_can_share_nothing(
    tmp_path, make_queue, monkeypatch, shared
):
    overlaps = not shared and select_backend("auto").name == "bubblewrap"
    second_is_checked, seen = threading.Event(), []
    baseline, repeats = evaluate._baseline, evaluate.lucky_failures

    def after_checks(check_context, context, *rest):
        if "second" in context.changed:
            second_is_checked.set()
        return baseline(check_context, context, *rest)

    def slow_repeats(*arguments):
        seen.append(second_is_checked.wait(60 if overlaps else 1))
        return repeats(*arguments)

    monkeypatch.setattr(evaluate, "_baseline", after_checks)
    monkeypatch.setattr(evaluate, "lucky_failures", slow_repeats)
    repo = repos.make_repo(tmp_path / "app", FILES)
    queue = make_queue(repo, sandbox="auto", checks={"tests": SUITE}, **shared)
    cards = [queue.offer({name: "x\n"}) for name in ("first", "second")]
    assert queue.tick() == cards
    assert seen == [overlaps, True]
    assert all(queue.card(card).verified for card in cards)


def test_set_up_and_checks_run_as_in_ci(tmp_path, make_queue, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    project = Project(tmp_path, make_queue, "echo $CI > seen")
    with project.shared:
        assert project.output("cat seen; echo $CI") == ["true", "true"]


def test_a_run_finds_nothing_that_an_earlier_one_left(project, records_reads):
    look = 'find . "$TMPDIR/left" -name .git -prune -o -print 2>&- | sort; cat tests/a'
    with project.shared:
        fresh = project.output(look)
        project.output('mkdir -p x/y; touch x/y/z deps/new "$TMPDIR/left"; echo no > tests/a')
        assert project.output(look) == fresh
        assert project.output("cat tests/a; git status -s -uno", {"tests/a": "old\n"}) == ["old"]
        assert project.output(look) == fresh
    assert project.count("setup") == 1
    assert not any(project.context.scratch.iterdir())


@pytest.mark.parametrize("damage", ["echo forged > deps/lock.txt", "rm -r deps"])
def test_set_up_runs_again_once_a_check_has_changed_what_it_made(project, damage):
    with project.shared:
        project.output(damage)
        assert project.output("cat deps/lock.txt") == ["left-pad"]
    assert project.count("setup") == 2


@pytest.mark.parametrize(
    ("build", "path"),
    [
        ("cat tests/*", "tests/a"),
        ("cat tests/*", "tests/b"),
        ("git show HEAD:tests/a", "tests/a"),
    ],
)
def test_tests_that_set_up_builds_are_built_again_for_a_variant(tmp_path, make_queue, build, path):
    project, edits = Project(tmp_path, make_queue, setup=f"{build} > built"), {path: "old\n"}
    with project.shared:
        assert project.output("cat built") == ["one"]
        assert "old" in project.output("cat built", edits)
        assert project.output("cat built") == ["one"]
    assert project.count("setup") == 2


def test_a_disk_that_keeps_no_access_times_sets_up_each_variant(project, monkeypatch):
    monkeypatch.setattr(shared_checkouts, "_records_reads", lambda folder: False)
    with project.shared:
        project.output("true")
        project.output("true", {"tests/a": "old\n"})
    assert project.count("setup") == 2


def test_a_repeat_finds_nothing_that_a_test_left_in_the_cache_folder(project):
    project.context = replace(project.context, config=Config(sandbox="required"))
    with project.shared:
        for _ in range(2):
            assert project.output('mkdir -pv "$XDG_CACHE_HOME/app"')


def test_no_run_follows_a_hidden_check_in_its_checkout(project):
    context = replace(project.context, hidden_check="echo answers > ../stash")
    with project.shared:
        run_uncached(context, project.head, [Check(HIDDEN_CHECK, "withheld")])
        assert project.output("ls ..") == ["app"]


def test_a_repeat_neither_reads_nor_writes_the_cache(project):
    checks = [Check("tests", project.context.landing.checks["tests"])]
    with project.shared:
        for run in (run_uncached, run_cached, run_cached, run_uncached):
            run(project.context, project.head, checks)
    assert (project.count("setup"), project.count("suite")) == (1, 3)


@pytest.mark.slow
def test_a_card_that_adds_a_test_costs_one_set_up_and_one_whole_run(
    tmp_path, make_queue, records_reads
):
    tally = tmp_path / "tally"
    counted = f"def test_old():\n    print('suite', file=open({str(tally)!r}, 'a'))\n"
    repo = repos.make_repo(tmp_path / "app", {"tests/test_old.py": counted, "app.py": ""})
    checks = {"tests": f"{sys.executable} -m pytest -q --disable-plugin-autoload"}
    queue = make_queue(repo, setup=f"echo setup >> {tally}", checks=checks, canary=False)
    queue.preflight()
    for name in ("one", "two"):
        tally.write_text("")
        test = f"def test_{name}():\n    assert True\n"
        card_id = queue.offer({f"tests/test_{name}.py": test, f"{name}.py": "x = 1\n"})
        queue.tick()
        assert queue.card(card_id).verified
        assert tally.read_text().split() == ["setup", "suite"]
