import shutil
import subprocess

import pytest

from kanproof.git import checkouts, history, workspaces
from kanproof.model.errors import BadHandIn, EmptyHandIn, KanproofError, Refused
from tests.support.repos import (
    add_submodule,
    commit,
    files_in,
    git,
    head,
    pin,
    prepare,
    start_work,
    workspace_of,
    write,
)


def failing_setup(folder):
    write(folder, {"half-made.txt": "x"})
    raise KanproofError("Set-up failed.")


@pytest.fixture
def conflicted(repo):
    """A workspace brought up to a base that changed the same line, and added a file."""
    workspace = start_work(repo)
    write(workspace.path, {"app.txt": "mine\n"})
    commit(repo, {"app.txt": "theirs\n", "new.txt": "new\n"})
    assert prepare(workspace).conflicts == ("app.txt",)
    return workspace


def test_a_workspace_is_a_clean_clone_that_cannot_push(repo):
    git(repo, "tag", "-am", "One", "v1.0")
    write(repo, {"app.txt": "the user's unsaved edit\n"})
    folder = start_work(repo).path
    assert git(folder, "status", "--porcelain", "--branch") == "## card/t_1"
    assert (folder / "app.txt").read_text() == "one\n"
    assert git(folder, "describe") == "v1.0"
    assert head(folder, "main") == head(repo)
    assert git(folder, "count-objects").startswith("0 objects")
    assert subprocess.run(["git", "push"], cwd=folder, capture_output=True).returncode != 0


def test_a_file_that_setup_rewrites_matches_the_workers_index_again(repo):
    workspace = workspace_of(repo)

    def rewrite(folder):
        write(folder, {"app.txt": "generated\n"})
        git(folder, "add", "app.txt")

    prepare(workspace, set_up=rewrite)
    assert git(workspace.path, "diff-files", "--name-only") == ""
    assert git(workspace.path, "status", "--porcelain") == ""


def test_a_half_built_workspace_is_built_again(repo):
    workspace = workspace_of(repo)
    with pytest.raises(KanproofError, match="Set-up failed"):
        prepare(workspace, set_up=failing_setup)
    with pytest.raises(BadHandIn):
        pin(workspace)
    runs = []
    prepare(workspace, set_up=runs.append)
    prepare(workspace, set_up=runs.append)
    assert runs == [workspace.path]
    assert not (workspace.path / "half-made.txt").exists()


def test_someone_elses_folder_is_neither_used_nor_removed(repo):
    workspace = workspace_of(repo)
    write(workspace.path, {"precious.txt": "x"})
    with pytest.raises(Refused, match="did not put there"):
        prepare(workspace)
    assert not workspaces.remove(workspace)
    assert (workspace.path / "precious.txt").exists()


def test_rework_keeps_all_work_and_ignored_files_on_the_new_base(repo):
    workspace = start_work(repo)
    own = commit(workspace.path, {"committed.txt": "a\n"})
    write(workspace.path, {"loose.txt": "b\n", ".venv/kept": "c"})
    tip = commit(repo, {"new.txt": "d\n", "notes.txt": None})
    runs = []
    assert prepare(workspace, set_up=runs.append) == workspaces.Prepared(tip, ())
    assert len(runs) == 1
    assert git(workspace.path, "status", "--porcelain") == ""
    assert files_in(workspace.path) == {"app.txt", "committed.txt", "loose.txt", "new.txt"}
    assert own in git(workspace.path, "rev-list", "HEAD")
    assert (workspace.path / ".venv/kept").exists()
    assert pin(workspace).files == ("committed.txt", "loose.txt")


@pytest.mark.parametrize("commits", [True, False])
def test_a_conflict_is_left_for_the_worker_and_must_be_resolved(repo, conflicted, commits):
    assert "UU app.txt" in git(conflicted.path, "status", "--porcelain")
    assert prepare(conflicted).conflicts == ("app.txt",)
    with pytest.raises(BadHandIn, match=r"markers are left in app\.txt"):
        pin(conflicted)
    write(conflicted.path, {"app.txt": "both\n"})
    if commits:
        git(conflicted.path, "commit", "--all", "--no-edit")
    pinned = pin(conflicted)
    assert (pinned.base_commit, pinned.files) == (head(repo), ("app.txt",))
    assert git(repo, "merge-base", pinned.commit, "main") == head(repo)


