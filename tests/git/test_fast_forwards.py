import itertools
import shutil
from multiprocessing import get_context
from pathlib import Path

import pytest

from kanproof.git import bases
from kanproof.model.errors import GitError, Refused
from kanproof.process.locks import Lock, is_held
from tests.support.flaky_git import before_git
from tests.support.project import wait_for
from tests.support.repos import commit, git, head, make_repo, write
from tests.support.small_disk import fill, run_on_small_disk

OLD = {"edited": "old\n" * 1500, "gone": "old\n", "kept": "old\n", "staged": "old\n"}
NEW = {"edited": "new\n" * 2500, "gone": None, "folder/added": "new\n" * 4500}


def make_step(folder):
    repo = make_repo(folder, OLD)
    old, new = head(repo), commit(repo, NEW)
    git(repo, "reset", "--quiet", "--hard", old)
    return repo, old, new


def fill_the_disk_at_each_page():
    repo, old, new = make_step(Path("repo").absolute())
    write(repo, {"kept": "mine\n", "staged": "mine\n", "untracked": "mine\n"})
    git(repo, "add", "staged")
    mine = git(repo, "status", "--porcelain")
    for spare in itertools.count():
        ballast = fill(spare)
        try:
            bases.move(repo, "main", old, new)
            has_fitted = True
        except GitError:
            has_fitted = False
        ballast.unlink()
        if head(repo) == old:
            bases.move(repo, "main", old, new)
        assert (head(repo), git(repo, "status", "--porcelain")) == (new, mine), spare
        assert [(repo / name).read_text() for name in ("kept", "staged")] == ["mine\n"] * 2
        if has_fitted:
            break
        git(repo, "read-tree", "-m", "-u", new, old)
        git(repo, "update-ref", "HEAD", old)
    assert spare > 3


@pytest.mark.slow
def test_wherever_the_disk_fills_the_next_try_lands_and_the_users_work_is_kept():
    run_on_small_disk(fill_the_disk_at_each_page)


@pytest.mark.parametrize("lock", ["index.lock", "refs/heads/main.lock"])
@pytest.mark.parametrize("mine", ["old\n" * 10, "new\n" * 128, ""], ids=["old", "new", "empty"])
def test_an_edit_made_after_a_failed_landing_is_never_overwritten(tmp_path, lock, mine):
    repo, old, new = make_step(tmp_path / "repo")
    write(repo, {f".git/{lock}": ""})
    with pytest.raises(GitError, match=f"{lock} exists"):
        bases.move(repo, "main", old, new)
    write(repo, {f".git/{lock}": None, "edited": mine})
    with pytest.raises(Refused, match="your uncommitted edited"):
        bases.move(repo, "main", old, new)
    assert (repo / "edited").read_text() == mine
    assert git(repo, "status", "--porcelain").split() == ["M", "edited"]


def test_a_landing_that_fails_at_the_branch_leaves_the_checkout_as_it_was(tmp_path):
    repo = make_repo(tmp_path / "repo", OLD | {"folder": "a file\n", "was/a-folder": "old\n"})
    old = head(repo)
    git(repo, "rm", "--quiet", "-r", "folder", "was")
    new = commit(repo, NEW | {"was": "a file\n", "staged": "new\n", "kept": "new\n"})
    git(repo, "reset", "--quiet", "--hard", old)
    write(repo, {"staged": "new\n", "kept": None, ".git/refs/heads/main.lock": ""})
    git(repo, "add", "staged")
    mine = git(repo, "status", "--porcelain")
    with pytest.raises(GitError):
        bases.move(repo, "main", old, new)
    assert git(repo, "status", "--porcelain") == mine


@pytest.mark.parametrize(
    ("meanwhile", "left"),
    [
        ("yes new | head -c 4096 > edited; kill -KILL $$", OLD["edited"]),
        ("echo new > edited; kill -KILL $$", "new\n"),
        (": > edited; : > .git/index.lock", ""),
    ],
    ids=["torn by git", "saved by the user", "emptied by the user"],
)
def test_only_what_git_wrote_is_taken_back(tmp_path, monkeypatch, meanwhile, left):
    repo, old, new = make_step(tmp_path / "repo")
    before_git(monkeypatch, tmp_path, "merge", f"cd {repo}; {meanwhile}")
    with pytest.raises(GitError):
        bases.move(repo, "main", old, new)
    assert (repo / "edited").read_text() == left


def test_the_lock_of_a_merge_that_is_killed_among_the_files_is_removed(tmp_path):
    repo, old, new = make_step(tmp_path / "repo")
    write(repo, {".git/info/attributes": "folder/added filter=fatal\n"})
    git(repo, "config", "filter.fatal.smudge", "test -e .git/index.lock && kill -KILL $PPID")
    with pytest.raises(GitError, match="killed by signal 9"):
        bases.move(repo, "main", old, new)
    assert git(repo, "status", "--porcelain") == ""
    git(repo, "config", "--unset", "filter.fatal.smudge")
    bases.move(repo, "main", old, new)
    assert (head(repo), git(repo, "status", "--porcelain")) == (new, "")


@pytest.mark.parametrize("when", ["before", "after", "refused"])
def test_anothers_lock_stays_though_the_merge_is_killed(tmp_path, monkeypatch, when):
    repo, old, new = make_step(tmp_path / "repo")
    lock, real = repo / ".git/index.lock", f'{shutil.which("git")} "$@"'
    first = {"before": ":", "after": real, "refused": f"echo mine > {repo}/edited; {real}"}[when]
    before_git(monkeypatch, tmp_path, "merge", f"{first}; : > {lock}; kill -KILL $$")
    with pytest.raises((GitError, Refused)):
        bases.move(repo, "main", old, new)
    assert lock.exists()


