import os

import psutil
import pytest

from kanproof.landing.deploy import scripts_of
from kanproof.process import command
from tests.support import proof, repos
from tests.support.project import ask, card, cli, create, event_kinds, spawn, wait_for


def start(project, script="", files=None):
    """The deploy notes each commit that it is run on."""
    record = f'git rev-parse HEAD >> "{project.notes}/deployed"'
    files = {"app.sh": "echo ok\n", "deploy.sh": f"{record}\n{script}\n", **(files or {})}
    return proof.start(project, files, deploy="sh deploy.sh")


def deployed(project):
    return project.note("deployed").split()


@pytest.mark.slow
def test_cards_share_one_deploy_of_an_exact_commit(project, scratch_home, monkeypatch):
    monkeypatch.setenv("CLOUD_TOKEN", "swordfish-1234")
    start(project, f'cat app.sh > {project.notes}/app; echo "$CLOUD_TOKEN $KANPROOF_CARDS"')
    cards = [proof.hand_in({name: name}) for name in "ab"]
    (project.folder / "app.sh").write_text("uncommitted")
    ask("dispatch")

    tip = project.git("rev-parse", "main")
    assert (deployed(project), project.note("app")) == ([tip], "echo ok\n")
    for card_id in cards:
        kinds = event_kinds(card_id)
        assert kinds.index("landed") < kinds.index("deployed") < kinds.index("verified")
        assert f"deployed in {tip[:12]}" in cli("receipt", card_id).out
    assert "deploy.sh" not in proof.payload_of(proof.note_on(project, cards[0]))
    (log,) = scratch_home.glob("state/boards/*/logs/deploys/*")
    assert log.read_text() == f"[masked] {' '.join(cards)}\n"
    assert proof.faults() == set()


