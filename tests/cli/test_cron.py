import json
import os
import shlex

import pytest

from kanproof.cli.main import main


@pytest.fixture
def cron(capsys):
    def cron(line, status=0):
        assert main(["cron", *shlex.split(line)]) == status
        out = capsys.readouterr().out
        return json.loads(out) if out.startswith(("{", "[")) else out

    return cron


def test_a_job_from_start_to_end(cron):
    made = cron("create 'every 5m' --name look 'Look around' --idempotency-key k --json")
    job_id = made["job_id"]
    assert cron("create @daily Other --idempotency-key k").startswith(f"Reused job: {job_id}")
    assert "(@weekly; next at " in cron("update look --schedule @weekly --skill a --skill b")
    assert cron("pause k --reason Holiday").endswith("(@weekly; paused)\n")
    card_id = cron("run look --json")["task_id"]
    row = cron("").splitlines()[1].split()
    assert row == [job_id, "look", "@weekly", "paused", "-", card_id, "(ready)"]
    assert cron("resume look --json")["job"]["skills"] == ["a", "b"]
    assert cron(f"remove {job_id} --json")["removed_job"]["name"] == "look"
    assert cron("list") == "No jobs.\n"
    assert cron("pause look --json", status=1)["code"] == "not_found"


def test_a_preview_needs_no_board(cron):
    assert cron("next '30 2 * * *' --tz europe/berlin --from '2020-03-28 12:00' --count 2") == [
        "2020-03-29T03:00:00+02:00",
        "2020-03-30T02:30:00+02:00",
    ]
    assert len(cron("next 'every 52w' --from 8998-06-01 --count 9000")) == 2
    assert "'in 30m'" in cron("next 30m --json", status=2)["error"]
    assert "--count" in cron("next @daily --count 0 --json", status=2)["error"]
    assert not os.path.exists(os.environ["KANPROOF_HOME"])
