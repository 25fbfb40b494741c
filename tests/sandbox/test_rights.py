"""What a confined command can read and write, tried for real under each backend."""

import os
import sys
import tempfile
from pathlib import Path

import pytest
from msgspec.structs import replace

import kanproof
from kanproof.model.errors import InvalidInput
from kanproof.process.process_tree import ProcessTree
from kanproof.sandbox import tmpdirs, toolchains
from kanproof.util.untrusted_folders import remove_path


def test_only_granted_paths_can_be_written(confined, scratch_home):
    site = confined
    granted = {
        site.workdir / "new",
        tmpdirs.make(site.paths, site.paths.run(1)) / "new",
        site.root / "made on demand" / "new",
        site.file("one file"),
    }
    others = [
        site.root / "new",
        site.file("existing"),
        scratch_home / "new",
        site.file(site.paths.database),
        site.paths.run(1) / "lock",
        site.paths.workspaces / "new",
        Path("/tmp", f"kanproof-{os.urandom(8).hex()}"),
    ]
    writable = [site.root / "made on demand", site.root / "one file", site.root / "existing/x"]
    assert site.writes(*granted, *others, writable=writable) == granted
    assert site.writes(site.workdir / "other", workdir_writable=False) == set()


def test_ordinary_work_is_possible(confined):
    script = """
        set -e; ls / .. >/dev/null; head -c1 /dev/urandom >/dev/null; echo >/dev/stderr
        [ ! -d /dev/shm ] || rm "$(mktemp -p /dev/shm)"
        mkdir a; cp /usr/bin/true a/; ln a/true b; mv b "$(mktemp)"; a/true
        mkdir -p "$UV_CACHE_DIR/x" "$npm_config_cache/x"; git init -q .; git add a; git commit -qm x
    """
    finished = confined.run(script)
    assert finished.succeeded, finished.tail


def test_only_what_is_opened_can_be_read(confined, scratch_home, monkeypatch):
    site = confined
    site.paths = replace(site.paths, database=str(site.root / "elsewhere" / "board.db"))
    site.config = replace(site.config, path=str(site.root / "kanproof.toml"))
    guarded = [
        *("kanproof/keys/signing", site.paths.workspaces / "t_2" / "work", "kanproof.toml"),
        *("elsewhere/board.db", "elsewhere/board.db-wal", "elsewhere/board.db-shm"),
        *(scratch_home / name for name in (".ssh/id", ".netrc", ".config/new-tool/login")),
    ]
    others = ["script.sh", "elsewhere/notes", scratch_home / "notes/todo"]
    guarded, others = ({site.file(name) for name in names} for names in (guarded, others))
    (site.root / "shortcut").symlink_to(scratch_home / ".ssh" / "id")
    guarded.add(site.root / "shortcut")
    own, named, everywhere = map(site.file, (site.workdir / "work", "data/a", "shared/b"))
    monkeypatch.setenv("KANPROOF_READABLE", str(everywhere.parent))
    shown = {own, named, everywhere, Path("/etc/passwd")}
    assert site.reads(*guarded, *others, *shown, readable=[named.parent]) == shown
    assert site.writes(named, everywhere, readable=[named.parent]) == set()

    too_broad = [site.root, scratch_home, Path(site.paths.home), Path(site.config.path)]
    assert site.reads(*guarded, *others, readable=[Path("/"), *too_broad]) == others
    assert site.writes(*guarded, *others, writable=too_broad) == others


@pytest.mark.skipif(os.getuid() != 0, reason="only root owns these files")
def test_root_reads_no_more_of_etc_than_others_do(confined):
    assert confined.run("test -r /etc/passwd && ! head -c0 /etc/shadow").succeeded


def test_more_can_be_hidden_on_request(confined):
    files = [confined.file(name) for name in ("exams/a/answers", "loose/answers", "loose/notes")]
    hidden = [confined.root / "exams", files[1]]
    grants = {"readable": [confined.root, *hidden], "writable": hidden}
    assert confined.reads(*files, hidden=hidden, **grants) == {files[2]}


def test_changes_outside_are_seen_live(confined):
    folder = confined.file("signals/old").parent
    script = f"echo; until cat '{folder}/go' 2>/dev/null; do sleep .02; done"
    with ProcessTree(confined.command(script, readable=[folder])) as tree:
        assert tree.ready(30)
        (folder / "go").touch()
        assert tree.wait().code == 0


