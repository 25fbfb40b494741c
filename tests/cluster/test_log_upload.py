from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kanproof.board.cards import reading
from kanproof.cluster import uploader
from kanproof.landing.queue import MergeQueue
from kanproof.store import cluster
from kanproof.util.logs import CappedLog
from tests.support.boards import SYSTEM, do

LIMIT = 1024


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from([b"y\n", b"\0\xff", b"a line\n"]), st.integers(0, 300))))
def test_a_copy_stays_capped_and_ends_just_as_its_file(machines, monkeypatch, bursts):
    monkeypatch.setattr(uploader, "LIVE_BYTES", 200)
    monkeypatch.setattr(uploader, "LOG_BYTES", LIMIT)
    card_id, node = machines.create(workspace="scratch"), machines.one
    path = node.paths.run_log(card_id, 1)
    copy = uploader.LogCopy(card_id, path)
    with CappedLog(path, limit=LIMIT) as log:
        for text, times in bursts:
            log.write(text * times)
            if copy.is_behind():
                copy.follow(node)
            assert len(reading.read_log(machines.two, card_id, path.name)) <= LIMIT
    copy.finish(node)
    assert reading.read_log(machines.two, card_id, path.name) == path.read_bytes()
    assert reading.read_log(machines.two, card_id, path.name, 7) == path.read_bytes()[-7:]


def test_a_failed_check_is_read_anywhere_until_gc_clears_it(machines):
    card_id = machines.create(workspace="scratch", check="echo what went wrong; false")
    machines.do(machines.start(machines.one, card_id)[0], "complete")
    MergeQueue(machines.home.acting_as(SYSTEM)).tick()
    assert "what went wrong" in do(machines.two, "log", task_id=card_id).log

    assert do(machines.two, "gc", log_retention_days=0).logs == 0  # the card is not finished
    do(machines.home, "cancel", task_id=card_id)
    assert do(machines.two, "gc", log_retention_days=0).logs == 1
    assert not cluster.log_names(machines.home.db, card_id)
    assert do(machines.home, "gc", log_retention_days=0).logs == 1
