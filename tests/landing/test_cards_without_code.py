import pytest

from kanproof.model.evidence import HandIn, SentBack
from kanproof.model.runs import Run
from kanproof.store import runs
from tests.support.repos import write


@pytest.fixture
def card_id(queue, tmp_path):
    (tmp_path / "reports").mkdir()
    card_id = queue.create(workspace=f"dir:{tmp_path}/reports", check="grep total report.txt")
    return queue.enqueue(card_id, HandIn(run_id=None))


def test_a_card_without_code_is_done_when_its_check_passes_but_not_verified(
    queue, card_id, tmp_path
):
    assert queue.tick() == [card_id]
    assert "report.txt" in queue.facts(card_id, SentBack)[0].output
    write(tmp_path, {"reports/report.txt": "total: 3\n"})
    queue.enqueue(card_id, HandIn(run_id=None))
    assert queue.tick() == [card_id]
    card = queue.card(card_id)
    assert (card.status, card.verified, card.landed_commit) == ("done", False, None)
    assert "check passed, but it landed no code" in card.reason


def test_its_check_waits_until_its_worker_is_gone(queue, card_id):
    times = dict.fromkeys(("lease_seconds", "lease_expires_at", "started_at", "ended_at"), 1)
    run = Run(id=0, card_id=card_id, lane="a", host="h", trace_parent="t", **times)
    run.live, run.supervised, run.outcome = True, True, "completed"
    runs.insert(queue.board.db, run)
    assert queue.tick() == []
    runs.update(queue.board.db, run, live=False)
    assert queue.tick() == [card_id]
