"""The machine's troubles count against no card, and hold none up once they have passed."""

import os
from pathlib import Path

import pytest

from kanproof.board.evidence import preflights
from kanproof.landing.pulls.context import Pending, PollSchedule
from kanproof.model.errors import StorageError
from kanproof.model.evidence import CheckResult
from kanproof.receipts import signer
from kanproof.receipts.signer import RETRY_SECONDS, ReceiptSigner
from kanproof.store import runs
from kanproof.supervisor.fork_server import RunSpec
from kanproof.supervisor.main import supervise
from kanproof.util import files
from tests.support.boards import Clock, Harness, do
from tests.support.repos import write
from tests.support.small_disk import fill, run_on_small_disk

A_MONTH = 30 * 86400
MISHAPS = {
    "exit 1": "is full",
    "exit 0": "is full",  # with no room for its report
    "kill -KILL $PPID; sleep 60": "keeper was killed",
}


@pytest.fixture(params=MISHAPS)
def mishap(request, repo, make_queue, tmp_path, monkeypatch):
    """A queue whose check meets the trouble, what is said of it, and a way to end it."""
    flag, said = tmp_path / "trouble", MISHAPS[request.param]
    flag.touch()
    monkeypatch.setattr(files, "_is_full", lambda _: said == "is full" and flag.exists())
    queue = make_queue(repo, checks={"tests": f"if [ -e {flag} ]; then {request.param}; fi"})
    return queue, said, flag.unlink


def test_a_check_that_was_cut_short_blames_nobody_and_is_soon_run_again(mishap):
    queue, said, end_it = mishap
    card_id = queue.offer({"new.txt": "x\n"})
    queue.tick()
    card = queue.card(card_id)
    assert (card.status, card.send_backs, queue.facts(card_id, CheckResult)) == ("landing", 0, [])
    assert said in card.reason
    end_it()
    queue.clock.now += 2
    queue.tick()
    assert queue.card(card_id).verified


def test_a_check_that_is_killed_every_time_blocks_its_card_but_a_full_disk_never_does(mishap):
    queue, said, _ = mishap
    card_id, statuses = queue.offer({"new.txt": "x\n"}), []
    for _ in range(4):
        queue.tick()
        queue.clock.now += 60
        statuses.append(queue.card(card_id).status)
    if said == "is full":
        assert statuses == ["landing"] * 4
    else:
        assert statuses == ["landing", "landing", "blocked", "blocked"]
        assert f"`kanproof unblock {card_id}`" in queue.card(card_id).reason


def test_a_preflight_that_was_cut_short_is_not_remembered(mishap):
    queue, said, end_it = mishap
    with pytest.raises((StorageError, ChildProcessError), match=said):
        queue.preflight()
    end_it()
    queue.preflight()
    assert preflights.preflight_problem(queue.board) is None


def test_a_clock_set_back_does_not_prolong_a_wait_to_land(repo, queue):
    card_id = queue.offer({"new.txt": "x\n"})
    write(repo, {"new.txt": "mine\n"})
    assert queue.tick() == []
    write(repo, {"new.txt": None})
    queue.clock.now -= A_MONTH
    assert queue.tick() == []
    queue.clock.now += 2
    assert queue.tick() == [card_id]


@pytest.mark.parametrize(
    "ending",
    [{"kind": "spawn_failed", "git_failed": True}, {"kind": "rate_limited", "code": 75}],
    ids=["a wait for git", "a lane's pause"],
)
def test_a_clock_set_back_does_not_prolong(ending):
    with Harness() as harness:
        card_id = harness.create()
        harness.dispatcher.tick()
        harness.exit(harness.worker(card_id), **ending)
        harness.clock.now -= 5
        assert not harness.dispatcher.tick().spawned
        harness.clock.now -= A_MONTH
        assert harness.dispatcher.tick().spawned
        harness.work(card_id)
        assert runs.get_pause(harness.system.db, "builder") is None


@pytest.mark.slow
def test_a_clock_set_back_does_not_hold_up_a_receipt(repo, queue):
    queue.offer({"new.txt": "x\n"})
    queue.tick()
    notary, in_the_way = ReceiptSigner(queue.board), ".git/refs/notes"
    write(repo, {in_the_way: ""})
    notary.tick()
    write(repo, {in_the_way: None})
    queue.clock.now -= A_MONTH
    notary.tick()
    assert signer.read_notes(repo) == {}
    queue.clock.now += RETRY_SECONDS
    notary.tick()
    assert len(signer.read_notes(repo)) == 1


def test_a_clock_set_back_does_not_put_off_a_look_at_the_forge():
    schedule = PollSchedule(clock := Clock(), timeout=600)
    schedule.record(Pending("ci", "CI is running."), card_count=1)
    clock.now -= A_MONTH
    assert not schedule.is_due
    clock.now += 60
    assert schedule.is_due


def work_on_a_full_disk():
    os.environ["KANPROOF_HOME"] = str(Path("state").absolute())
    with Harness() as harness:
        card_id = harness.create()
        ballast = fill(spare_pages=400)  # room for the board's megabyte, and not for the copy's
        file = {"filename": "big", "content_base64": bytes(1 << 20)}
        assert harness.refusal("attach", task_id=card_id, **file) is None
        assert "disk is full" in str(harness.refusal("attachments", task_id=card_id))
        assert harness.dispatcher.tick().spawned == []
        assert "is full" in harness.card(card_id).reason

        ballast.unlink()
        assert [started.task_id for started in harness.dispatcher.tick().spawned] == [card_id]
        (kept,) = do(harness.person, "attachments", task_id=card_id).attachments
        (copy,) = Path(kept.stored_path).parent.iterdir()
        assert copy.read_bytes() == file["content_base64"]


@pytest.mark.sqlite_only
def test_on_a_full_disk_no_run_starts_and_what_was_saved_is_acknowledged():
    run_on_small_disk(work_on_a_full_disk)


def supervise_on_a_full_disk():
    os.environ["KANPROOF_HOME"] = str(Path("state").absolute())
    with Harness() as harness:
        run_id = harness.worker(card_id := harness.create()).actor.run_id
        harness.engine.locks[run_id].release()
        harness.person.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        ballast = fill()
        supervise(RunSpec(harness.system.paths, harness.system.config, run_id))

        ballast.unlink()
        harness.clock.now += 60
        harness.dispatcher.update_cards()
        assert harness.events(card_id)[-1] == "reclaimed"


@pytest.mark.sqlite_only
def test_a_supervisor_that_cannot_begin_leaves_quietly_and_no_failure_is_counted():
    run_on_small_disk(supervise_on_a_full_disk)
