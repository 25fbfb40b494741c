import json
import time
from datetime import datetime

import pytest

from kanproof.cron.firing import fire_due
from kanproof.store import jobs
from tests.support.boards import Clock, open_board
from tests.support.hermes_homes import warned, write
from tests.support.project import ask, card

PAST = "2020-01-01T00:10:00+00:00"


def job(digit, schedule, **more):
    return {"id": digit * 12, "prompt": "Look around", "schedule": schedule, **more}


def hourly(digit, **more):
    return job(digit, {"kind": "interval", "minutes": 60}, next_run_at=PAST, **more)


def stored():
    with open_board() as board:
        return {each.id[0]: each for each in jobs.every(board.db)}


def test_no_job_fires_for_the_past(home):
    home.jobs(
        hourly("1", repeat={"times": 5, "completed": 2}),
        job("2", {"kind": "once", "run_at": PAST}),
        hourly("3", enabled=False, paused_reason="Too noisy"),
        hourly("4", repeat={"times": 1, "completed": 1}),
    )
    started = time.time()
    assert warned(home.bring(), "time has passed") == ["job " + "2" * 12]
    found = stored()
    assert [each.state for each in found.values()] == ["scheduled", "paused", "paused", "completed"]
    assert (found["1"].fired, found["1"].repeat, found["3"].paused_reason) == (2, 5, "Too noisy")
    assert found["1"].next_run_at % 3600 == 600
    with open_board(clock=Clock(started)) as board:
        assert fire_due(board) == []
        board.clock.now = found["1"].next_run_at
        (fired,) = fire_due(board)
    assert (card(fired)["body"], card(fired)["assignee"]) == ("Look around", "default")


def test_a_profile_gives_its_jobs_their_lane_and_zone(home):
    home.jobs(hourly("1"))
    home.jobs(job("1", {"kind": "cron", "expr": "0 9 * * *"}, skill="digest"), profile="ops")
    write(home.path / "profiles" / "ops" / "config.yaml", b"timezone: Asia/Tokyo\n")
    assert warned(home.bring(), "is taken")
    listed = ask("cron", "list")["jobs"][1]
    assert (listed["assignee"], listed["skills"]) == ("ops", ["digest"])
    assert listed["next_run_at"].endswith("T09:00:00+09:00")
    assert datetime.fromisoformat(listed["next_run_at"]).timestamp() > time.time() - 60


def test_what_a_job_cannot_bring_is_told(home):
    home.jobs(
        hourly("1", script="disk.sh", no_agent=True, prompt=""),
        hourly("2", deliver="telegram", name=["odd"]),
        job("3", {"kind": "cron", "expr": "0 9 * * * 30"}),
        job("4", "hourly"),
        7,
    )
    reply = home.bring()
    assert {digit: each.state for digit, each in stored().items()} == {
        "1": "paused",
        "2": "scheduled",
    }
    for words, digit in {
        "disk.sh": "1",
        "deliver": "2",
        "6 fields": "3",
        "schedule is": "4",
    }.items():
        assert warned(reply, words) == ["job " + digit * 12]
    assert warned(reply, "entry 5")


def test_a_job_follows_hermes_until_it_is_changed_here(home):
    home.jobs(*map(hourly, "123"))
    home.bring()
    ask("cron", "pause", "2" * 12)
    ask("cron", "remove", "3" * 12)
    home.jobs(*(hourly(digit, prompt="Look again") for digit in "123"))
    assert home.bring()["jobs"]["kept"] == ["2" * 12, "3" * 12]
    assert [each.template.body for each in stored().values()] == ["Look again", "Look around"]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("\ufeff" + json.dumps([hourly("1")], indent=1).replace("\n", "\r\n"), 1),
        (json.dumps({"jobs": [hourly("1")]}).replace("Look ", "Look\n"), 1),
        ('{"jobs": [', 0),
        ("null", 0),
    ],
)
def test_the_file_is_read_as_hermes_reads_it_or_warned_of(home, text, count):
    write(home.path / "cron" / "jobs.json", text.encode())
    reply = home.bring()
    assert (len(stored()), len(warned(reply, "not imported"))) == (count, 1 - count)
