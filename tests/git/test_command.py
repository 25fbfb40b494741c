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


def test_a_lock_is_named_and_left_alone(repo):
    write(repo, {".git/refs/heads/new.lock": ""})
    with pytest.raises(GitError, match=r"new\.lock exists\. If no git is running"):
        Git(repo).attempt("update-ref", "refs/heads/new", "HEAD")
    assert (repo / ".git/refs/heads/new.lock").exists()


def test_a_stale_lock_on_the_packed_refs_holds_up_no_hand_in(repo):
    git(repo, "config", "core.packedRefsTimeout", "0")
    write(repo, {".git/packed-refs.lock": ""})
    workspace = start_work(repo, "t_1")
    write(workspace.path, {"b": "b\n"})
    pinned = pin(workspace)
    assert pinned.commit in git(repo, "for-each-ref", "refs/kanproof/t_1/")
