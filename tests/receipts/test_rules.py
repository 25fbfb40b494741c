"""What decides how a card is judged is sealed, so an edit behind the board's back is noticed."""

import pytest

from kanproof.board import verdicts
from kanproof.landing.queue import MergeQueue
from kanproof.store import cards, evidence, jobs, keys, schema
from tests.support import proof
from tests.support.boards import do, open_board
from tests.support.project import ask, card, cli, create, event_kinds
from tests.support.proof import faults, sql

EDITS = {
    "title": "Something else",
    "body": "Anything will do",
    "workspace_kind": "dir",
    "base": "elsewhere",
    "base_source": "card",
    "config_path": "another.toml",
    "goal_mode": 1,
    "check_command": "true",
    "hidden_check": None,
    "may_edit": '["**"]',
    "require_approval": 0,
    "require_proof": 0,
    "require_qc": 0,
    "qc_threshold": 0,
    "reviewer": "builder",
    "examiner": "none",
    "examines": "t_0badc0de",
    "undoes": "t_0badc0de",
    "rules_seal": None,
}


def test_an_edit_to_any_rule_is_noticed_and_the_card_never_starts(harness):
    assert set(EDITS) == {*evidence.RULES, "config_path", "rules_seal"}
    rules = {"check": "false", "hidden_check": "false", "require_approval": True}
    rules["require_proof"] = True
    for column, value in EDITS.items():
        card_id = harness.create(**rules, reviewer="critic", qc_threshold=1)
        assert verdicts.forgery(harness.system, harness.system.card(card_id)) is None
        harness.person.db.execute(f"UPDATE cards SET {column} = ? WHERE id = ?", (value, card_id))
        assert verdicts.forgery(harness.system, harness.system.card(card_id)), column
    assert faults() == {"board_edited"}
    assert harness.dispatcher.tick().spawned == []


def test_another_cards_seal_does_not_fit(project):
    lax, strict = create("same"), create("same", "--check", "false")
    copy = "rules_seal = (SELECT rules_seal FROM cards WHERE id = ?)"
    sql(f"UPDATE cards SET check_command = NULL, {copy} WHERE id = ?", lax, strict)
    assert faults() == {"board_edited"}


def test_work_is_not_landed_by_an_edited_check_and_a_person_can_put_it_right(project):
    proof.start(project)
    tip, card_id = project.git("rev-parse", "main"), proof.hand_in({"a": "a"}, "--check", "false")
    sql("UPDATE cards SET check_command = 'true'")
    with open_board() as board:  # as for a card that arrives while the queue is at work
        assert MergeQueue(board)._queued() == []

    ask("dispatch")

    assert (card(card_id)["status"], project.git("rev-parse", "main")) == ("blocked", tip)
    assert faults() == {"alert"}
    ask("edit", card_id, "--check", "false")
    ask("unblock", card_id)
    assert (faults(), card(card_id)["check"]) == (set(), "false")


@pytest.mark.parametrize(
    ("operation", "arguments"),
    [
        ("complete", {}),
        ("complete", {"request_review": True}),  # it changes a rule, which must not seal the edit
        ("create", {"title": "A follow-up, which would inherit the edit"}),
    ],
)
def test_an_edit_during_a_run_blocks_the_card(harness, operation, arguments):
    worker = harness.worker(card_id := harness.create(require_approval=True))
    harness.person.db.execute("UPDATE cards SET require_approval = 0")

    assert evidence.RULES_EDITED in str(harness.refusal(operation, worker, **arguments))

    assert [found.status for found in cards.search(harness.person.db)] == ["blocked"]
    assert harness.refusal("unblock", harness.agent, task_id=card_id).code == "forbidden"


