import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from kanproof.board.runs import starts
from kanproof.cron import firing
from kanproof.cron import jobs as cron_jobs
from kanproof.model.errors import (
    Forbidden,
    InvalidInput,
    LimitExceeded,
    NotFound,
    Refused,
    StaleRun,
)
from kanproof.model.lifecycle import Actor
from kanproof.model.limits import JOBS_PER_RUN
from kanproof.model.settings import Config, Lane
from kanproof.store import cards, events, jobs
from tests.support.boards import SYSTEM, Clock, do, open_board

START = 1_800_000_000  # 2027-01-15T08:00:00Z
HOUR = 3600


@pytest.fixture
def board():
    config = Config(lanes={"ops": Lane(name="ops", command=("true",))})
    with open_board(config, clock=Clock(START)) as board:
        yield board


def create(board, schedule="every 1h", prompt="Check the disks", **arguments):
    arguments = {"schedule": schedule, "prompt": prompt, "tz": "UTC", **arguments}
    return do(board, "cronjob", action="create", **arguments)


def act(board, action, job_id=None, **arguments):
    return do(board, "cronjob", action=action, job_id=job_id, **arguments)


def shown(board):
    (job,) = act(board, "list")["jobs"]
    return job


def fire(board, at):
    board.clock.now = START + at
    return firing.fire_due(board.acting_as(SYSTEM))


def fire_and_finish(board, at):
    made = fire(board, at)
    for card_id in made:
        do(board, "cancel", task_id=card_id)
    return len(made)


def worker_of(board, card_id):
    with board.write():
        run = starts.claim_by_hand(board, board.card(card_id), 900)
    return board.acting_as(Actor("ops", "worker", card_id, run.id))


def worker(board, **options):
    return worker_of(board, do(board, "create", title="Set up monitoring", **options).id)


def race(board, action, racers=6):
    start = Barrier(racers)

    def enter(_):
        with board.another() as own:
            start.wait()
            return action(own)

    with ThreadPoolExecutor(racers) as pool:
        return list(pool.map(enter, range(racers)))


def test_a_firing_makes_the_card_that_the_job_describes(board):
    made = create(board, name="Disks", assignee="OPS", model={"model": "m"}, skill="df")
    assert made["success"]
    assert (made["schedule"], made["repeat"], made["reused"]) == ("every 1h", "forever", False)
    assert made["next_run_at"] == "2027-01-15T09:00:00+00:00"
    assert firing.next_due(board) == START + HOUR
    assert fire(board, HOUR - 1) == []

    (card_id,) = fire(board, HOUR)
    card = board.card(card_id)
    assert (card.title, card.body, card.status) == ("Disks", "Check the disks", "ready")
    assert (card.assignee, card.model_override, card.skills) == ("ops", "m", ["df"])
    assert card.created_at == START + HOUR
    fired = events.of_kind(board.db, card_id, "job_fired")
    assert [event.payload for event in fired] == [
        {"job_id": made["job_id"], "due_at": START + HOUR}
    ]
    assert (shown(board)["last_card_id"], shown(board)["last_status"]) == (card_id, "ready")
    assert fire(board, HOUR) == []


def test_racing_dispatchers_fire_once(board):
    create(board)
    board.clock.now += HOUR
    made = race(board, lambda own: firing.fire_due(own.acting_as(SYSTEM)))
    assert sum(map(len, made)) == len(cards.search(board.db)) == 1


def test_racing_creates_with_one_key_make_one_job(board):
    replies = race(board, lambda own: create(own, idempotency_key="k"))
    assert {reply["job_id"] for reply in replies} == {shown(board)["job_id"]}
    assert [reply["reused"] for reply in replies].count(False) == 1


def test_a_key_is_reused_after_the_time_has_passed_and_is_freed_by_removal(board):
    first = create(board, "2027-01-15T08:30", idempotency_key="k")["job_id"]
    fire(board, HOUR)
    assert create(board, "2027-01-15T08:30", idempotency_key="k")["job_id"] == first
    assert act(board, "remove", "k")["removed_job"]["id"] == first
    assert jobs.get(board.db, first) is None
    assert create(board, idempotency_key="k")["job_id"] != first


