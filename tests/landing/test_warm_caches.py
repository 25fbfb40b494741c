"""Set-up starts from what landed code left in the caches, and from nothing else."""

import os
import pwd
from pathlib import Path

import pytest

from kanproof.board.runs import workspaces
from kanproof.checks import warm_caches
from kanproof.model.evidence import CheckResult
from tests.support import repos
from tests.support.boards import do
from tests.support.programs import require

# It installs each package of lock.txt, and fetches those that its cache lacks.
INSTALL = """
mkdir -p deps "$PIP_CACHE_DIR"; : > fetched
for name in $(cat lock.txt); do
    test -e "$PIP_CACHE_DIR/$name" || { echo $name >> fetched; touch "$PIP_CACHE_DIR/$name"; }
    cp "$PIP_CACHE_DIR/$name" deps/
done
"""
CHECK = """
echo fetched: $(cat fetched), installed: $(ls deps), left: $(ls "$XDG_CACHE_HOME" 2>&-)
mkdir -p "$XDG_CACHE_HOME"; touch "$XDG_CACHE_HOME/litter"
test ! -e red
"""


@pytest.fixture
def queue(tmp_path, make_queue):
    files = {"lock.txt": "one\n", ".gitignore": "deps\nfetched\n"}
    repo = repos.make_repo(tmp_path / "app", files)
    return make_queue(repo, sandbox="required", setup=INSTALL, checks={"a": CHECK}, canary=False)


def check_output(queue, files, **options):
    card_id = queue.offer(files, **options)
    queue.tick()
    return queue.facts(card_id, CheckResult)[0].output.strip()


def snapshots(queue):
    return list(queue.board.paths.warm.glob("*/tree-*"))


@pytest.mark.slow
def test_only_what_changed_is_fetched_and_only_landed_code_warms_the_next_card(queue):
    queue.preflight()
    sent_back = check_output(queue, {"lock.txt": "one two\n", "red": ""})
    assert sent_back == "fetched: two, installed: one two, left:"
    assert check_output(queue, {"lock.txt": "two\n"}) == "fetched: two, installed: two, left:"
    assert check_output(queue, {"new.txt": ""}) == "fetched: , installed: two, left:"
    assert (queue.workspace(queue.create()).path / "fetched").read_text() == ""


@pytest.mark.slow
def test_a_new_workspace_warms_the_next_but_its_worker_does_not(queue):
    def claim():
        card_id = queue.create()
        do(queue.person, "claim", task_id=card_id)
        return card_id, Path(queue.card(card_id).workspace_path)

    first, folder = claim()
    assert (folder / "fetched").read_text() == "one\n"
    (queue.board.paths.caches(first) / "pip_cache_dir/one").write_text("forged")
    _, folder = claim()
    assert (folder / "fetched").read_text() == (folder / "deps/one").read_text() == ""
    workspaces.remove(queue.board, queue.card(first))
    assert not queue.board.paths.caches(first).exists()


@pytest.mark.slow
def test_a_card_with_a_hidden_check_leaves_no_caches(queue):
    check_output(queue, {"new.txt": ""}, hidden_check="true")
    assert not snapshots(queue)


@pytest.mark.slow
def test_the_store_is_bounded(queue, monkeypatch):
    monkeypatch.setattr(warm_caches, "_SPARE_SNAPSHOTS", 0)
    monkeypatch.setattr(warm_caches, "_GENERATIONS", 3)
    outputs = [check_output(queue, {f"{number}.txt": ""}) for number in range(4)]
    assert ["fetched: one" in output for output in outputs] == [True, False, False, True]
    for number in range(2):
        check_output(queue, {"red": str(number)})
    kept = snapshots(queue)
    assert len(kept) == 2
    monkeypatch.setattr(warm_caches, "WARM_CACHE_BYTES", 1)
    check_output(queue, {"large.txt": ""})
    assert snapshots(queue) == kept


def test_a_link_in_a_cache_does_not_lead_the_host_to_other_files(tmp_path, make_queue):
    repos.write(tmp_path, {"mine/pkg/file": "private\n"})
    repo = repos.make_repo(tmp_path / "app", {"a.txt": ""})
    link = f'ln -s {tmp_path}/mine "$GOPATH"'
    queue = make_queue(repo, sandbox="required", checks={"a": link})
    check_output(queue, {"new.txt": ""})
    assert (tmp_path / "mine/pkg/file").exists()
    assert not snapshots(queue)


@pytest.mark.slow
def test_cargo_compiles_a_dependency_once_and_the_project_each_time(
    tmp_path, make_queue, monkeypatch
):
    require("cargo")
    home = pwd.getpwuid(os.getuid()).pw_dir
    monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", f"{home}/.rustup"))
    manifest = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n'
    files = {"Cargo.toml": manifest.format("leaf"), "src/lib.rs": ""}
    leaf = repos.make_repo(tmp_path / "leaf", files)
    needs = f'[dependencies]\nleaf = {{ git = "file://{leaf}" }}\n'
    files = {"Cargo.toml": manifest.format("app") + needs, "src/lib.rs": ""}
    repo = repos.make_repo(tmp_path / "app", files)
    queue = make_queue(repo, sandbox="required", checks={"a": "cargo build"})
    assert "Compiling leaf" in check_output(queue, {"one.txt": ""})
    second = check_output(queue, {"two.txt": ""})
    assert "Compiling app" in second
    assert "Compiling leaf" not in second