@pytest.mark.parametrize("confined", ["bubblewrap"], indirect=True)
@pytest.mark.parametrize("folder", ["/tmp", "/var/tmp"])
def test_programs_that_ignore_tmpdir_get_a_tmp_of_their_own(confined, folder):
    with tempfile.NamedTemporaryFile(dir=folder) as hosts:
        script = f"test ! -e {hosts.name} && stat -c %d {folder} && mktemp -p {folder}"
        device, made = confined.run(script).tail.split()
    assert int(device) != os.stat(folder).st_dev  # so the host's free space does not matter
    assert not os.path.exists(made)


def test_a_repository_shows_its_objects_and_virtualenv_only(confined):
    site = confined
    site.git("clone", "--shared", site.new_repo("lender"), "repo")
    site.git("-C", "repo", "submodule", "add", site.new_repo("library"), "vendor/library")
    site.new_repo("repo/embedded")
    site.git("-C", "repo", "submodule", "add", "./embedded", "embedded")
    site.git("-C", "repo", "worktree", "add", site.root / "linked")
    site.git("-C", "repo", "worktree", "add", site.root / "other")
    site.repo = site.root / "linked"
    site.config = replace(site.config, repo=str(site.root / "lender"))
    git = site.root / "repo" / ".git"
    stores = ["lender/.git", git / "modules/vendor/library", "repo/embedded/.git"]
    shown = {next((site.root / store).glob("objects/??/*")) for store in stores}
    shown |= {site.file("repo/.venv/pyvenv.cfg"), site.file("repo/skills/style.md")}
    hidden = [(site.root / store / "config") for store in (git, *stores)]
    trees = ("lender", "repo", "linked", "other", "repo/vendor/library")
    hidden += [site.root / tree / "source.py" for tree in trees]
    assert site.reads(*shown, *hidden, readable=[site.root / "repo/skills"]) == shown


def test_a_shared_clone_can_commit_but_not_push(confined):
    site = confined
    site.repo = site.new_repo("repo")
    site.git("clone", "--shared", site.repo, site.workdir)
    assert site.run("git show HEAD:source.py && git commit --allow-empty -m Work").succeeded
    assert not site.run("git push origin HEAD:planted").succeeded


def test_the_repository_is_never_writable(confined):
    site = confined
    site.repo = site.new_repo("code/deep/repo")
    beside = site.file("code/deep/other/file")
    inside = [site.repo / name for name in ("new", "source.py", ".git/config", ".git/objects/new")]
    inside.append(site.file(site.repo / "build" / "file"))
    writable = [site.root / "code", site.repo, site.repo / "build", site.repo / ".git"]
    assert site.writes(beside, *inside, writable=writable) == {beside}
    site.run(f"mv '{site.root}/code/deep' '{site.root}/code/moved'", writable=writable)
    assert site.repo.exists()


def test_a_workdir_in_the_repository_is_writable_but_git_and_the_config_are_not(confined):
    site = confined
    site.repo = site.new_repo("repo")
    config = site.file("repo/kanproof.toml")
    site.config = replace(site.config, path=str(config))
    docs = site.file("repo/docs/page").parent
    source, git = site.repo / "source.py", site.repo / ".git"
    assert site.writes(docs / "new", source, workdir=docs) == {docs / "new"}
    paths = [docs / "more", source, config, git / "config", git / "new", git / "objects" / "new"]
    assert site.writes(*paths, workdir=site.repo) == {docs / "more", source}
    new = site.repo / "new"
    assert site.writes(new, workdir=site.repo) == ({new} if site.backend != "landlock" else set())
    for workdir in (git / "hooks", Path(site.paths.home)):
        with pytest.raises(InvalidInput, match="another workspace"):
            site.command("true", workdir=workdir)


def test_state_inside_the_repository_still_works(confined):
    site = confined
    site.repo = site.root
    granted = {site.workdir / "new", site.paths.agent_state("t_1") / "new"}
    writable = [site.paths.agent_state("t_1")]
    assert site.writes(*granted, site.root / "new", writable=writable) == granted