def test_downtime_is_made_up_for_once_and_keeps_the_rhythm(board):
    create(board)
    assert fire_and_finish(board, 100 * HOUR + 60) == 1
    assert fire_and_finish(board, 100 * HOUR + 61) == 0
    assert firing.next_due(board) == START + 101 * HOUR


def test_a_job_skips_its_turns_while_its_card_is_unfinished(board):
    create(board)
    (card_id,) = fire(board, HOUR)
    assert fire(board, 2 * HOUR) == fire(board, 3 * HOUR) == []
    assert f"(2 so far) while {card_id} is ready" in shown(board)["reason"]
    assert len(events.of_kind(board.db, card_id, "job_skipped")) == 1
    do(board, "cancel", task_id=card_id)
    assert fire(board, 4 * HOUR - 1) == []
    assert len(fire(board, 4 * HOUR)) == 1
    assert shown(board)["reason"] is None


def test_a_clock_set_back_does_not_repeat_a_firing(board):
    job_id = create(board, "@hourly")["job_id"]
    assert fire_and_finish(board, HOUR) == 1
    board.clock.now = START
    act(board, "update", job_id, schedule="0 * * * *")
    assert [fire_and_finish(board, n * HOUR) for n in (1, 2)] == [0, 1]


@pytest.mark.parametrize(("options", "times"), [({"schedule": "in 1h"}, 1), ({"repeat": 2}, 2)])
def test_a_job_that_ends_can_be_started_again(board, options, times):
    job_id = create(board, **options)["job_id"]
    assert sum(fire_and_finish(board, n * HOUR) for n in range(5)) == times
    assert (shown(board)["state"], firing.next_due(board)) == ("completed", None)
    with pytest.raises(Refused, match="Update its schedule"):
        act(board, "resume", job_id)
    act(board, "update", job_id, schedule="in 1h")
    assert fire_and_finish(board, 5 * HOUR) == 1


def test_a_pause_owes_nothing_but_a_single_firing(board):
    create(board, name="hourly")
    create(board, "in 1h", name="once")
    for name in "hourly", "once":
        job = act(board, "pause", name, reason="Holiday")["job"]
        assert (job["state"], job["enabled"], job["paused_reason"]) == ("paused", False, "Holiday")
    assert act(board, "list", include_disabled=False)["count"] == 0
    assert fire(board, 5 * HOUR + 1) == []
    for name in "hourly", "once":
        assert act(board, "resume", name)["job"]["paused_at"] is None
    assert [board.card(card_id).title for card_id in fire(board, 5 * HOUR + 1)] == ["once"]
    assert firing.next_due(board) == START + 6 * HOUR


def test_run_makes_a_card_now_and_leaves_the_schedule(board):
    job_id = create(board, "in 1h")["job_id"]
    reply = act(board, "run", job_id)
    assert reply["job"]["executed"]
    assert board.card(reply["task_id"]).status == "ready"
    assert len(fire(board, HOUR)) == 1


def test_update_changes_only_what_it_is_given(board, tmp_path):
    job_id = create(board, "0 9 * * *", assignee="ops", workdir=str(tmp_path))["job_id"]
    act(board, "update", job_id, prompt="Check the fans")
    job = act(board, "update", name="check the FANS", tz="asia/tokyo")["job"]
    assert (job["name"], job["assignee"], job["workdir"]) == (
        "Check the fans",
        "ops",
        str(tmp_path),
    )
    assert job["next_run_at"] == "2027-01-16T09:00:00+09:00"
    assert board.card(act(board, "run", job_id)["task_id"]).body == "Check the fans"
    with pytest.raises(InvalidInput, match="what to change"):
        act(board, "update", job_id)