def test_abandoning_the_merge_does_not_undo_the_base(repo, conflicted):
    git(conflicted.path, "merge", "--abort")
    pinned = pin(conflicted)
    assert (pinned.base_commit, pinned.files) == (head(repo, "main~"), ("app.txt",))


def test_markers_are_still_refused_after_the_base_moves_again(repo, conflicted):
    commit(repo, {"later.txt": "x\n"})
    assert prepare(conflicted).conflicts == ("app.txt",)
    with pytest.raises(BadHandIn, match="markers"):
        pin(conflicted)


def test_the_worker_gets_to_fix_a_setup_that_its_work_broke(repo):
    workspace = start_work(repo)
    write(workspace.path, {"app.txt": "broken\n"})
    commit(repo, {"new.txt": "x\n"})
    assert prepare(workspace, set_up=failing_setup).setup_failure == "Set-up failed."
    runs = []
    assert prepare(workspace, set_up=runs.append).setup_failure is None
    assert len(runs) == 1
    assert pin(workspace).files == ("app.txt",)


def test_a_workspace_survives_an_amend_and_a_prune_and_revives_nothing(repo):
    dropped = commit(repo, {"password.txt": "oops\n", "kept.txt": "x\n"})
    workspace = start_work(repo)
    git(repo, "rm", "--quiet", "password.txt")
    git(repo, "commit", "--quiet", "--amend", "--no-edit")
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "--quiet", "--prune=now")
    commit(workspace.path, {"app.txt": "two\n"})
    git(workspace.path, "fsck")
    prepare(workspace)
    pinned = pin(workspace)
    assert pinned.files == ("app.txt",)
    assert dropped not in git(repo, "rev-list", pinned.commit)
    assert not (workspace.path / "password.txt").exists()


def test_removal_pins_unlanded_work_and_prepare_brings_it_back(repo):
    workspace = start_work(repo)
    write(workspace.path, {"loose.txt": "precious\n"})
    assert workspaces.remove(workspace)
    assert not workspace.path.exists()
    git(repo, "gc", "--quiet", "--prune=now")
    prepare(workspace)
    assert (workspace.path / "loose.txt").read_text() == "precious\n"


def test_removal_after_landing_leaves_nothing_behind(repo):
    workspace = start_work(repo)
    write(workspace.path, {"app.txt": "two\n", ".venv/lib/x": ""})
    (workspace.path / ".venv/lib").chmod(0o500)
    git(repo, "merge", "--no-ff", "--no-edit", pin(workspace).commit)
    assert workspaces.remove(workspace)
    assert git(repo, "for-each-ref", "refs/kanproof") == ""
    assert list(workspace.path.parent.iterdir()) == []


def test_copied_files_are_never_written_through_a_link(repo, tmp_path):
    write(repo, {"conf/.env": "KEY=1\n"})
    workspace = start_work(repo, copy=["conf/.env"])
    (tmp_path / "elsewhere").mkdir()
    shutil.rmtree(workspace.path / "conf")
    (workspace.path / "conf").symlink_to(tmp_path / "elsewhere")
    commit(repo, {"new.txt": "x\n"})
    with pytest.raises(Refused, match="a link on the way"):
        prepare(workspace, copy=["conf/.env"])
    assert list((tmp_path / "elsewhere").iterdir()) == []


@pytest.mark.slow
def test_a_submodule_is_filled_and_an_edit_inside_it_is_refused(repo, tmp_path):
    add_submodule(repo, "vendor/lib", {"lib.txt": "library\n"})
    shutil.rmtree(tmp_path / "library-lib")
    workspace = start_work(repo, set_up=lambda folder: write(folder, {"vendor/lib/lib.o": ""}))
    inner = workspace.path / "vendor/lib"
    assert (inner / "lib.txt").read_text() == "library\n"
    assert head(inner) == head(repo / "vendor/lib")
    with pytest.raises(EmptyHandIn):
        pin(workspace)
    write(workspace.path, {"app.txt": "two\n", "vendor/lib/lib.txt": "edited\n"})
    with pytest.raises(BadHandIn, match="inside vendor/lib"):
        pin(workspace)
    assert not workspaces.remove(workspace)
    git(inner, "commit", "--all", "-m", "Edit the library")
    git(workspace.path, "commit", "--all", "-m", "Use the edit")
    with pytest.raises(BadHandIn, match="inside vendor/lib"):
        pin(workspace)
    workspaces.check_out(repo, head(repo), tmp_path / "fresh")
    assert (tmp_path / "fresh/vendor/lib/lib.txt").read_text() == "library\n"


