"""Goal mode, with real supervisors and scripts for agents."""

from pathlib import Path

import pytest

from tests.support.project import ask, card, cli, create, event_kinds, processes_of, wait_for

# Sets $TURN, and keeps each turn's prompt.
COUNT = """
echo >> $NOTES/turns; TURN=$(($(wc -l < $NOTES/turns)))
cat > $NOTES/prompt-$TURN
"""


def turns(project):
    return project.note("turns").count("\n")


def payloads(card_id, kind):
    return [event["payload"] for event in ask("show", card_id)["events"] if event["kind"] == kind]


def test_with_no_judge_it_goes_on_until_the_agent_completes(project):
    project.lane("builder", COUNT + "echo $TURN >> kept; [ $TURN != 3 ] || kanproof complete")
    card_id = create("x", "--goal")

    assert project.run()[0] == 0

    (run,) = ask("runs", card_id)
    assert (run["outcome"], turns(project)) == ("completed", 3)
    assert Path(card(card_id)["workspace_path"], "kept").read_text() == "1\n2\n3\n"
    announced = [(turn["turn"], turn["max_turns"]) for turn in payloads(card_id, "goal_turn")]
    assert announced == [(2, 20), (3, 20)]
    assert "Still unmet" not in project.note("prompt-1")
    assert "> The turn ended with the card neither completed nor blocked. Finish" in project.note(
        "prompt-2"
    )


@pytest.mark.slow
def test_an_empty_hand_in_gives_the_agent_advice_and_the_person_its_last_message(project):
    project.repo()
    project.lane("builder", COUNT + "echo Which port?")
    card_id = create("x", "--goal-max-turns", "2", "--check", "false")

    project.run()

    assert "Make the change there" in project.note("prompt-2")
    assert card(card_id)["reason"].endswith("nothing to hand in. It last said: Which port?")


def test_out_of_turns_it_blocks_with_what_is_unmet(project):
    project.lane("builder", COUNT)
    card_id = create("x", "--goal-max-turns", "2", "--check", "echo no answer yet; false")

    project.run()

    stopped = card(card_id)
    assert (stopped["status"], turns(project)) == ("blocked", 2)
    assert "still not met after 2 turns" in stopped["reason"]
    assert "`echo no answer yet; false` failed" in stopped["reason"]
    assert "> no answer yet" in project.note("prompt-2")
    assert [run["outcome"] for run in ask("runs", card_id)] == ["blocked"]


@pytest.mark.slow
def test_an_agent_that_completes_too_soon_hears_why_and_can_still_act(project):
    project.repo()
    project.lane(
        "builder",
        COUNT + "echo 41 > answer; kanproof complete --summary first 2> $NOTES/refusal\n"
        "echo 42 > answer; kanproof complete --summary second",
    )
    check = 'echo "it is $(cat answer)"; grep -q 42 answer'
    hidden = "echo HIDDEN-OUTPUT; test -s answer"
    card_id = create("x", "--goal", "--check", check, "--hidden-check", hidden)

    project.run()

    assert (card(card_id)["verified"], turns(project)) == (True, 1)
    assert "it is 41" in project.note("refusal")
    assert "HIDDEN" not in project.note("refusal") + project.note("prompt-1")
    assert "sent_back" not in event_kinds(card_id)


@pytest.mark.slow
def test_work_that_passes_its_own_check_is_handed_in_for_an_agent_that_only_stops(project):
    project.repo()
    project.lane("builder", COUNT + "[ $TURN = 1 ] || echo $TURN > answer")
    card_id = create("x", "--goal", "--check", "grep -q 3 answer")

    project.run()

    assert (card(card_id)["verified"], turns(project)) == (True, 3)
    assert "nothing to hand in" in project.note("prompt-2")
    assert "the board judged its work as it stood" in ask("show", card_id)["latest_summary"]


@pytest.mark.parametrize("own", [(), ("--check", "test -f app.sh")])
@pytest.mark.slow
def test_checks_that_the_base_passes_too_hand_nothing_in(project, own):
    project.repo()
    project.lane("builder", COUNT + "echo stub > cache; echo Redis or a file?")
    card_id = create("x", "--goal-max-turns", "2", *own)

    project.run()

    stopped = card(card_id)
    assert (stopped["status"], stopped["landed_commit"], turns(project)) == ("blocked", None, 2)
    assert "they pass without this work too. Finish what is left" in project.note("prompt-2")
    assert stopped["reason"].endswith("without this work too. It last said: Redis or a file?")


@pytest.mark.slow
def test_a_test_that_fails_on_the_base_too_does_not_refuse_a_completion(project):
    tests = "import app\n\ndef test_good():\n    assert app.N\n\ndef test_old():\n    assert 0\n"
    project.repo(
        {"app.py": "N = 1\n", "test_app.py": tests},
        checks={"tests": "pytest -q --disable-plugin-autoload"},
    )
    project.lane(
        "builder",
        "echo 'N = 0' > app.py; kanproof complete --summary broken 2> $NOTES/refusal\n"
        "echo 'N = 2' > app.py; kanproof complete --summary done",
    )
    card_id = create("x", "--goal-max-turns", "1")

    project.run("--allow-red-base")

    assert card(card_id)["landed_commit"]
    assert "test_good" in project.note("refusal").partition("\n")[0].partition("reported")[2]


