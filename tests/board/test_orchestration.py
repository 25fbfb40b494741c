"""Orchestrators, triage cards and swarms."""

import pytest

from kanproof.board import operations, planning
from kanproof.board.wait_reasons import WaitReasons
from kanproof.model.errors import EmptyHandIn, Forbidden, InvalidInput, Outdated, Refused
from kanproof.model.lifecycle import Actor
from kanproof.model.settings import Landing
from kanproof.sandbox.backends import select_backend
from kanproof.util.globs import Globs
from tests.support.boards import Harness, do
from tests.support.project import ask, card, cli, create

LANES = {"planner": {"role": "orchestrator"}}
SWARM = ("swarm", "Find the leak", "--verifier", "builder", "--synthesizer", "builder")


@pytest.fixture
def harness(project):
    project.repo()
    landing = Landing(repo=str(project.folder), base="main")
    with Harness(LANES, landing=landing) as harness:
        yield harness


def start(harness, card_id, task="decompose"):
    run = planning.begin_triage(
        harness.person, card_id, task, harness.person.config.lanes["planner"], None
    )
    return harness.person.acting_as(Actor("planner", "orchestrator", card_id, run.id))


def end(planner, operation="complete", **arguments):
    return operations.perform(planner, operation, arguments, planning.OVERRIDES[operation])


def subtask(planner, title, **options):
    return do(planner, "tool_create", title=title, assignee="builder", **options).task_id


def test_subtasks_are_held_until_the_plan_is_whole_and_then_take_the_cards_place(harness):
    before = harness.create("before", workspace="scratch")
    root = harness.create("rough", triage=True, parents=[before], may_edit=["ci/**"], tenant="acme")
    after = harness.create("after", parents=[root])
    harness.work(before)
    planner = start(harness, root)
    first = subtask(planner, "first")
    second = subtask(planner, "second", parents=[first, root])
    assert harness.card(first).status == "todo"

    end(planner, summary="Two steps.", created_cards=[first, second])

    statuses = [harness.card(card_id).status for card_id in (first, second, root, after)]
    assert statuses == ["ready", "todo", "todo", "todo"]
    made, split = harness.card(first), harness.card(root)
    assert (made.parents, made.may_edit, made.tenant) == ([before], ["ci/**"], "acme")
    assert made.workspace_kind == "worktree"
    assert set(split.parents) == {before, first, second}
    assert (split.assignee, split.workspace_kind) == ("planner", "scratch")


@pytest.mark.parametrize("asked", [["tests/"], ["!tests/security/", "tests/"]])
def test_a_subtask_cannot_shed_what_its_maker_may_not_edit(harness, asked):
    planner = start(
        harness, harness.create("rough", triage=True, may_edit=["tests/", "!tests/security/"])
    )
    made = do(planner, "create", title="subtask", assignee="builder", may_edit=asked)
    allowed = Globs(harness.card(made.id).may_edit)
    assert ("tests/a.py" in allowed, "tests/security/a.py" in allowed) == (True, False)


def test_a_split_cards_own_checks_go_to_the_subtask_that_ends_it(harness):
    root = harness.create("rough", triage=True, check="./whole", hidden_check="./secret")
    planner = start(harness, root)
    parts = [subtask(planner, "left"), subtask(planner, "right")]
    with pytest.raises(Refused, match="Make one code card wait for all the others"):
        end(planner, summary="Split.")
    assert harness.card(root).status == "triage"

    last = subtask(planner, "join", parents=parts, check="true")
    end(planner, summary="Split.")

    assert (harness.card(last).check, harness.card(last).has_hidden_check) == ("./whole", True)
    assert (harness.card(root).check, harness.card(root).has_hidden_check) == (None, False)


@pytest.mark.parametrize("first_lane", ["planner", "builder"])
def test_an_orchestrators_own_card_passes_its_checks_on_too(harness, first_lane):
    root = harness.create(assignee=first_lane, check="./whole", hidden_check="./secret", priority=7)
    do(harness.person, "reassign", task_id=root, assignee="planner")
    planner = harness.worker(root)
    assert isinstance(harness.refusal("complete", planner, summary="x"), Refused | EmptyHandIn)
    parts = [subtask(planner, "left"), subtask(planner, "right", priority=2)]
    assert [harness.card(part).status for part in parts] == ["todo", "todo"]
    assert "Make one code card wait" in str(harness.refusal("complete", planner, summary="x"))

    last = subtask(planner, "join", parents=parts)
    do(planner, "complete", summary="Split.")

    assert (harness.card(last).check, harness.card(last).has_hidden_check) == ("./whole", True)
    assert [harness.card(each).status for each in (root, *parts)] == ["done", "ready", "ready"]
    assert [harness.card(each).priority for each in (*parts, last)] == [7, 2, 7]


