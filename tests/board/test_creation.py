"""Creating cards, one at a time and from plans."""

import pytest

from kanproof.model import limits
from kanproof.model.settings import Landing
from kanproof.store import cards
from tests.support.boards import Harness, do


def entry(key, **draft):
    return {"key": key, "place": f"plan.toml:{key}", "draft": {"title": key, **draft}}


def test_an_idempotency_key_returns_its_card_until_that_is_archived(harness):
    first = harness.create(idempotency_key="k")
    again = do(harness.person, "create", title="other", idempotency_key="k")
    assert (again.id, again.reused, again.title) == (first, True, "a card")

    do(harness.person, "archive", task_id=first)
    assert harness.create(idempotency_key="k") != first
    assert "idempotency key" in str(harness.refusal("reopen", task_id=first))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"title": " \n"}, "cannot be blank"),
        ({"title": "a\0b"}, "NUL"),
        ({"title": "\ud800"}, "not valid UTF-8"),
        ({"title": "x" * (limits.TITLE_BYTES + 1)}, "limit of 2 KiB"),
        ({"body": "x" * 100_000_000}, "limit of 2 MiB"),
        ({"priority": 2**63}, "priority"),
        ({"qc_threshold": float("nan")}, "qc_threshold"),
        ({"max_retries": 0}, "max_retries"),
        ({"max_runtime": "soon"}, "not a duration"),
        ({"check": " "}, "cannot be blank"),
        ({"asignee": "x"}, "Did you mean 'assignee'?"),
        ({"parents": ["t_00000000"]}, "No card"),
        ({"workspace": "scrach"}, "Did you mean 'scratch'?"),
        ({"workspace": "dir:relative"}, "absolute path"),
        ({"workspace": "dir:/dev/null/x"}, "not a folder"),
        ({"workspace": "worktree"}, "which repository"),
        ({"workspace": "worktree:/no/such"}, "no repository"),
        ({"workspace": "worktree:~"}, "not the top of a git repository"),
        ({"branch": "fix"}, "needs a worktree"),
    ],
)
def test_a_bad_card_is_refused_with_the_cause(harness, options, said):
    assert said in str(harness.refusal("create", **{"title": "t"} | options))
    assert do(harness.person, "list") == []


def test_an_unknown_lane_warns_a_person_and_refuses_an_agent(harness):
    made = do(harness.person, "create", title="t", assignee="Biulder")
    assert made.warnings == [made.reason] == ["There is no lane 'biulder'. Did you mean 'builder'?"]
    assert harness.refusal("create", harness.agent, title="t", assignee="x").code == "invalid_input"


def test_a_card_is_found_by_a_unique_prefix_or_its_key(harness):
    ids = do(harness.person, "load", entries=[entry(f"key {n}") for n in range(40)]).created
    shared = next(i[:3] for i in ids if sum(other.startswith(i[:3]) for other in ids) > 1)

    for reference in (ids[0][:9], ids[0][2:], ids[0].upper(), "key 0"):
        assert harness.card(reference).id == ids[0]
    assert "could mean" in str(harness.refusal("show", task_id=shared))
    for nothing in ("t_", "%", "t_zz"):
        assert harness.refusal("show", task_id=nothing).code == "not_found"


def test_a_short_word_is_not_taken_for_the_start_of_an_id(harness):
    (only,) = do(harness.person, "load", entries=[entry("key")]).created

    for word in (only[2:3], only[2:5]):
        assert harness.refusal("cancel", task_id=word).code == "not_found"
    assert harness.card(only[:3]).id == harness.card(only[2:6]).id == only


def test_loading_again_adds_only_new_keys(harness):
    first = do(harness.person, "load", entries=[entry("b", parents=["a"]), entry("a")])
    do(harness.person, "complete", task_id="a")
    do(harness.person, "archive", task_id="a")

    second = do(harness.person, "load", entries=[entry("a"), entry("c", parents=["a", "b"])])

    assert (second.existing, len(second.created)) == ([first.ids["a"]], 1)
    assert sorted(harness.card("c").parents) == sorted(first.created)
    assert [harness.card(key).status for key in "bc"] == ["ready", "todo"]


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (entry("b", parents=["lexxer"]), "plan.toml:b: 'lexxer' is neither"),
        (entry("b", workspace="dir:x"), "plan.toml:b: A dir workspace"),
        (entry("b", parents=["b"]), "b -> b"),
        (entry("lexer"), "used twice"),
    ],
)
def test_a_plan_with_an_error_adds_nothing(harness, bad, said):
    assert said in str(harness.refusal("load", entries=[entry("lexer"), bad]))
    assert do(harness.person, "list") == []


def test_two_cards_of_a_plan_that_draw_the_same_id_both_load(harness, monkeypatch):
    harness.create("This makes the signing key, which takes draws of its own")
    draws = iter([b"same", b"same", b"same", b"next"])
    monkeypatch.setattr("kanproof.board.cards.creation.os.urandom", lambda _: next(draws))
    assert len(set(do(harness.person, "load", entries=[entry("a"), entry("b")]).created)) == 2


def test_workers_that_make_work_come_to_an_end(harness):
    worker = harness.worker(harness.create())
    for _ in range(limits.FOLLOW_UP_DEPTH):
        follow_up = do(worker, "create", title="more").id
        do(worker, "complete")
        harness.exit(worker)
        worker = harness.worker(follow_up)
    assert harness.refusal("create", worker, title="more").code == "limit_exceeded"

    worker = harness.worker(harness.create())
    for _ in range(limits.CARDS_PER_RUN):
        do(worker, "create", title="more", triage=True)
    assert harness.refusal("create", worker, title="more").code == "limit_exceeded"
    assert cards.count_made_by(harness.person.db, worker.actor.run_id) == limits.CARDS_PER_RUN


def test_loading_again_warns_of_a_card_that_is_not_what_the_plan_says(harness):
    do(harness.person, "load", entries=[entry("same"), entry("edited"), entry("shelved")])
    do(harness.person, "archive", task_id="shelved")

    again = [entry("same"), entry("edited", body="new"), entry("shelved")]
    edited, shelved = do(harness.person, "load", entries=again).warnings

    assert "plan.toml:edited differs" in edited
    assert "kanproof reopen" in shelved


def test_a_worker_cannot_borrow_an_orchestrators_rights_or_land_code_by_proxy(project):
    project.repo()
    landing = Landing(repo=str(project.folder), checks={"tests": "true"})
    with Harness(lanes={"planner": {"role": "orchestrator"}}, landing=landing) as harness:
        card_id = harness.create(workspace="scratch", max_runtime=60)
        worker = harness.worker(card_id)

        assert harness.refusal("create", worker, title="t", assignee="planner").code == "forbidden"
        made = do(worker, "create", title="t", max_runtime="300d")
        assert (made.require_approval, made.max_runtime_seconds) == (True, 60)


def test_a_wrong_choice_is_told_the_right_ones(harness):
    refusal = harness.refusal("create", title="x", initial_status="Ready")
    assert "initial_status: 'Ready' is not one of running, blocked." in str(refusal)
