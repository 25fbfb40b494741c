"""Each run has exactly one ending, and the board knows how its worker died."""

import socket

import pytest

from tests.support.programs import require
from tests.support.project import ask, card, cli, create, event_kinds, processes_of, wait_for_exit
from tests.support.sandboxes import require_sandbox


def test_a_worker_completes_with_a_hand_off_that_its_child_reads(project):
    project.lane("first", """kanproof complete --summary 'made it' --metadata '{"port": 81}'""")
    project.lane("second", 'cat > "$NOTES/prompt"; kanproof complete --summary read')
    parent = create("parent", "--assignee", "first")
    create("child", "--assignee", "second", "--parent", parent, "--body", "use the port")

    status, cards = project.run()

    assert status == 0
    assert [(c["status"], c["verified"]) for c in cards.values()] == [("done", False)] * 2
    for told in ("use the port", "made it", '{"port":81}', parent):
        assert told in project.note("prompt")


@pytest.mark.parametrize(
    ("script", "exit_kind", "exit_code", "event"),
    [
        ("echo last words; echo '```'", "clean_exit", 0, "protocol_violation"),
        ("echo last words; exit 137", "nonzero_exit", 137, "crashed"),
        ("echo last words; kill -9 $$", "signaled", 9, "crashed"),
    ],
)
def test_an_exit_with_no_ending_is_a_failure(project, script, exit_kind, exit_code, event):
    project.lane("only", script)
    card_id = create()

    status, cards = project.run()

    assert (status, cards["a card"]["status"]) == (3, "blocked")
    assert "Gave up after 2 failed runs" in cards["a card"]["reason"]
    assert cards["a card"]["reason"].endswith("It last said: last words")
    runs = [(run["outcome"], run["exit_kind"], run["exit_code"]) for run in ask("runs", card_id)]
    assert runs == [("crashed", exit_kind, exit_code)] * 2
    assert event_kinds(card_id).count(event) == 2


def test_a_failure_names_the_allowed_server_that_was_down(project, monkeypatch):
    """Under bubblewrap, the worker itself sees only a connection that is closed."""
    monkeypatch.setenv("KANPROOF_SANDBOX", "bubblewrap")
    require_sandbox()
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        host = f"localhost:{down.getsockname()[1]}"
        project.lane("only", f"{require('curl')} -s {host}", network=[host], max_retries=1)
        create()
        _, cards = project.run()

    assert cards["a card"]["reason"].endswith(f"Nothing answered at {host}.")


def test_a_later_one_shot_pass_knows_how_the_worker_died(project):
    project.lane("only", "exit 7", max_retries=1)
    card_id = create()
    assert [start["task_id"] for start in ask("dispatch")["spawned"]] == [card_id]
    wait_for_exit(card_id)

    later = ask("dispatch")

    assert later["crashed"] == later["auto_blocked"] == [card_id]
    assert [(end["exit_kind"], end["exit_code"]) for end in later["exited"]] == [
        ("nonzero_exit", 7)
    ]
    assert ask("dispatch")["crashed"] == []


def test_the_runtime_cap_ends_the_whole_tree_and_refuses_a_late_completion(project):
    project.lane(
        "only",
        """
        trap 'kanproof complete --summary late; exit 0' TERM
        setsid sleep 600 &
        sleep 600 & wait
        """,
    )
    card_id = create("a card", "--max-runtime", "1s", "--max-retries", "1")

    _, cards = project.run()

    assert cards["a card"]["status"] == "blocked"
    assert [(r["outcome"], r["exit_kind"]) for r in ask("runs", card_id)] == [("timed_out",) * 2]
    assert processes_of(card_id) == []


@pytest.mark.slow
def test_a_worker_that_reports_but_will_not_exit_is_ended_before_its_child_starts(project):
    project.lane(
        "stubborn",
        """
        trap '' TERM
        exec 9> "$NOTES/lock"; flock 9
        kanproof complete --summary kept
        kanproof comment 'still here' 2> "$NOTES/late"
        exec sleep 600
        """,
        exit_grace=1,
    )
    project.lane("next", 'flock -n "$NOTES/lock" kanproof complete --summary alone', max_retries=1)
    parent = create("parent", "--assignee", "stubborn")
    create("child", "--assignee", "next", "--parent", parent)

    status, _ = project.run()

    assert status == 0
    (run,) = ask("runs", parent)
    assert (run["outcome"], run["summary"], run["exit_kind"]) == ("completed", "kept", "stopped")
    assert ask("show", parent)["comments"] == []


def test_exit_zero_is_a_claim_only_where_the_lane_opts_in_and_meets_the_same_gates(project):
    project.repo()
    project.lane("works", "echo more > new.txt; echo added a file", complete_on_exit=True)
    project.lane("idles", "true", complete_on_exit=True, max_retries=1)
    worked = create("works", "--assignee", "works")
    create("idles", "--assignee", "idles")

    _, cards = project.run()

    assert cards["works"]["verified"]
    assert ask("show", worked)["latest_summary"] == "added a file"
    assert cards["idles"]["status"] == "blocked"
    assert "nothing to hand in" in cards["idles"]["reason"]


def test_an_empty_hand_in_is_refused_while_the_worker_can_still_act(project):
    project.repo()
    project.lane(
        "only",
        """
        kanproof complete --summary 'pushed it' --json > "$NOTES/refusal" && exit 1
        echo real > work.txt
        kanproof complete --summary 'really did it'
        echo 'exit 1' > app.sh
        """,
    )
    card_id = create()

    status, _ = project.run()

    assert '"empty_hand_in"' in project.note("refusal")
    assert (status, len(ask("runs", card_id))) == (0, 1)
    assert project.git("show", "main:work.txt") == "real"
    assert project.git("show", "main:app.sh") == "echo ok"


def test_a_rate_limit_pauses_the_lane_and_spends_no_retry(project):
    project.set(max_parallel=1)
    project.lane("only", "exit 75", max_retries=1)
    ids = [create(f"card {n}") for n in range(3)]

    status, cards = project.run("--no-wait")

    assert status == 3
    assert {(c["status"], c["section"]) for c in cards.values()} == {("ready", "waiting")}
    assert all("is paused until 2" in c["reason"] for c in cards.values())
    assert [len(ask("runs", card_id)) for card_id in ids] == [1, 0, 0]
    assert cli("lanes", "resume", "only").status == 0
    assert "paused" not in card(ids[0])["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("cards", [4, pytest.param(20, marks=pytest.mark.extra)])
def test_many_deaths_at_start_up_are_all_kept_and_leave_no_zombies(project, cards):
    import psutil

    project.set(max_parallel=4)
    # Runs that fail with nothing changed would pause the lane.
    project.lane("only", "echo $$ >> tried; exit 3", max_retries=10)
    ids = [create(f"card {n}") for n in range(cards)]

    project.run()

    exits = [(run["exit_kind"], run["exit_code"]) for i in ids for run in ask("runs", i)]
    assert exits == [("nonzero_exit", 3)] * 10 * cards
    # The last few supervisors may not have been collected yet; the others must have been.
    zombies = [p for p in psutil.Process().children() if p.status() == psutil.STATUS_ZOMBIE]
    assert len(zombies) <= 4