def test_a_live_decompose_shows_and_can_be_reclaimed(harness):
    root = harness.create("rough", triage=True)
    planner = start(harness, root)
    assert harness.card(root).reason.startswith("Lane planner is at work on it (decompose)")
    harness.exit(planner, "nonzero_exit", code=1)
    assert WaitReasons(harness.person).for_triage(harness.person.card(root)) == [
        f"decompose {root}"
    ]
    start(harness, root)

    do(harness.person, "reclaim", task_id=root)

    assert (harness.card(root).status, harness.card(root).current_run_id) == ("triage", None)
    assert do(harness.person, "runs", task_id=root)[-1].outcome == "reclaimed"


def test_one_idempotency_key_cannot_fold_a_plan_into_one_card(harness):
    root = harness.create("rough", triage=True)
    planner, same = start(harness, root), {"assignee": "builder", "idempotency_key": root}
    first = do(planner, "tool_create", title="first", **same).task_id
    assert "a key of its own" in str(harness.refusal("tool_create", planner, title="next", **same))
    harness.exit(planner, "nonzero_exit", code=1)

    again = do(start(harness, root), "tool_create", title="reworded", **same)

    assert (again.task_id, again.warnings[0][:19]) == (first, "Nothing was created")


def test_a_second_try_takes_up_the_subtasks_of_one_that_crashed(harness):
    root = harness.create("rough", triage=True)
    planner = start(harness, root)
    first = subtask(planner, "first", idempotency_key="first")
    harness.exit(planner, "nonzero_exit", code=1)
    assert [harness.card(root).status, harness.card(first).status] == ["triage", "todo"]

    planner = start(harness, root)
    assert subtask(planner, "first", idempotency_key="first") == first
    end(planner, summary="One step.")

    assert (harness.card(first).status, harness.card(root).parents) == ("ready", [first])


def test_specifying_rewrites_the_card_and_keeps_the_request(harness):
    root = harness.create("faster", body="It is slow.", triage=True)
    planner = start(harness, root, "specify")
    assert isinstance(harness.refusal("tool_create", planner, title="x"), Forbidden)
    for metadata in (None, {"body": 3}, {"body": " "}, {"body": "x", "title": []}):
        with pytest.raises(InvalidInput):
            end(planner, summary="Done.", metadata=metadata)

    end(planner, summary="Done.", metadata={"title": "Cache the index", "body": "Under 1 s."})

    written = harness.card(root)
    assert (written.status, written.title) == ("ready", "Cache the index")
    assert written.body == "Under 1 s.\n\n## The original request\n\nfaster\n\nIt is slow."
    assert (written.assignee, written.workspace_kind) == (None, "worktree")


def test_a_question_leaves_the_card_in_triage(harness):
    root = harness.create("rough", triage=True)

    end(start(harness, root), "block", reason="Which database?")

    assert harness.card(root).status == "triage"
    assert harness.card(root).reason.startswith("Which database? Answer with `kanproof comment`")
    commands = WaitReasons(harness.person).for_triage(harness.person.card(root))
    assert commands == [f"comment {root} 'YOUR ANSWER'", f"decompose {root}"]


def test_what_waited_for_an_orchestrators_card_waits_for_its_subtasks(harness):
    plan = harness.create("plan", assignee="planner")
    after = harness.create("after", parents=[plan])
    planner = harness.worker(plan)
    first = subtask(planner, "first", parents=[plan])
    last = subtask(planner, "last", parents=[first])

    do(planner, "complete", summary="Split.")

    statuses = [harness.card(card_id).status for card_id in (plan, first, last, after)]
    assert statuses == ["done", "ready", "todo", "todo"]
    assert set(harness.card(after).parents) == {plan, last}


def test_an_orchestrator_hands_in_no_code_even_on_a_code_card(harness):
    planner = harness.worker(harness.create("plan", assignee="planner", workspace="worktree"))
    assert isinstance(harness.refusal("complete", planner, summary="x"), EmptyHandIn)

    subtask(planner, "the work")

    assert do(planner, "complete", summary="Split.").commit is None


def test_a_subtask_does_not_fall_back_to_the_orchestrator_by_default():
    with Harness(LANES, default_lane="planner") as harness:
        refusal = harness.refusal("create", harness.worker(harness.create()), title="again")
    assert "Give the card an assignee" in str(refusal)


def test_decompose_runs_an_orchestrator_that_reads_the_code_and_its_subtasks_land(project):
    project.repo()
    project.lane("builder", "echo made > made.txt; kanproof complete --summary made")
    project.lane(
        "planner",
        """
        if grep -q DECOMPOSED; then cat $KANPROOF_CODE/made.txt > $NOTES/afterwards
        else
            cat $KANPROOF_CODE/app.sh > $NOTES/before
            touch $KANPROOF_CODE/mine && echo yes > $NOTES/wrote
            kanproof create "Make it" --assignee builder
        fi
        kanproof complete --summary "One card will do."
        """,
        role="orchestrator",
    )
    root = create("rough", "--triage")

    line = ask("decompose", root, "--author", "ada")

    (child,) = line.pop("child_ids")
    facts = {"task_id": root, "ok": True, "reason": "One card will do.", "new_title": None}
    assert line == facts | {"fanout": True}
    assert ask("show", root)["comments"][0]["author"] == "ada"
    assert project.run()[0] == 0
    assert (card(child)["verified"], card(root)["status"]) == (True, "done")
    assert (project.note("before"), project.note("afterwards")) == ("echo ok\n", "made\n")
    assert bool(project.note("wrote")) == (select_backend("auto").name == "none")
    assert project.git("ls-tree", "--name-only", "main").split() == ["app.sh", "made.txt"]