def test_finding_a_job(board):
    twins = [create(board, name="backup", idempotency_key=key)["job_id"] for key in "ab"]
    assert act(board, "list", name="Backup")["count"] == 2
    assert [job["job_id"] for job in act(board, "list", idempotency_key="b")["jobs"]] == twins[1:]
    with pytest.raises(NotFound) as refusal:
        act(board, "pause", "backup")
    assert refusal.value.details == {"matches": twins, "success": False}
    with pytest.raises(NotFound, match="Did you mean 'backup'"):
        act(board, "pause", "bakup")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"deliver": "telegram"}, "stays on that card"),
        ({"script": "x.sh", "no_agent": True}, "lane whose `command`"),
        ({"model": {"provider": "p", "model": "m"}}, "The lane decides"),
        ({"prompt": " "}, "prompt cannot be blank"),
        ({"schedule": None}, "schedule cannot be blank"),
        ({"workdir": "relative"}, "absolute path"),
        ({"name": "a\0"}, "NUL"),
    ],
)
def test_a_refused_job_is_not_stored(board, arguments, cause):
    with pytest.raises(InvalidInput, match=cause):
        create(board, **arguments)
    assert act(board, "list")["jobs"] == []


def test_a_jobs_cards_have_no_more_rights_than_its_maker(board, tmp_path):
    maker = worker(board, require_approval=True, budget_usd=2, tenant="shop")
    job_id = create(maker)["job_id"]
    with pytest.raises(Forbidden):
        create(maker, workdir=str(tmp_path))
    with pytest.raises(Forbidden):
        act(maker, "update", job_id, workspace=f"dir:{tmp_path}")
    with pytest.raises(InvalidInput, match="no lane"):
        act(maker, "update", job_id, assignee="root")
    act(board, "update", job_id, prompt="Reworded by a person")
    card = board.card(fire(board, HOUR)[0])
    assert (card.require_approval, card.budget_usd, card.tenant) == (True, 2, "shop")
    assert cards.maker_of(board.db, card.id) == maker.actor.card_id


@pytest.mark.parametrize("action", ["update", "pause", "resume", "run", "remove"])
def test_a_run_may_change_only_its_own_cards_jobs(board, action):
    first, stranger = worker(board), worker(board)
    job_id = create(first)["job_id"]
    with pytest.raises(Forbidden):
        act(stranger, action, job_id, prompt="x")
    do(board, "reclaim", task_id=first.actor.card_id)
    with pytest.raises(StaleRun):
        act(first, action, job_id, prompt="x")
    assert act(worker_of(board, first.actor.card_id), action, job_id, prompt="x")["success"]


def test_runs_may_make_only_so_many_jobs(board, monkeypatch):
    maker = worker(board)
    for _ in range(JOBS_PER_RUN):
        act(maker, "remove", create(maker)["job_id"])
    with pytest.raises(LimitExceeded, match="One run"):
        create(maker)
    monkeypatch.setattr(cron_jobs, "LIVE_JOBS_FROM_RUNS", 1)
    create(worker(board))
    with pytest.raises(LimitExceeded, match="live jobs"):
        create(worker(board))
    assert create(board)["success"]


def test_an_idle_pass_is_one_indexed_read_that_waits_for_no_writer(board, monkeypatch):
    create(board)
    statements, execute = [], board.db.execute
    with board.another() as writer, writer.write(), monkeypatch.context() as patch:
        patch.setattr(
            board.db, "execute", lambda sql, *a: statements.append(sql) or execute(sql, *a)
        )
        assert fire(board, 1) == []
    (statement,) = statements
    explain = "EXPLAIN" if board.db.is_shared else "EXPLAIN QUERY PLAN"
    assert " jobs_to_fire" in str(execute(f"{explain} {statement}"))


def test_the_dispatcher_loads_no_schedule_parser_until_a_job_is_due():
    script = "import sys, kanproof.cron.firing, kanproof.cron.jobs; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"cronsim", "zoneinfo", "tzlocal"} & set(loaded)