def test_links_lead_where_they_did_but_a_planted_one_opens_nothing(confined, scratch_home):
    site = confined
    site.repo = site.root / "repo"
    key = site.file(scratch_home / ".ssh" / "id")
    script, skill, cache = site.repo / "agent", site.repo / "skill", site.root / "cache" / "tool"
    target = site.file("repo/tools/agent.sh")
    script.symlink_to(target)
    skill.symlink_to(key)
    cache.parent.mkdir()
    cache.symlink_to(key.parent)
    grants = {"readable": [script, skill], "writable": [cache, cache.parent]}
    assert site.reads(script, skill, key, **grants) == {script}
    assert site.writes(key, **grants) == set()


def test_kanproof_runs_from_inside_a_hidden_repository(confined):
    package = Path(kanproof.__file__).resolve().parent
    confined.repo = package.parents[1]
    confined.config = replace(confined.config, repo=sys.prefix)
    finished = confined.run((sys.executable, "-c", "import kanproof.model.cards"))
    assert finished.succeeded, finished.tail


def test_no_worker_or_check_can_write_anothers_cache(confined):
    site = confined

    def cache_of(workdir, private):
        workdir.mkdir(parents=True, exist_ok=True)
        script = 'realpath "$UV_CACHE_DIR"'
        return Path(site.run(script, workdir=workdir, private=site.root / private).tail).parent

    workers = cache_of(site.workdir, "a")
    assert workers == cache_of(site.workdir, "its next run")
    others = cache_of(site.paths.workspaces / "t_2", "b")
    first, second = (cache_of(site.paths.checkouts / name, name) for name in "cd")
    files = [cache / "wheel" for cache in (workers, first, second, others)]
    assert site.writes(*files) == {files[0]}
    files[0].unlink()
    check = {"workdir": site.paths.checkouts / "c", "private": site.root / "c"}
    assert site.writes(*files, **check) == {files[1]}


def test_the_users_own_cache_is_used_only_when_granted(confined, scratch_home, monkeypatch):
    for name in ("UV_CACHE_DIR", "PIP_CACHE_DIR", "CARGO_HOME"):
        monkeypatch.delenv(name, raising=False)
    confined.file(scratch_home / ".cargo" / "config.toml", "[mirror]")
    script = 'echo "$UV_CACHE_DIR"; echo "$PIP_CACHE_DIR"; cat "$CARGO_HOME/config.toml"'
    uv, pip, cargo = confined.run(script, writable=[Path("~/.cache/uv")]).tail.splitlines()
    assert Path(uv) == scratch_home / ".cache" / "uv"
    assert Path(pip).is_relative_to(confined.paths.state)
    assert cargo == "[mirror]"


def test_tmpdir_has_room_for_a_socket_and_goes_with_its_owner(site):
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        state = Path(home, "boards", "a-long-name" * 9)
        site.paths = replace(site.paths, home=home, state=str(state))
        bind = "import os, socket; socket.socket(1).bind(os.environ['TMPDIR'] + '/pymp/listener')"
        assert site.run('mkdir "$TMPDIR/pymp"').succeeded
        tmpdirs.sweep(site.paths)
        finished = site.run((sys.executable, "-ISc", bind))
        assert finished.succeeded, finished.tail
        assert site.run('test -z "$(ls "$TMPDIR")"', private=site.paths.run(2)).succeeded
        remove_path(site.paths.runs)
        tmpdirs.sweep(site.paths)
        assert os.listdir(Path(home, "tmp")) == []


def test_projects_and_keys_among_the_systems_files_are_hidden_until_named(confined, monkeypatch):
    site, system = confined, toolchains.system_folders()
    site.repo = site.new_repo("opt/app")
    other, key = site.new_repo("opt/other") / "source.py", site.file("opt/private.key")
    tools = {site.new_repo("opt/brew") / "source.py", site.file("opt/sdk/library")}
    monkeypatch.setenv("PATH", f"{site.root}/opt/brew/bin", prepend=os.pathsep)
    monkeypatch.setattr(toolchains, "system_folders", lambda: [*system, site.root / "opt"])
    monkeypatch.setattr(toolchains, "closed_system_files", lambda: [key])
    assert site.reads(other, key, *tools) == tools
    assert site.reads(other, key, readable=[other.parent, key]) == {other, key}