def test_an_empty_triage_still_gives_one_json_document(project):
    project.lane("planner", "true", role="orchestrator")

    assert cli("specify", "--all", "--json").json == {"specified": 0, "total": 0, "cards": []}
    assert cli("decompose", "--all", "--json").json == {"decomposed": 0, "total": 0, "cards": []}


def test_specify_all_gives_one_document_and_fails_if_one_card_does(project):
    project.lane(
        "planner",
        """
        grep -q "task.*: good" || exit 9
        kanproof complete --summary ok --metadata '{"title": "Better", "body": "Clear."}'
        """,
        role="orchestrator",
    )
    ids = [create(title, "--triage", "--tenant", "a") for title in ("bad", "good")]
    other = create("good", "--triage", "--tenant", "b")

    result = cli("specify", "--all", "--tenant", "a", "--json")

    bad, good = result.json["cards"]
    assert (result.status, result.json["specified"], result.json["total"]) == (1, 1, 2)
    assert (bad["task_id"], bad["ok"], "status 9" in bad["reason"]) == (ids[0], False, True)
    assert good == {"task_id": ids[1], "ok": True, "reason": "ok", "new_title": "Better"}
    assert [card(card_id)["status"] for card_id in (*ids, other)] == ["triage", "ready", "triage"]


def test_decompose_says_what_is_in_its_way(project):
    project.lane("builder", "true")
    rough, ready = create("rough", "--triage"), create("ready")
    assert 'role = "orchestrator"' in cli("decompose", rough).err
    project.lane("planner", "true", role="orchestrator")
    assert "cannot plan" in cli("decompose", rough, "--lane", "builder").err
    assert "not in triage" in cli("decompose", ready, "--json").json["reason"]
    assert cli("decompose").status == cli("decompose", rough, "--all").status == 2
    ask("lanes", "pause", "planner")
    assert "is paused" in cli("decompose", rough).err
    assert ask("runs", rough) == []


def test_a_swarm_is_laid_out_once(project):
    project.lane("builder", "true")
    workers = ("--worker", "builder:Heap:kanban-worker", "--worker", "builder:Look: sockets")
    options = (*workers, "--tenant", "acme", "--priority", "3", "--idempotency-key", "leak")

    made = ask(*SWARM, *options)

    heap, sockets = map(card, made["worker_ids"])
    verifier, synthesizer = card(made["verifier_id"]), card(made["synthesizer_id"])
    assert card(made["root_id"])["status"] == "done"
    assert [entry["status"] for entry in (heap, sockets, verifier)] == ["ready", "ready", "todo"]
    assert (heap["skills"], sockets["title"]) == (["kanban-worker"], "Look: sockets")
    assert set(verifier["parents"]) == set(made["worker_ids"])
    assert synthesizer["parents"] == [verifier["id"]]
    assert (synthesizer["tenant"], synthesizer["priority"]) == ("acme", 3)
    assert ask(*SWARM, *options) == made | {"reused": True}
    assert len(ask("list")) == 5


def test_a_swarm_with_a_fault_adds_nothing(project):
    create("other", "--idempotency-key", "taken")
    faults = [
        ("--worker", "builder"),
        ("--worker", "builder:" + "t" * 3000),
        ("--verifier", "none"),
        ("--idempotency-key", "taken"),
    ]
    for fault in faults:
        assert cli(*SWARM, "--worker", "builder:Fine", *fault).status in (1, 2)
    assert len(ask("list")) == 1


@pytest.mark.slow
def test_a_swarms_verifier_sees_what_its_workers_landed(project):
    project.repo()
    project.lane("builder", "touch $KANPROOF_TASK; kanproof complete --summary made")
    project.lane("checker", "ls $KANPROOF_CODE >> $NOTES/seen; kanproof complete --summary good")
    lanes = ("--verifier", "checker", "--synthesizer", "checker")
    made = ask(*SWARM, *lanes, "--worker", "builder:One", "--worker", "builder:Two")

    assert project.run()[0] == 0

    assert set(project.note("seen").split()) == {"app.sh", *made["worker_ids"]}
    assert card(made["synthesizer_id"])["status"] == "done"


@pytest.mark.parametrize("task", ["specify", "decompose"])
def test_a_planners_text_does_not_replace_an_edit_made_while_it_ran(harness, task):
    card_id, text = harness.create("rough", triage=True), {"title": "Planned", "body": "Stale"}
    planner = start(harness, card_id, task)
    do(harness.person, "edit", task_id=card_id, title="Newer")
    with pytest.raises(Outdated, match="ada has edited"):
        end(planner, summary="Done.", metadata=text)
    assert (harness.card(card_id).title, harness.card(card_id).status) == ("Newer", "triage")
