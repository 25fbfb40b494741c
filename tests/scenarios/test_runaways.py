"""A night in which bounded programs go past small limits."""

import sys

import pytest

from kanproof.board.runs import exits
from kanproof.model.runs import WorkerExit
from tests.support.boards import Harness
from tests.support.project import card, cli, create

pytestmark = pytest.mark.slow
HOLD = f"{sys.executable} -Sc 'import time; held = b\"x\" * (200 << 20); time.sleep(60)'"


def test_runaway_workers_and_checks_are_stopped_by_name_and_the_other_card_lands(project):
    project.repo(max_memory="150MiB")
    project.lane("memory", HOLD, max_memory="150MiB", max_retries=1)
    project.lane("forks", f"{'sleep 60 & ' * 20} wait", max_processes=10, max_retries=1)
    project.lane("check", "cp $NOTES/hold app.sh; kanproof complete", max_retries=1)
    project.lane("good", "echo fine > new.txt; kanproof complete")
    (project.notes / "hold").write_text(f"{HOLD}; echo ok\n")
    ids = {it: create(it, "--assignee", it) for it in ("memory", "forks", "check", "good")}
    project.run()

    assert card(ids["good"])["verified"]
    for name, why in {
        "memory": "150 MiB of memory (`max_memory` under [lanes.memory])",
        "forks": "10 processes (`max_processes` under [lanes.forks])",
        "check": "150 MiB of memory (`max_memory` under [landing])",
    }.items():
        assert card(ids[name])["status"] == "blocked"
        assert f"was stopped for using over {why}" in card(ids[name])["reason"]


def test_a_set_up_that_is_too_large_on_the_base_starts_no_worker(project):
    project.repo(setup=HOLD, max_memory="150MiB")
    project.lane("builder", "touch $NOTES/started")
    create("a card", "--assignee", "builder")
    said = cli("run")
    assert "(`max_memory` under [landing]) on main" in " ".join((said.out + said.err).split())
    assert not (project.notes / "started").exists()


@pytest.mark.parametrize(("filled_disk", "status"), [(False, "ready"), (True, "blocked")])
def test_a_worker_that_filled_a_disk_is_not_tried_again(filled_disk, status):
    with Harness() as harness:
        card_id = harness.create(max_retries=3)
        ended = WorkerExit(kind="over_limit", detail="for a reason", filled_disk=filled_disk)
        exits.record(harness.system, harness.worker(card_id).actor.run_id, ended)
        assert harness.card(card_id).status == status
