"""Checks on the cluster. The node `far` runs them, and sees neither repository nor lander."""

import pytest

from tests.support.project import ask, card, cli, create, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]

# The first line tells the nodes from the lander's machine, which tries the checks on the base.
CHECK = """[ "$NODE_NAME" ] || exit 0
echo "checked $(git rev-parse HEAD) on $NODE_NAME"
[ ! -e slow.txt ] || { touch NOTES/begun; until [ -e NOTES/go ]; do sleep 0.05; done; }
[ ! -e bad.txt ]
"""


@pytest.fixture
def daemon(cluster, ray_project):
    notes = str(ray_project.notes)
    checks = {"app": f": {notes}/check\n" + CHECK.replace("NOTES", notes)}
    ray_project.repo(checks=checks, resources={"far": 1}, env=["NODE_NAME"], writable=[notes])
    careless = "if [ -e bad.txt ]; then mv bad.txt good.txt; else touch bad.txt; fi"
    for name, script in {"careless": careless, "slow": "touch slow.txt"}.items():
        ray_project.lane(name, script, complete_on_exit=True, resources={"head": 1})
    with cluster.spawn("daemon") as process:
        yield
        process.terminate()


@pytest.mark.extra
def test_the_very_commit_is_checked_on_a_node_and_its_receipt_holds(
    ray_project, daemon, scratch_home
):
    card_id = create("mend it", "--assignee", "careless")
    wait_for(lambda: card(card_id)["verified"], 180)
    assert "on far" in ask("log", card_id)["log"]  # the check that failed the first hand-in
    logs = [log.read_text() for log in scratch_home.glob(f"state/*/*/logs/{card_id}/check-*")]
    assert f"checked {ray_project.git('rev-parse', 'main')} on far\n" in logs
    assert ray_project.git("log", "-1", "--format=%s", "main^2") == "mend it"
    assert ray_project.git("ls-tree", "--name-only", "main").split() == ["app.sh", "good.txt"]
    wait_for(lambda: ask("audit")["receipts"] == 1)


def test_cancelling_ends_a_check_and_a_lost_node_is_nobodys_fault(cluster, ray_project, daemon):
    begun, checking = ray_project.notes / "begun", f"{ray_project.notes}/check"
    cancelled = create("called off", "--assignee", "slow")
    wait_for(begun.exists, 180)
    assert cluster.far.processes(checking)
    ask("cancel", cancelled)
    wait_for(lambda: not cluster.far.processes(checking))

    begun.unlink()
    card_id = create("tried again", "--assignee", "slow")
    wait_for(begun.exists, 180)
    cluster.far.kill()
    wait_for(lambda: "could not run on the cluster" in cli("show", card_id).out)
    assert card(card_id)["status"] == "landing"
    ray_project.touch("go")
    cluster.mend()
    wait_for(lambda: card(card_id)["verified"], 240)
    assert len(ask("runs", card_id)) == 1