def test_workers_commit_as_the_user_or_a_stand_in_and_never_sign(repo, scratch_home):
    (scratch_home / ".gitconfig").write_text(
        "[user]\nuseConfigOnly = true\n[commit]\ngpgsign = true\n[gpg]\nprogram = false\n"
    )
    folder = start_work(repo).path
    commit(folder, {"app.txt": "two\n"})
    assert git(folder, "log", "-1", "--format=%an %G?") == "Kanproof N"
    git(repo, "config", "user.name", 'Zoë "Z" O\\Neil; #1')
    folder = start_work(repo, "t_2").path
    assert git(folder, "config", "user.name") == 'Zoë "Z" O\\Neil; #1'


@pytest.mark.parametrize("shape", ["--depth=1", "--filter=blob:none", "--sparse"])
def test_shallow_partial_and_sparse_clones_work(repo, tmp_path, shape):
    commit(repo, {"deep/file.txt": "x\n", "app.txt": "two\n"})
    git(repo, "config", "uploadpack.allowFilter", "true")
    clone = tmp_path / "clone"
    git(tmp_path, "clone", "--quiet", shape, repo.as_uri(), clone)
    git(clone, "config", "core.splitIndex", "true")
    workspace = start_work(clone)
    own = commit(workspace.path, {"deep/file.txt": "y\n"})
    assert pin(workspace).commit == own
    commit(clone, {"notes.txt": "more\n"})
    prepare(workspace)
    assert pin(workspace).files == ("deep/file.txt",)
    assert git(clone, "status", "--porcelain") == ""


def partial_clone(repo, tmp_path, kind="blob:none"):
    """Its app.txt has grown by a line in each of seven commits, tagged v0 to v6."""
    for number in range(7):
        commit(repo, {"app.txt": "".join(f"{line}\n" for line in range(number + 1))})
        git(repo, "tag", *(["-m", "Annotated"] if number % 2 else []), f"v{number}")
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--quiet", f"--filter={kind}", repo.as_uri(), "clone")
    return tmp_path / "clone"


def blamed(folder):
    """How many commits are blamed for app.txt, once the whole log has been read as well."""
    git(folder, "log", "-p", "--all")
    return len({line[:8] for line in git(folder, "blame", "-s", "app.txt").splitlines()})


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["blob:none", "tree:0"])
def test_a_worker_reads_the_history_of_a_partial_clone(repo, tmp_path, kind):
    clone = partial_clone(repo, tmp_path, kind)
    folder = start_work(clone).path
    assert (blamed(folder), git(folder, "remote")) == (7, "")
    assert git(folder, "rev-parse", "--is-shallow-repository") == "false"
    assert git(clone, "config", "remote.origin.partialclonefilter") == kind


def test_a_remote_that_never_answers_only_shortens_the_history(repo, tmp_path, monkeypatch):
    clone, run = partial_clone(repo, tmp_path), subprocess.run

    def hang_in_fetch(argv, **options):
        if "fetch" in argv:
            raise subprocess.TimeoutExpired(argv, options["timeout"])
        return run(argv, **options)

    monkeypatch.setattr(subprocess, "run", hang_in_fetch)
    tip = git(clone, "rev-parse", "HEAD")
    assert history.fetch_recent(clone, tip, tip).commits == {tip}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "commits"),
    [pytest.param("depth", 5, marks=pytest.mark.extra), ("size", 5), ("no remote", 1)],
)
def test_history_ends_where_its_contents_do(repo, tmp_path, monkeypatch, limit, commits):
    clone = partial_clone(repo, tmp_path)
    if limit == "no remote":
        git(clone, "remote", "set-url", "origin", tmp_path / "gone")
    else:
        name, value = ("DEPTHS", (4,)) if limit == "depth" else ("ENOUGH_BYTES", 1)
        monkeypatch.setattr(f"kanproof.git.history.{name}", value)
    workspace = start_work(clone)
    assert (blamed(workspace.path), git(workspace.path, "describe", "--tags")) == (commits, "v6")
    assert "?" in git(clone, "rev-list", "--objects", "--missing=print", "HEAD")

    own = commit(workspace.path, {"mine.txt": "x\n"})
    assert pin(workspace).commit == own
    commit(clone, {"notes.txt": "more\n"})
    prepare(workspace)
    assert blamed(workspace.path)
    later = commit(workspace.path, {"mine.txt": "y\n"})
    assert (pin(workspace).commit, pin(workspace).files) == (later, ("mine.txt",))
    assert git(clone, "rev-parse", "--is-shallow-repository") == "false"


