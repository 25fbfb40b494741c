import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from kanproof.board.runs import starts, workspaces
from kanproof.cluster import base_sync, blobs, repo_owner, uploader, work_sync
from kanproof.git.checkouts import Saved
from kanproof.landing.branch_queue import BranchQueue
from kanproof.landing.queue import MergeQueue
from kanproof.model.errors import BadHandIn, Refused, StaleRun
from kanproof.store import cluster, runs
from tests.support.boards import SYSTEM, do, open_board
from tests.support.machines import Machines
from tests.support.repos import add_submodule, commit, files_in, git, head, write


def land(board):
    return MergeQueue(board.acting_as(SYSTEM)).tick()


def on_board(machines, kind):
    return cluster.blobs_of_kind(machines.home.db, kind)


def test_work_done_on_a_node_is_read_anywhere_and_lands_only_at_home(machines, repo, monkeypatch):
    monkeypatch.setattr(blobs, "CHUNK_BYTES", 100)
    git(repo, "tag", "--annotate", "-m", "First", "v1")
    card_id = machines.create()
    worker, folder = machines.start(machines.one, card_id)
    assert folder.is_relative_to(machines.one.paths.state)
    assert git(folder, "describe") == "v1"
    own = commit(folder, {"new.txt": "from the node\n"})
    claim = [{"kind": "commit", "id": own}]
    assert machines.do(worker, "complete", created_artifacts=claim).verified_artifacts
    assert "+from the node" in machines.do(machines.two, "diff", task_id=card_id).diff

    assert land(machines.two) == []  # though it sees a repository at that very path
    assert "waiting for a dispatcher on" in machines.two.repos.awaited(str(repo))
    assert land(machines.home) == [card_id]
    assert head(repo, "main^2") == own

    do(machines.home, "gc")
    assert not on_board(machines, "work")


def test_a_stale_workspace_gives_way_to_newer_work_and_a_newer_base(machines, repo):
    card_id = machines.create()
    worker, first = machines.start(machines.one, card_id)
    write(first, {"work.txt": "first try\n", "dropped.txt": "a mistake\n"})
    machines.interrupt(worker)

    worker, second = machines.start(machines.two, card_id)
    assert (second / "work.txt").read_text() == "first try\n"
    write(second, {"work.txt": "second try\n", "dropped.txt": None})
    machines.interrupt(worker)

    commit(repo, {"landed.txt": "meanwhile\n"})
    assert machines.start(machines.one, card_id)[1] == first
    assert (first / "work.txt").read_text() == "second try\n"
    assert files_in(first) == {"app.txt", "landed.txt", "work.txt"}
    assert not (first / "dropped.txt").exists()
    assert len(on_board(machines, "work")) == 1


def test_a_run_that_was_given_up_cannot_send_its_work(machines):
    card_id = machines.create()
    worker, folder = machines.start(machines.one, card_id)
    write(folder, {"late.txt": "from a node that was cut off\n"})
    do(machines.home, "reclaim", task_id=card_id)
    with pytest.raises(StaleRun):
        uploader.upload_unfinished(worker, runs.get(worker.db, worker.actor.run_id))
    assert machines.home.db.value("SELECT count(*) FROM parcels WHERE kind = 'work'") == 0


@pytest.mark.slow
def test_a_conflict_follows_the_card_and_cannot_be_handed_in_from_afar(machines, repo):
    card_id = machines.create()
    worker, folder = machines.start(machines.one, card_id)
    write(folder, {"app.txt": "ours\n"})
    machines.interrupt(worker)
    commit(repo, {"app.txt": "theirs\n"})
    worker, folder = machines.start(machines.two, card_id)
    assert "<<<<<<<" in (folder / "app.txt").read_text()
    machines.interrupt(worker)
    with pytest.raises(BadHandIn, match="Conflict markers"):
        do(machines.home, "complete", task_id=card_id)

    worker, folder = machines.start(machines.one, card_id)
    write(folder, {"app.txt": "both\n"})
    machines.interrupt(worker)
    do(machines.home, "complete", task_id=card_id)
    assert land(machines.home) == [card_id]
    assert (repo / "app.txt").read_text() == "both\n"


