from types import SimpleNamespace

import pytest

from kanproof.git import command
from kanproof.git.command import Git
from kanproof.model.errors import GitError
from tests.support.flaky_git import before_git
from tests.support.repos import git, head, make_repo, pin, start_work, write


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "RETRY_PAUSES", (0, 0))
    return make_repo(tmp_path / "repo", {"a": "a\n"})


@pytest.mark.parametrize(
    ("verb", "fault"),
    [
        ("fetch", "kill -KILL $$"),
        ("write-tree", ': > "$GIT_INDEX_FILE.lock"; kill -KILL $$'),
        ("commit-tree", "exit 128"),
    ],
)
def test_one_failure_of_git_costs_a_hand_in_nothing(repo, tmp_path, monkeypatch, verb, fault):
    workspace = start_work(repo, "t_1")
    git(workspace.path, "commit", "--allow-empty", "-m", "The worker's own")
    write(workspace.path, {"b": "b\n"})
    pending = before_git(monkeypatch, tmp_path, verb, f"rm $FAULT; {fault}")
    assert git(repo, "rev-parse", f"{pin(workspace).commit}^") == head(workspace.path)
    assert not pending.exists()


@pytest.mark.parametrize(
    ("fault", "cause"), [("kill -KILL $$", "killed by signal 9"), ("exit 7", "with status 7")]
)
def test_a_git_that_says_nothing_still_has_a_cause(repo, tmp_path, monkeypatch, fault, cause):
    before_git(monkeypatch, tmp_path, "status", fault)
    with pytest.raises(GitError, match=cause):
        Git(repo).run("status")


@pytest.mark.parametrize("ref", ["heads/new", "heads/kanproof/t_1/new", "notes/new"])
def test_a_lock_is_named_and_left_alone(repo, ref):
    write(repo, {f".git/refs/{ref}.lock": ""})
    with pytest.raises(GitError, match=r"new\.lock exists\. If no git is running"):
        Git(repo).attempt("update-ref", f"refs/{ref}", "HEAD")
    assert (repo / f".git/refs/{ref}.lock").exists()


def test_the_locks_that_a_killed_git_left_on_kanproofs_own_refs_are_removed(repo):
    refs = [f"refs/kanproof/t_1/{head(repo)}", "refs/kanproof/t_1/other", "refs/notes/kanproof"]
    write(repo, {f".git/{ref}.lock": "" for ref in refs})
    Git(repo).run("update-ref", "--stdin", stdin="".join(f"update {ref} HEAD\n" for ref in refs))
    assert git(repo, "rev-parse", *refs).split() == [head(repo)] * 3


def test_such_a_lock_goes_even_if_no_later_command_meets_it(repo, tmp_path, monkeypatch):
    lock = repo / ".git/refs/kanproof/t_1/fetched.lock"
    lock.parent.mkdir(parents=True)
    before_git(monkeypatch, tmp_path, "update-ref", f"rm $FAULT; : > {lock}; kill -KILL $$")
    Git(repo).once("update-ref", "-d", "refs/kanproof/t_1/fetched")
    assert not lock.exists()


def test_a_lock_that_a_live_git_takes_anew_is_left_alone(repo, monkeypatch):
    lock = repo / ".git/refs/notes/kanproof.lock"
    write(repo, {".git/refs/notes/kanproof.lock": ""})
    made = lock.stat().st_ctime_ns

    def take_anew(_):
        while lock.stat().st_ctime_ns == made:
            lock.touch()

    monkeypatch.setattr(command, "time", SimpleNamespace(sleep=take_anew))
    assert Git(repo).once("update-ref", "refs/notes/kanproof", "HEAD").returncode
    assert lock.exists()


def test_a_stale_lock_on_the_packed_refs_holds_up_no_hand_in(repo):
    git(repo, "config", "core.packedRefsTimeout", "0")
    write(repo, {".git/packed-refs.lock": ""})
    workspace = start_work(repo, "t_1")
    write(workspace.path, {"b": "b\n"})
    pinned = pin(workspace)
    assert pinned.commit in git(repo, "for-each-ref", "refs/kanproof/t_1/")
