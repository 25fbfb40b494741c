import itertools
from pathlib import Path

import pytest

from kanproof.model.errors import GitError, Refused
from kanproof.repo import bases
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


@pytest.mark.parametrize(("mine", "when"), [("new\nmine\n", "since"), ("new\n", "before")])
def test_a_file_of_the_users_is_not_taken_for_half_a_landing(tmp_path, mine, when):
    repo, old, new = make_step(tmp_path / "repo")
    mark = repo / ".git" / f"kanproof-forward-{old}-{new}"
    mark.touch()
    write(repo, {"edited": mine})
    while when == "before" and mark.stat().st_ctime_ns <= (repo / "edited").stat().st_ctime_ns:
        mark.touch()
    with pytest.raises(Refused, match="your uncommitted edited"):
        bases.move(repo, "main", old, new)
    assert (repo / "edited").read_text() == mine
    assert not mark.exists()


def test_a_mark_whose_commit_was_pruned_holds_nothing_up(tmp_path):
    repo, old, new = make_step(tmp_path / "repo")
    (repo / ".git" / f"kanproof-forward-{old}-{'1' * 40}").touch()
    bases.move(repo, "main", old, new)
    assert head(repo) == new