@pytest.mark.slow
def test_a_reviewer_judges_inside_the_run_and_is_not_asked_again(project):
    project.repo()
    project.lane("builder", COUNT + "echo $TURN > answer")
    project.lane(
        "critic",
        """
        cat > $NOTES/review; echo >> $NOTES/reviews
        if grep -q 2 answer; then kanproof review --approve --score 0.9
        else kanproof review --approve --score 0.2 --feedback "Make it two."; fi
        """,
        role="reviewer",
    )
    card_id = create("x", "--assignee", "builder", "--goal", "--reviewer", "critic")

    project.run()

    done = card(card_id)
    assert (done["verified"], done["qc_score"], len(ask("runs", card_id))) == (True, 0.9, 1)
    assert project.note("reviews") == "\n\n"
    assert "Lane critic rejected it, scoring it 0.2: Make it two." in project.note("prompt-2")
    assert "\n+2\n" in project.note("review")


@pytest.mark.parametrize(
    ("judge", "why"),
    [
        ("exit 1", "It exited with status 1."),
        ("sleep 600", "It was stopped at its runtime cap of 3s."),
        pytest.param("echo Approved.", "It exited with status 0.", marks=pytest.mark.slow),
        pytest.param("kanproof block I cannot tell", "I cannot tell", marks=pytest.mark.slow),
    ],
)
def test_a_judge_that_fails_passes_nothing(project, judge, why):
    project.lane("builder", COUNT + "kanproof complete --summary done 2> $NOTES/refusal")
    cap = 3 if "sleep" in judge else 600
    project.lane("critic", f"echo Judging.; {judge}", role="reviewer", max_runtime=cap)
    card_id = create("x", "--assignee", "builder", "--goal", "--reviewer", "critic")

    project.run()

    assert (card(card_id)["status"], turns(project)) == ("blocked", 1)
    assert card(card_id)["reason"] == f"Lane critic gave no verdict on the goal. {why}"
    assert "--- the goal's judge in run 1 ---\nJudging." in cli("log", card_id).out
    assert "Stop and exit" in project.note("refusal")


@pytest.mark.slow
def test_a_judge_at_its_usage_limit_leaves_the_card_waiting_for_review(project):
    project.lane("builder", "kanproof complete --summary done")
    project.lane("critic", "exit 75", role="reviewer")
    card_id = create("x", "--assignee", "builder", "--goal", "--reviewer", "critic")

    project.run("--no-wait")

    assert card(card_id)["status"] == "qc_review"
    assert "Lane critic is paused" in card(card_id)["reason"]


@pytest.mark.slow
def test_a_worker_cannot_give_the_verdict_or_ask_for_reviews_without_end(project):
    project.lane(
        "builder",
        """
        kanproof review --approve --score 1 2> $NOTES/refusal
        for try in 1 2 3 4; do kanproof complete --summary done; done
        """,
    )
    project.lane("critic", "echo >> $NOTES/reviews; kanproof review --reject", role="reviewer")
    card_id = create("x", "--assignee", "builder", "--goal-max-turns", "2", "--reviewer", "critic")

    project.run()

    assert "worker role may not" in project.note("refusal")
    assert (card(card_id)["status"], project.note("reviews")) == ("blocked", "\n\n")
    assert "rejected the work 2 times" in card(card_id)["reason"]


@pytest.mark.parametrize(("status", "outcome"), [(3, "crashed"), (75, "rate_limited")])
def test_a_crash_or_a_usage_limit_ends_the_run_as_usual(project, status, outcome):
    project.lane("builder", COUNT + f"[ $TURN = 1 ] || exit {status}", max_retries=1)
    card_id = create("x", "--goal")

    project.run("--no-wait")

    assert ([run["outcome"] for run in ask("runs", card_id)], turns(project)) == ([outcome], 2)


@pytest.mark.slow
@pytest.mark.parametrize("check", ["false", "sleep 600"])
def test_one_runtime_cap_covers_every_turn_and_its_judging(project, check):
    project.lane("builder", "true", max_retries=1)
    card_id = create("x", "--goal-max-turns", "100000", "--max-runtime", "1", "--check", check)

    project.run()

    assert [run["outcome"] for run in ask("runs", card_id)] == ["timed_out"]


@pytest.mark.slow
def test_cancelling_the_card_stops_its_judge(project):
    project.lane("builder", "true")
    project.lane("critic", "touch $NOTES/judging; sleep 600", role="reviewer")
    card_id = create("x", "--assignee", "builder", "--goal", "--reviewer", "critic")
    ask("dispatch")
    wait_for((project.notes / "judging").exists)

    assert cli("cancel", card_id).status == 0

    assert (card(card_id)["status"], processes_of(card_id)) == ("cancelled", [])