@pytest.fixture
def left_behind(tmp_path, monkeypatch):
    """A landing that failed at the branch, and whose rollback then met a locked index."""
    repo, old, new = make_step(tmp_path / "repo")
    other = commit(repo, {"folder/added": "another version\n"})
    git(repo, "reset", "--quiet", "--hard", old)
    write(repo, {".git/refs/heads/main.lock": ""})
    monkeypatch.setattr("kanproof.git.command.RETRY_PAUSES", ())
    fault = before_git(monkeypatch, tmp_path, "update-index", f": > {repo}/.git/index.lock")
    with pytest.raises(GitError):
        bases.move(repo, "main", old, new)
    fault.unlink()
    write(repo, {".git/refs/heads/main.lock": None, ".git/index.lock": None})
    assert git(repo, "status", "--porcelain").split("\n") == [
        "M  edited",
        "A  folder/added",
        "D  gone",
    ]
    return repo, old, other


@pytest.mark.parametrize("is_unstaged", [False, True])
def test_the_next_landing_finishes_a_rollback_that_failed(left_behind, is_unstaged):
    repo, old, other = left_behind
    if is_unstaged:
        git(repo, "reset", "--quiet")
    bases.move(repo, "main", old, other)
    assert (head(repo), git(repo, "status", "--porcelain")) == (other, "")
    assert not list(repo.glob(".git/kanproof*"))


@pytest.mark.parametrize("mine", ["new\n" * 128, "", NEW["edited"]], ids=["cut", "empty", "same"])
def test_it_does_not_once_the_user_has_written_one_of_the_files(left_behind, mine):
    repo, old, other = left_behind
    write(repo, {"edited": mine})
    before = git(repo, "status", "--porcelain")
    with pytest.raises(Refused, match="your uncommitted folder/added"):
        bases.move(repo, "main", old, other)
    assert (git(repo, "status", "--porcelain"), (repo / "edited").read_text()) == (before, mine)


def test_it_brings_back_no_file_that_the_user_has_deleted(left_behind):
    repo, old, other = left_behind
    write(repo, {"edited": None})
    bases.move(repo, "main", old, other)
    assert [(repo / name).exists() for name in ("edited", "gone")] == [False, True]


def test_it_does_after_kanproof_was_killed_and_its_git_failed(tmp_path, monkeypatch):
    repo = make_repo(tmp_path / "repo", {"a": "a file\n", "f": "old\n"})
    old = head(repo)
    git(repo, "rm", "--quiet", "a")
    new = commit(repo, {"a/b": "a folder\n", ".gitattributes": "f text eol=crlf\n", "f": "new\n"})
    git(repo, "reset", "--quiet", "--hard", old)
    other = commit(repo, {"a": "edited\n", "f": "other\n"})
    git(repo, "reset", "--quiet", "--hard", old)
    write(repo, {".git/refs/heads/main.lock": ""})
    killing = f'{shutil.which("git")} "$@"; kill -KILL $PPID; exit'
    fault = before_git(monkeypatch, tmp_path, "merge", killing)
    mover = get_context("spawn").Process(target=bases.move, args=(repo, "main", old, new))
    mover.start()
    mover.join()
    assert (mover.exitcode, (repo / "a/b").exists()) == (-9, True)
    fault.unlink()
    write(repo, {".git/refs/heads/main.lock": None})
    wait_for(lambda: not is_held(repo / ".git/kanproof-landing"))
    bases.move(repo, "main", old, other)
    assert (head(repo), git(repo, "status", "--porcelain")) == (other, "")


def test_a_filters_indented_error_is_not_taken_for_the_users_files(tmp_path):
    repo, old, new = make_step(tmp_path / "repo")
    write(repo, {".git/info/attributes": "folder/added filter=broken\n"})
    git(repo, "config", "filter.broken.smudge", r"printf 'error\n\tat line 3\n' >&2; exit 1")
    git(repo, "config", "filter.broken.required", "true")
    with pytest.raises(GitError, match="at line 3"):
        bases.move(repo, "main", old, new)
    assert git(repo, "status", "--porcelain") == ""


def test_it_leaves_what_the_user_has_committed_since(left_behind):
    repo, _, _ = left_behind
    git(repo, "commit", "--quiet", "--message=Keep it")
    old, new = head(repo), commit(repo, {"kept": "new\n"})
    git(repo, "reset", "--quiet", "--hard", old)
    bases.move(repo, "main", old, new)
    assert (head(repo), git(repo, "status", "--porcelain")) == (new, "")


def test_the_same_edit_made_after_a_whole_rollback_is_the_users(tmp_path):
    repo, old, new = make_step(tmp_path / "repo")
    write(repo, {".git/refs/heads/main.lock": ""})
    with pytest.raises(GitError):
        bases.move(repo, "main", old, new)
    write(repo, {".git/refs/heads/main.lock": None, "edited": NEW["edited"]})
    with pytest.raises(Refused, match="your uncommitted edited"):
        bases.move(repo, "main", old, new)


def test_no_landing_rolls_back_one_that_is_under_way(left_behind):
    repo, old, other = left_behind
    with Lock.acquire(repo / ".git/kanproof-landing"), pytest.raises(Refused, match="under way"):
        bases.move(repo, "main", old, other)
    assert (repo / "edited").read_text() == NEW["edited"]