def test_unlanded_work_outlives_its_card(machines, repo):
    card_id = machines.create()
    worker, folder = machines.start(machines.one, card_id)
    own = commit(folder, {"idea.txt": "not landed\n"})
    machines.interrupt(worker)
    do(machines.two, "archive", task_id=card_id)
    do(machines.two, "delete", task_id=card_id)
    assert on_board(machines, "work")
    do(machines.home, "gc")
    assert not on_board(machines, "work")
    assert head(repo, f"refs/kanproof/{card_id}/{own}") == own


def test_the_base_goes_in_increments_which_are_folded(machines, repo, monkeypatch):
    monkeypatch.setattr(base_sync, "MAX_INCREMENTS", 2)
    commit(repo, {"big.txt": os.urandom(50_000).hex()})
    machines.create()
    for number in range(4):
        tip = commit(repo, {"count.txt": str(number)})
        base_sync.refresh(machines.home, str(repo))
        if number == 1:
            base_sync.receive(machines.one, str(repo))
    sizes = [len(cluster.chunk(machines.home.db, p.id, 0)) for p in on_board(machines, "base")]
    assert len(sizes) == 2
    assert sizes[1] < 2000 < sizes[0]
    for node in (machines.one, machines.two):
        mirror = base_sync.receive(node, str(repo))
        assert head(mirror, "main") == tip
        git(mirror, "fsck", "--connectivity-only")


@pytest.mark.slow
def test_a_shallow_clone_is_sent_with_its_submodules_and_excludes(repo, tmp_path):
    commit(repo, {"app.txt": "later\n"})
    git(tmp_path, "clone", "--quiet", "--depth=1", f"file://{repo}", "shallow")
    shallow = tmp_path / "shallow"
    add_submodule(shallow, "vendor/library", {"library.txt": "shared\n"})
    write(shallow, {".git/info/exclude": "*.mine\n"})
    with Machines(shallow) as machines:
        card_id = machines.create()
        worker, folder = machines.start(machines.one, card_id)
        assert (folder / "vendor/library/library.txt").read_text() == "shared\n"
        write(folder, {"new.txt": "new\n", "notes.mine": "private\n"})
        machines.do(worker, "complete")
        assert land(machines.home) == [card_id]
    assert files_in(shallow) == {".gitmodules", "app.txt", "new.txt", "vendor/library"}


def test_copy_files_are_never_sent(repo):
    write(repo, {".env": "KEY=made-up\n"})
    with Machines(repo, copy=(".env",)) as machines:
        with pytest.raises(Refused, match=r"`copy` names \.env, and such files are not sent"):
            machines.start(machines.one, machines.create())
        base_sync.link_originals(machines.one, str(repo))  # as if the node had its own there
        assert (
            repo_owner.mirror_of(machines.one, str(repo)) / ".env"
        ).read_text() == "KEY=made-up\n"


@pytest.mark.parametrize("cause", ["over the limit", "Git LFS", "filter"])
def test_what_cannot_be_sent_is_refused_on_the_node_with_its_cause(
    machines, repo, monkeypatch, cause
):
    if cause == "Git LFS":
        write(repo, {".git/lfs/objects/ab/cd/abcd": "large"})
    elif cause == "filter":
        git(repo, "config", "filter.lock.clean", "rev")
    else:
        monkeypatch.setattr(blobs, "BLOB_BYTES", 10)
    with pytest.raises(Refused, match=f"cannot be sent from .*{cause}"):
        machines.start(machines.one, machines.create())


def test_a_node_says_whom_it_waits_for_and_then_gives_up(machines, repo, monkeypatch):
    monkeypatch.setattr(base_sync, "FRESH_WAIT_SECONDS", -1)
    monkeypatch.setattr(base_sync, "MAX_WAIT_SECONDS", -1)
    card = machines.one.card(machines.create())
    with machines.one.write():
        run = starts.claim_by_hand(machines.one, card, 3600)
    with pytest.raises(Refused, match="Run `kanproof daemon` there"):
        workspaces.prepare(machines.one, card, run)
    last = do(machines.home, "show", task_id=card.id).events[-1]
    assert f"{repo} has not been sent" in last.payload["note"]

    base_sync.publish_requested(machines.two)
    assert not on_board(machines, "base")
    base_sync.publish_requested(machines.home)
    assert (workspaces.prepare(machines.one, card, run).path / "app.txt").exists()


