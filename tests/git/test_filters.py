"""Git LFS, and the other clean and smudge filters."""

import hashlib
import shutil

import pytest

from kanproof.git import workspaces
from kanproof.model.errors import BadHandIn
from tests.support.programs import require
from tests.support.repos import commit, git, head, pin, prepare, start_work, write


@pytest.fixture
def lfs_repo(repo, monkeypatch):
    require("git-lfs")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")  # where a package manager sets LFS up
    git(repo, "lfs", "install", "--local")
    commit(repo, {".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "old\n"})
    return repo


@pytest.fixture
def locked_repo(repo):
    """Its filter needs a script of the project's, and a key that only the user's folder has."""
    write(repo, {".git/key": "n-za-m\n"})
    commit(repo, {"lock.sh": 'key=$(cat .git/key) && tr a-z "$key"\n'})
    for direction in ("clean", "smudge"):
        git(repo, "config", f"filter.lock.{direction}", "sh lock.sh")
    commit(repo, {".gitattributes": "*.key filter=lock\n", "old.key": "plain old\n"})
    return repo


def in_lfs(folder, text):
    digest = hashlib.sha256(text.encode()).hexdigest()
    return folder / ".git/lfs/objects" / digest[:2] / digest[2:4] / digest


def history(repo, pinned):
    return git(repo, "log", "--patch", "--text", pinned.commit)


@pytest.mark.slow
def test_the_lfs_files_of_every_commit_outlive_the_workspace(lfs_repo, tmp_path):
    workspace = start_work(lfs_repo)
    assert (workspace.path / "old.bin").read_text() == "old\n"
    commit(workspace.path, {"a.bin": "first\n"})
    own = commit(workspace.path, {"a.bin": "second\n"})
    write(workspace.path, {"loose.bin": "third\n"})
    pinned = pin(workspace)
    assert workspaces.remove(workspace)
    assert head(lfs_repo, f"{pinned.commit}^") == own
    remote = tmp_path / "remote.git"
    git(tmp_path, "init", "--bare", remote)
    git(lfs_repo, "remote", "add", "origin", remote.as_uri())
    git(lfs_repo, "push", "origin", f"{pinned.commit}:refs/heads/main")
    sent = {path.read_text() for path in remote.glob("lfs/objects/*/*/*")}
    assert sent == {"old\n", "first\n", "second\n", "third\n"}


@pytest.mark.parametrize("mishap", ["lost", "damaged", "raw"])
@pytest.mark.slow
def test_commits_that_lfs_could_not_push_are_squashed(lfs_repo, mishap):
    workspace = start_work(lfs_repo)
    if mishap == "raw":
        git(workspace.path, "config", "--remove-section", "filter.lfs")
    commit(workspace.path, {"a.bin": "first\n"})
    commit(workspace.path, {"a.bin": "second\n"})
    if mishap == "lost":
        shutil.rmtree(workspace.path / ".git/lfs")
    elif mishap == "damaged":
        in_lfs(workspace.path, "first\n").write_text("other\n")
    pinned = pin(workspace)
    assert head(lfs_repo, f"{pinned.commit}^") == head(lfs_repo)
    assert git(lfs_repo, "show", f"{pinned.commit}:a.bin").startswith("version ")
    assert in_lfs(lfs_repo, "second\n").read_text() == "second\n"
    assert not in_lfs(lfs_repo, "first\n").exists()


@pytest.mark.slow
def test_a_pointer_to_nothing_is_refused_only_where_lfs_would_follow_it(lfs_repo):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 5\n"
    workspace = start_work(lfs_repo)
    write(workspace.path, {"sample.txt": pointer})
    assert pin(workspace).files == ("sample.txt",)
    write(workspace.path, {"a.bin": pointer})
    with pytest.raises(BadHandIn, match=r"no contents for the pointer in a\.bin"):
        pin(workspace)


@pytest.mark.parametrize(
    "commits",
    [
        [{"old.key": "plain new\n"}],
        [{"new.key": "plain new\n"}, {"new.key": None, "old.key": "plain new\n"}],
    ],
)
def test_no_commit_holds_the_plain_text_of_a_filtered_file(locked_repo, commits):
    workspace = start_work(locked_repo)
    assert (workspace.path / "old.key").read_text() == "plain old\n"
    for files in commits:
        commit(workspace.path, files)
    pinned = pin(workspace)
    assert git(locked_repo, "show", f"{pinned.commit}:old.key") == "cynva arj"
    assert "plain" not in history(locked_repo, pinned)
    assert "lock.sh" not in (workspace.path / ".git/config").read_text()


def test_a_file_that_the_worker_restored_is_not_cleaned_twice(locked_repo):
    workspace = start_work(locked_repo)
    write(workspace.path, {"old.key": None})
    git(workspace.path, "checkout", "old.key")
    own = commit(workspace.path, {"app.txt": "two\n"})
    assert pin(workspace).commit == own


def test_the_filter_is_the_users_copy_and_must_work(locked_repo):
    workspace = start_work(locked_repo)
    write(workspace.path, {"lock.sh": "cat\n", "old.key": "plain new\n"})
    assert "plain" not in history(locked_repo, pin(workspace))
    write(locked_repo, {".git/key": None})
    with pytest.raises(BadHandIn, match="filter 'lock' failed"):
        pin(workspace)


def test_a_conflict_in_an_encrypted_file_is_left_as_plain_text(repo):
    git(repo, "config", "filter.lock.clean", "base64")
    git(repo, "config", "filter.lock.smudge", "base64 -d")
    commit(repo, {".gitattributes": "*.key filter=lock\n", "a.key": "old\n"})
    workspace = start_work(repo)
    write(workspace.path, {"a.key": "the card's\n"})
    commit(repo, {"a.key": "the user's\n"})
    assert prepare(workspace).conflicts == ("a.key",)
    marked = "<<<<<<< card\nthe card's\n=======\nthe user's\n>>>>>>> base\n"
    assert (workspace.path / "a.key").read_text() == marked
    with pytest.raises(BadHandIn, match=r"markers are left in a\.key"):
        pin(workspace)
    write(workspace.path, {"a.key": "both\n"})
    assert git(repo, "cat-file", "--filters", f"{pin(workspace).commit}:a.key") == "both"