@pytest.mark.parametrize(
    ("gate", "command"),
    [
        ("--require-approval", "approve {}"),
        ("--require-qc", "review {} --approve"),
    ],
)
def test_a_person_does_not_pass_an_edit_on_unawares(project, gate, command):
    ask("complete", card_id := create("gated", gate, "--check", "false"))
    sql("UPDATE cards SET check_command = NULL")
    assert cli(*command.format(card_id).split(), "--json").json["code"] == "refused"
    assert (card(card_id)["status"], event_kinds(card_id)[-1]) == ("blocked", "tampering_detected")


def test_a_later_edit_does_not_seal_one_made_by_hand(project):
    card_id = create("gated", "--require-approval")
    sql("UPDATE cards SET require_approval = 0")
    ask("edit", card_id, "--title", "Another")
    assert faults() == {"board_edited"}


def test_audit_notices_an_edit_to_a_verified_card(project):
    proof.start(project)
    proof.land({"new.txt": "new"})
    assert faults() == set()
    sql("""UPDATE cards SET may_edit = '["**"]'""")
    assert faults() == {"board_edited"}


def test_rules_sealed_with_a_strangers_key_fail_the_audit(harness, monkeypatch, tmp_path):
    found = harness.person.card(harness.create(check="false"))
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("KANPROOF_HOME", str(tmp_path / "stranger"))
        cards.update(harness.person.db, found, check_command="true")
    assert faults() == {"untrusted_key"}


def test_a_card_made_on_a_node_counts_as_sealed_by_its_dispatcher(harness, monkeypatch, tmp_path):
    worker = harness.worker(card_id := harness.create())
    with monkeypatch.context() as patch:
        patch.setenv("KANPROOF_HOME", str(tmp_path / "node"))
        key_id = keys.id_of(keys.private_key())
    monkeypatch.setattr(keys, "_delegated", keys.delegate(card_id, key_id))
    with monkeypatch.context() as patch:
        patch.setenv("KANPROOF_HOME", str(tmp_path / "node"))
        made = worker.card(do(worker, "create", title="A follow-up").id)
    assert not made.rules_seal.startswith(own := keys.id_of(keys.private_key()))
    assert evidence.sealer_of_rules(made) == own


def test_an_edited_job_makes_no_card_that_runs(project):
    project.lane("builder", "true")
    job_id = ask("cron", "create", "every 1h", "Tidy")["job_id"]
    ask("cron", "edit", job_id, "--prompt", "Tidy up")
    ask("cron", "run", job_id)
    assert faults() == set()
    ask("cancel", ask("list")[0]["id"])

    sql("UPDATE jobs SET template = replace(template, ?, ?)", '"may_edit":[]', '"may_edit":["*"]')
    assert "create it again" in cli("cron", "edit", job_id, "--prompt", "Tidy more").err
    ask("cron", "run", job_id)
    assert ask("dispatch")["spawned"] == []
    assert [found["status"] for found in ask("list")] == ["cancelled", "blocked"]


@pytest.mark.sqlite_only
def test_an_older_board_is_sealed_and_its_questions_are_kept_for_a_person(harness, monkeypatch):
    asked = {}
    for kind in (None, "needs_input", "transient"):
        worker = harness.worker(card_id := harness.create())
        do(worker, "block", reason="Which rate?", kind=kind)
        harness.exit(worker)
        asked[card_id] = kind != "transient"
    do(harness.person, "cronjob", action="create", schedule="every 1h", prompt="Tidy")
    db = harness.person.db
    before = next(n for n, name in enumerate(schema.MIGRATIONS) if name.endswith("_rules"))
    monkeypatch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[: before + 1])
    db.execute(
        f"""ALTER TABLE cards DROP COLUMN rules_seal; UPDATE cards SET needs_person = 0;
            UPDATE jobs SET template = json_remove(template, '$.rules_seal');
            PRAGMA user_version = {before}"""
    )

    with schema.connect(db.path) as upgraded:
        found, (job,) = cards.search(upgraded), jobs.every(upgraded)

    assert {each.id: each.needs_person for each in found} == asked
    assert all(map(evidence.sealer_of_rules, (*found, job.template)))