def test_a_worker_on_a_node_makes_cards_for_the_real_repository(machines, repo):
    worker, _ = machines.start(machines.one, machines.create(workspace="scratch"))
    made = machines.home.card(machines.do(worker, "create", title="a follow-up").id)
    assert (made.repo, made.base) == (str(repo), "main")


@pytest.mark.slow
def test_a_machine_moves_no_base_once_another_has_adopted_it(machines, repo, monkeypatch):
    card_id, before = machines.create(), head(repo)
    worker, folder = machines.start(machines.home, card_id)
    write(folder, {"new.txt": "work\n"})
    do(worker, "complete")

    def adopted_during_the_checks(line, settle=BranchQueue.finish_front):
        base_sync.transfer_ownership(machines.one, repo)
        settle(line)

    with monkeypatch.context() as patched:
        patched.setattr(BranchQueue, "finish_front", adopted_during_the_checks)
        assert (land(machines.home), head(repo)) == ([], before)
    assert land(machines.one) == [card_id]


@pytest.mark.slow
def test_only_a_clone_that_has_the_landed_work_can_be_adopted(machines, repo):
    first, second = machines.create(), machines.create()
    for card_id in (first, second):
        worker, folder = machines.start(machines.two, card_id)
        write(folder, {f"{card_id}.txt": "work\n"})
        if card_id == first:
            machines.do(worker, "complete")
            land(machines.home)
    machines.do(worker, "complete")
    landed = head(repo)
    git(repo, "reset", "--quiet", "--hard", "HEAD^")
    with pytest.raises(Refused, match=f"lacks {landed[:12]}"):
        base_sync.transfer_ownership(machines.one, repo)

    git(repo, "merge", "--quiet", landed)
    base_sync.transfer_ownership(machines.one, repo)
    assert land(machines.home) == []
    assert land(machines.one) == [second]


def test_a_board_that_leaves_the_cluster_keeps_the_work_of_its_nodes(machines):
    card_id = machines.create()
    worker, folder = machines.start(machines.one, card_id)
    write(folder, {"work.txt": "begun on a node\n"})
    machines.interrupt(worker)
    with open_board(replace(machines.home.config, engine="local")) as alone:
        folder = Path(do(alone, "claim", task_id=card_id).workspace)
    assert folder.is_relative_to(alone.paths.state)
    assert (folder / "work.txt").read_text() == "begun on a node\n"


def test_a_node_frees_its_disk_of_cards_that_are_over(machines):
    gone, kept = (machines.create(workspace="scratch") for _ in range(2))
    folders = [machines.start(machines.one, card_id)[1] for card_id in (gone, kept)]
    do(machines.home, "archive", task_id=gone)
    uploader.clean_node(machines.one)
    assert [folder.exists() for folder in folders] == [False, True]


@pytest.mark.parametrize("edit", [{"path": "../../"}, {"settings": {"core.pager": "less"}}])
def test_a_mirror_takes_no_other_place_or_setting_from_the_board(machines, repo, edit):
    machines.create()
    base_sync.refresh(machines.home, str(repo))
    part = replace(blobs.manifest_of(machines.home, str(repo)).parts[0], **edit)
    blobs.put_manifest(machines.home, str(repo), blobs.Manifest([part], []))
    with pytest.raises(Refused, match="was edited"):
        base_sync.receive(machines.one, str(repo))


def test_a_label_that_names_no_commit_never_reaches_git(machines, repo):
    tip = head(repo)
    saved = Saved(commit=f"{tip}\ndelete refs/heads/main", tree=tip, parents=(), built_on=tip)
    label = blobs.WorkBlob(str(repo), saved, [])
    blob = blobs.send(machines.one, "work", machines.create(), label, lambda file: None)
    with pytest.raises(Refused, match="was edited"):
        work_sync.unpack_work(machines.home, blob)
