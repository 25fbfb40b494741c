import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kanproof.git import diffs, hand_ins
from kanproof.model.errors import BadHandIn, EmptyHandIn
from tests.support.repos import (
    add_submodule,
    commit,
    files_in,
    git,
    head,
    make_repo,
    pin,
    prepare,
    start_work,
    write,
)


def test_commits_are_kept_and_loose_files_get_one_more(repo):
    workspace = start_work(repo)
    own = commit(workspace.path, {"committed.txt": "a\n"})
    assert pin(workspace).commit == own
    write(workspace.path, {"loose.txt": "b\n", "notes.txt": None})
    before = {path: path.stat().st_mtime_ns for path in workspace.path.rglob("*")}
    pinned = pin(workspace)
    assert {path: path.stat().st_mtime_ns for path in workspace.path.rglob("*")} == before
    assert pinned.files == ("committed.txt", "loose.txt", "notes.txt")
    assert head(repo, f"{pinned.commit}^") == own
    assert pinned.base_commit == head(repo)
    assert git(repo, "status", "--porcelain") == ""
    assert "+++ b/loose.txt" in diffs.as_text(repo, head(repo), pinned.commit, limit=9999)
    assert len(diffs.as_text(repo, head(repo), pinned.commit, limit=100)) <= 100


def test_a_hand_in_stays_pinned_whatever_is_pinned_later(repo):
    workspace = start_work(repo)
    write(workspace.path, {"app.txt": "first\n"})
    first = pin(workspace)
    write(workspace.path, {"app.txt": "later\n"})
    pin(workspace)
    git(repo, "gc", "--quiet", "--prune=now")
    assert git(repo, "show", f"{first.commit}:app.txt") == "first"


def test_commits_that_add_up_to_nothing_are_empty_even_on_a_base_that_moved(repo):
    workspace = start_work(repo)
    commit(workspace.path, {"app.txt": "two\n"})
    commit(workspace.path, {"app.txt": "one\n"})
    commit(repo, {"new.txt": "x\n"})
    with pytest.raises(EmptyHandIn):
        pin(workspace)


def test_litter_is_no_work(repo, scratch_home):
    write(scratch_home, {".config/git/ignore": "*.bak\n"})
    write(repo, {".git/info/exclude": "scratch/\r\n", "TODO.md": "- [ ] x\n", ".env": "KEY=1\n"})
    made = {"pkg/_version.py": "1", "odd [1]*.lock": "", "notes.txt": "rewritten by set-up"}
    workspace = start_work(
        repo, copy=[".env"], private=[repo / "TODO.md"], set_up=lambda folder: write(folder, made)
    )
    litter = "__pycache__/a.pyc .venv/bin/x node_modules/y/z.js a.egg-info/P .coverage scratch/n"
    write(workspace.path, dict.fromkeys([*litter.split(), "app.bak", "TODO.md"], "x"))
    assert (workspace.path / ".env").read_text() == "KEY=1\n"
    assert git(workspace.path, "status", "--porcelain") == ""
    with pytest.raises(EmptyHandIn):
        pin(workspace, [".env"])
    write(workspace.path, {"pkg/real.py": "x"})
    assert pin(workspace, [".env"]).files == ("pkg/real.py",)


def test_a_virtualenv_or_cache_by_any_name_is_left_out_even_if_committed(repo):
    workspace = start_work(repo)
    marked = ["myenv/pyvenv.cfg", "myenv/bin/python", "target/CACHEDIR.TAG", "target/debug/app"]
    commit(workspace.path, dict.fromkeys([*marked, "fixtures/pyvenv.cfg"], "x"))
    pinned = pin(workspace)
    assert pinned.files == ("fixtures/pyvenv.cfg",)
    assert "myenv" not in git(repo, "rev-list", "--objects", pinned.commit)


def test_a_repository_that_the_user_committed_by_mistake_is_no_obstacle(repo):
    make_repo(repo / "embedded")
    git(repo, "add", "embedded")
    commit(repo, {})
    workspace = start_work(repo)
    write(workspace.path, {"app.txt": "two\n"})
    assert pin(workspace).files == ("app.txt",)


def test_a_tracked_plan_and_a_file_added_by_force_are_handed_in(repo):
    commit(repo, {"TODO.md": "- [ ] x\n", ".gitignore": "*.log\n"})
    workspace = start_work(repo, private=[repo / "TODO.md"])
    commit(workspace.path, {"fixture.log": "x"})
    write(workspace.path, {"TODO.md": "- [x] x\n", "other.log": "x"})
    assert pin(workspace).files == ("TODO.md", "fixture.log")


@pytest.mark.parametrize("deleted_again", [True, False])
def test_a_copied_secret_is_kept_out_of_the_whole_history(repo, deleted_again):
    write(repo, {"conf/.env": "KEY=1\n", "conf/other": "not copied"})
    workspace = start_work(repo, copy=["conf/.env"])
    assert os.listdir(workspace.path / "conf") == [".env"]
    commit(workspace.path, {"conf/.env": "KEY=1\n", "conf/real.txt": "two\n"})
    if deleted_again:
        commit(workspace.path, {"conf/.env": None})
    pinned = pin(workspace, ["conf/.env"])
    assert pinned.files == ("conf/real.txt",)
    assert ".env" not in git(repo, "rev-list", "--objects", pinned.commit)


