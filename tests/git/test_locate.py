import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kanproof.git.locate import check_branch_name, repo_root, resolve_base
from kanproof.model.errors import InvalidInput
from tests.support.repos import git, make_repo


def test_the_root_is_found_from_below_and_in_a_linked_worktree(repo, tmp_path):
    (repo / "a" / "b").mkdir(parents=True)
    git(repo, "worktree", "add", "-b", "side", tmp_path / "linked")
    assert repo_root(repo / "a" / "b") == repo
    assert repo_root(tmp_path / "linked") == tmp_path / "linked"
    assert resolve_base(tmp_path / "linked", None) == "side"
    assert repo_root(tmp_path) is None


def test_the_base_is_the_branch_checked_out_packed_or_not(tmp_path):
    repo = make_repo(tmp_path / "old", branch="master")
    assert resolve_base(repo, None) == "master"
    git(repo, "pack-refs", "--all")
    code = (
        "import sys, pathlib; from kanproof.git.locate import resolve_base;"
        "print(resolve_base(pathlib.Path(sys.argv[1]), None), 'subprocess' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, repo], text=True)
    assert printed.split() == ["master", "False"]


def test_each_unusable_shape_names_its_fix(repo, tmp_path):
    with pytest.raises(InvalidInput, match="git init"):
        resolve_base(tmp_path, None)
    git(tmp_path, "init", "empty")
    with pytest.raises(InvalidInput, match=r"no commits.*git commit"):
        resolve_base(tmp_path / "empty", None)
    with pytest.raises(InvalidInput, match="Did you mean 'main'"):
        resolve_base(repo, "mian")
    git(repo, "switch", "--detach")
    with pytest.raises(InvalidInput, match="No branch is checked out"):
        resolve_base(repo, None)
    assert resolve_base(repo, "main") == "main"


@settings(max_examples=120)
@given(st.lists(st.sampled_from([*"aaaa/.-é@{ ~:*\\\n", ".lock"]), max_size=5).map("".join))
@pytest.mark.slow
def test_branch_names_follow_gits_own_rules(name):
    allowed = subprocess.run(["git", "check-ref-format", f"refs/heads/{name}"]).returncode == 0
    if allowed and name != "@" and not name.startswith("-"):
        check_branch_name(name)
    else:
        with pytest.raises(InvalidInput):
            check_branch_name(name)
