import subprocess

import pytest

from kanproof.git import bases
from kanproof.model.errors import InvalidInput, KanproofError, Refused
from tests.support.repos import add_submodule, commit, git, head, write


def commit_aside(repo, files):
    """The base's commit, and one on top of it that the base is not at."""
    old = head(repo)
    new = commit(repo, files)
    git(repo, "reset", "--quiet", "--hard", old)
    return old, new


@pytest.fixture
def step(repo):
    commit(repo, {".gitignore": "*.local\n"})
    return commit_aside(repo, {"app.txt": "two\n", "new.txt": "new\n", "db.local": "theirs\n"})


def test_the_files_follow_and_other_work_is_kept_without_hooks(repo, step, tmp_path):
    hook = f"#!/bin/sh\ntouch {tmp_path}/ran\n"
    write(repo, {"notes.txt": "staged\n", "draft.txt": "untracked\n"})
    git(repo, "add", "notes.txt")
    git(repo, "config", "branch.main.mergeOptions", "--squash")
    git(repo, "config", "merge.ff", "false")
    write(repo / ".git/hooks", {"post-merge": hook, "reference-transaction": hook})
    bases.move(repo, "main", *step)
    assert not (tmp_path / "ran").exists()
    assert head(repo) == step[1]
    assert git(repo, "status", "--porcelain").splitlines() == ["M  notes.txt", "?? draft.txt"]


@pytest.mark.parametrize("mine", ["app.txt", "new.txt", "db.local", "db.local/inside"])
def test_nothing_of_the_users_is_overwritten_or_stashed(repo, step, mine):
    git(repo, "config", "merge.autoStash", "true")
    write(repo, {mine: "precious\n"})
    with pytest.raises(Refused, match=rf"overwrite your uncommitted {mine.split('/')[0]}"):
        bases.move(repo, "main", *step)
    assert (repo / mine).read_text() == "precious\n"
    assert head(repo) == step[0]
    assert git(repo, "stash", "list") == ""


@pytest.mark.parametrize(("staged", "on_disk"), [("precious\n", "two\n"), (None, "")])
def test_a_staged_version_or_an_emptied_file_is_in_the_way(repo, step, staged, on_disk):
    if staged:
        write(repo, {"app.txt": staged})
        git(repo, "add", "app.txt")
    write(repo, {"app.txt": on_disk})
    before = git(repo, "ls-files", "--stage")
    with pytest.raises(Refused, match=r"overwrite your uncommitted app\.txt"):
        bases.move(repo, "main", *step)
    assert (git(repo, "ls-files", "--stage"), (repo / "app.txt").read_text()) == (before, on_disk)


def test_a_base_that_is_not_checked_out_moves_alone(repo, step):
    git(repo, "switch", "--create", "feature")
    bases.move(repo, "main", *step)
    assert (head(repo), head(repo, "main")) == step
    assert git(repo, "status", "--porcelain") == ""


def test_the_files_follow_in_another_worktree(repo, step, tmp_path):
    git(repo, "switch", "--create", "feature")
    git(repo, "worktree", "add", tmp_path / "linked", "main")
    bases.move(repo, "main", *step)
    assert (tmp_path / "linked/new.txt").exists()
    assert git(tmp_path / "linked", "status", "--porcelain") == ""
    assert not (repo / "new.txt").exists()


def test_the_files_follow_where_the_repository_is_itself_a_submodule(repo):
    add_submodule(repo, "lib", {"lib.txt": "one\n"})
    bases.move(repo / "lib", "main", *commit_aside(repo / "lib", {"lib.txt": "two\n"}))
    assert (repo / "lib/lib.txt").read_text() == "two\n"


@pytest.mark.parametrize("checked_out", [True, False])
def test_a_base_that_has_moved_even_backwards_is_left_alone(repo, step, checked_out):
    git(repo, "reset", "--quiet", "--hard", "HEAD~")
    before = head(repo)
    if not checked_out:
        git(repo, "switch", "--detach")
    with pytest.raises(KanproofError):
        bases.move(repo, "main", *step)
    assert head(repo, "main") == before


@pytest.mark.parametrize(
    ("begin", "end"),
    [
        ("rebase --exec false HEAD~", "rebase --abort"),
        ("bisect start HEAD HEAD~", "bisect reset"),
        ("merge --no-commit --no-ff side", "merge --abort"),
    ],
)
def test_a_rebase_bisect_or_merge_is_waited_out(repo, step, begin, end):
    git(repo, "branch", "side", commit_aside(repo, {"side.txt": "x\n"})[1])
    subprocess.run(["git", *begin.split()], cwd=repo, capture_output=True)
    with pytest.raises(Refused, match=f"A {begin.split()[0]} of main is in progress"):
        bases.move(repo, "main", *step)
    git(repo, *end.split())
    bases.move(repo, "main", *step)
    assert head(repo) == step[1]


def test_a_base_that_is_gone_names_the_fix(repo):
    git(repo, "branch", "--move", "trunk")
    with pytest.raises(InvalidInput, match=r"no branch 'main'.*trunk"):
        bases.tip(repo, "main")