@pytest.mark.parametrize(
    "stray",
    [
        lambda folder: git(folder, "switch", "--create", "other"),
        lambda folder: git(folder, "switch", "--detach"),
        lambda folder: git(folder, "commit", "--amend", "-m", "Rewrite the base"),
        lambda folder: git(folder, "checkout", "--orphan", "fresh"),
        lambda folder: shutil.rmtree(folder / ".git"),
        lambda folder: write(folder, {".git/config": "[garbage"}),
    ],
    ids=["branch", "detached", "amended", "orphan", "no-git", "bad-config"],
)
def test_the_files_are_handed_in_whatever_became_of_git(repo, stray):
    workspace = start_work(repo)
    stray(workspace.path)
    write(workspace.path, {"app.txt": "two\n"})
    pinned = pin(workspace)
    assert pinned.files == ("app.txt",)
    assert head(repo, f"{pinned.commit}^") == head(repo)


def test_a_repository_inside_the_workspace_is_refused_not_dropped(repo):
    workspace = start_work(repo)
    make_repo(workspace.path / "tool")
    with pytest.raises(BadHandIn, match=r"inside tool.*delete its \.git"):
        pin(workspace)
    git(workspace.path, "add", "tool")
    git(workspace.path, "commit", "-m", "Add the tool")
    with pytest.raises(BadHandIn, match="inside tool"):
        pin(workspace)
    shutil.rmtree(workspace.path / "tool/.git")
    git(workspace.path, "rm", "--cached", "tool")
    commit(workspace.path, {"tool/README.md": "A tool.\n"})
    assert pin(workspace).files == ("tool/README.md",)


@pytest.mark.slow
def test_the_host_runs_no_hook_or_setting_of_the_workers(repo, tmp_path):
    add_submodule(repo, "lib", {"lib.txt": "library\n"})
    workspace = start_work(repo)
    commit(workspace.path, {"app.txt": "two\n"})
    script = f"#!/bin/sh\ntouch {tmp_path}/ran\ncat\n"
    hooks = ("post-checkout", "post-merge", "post-index-change", "reference-transaction")
    for folder in (workspace.path, workspace.path / "lib"):
        write(folder / ".git", {f"hooks/{name}": script for name in hooks})
        write(folder / ".git", {"info/attributes": "* filter=mine\n"})
        for key in ("core.fsmonitor", "filter.mine.clean", "uploadpack.packObjectsHook"):
            git(folder, "config", key, folder / ".git/hooks/post-merge")
    (workspace.path / "lib/lib.txt").touch()
    assert pin(workspace).files == ("app.txt",)
    commit(repo, {"new.txt": "x\n"})
    prepare(workspace)
    assert not (tmp_path / "ran").exists()


def test_gits_variables_in_our_environment_are_not_followed(repo, tmp_path, monkeypatch):
    other = make_repo(tmp_path / "other")
    with monkeypatch.context() as patch:
        patch.setenv("GIT_DIR", str(other / ".git"))
        patch.setenv("GIT_INDEX_FILE", str(other / ".git/index"))
        workspace = start_work(repo)
        write(workspace.path, {"app.txt": "two\n"})
        pinned = pin(workspace)
    assert files_in(repo, pinned.commit) == {"app.txt", "notes.txt"}
    assert git(other, "status", "--porcelain") == git(other, "for-each-ref", "refs/kanproof") == ""


def test_odd_file_names_survive_a_hand_in_and_a_conflict(repo):
    names = ["new\nline", 'a "q"\tb', "-rf", ":(glob)*", "日本語", os.fsdecode(b"caf\xe9")]
    workspace = start_work(repo)
    write(workspace.path, dict.fromkeys(names, "mine\n"))
    pinned = pin(workspace)
    assert files_in(repo, pinned.commit) >= set(names)
    assert "caf\\xe9" in pinned.files
    write(repo, dict.fromkeys(names, "theirs\n"))
    git(repo, "add", "--all")
    commit(repo, {})
    assert set(prepare(workspace).conflicts) == set(pinned.files)
    with pytest.raises(BadHandIn, match="and 1 more"):
        pin(workspace)


def test_only_the_workers_own_commits_count_as_held(repo):
    workspace = start_work(repo)
    own = commit(workspace.path, {"app.txt": "two\n"})
    assert hand_ins.holds_commit(workspace, own)
    assert hand_ins.holds_commit(workspace, own[:7].upper())
    for claim in (head(repo), "f" * 40, "HEAD", "--all", ""):
        assert not hand_ins.holds_commit(workspace, claim)


def lay(folder, path, kind):
    """Put a file, script or link at `path`, or nothing, in place of whatever is in the way."""
    target = folder / path
    for step in (*reversed(target.parents), target):
        if folder in step.parents and (step.is_symlink() or step.is_file()):
            step.unlink()
    shutil.rmtree(target, ignore_errors=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    if kind == "link":
        target.symlink_to("d")
    elif kind:
        write(folder, {path: kind})


@pytest.mark.slow
@settings(max_examples=15)
@example([("a/b", "text"), ("d", "text")])
@example([("d", "link"), ("a", "#!script")])
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["a", "a/b", "d", "d/e", "d/e/f", "n"]),
            st.sampled_from(["text", "#!script", "link", None]),
        ),
        max_size=4,
    )
)
def test_a_hand_in_holds_what_git_add_would(tmp_path, edits):
    repo = make_repo(Path(tempfile.mkdtemp(dir=tmp_path), "repo"), {"a": "1", "d/e": "2"})
    workspace = start_work(repo)
    for path, kind in [*edits, ("always", "text")]:
        lay(workspace.path, path, kind)
    pinned = pin(workspace)
    git(workspace.path, "add", "--all")
    assert head(repo, f"{pinned.commit}^{{tree}}") == git(workspace.path, "write-tree")