def test_a_sha256_repository_works(tmp_path):
    git(tmp_path, "init", "--object-format=sha256", "project")
    commit(tmp_path / "project", {"app.txt": "one\n"})
    workspace = start_work(tmp_path / "project")
    own = commit(workspace.path, {"app.txt": "two\n"})
    assert pin(workspace).commit == own


def move_the_base(workspace):
    commit(workspace.repo, {"new.txt": "new\n"})


def take_work_from_another_machine(workspace):
    other = start_work(workspace.repo, "t_2")
    write(other.path, {"new.txt": "new\n"})
    pin(other)
    workspaces.start_from(workspace, checkouts.load_state(other).saved, [])
    assert not workspaces.remove(workspace)


@pytest.mark.parametrize("cause", [move_the_base, take_work_from_another_machine])
@pytest.mark.parametrize("packed", [False, True])
def test_stashes_and_side_branches_survive_a_rebuild(repo, cause, packed):
    workspace = start_work(repo)
    folder = workspace.path
    git(folder, "switch", "--create", "side")
    commit(folder, {"side.txt": "side\n"})
    git(folder, "switch", workspace.branch)
    for text in ("first\n", "second\n"):
        write(folder, {"app.txt": text})
        git(folder, "stash")
    if packed:
        git(folder, "gc", "--quiet")
    cause(workspace)
    prepare(workspace)
    assert (folder / "new.txt").exists()
    assert git(folder, "show", "side:side.txt") == "side"
    assert git(folder, "show", "stash@{1}:app.txt") == "first"
    git(folder, "stash", "pop")
    assert (folder / "app.txt").read_text() == "second\n"
    git(folder, "fsck")


def test_commits_left_on_the_cards_branch_survive_a_rebuild(repo):
    workspace = start_work(repo)
    left = commit(workspace.path, {"first-try.txt": "x\n"})
    git(workspace.path, "switch", "--create", "second-try", "main")
    move_the_base(workspace)
    prepare(workspace)
    assert head(workspace.path, f"kept-{left[:12]}") == left


def test_a_rebuild_keeps_no_setting_and_follows_no_link(repo, tmp_path):
    workspace = start_work(repo)
    git(workspace.path, "config", "alias.mine", "status")
    move_the_base(workspace)
    prepare(workspace)
    assert "alias.mine" not in git(workspace.path, "config", "--list")
    (tmp_path / "elsewhere").mkdir()
    shutil.rmtree(workspace.path / ".git/refs/heads")
    (workspace.path / ".git/refs/heads").symlink_to(tmp_path / "elsewhere")
    tip = commit(repo, {"newer.txt": "x\n"})
    prepare(workspace)
    assert head(workspace.path) == tip
    assert list((tmp_path / "elsewhere").iterdir()) == []


def test_a_conflict_outlives_the_users_gc_and_is_unpinned_with_the_workspace(repo, conflicted):
    git(repo, "gc", "--quiet", "--prune=now")
    assert prepare(conflicted).conflicts == ("app.txt",)
    write(conflicted.path, {"app.txt": "both\n"})
    git(repo, "merge", "--quiet", "--ff-only", pin(conflicted).commit)
    assert workspaces.remove(conflicted)
    assert git(repo, "for-each-ref", "refs/kanproof/t_1/candidates") == ""