@pytest.mark.slow
def test_a_deploys_log_keeps_no_secret_of_its_environment_or_a_copied_file(
    project, scratch_home, monkeypatch
):
    variables = {
        "DATABASE_URL": "postgres://app:leak-in-url@db.invalid/shop",
        "GCP_CREDENTIALS": '{"private_key": "leak-line-one\\nleak-line-two"}',
        "api_token": "leak-lower-case",
        "STRIPE": "leak4eC39HqLyjWDarjt",
        "STAGE": "production",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    script = "env; echo leak-line-two; set -x; . ./.env"
    proof.start(project, {"app.sh": "echo ok\n"}, deploy=script, copy=[".env"])
    (project.folder / ".env").write_text("export SMTP_PASSWORD='leak in a file'\n")
    proof.land({"a": "a"})

    (log,) = scratch_home.glob("state/boards/*/logs/deploys/*")
    text = log.read_text()
    assert "leak" not in text
    assert "DATABASE_URL=postgres://app:[masked]@db.invalid/shop" in text
    assert "SMTP_PASSWORD=[masked]" in text
    assert "STAGE=production" in text


@pytest.mark.slow
def test_a_failed_deploy_leaves_the_card_done_and_unverified_until_one_succeeds(project):
    start(project, f"test -e {project.notes}/up")
    child = create("child", "--parent", card_id := proof.land({"a": "a"}))
    ask("dispatch")
    assert len(deployed(project)) == 1
    assert (card(card_id)["status"], card(card_id)["verified"]) == ("done", False)
    assert "failed with status 1" in card(card_id)["reason"]
    assert card(child)["status"] == "ready"
    assert ask("report")["cards"][0]["commands"] == ["kanproof deploy"]
    assert cli("receipt", card_id).status == 1
    assert cli("deploy").status == 1

    repos.commit(project.folder, {"mine": "mine"})
    ask("dispatch")
    assert len(deployed(project)) == 3
    project.touch("up")
    assert ask("deploy")["deployed"] == [card_id]
    assert (card(card_id)["verified"], card(card_id)["reason"]) == (True, None)
    assert proof.faults() == set()


@pytest.mark.slow
def test_a_deploy_that_lacks_the_commit_verifies_nothing(project):
    start(project, f"test -e {project.notes}/up")
    lost = proof.land({"a": "a"})
    project.git("reset", "--hard", "main^")
    project.touch("up")
    kept = proof.land({"b": "b"})
    assert (card(lost)["verified"], card(kept)["verified"]) == (False, True)
    assert "no longer on main" in card(lost)["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "script", [pytest.param("deploy.sh", marks=pytest.mark.slow), "lib/push.sh"]
)
def test_an_agents_edit_to_a_deploy_script_does_not_run_unseen(project, script):
    start(project, "sh lib/push.sh", {"lib/push.sh": "true\n"})
    project.table("landing", checks={"any": "true"}, canary=False)  # so it lands with no hold
    edited = proof.land({script: f"touch {project.notes}/edited\n"})
    project.table("landing", checks={"any": "true"}, canary=False, deploy="sh deploy.sh")
    later = proof.land({"b": "b"})
    assert cli("deploy").status == 1
    assert os.listdir(project.notes) == []
    merge = card(edited)["landed_commit"][:12]
    assert f"an agent changed {script}" in card(later)["reason"]
    assert f"kanproof deploy --accept {merge}" in card(later)["reason"]

    assert cli("deploy", "--accept", "no-such-commit").status == 2
    assert cli("deploy", "--accept", f"{merge}^").status == 1
    assert ask("deploy", "--accept", merge)["deployed"] == [later]
    assert (project.notes / "edited").exists()


@pytest.mark.parametrize(
    ("held_for", "is_deployed"),
    [("deploy.sh", True), ("old/deploy.sh", False), ("deploy.sh.txt", False)],
)
def test_an_approval_lets_a_script_run_only_if_it_named_that_very_file(
    project, held_for, is_deployed
):
    files = {"deploy.sh": "true\n", held_for: "true\n"}
    rules = {"checks": {"any": "true"}, "canary": False, "protected": [f"/{held_for}"]}
    proof.start(project, files, deploy="sh deploy.sh", **rules)
    card_id = proof.hand_in(dict.fromkeys(files, f"touch {project.notes}/edited\n"))
    ask("dispatch")
    assert held_for in card(card_id)["reason"]
    ask("approve", card_id)
    ask("dispatch")
    assert card(card_id)["landed_commit"]
    assert (project.notes / "edited").exists() == is_deployed


@pytest.mark.slow
def test_an_approval_covers_a_script_that_its_reason_had_no_room_to_name(project):
    files = dict.fromkeys([*(f"{letter}.sh" for letter in "abcde"), "ship.sh"], "true\n")
    rules = {"checks": {"any": "true"}, "canary": False, "protected": ["*.sh"]}
    proof.start(project, files, deploy="sh ship.sh", **rules)
    card_id = proof.hand_in(dict.fromkeys(files, f"touch {project.notes}/edited\n"))
    ask("dispatch")
    assert "ship.sh" not in card(card_id)["reason"]
    ask("approve", card_id)
    ask("dispatch")
    assert card(card_id)["verified"]


@pytest.mark.parametrize(
    ("command", "guarded"),
    [
        ("sudo ./deploy.sh", "deploy.sh"),
        ("sudo ./untracked.sh", "untracked.sh"),
        ("ansible-playbook -i hosts site.yml", "site.yml"),
        ("scp app.py host: && aws s3 cp index.html s3://site", ""),
    ],
)
def test_the_files_that_a_deploy_obeys_are_guarded_and_those_that_it_ships_are_not(
    project, command, guarded
):
    proof.start(project, dict.fromkeys(["deploy.sh", "site.yml", "app.py", "index.html"], "\n"))
    assert scripts_of(project.folder, "main", command) == set(guarded.split())


@pytest.mark.slow
def test_an_edit_that_the_cards_author_allowed_is_deployed(project):
    start(project)
    edit = {"deploy.sh": f"touch {project.notes}/edited\n"}
    assert card(proof.land(edit, "--may-edit", "deploy.sh"))["verified"]
    assert (project.notes / "edited").exists()


@pytest.mark.slow
def test_the_operators_untracked_script_runs(project):
    proof.start(project, deploy="./ship.sh")
    repos.write(project.folder, {"ship.sh": "#!/bin/sh\ntest -e a\n"})
    assert card(proof.land({"a": "a"}))["verified"]


@pytest.mark.slow
def test_a_deploy_that_keeps_killing_its_dispatcher_is_given_up(project, monkeypatch):
    start(project)
    run = command.run

    def die_in_deploy(command, **options):
        if "KANPROOF_COMMIT" in command.env:
            raise KeyboardInterrupt
        return run(command, **options)

    monkeypatch.setattr(command, "run", die_in_deploy)
    card_id = proof.hand_in({"a": "a"})
    assert [cli("dispatch").status for _ in range(5)] == [130, 130, 130, 0, 0]
    assert "interrupted 3 times" in card(card_id)["reason"]


@pytest.mark.slow
def test_a_deploy_cut_short_by_a_crash_runs_again_and_run_waits_for_it(project):
    wait = f"[ -e {project.notes}/pid ] || {{ echo $$ > {project.notes}/pid; exec sleep 600; }}"
    start(project, wait)
    project.lane("builder", "true")
    card_id = proof.hand_in({"a": "a"})
    with spawn("dispatch") as dispatcher:
        first = psutil.Process(int(wait_for(lambda: project.note("pid"))))
        dispatcher.kill()
    assert not card(card_id)["verified"]

    status, cards = project.run()
    assert (status, cards["A change"]["verified"], len(deployed(project))) == (0, True, 2)
    assert not first.is_running()
    assert proof.note_on(project, card_id)


@pytest.mark.slow
def test_an_unforeseen_error_in_a_deploy_holds_up_no_landing(project, monkeypatch):
    start(project)
    with monkeypatch.context() as patch:
        patch.setattr("kanproof.landing.deploy.scripts_of", lambda *_: 1 / 0)
        first = proof.hand_in({"a": "a"})
        ask("dispatch")
    assert "ZeroDivisionError" in card(first)["reason"]
    second = proof.hand_in({"b": "b"})
    ask("dispatch")
    assert [card(each)["verified"] for each in (first, second)] == [True, True]
