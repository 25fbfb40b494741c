"""Where Ray puts runs, and what cards say when it cannot."""

import pytest

from tests.support.postgres import PASSWORD
from tests.support.project import ask, card, cli, create, wait_for, wait_for_exit
from tests.support.ray_cluster import command_line

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]

TELLS = """
    { echo "$NODE_NAME gpu=$CUDA_VISIBLE_DEVICES"; env; } > "$NOTES/$KANPROOF_TASK.new"
    mv "$NOTES/$KANPROOF_TASK.new" "$NOTES/$KANPROOF_TASK"
    await_file go
    kanproof complete --summary ok
"""


def test_lanes_get_what_they_ask_for_or_say_why_not(cluster, ray_project):
    project = ray_project
    project.lane("gpu", TELLS, gpus=1, cpus=0.5, env=["NODE_NAME"])
    project.lane("huge", TELLS, cpus=64)
    project.table("lanes.absent", command=["no-such-agent"])
    first, second, third = (create(f"card {n}", "--assignee", "gpu") for n in range(3))
    huge, absent = (create(lane, "--assignee", lane) for lane in ("huge", "absent"))

    done = cluster.kanproof("dispatch", "--json")  # which is gone before its actors are up

    assert [start["task_id"] for start in done.json["spawned"]] == [first, second], done.err
    told = [wait_for(lambda each=each: project.note(each)) for each in (first, second)]
    assert {text.partition("\n")[0] for text in told} == {"far gpu=0", "far gpu=1"}
    assert "The cluster is full: no node has 0.5 CPU, 1 GPU free" in card(third)["reason"]
    assert "has too little CPU" in card(huge)["reason"]
    assert "has no 'no-such-agent'" in card(absent)["reason"]
    lines = " ".join(map(command_line, cluster.far.processes()))
    assert "kanproof.supervisor" in lines
    assert not any(secret in "".join(told) + lines for secret in (PASSWORD, "ray-token"))

    project.touch("go")
    assert cluster.kanproof("run").status == 3

    assert [len(ask("runs", each)) for each in (first, second, third, huge)] == [1, 1, 1, 0]
    assert card(third)["status"] == "done"
    wait_for(lambda: not cluster.far.processes("ray::RunActor"))
    logs = [path for path in (cluster.root / "ray").rglob("*") if path.is_file()]
    assert logs
    assert not [log for log in logs if PASSWORD.encode() in log.read_bytes()]


def test_a_run_on_a_node_is_stopped_from_here_and_dies_with_its_actor(cluster, ray_project):
    project, far = ray_project, cluster.far
    project.set(lease=15)
    project.lane("only", "setsid sleep 6001 &" + TELLS, resources={"far": 1}, max_retries=1)
    cancelled, killed = create(), create()
    assert cluster.kanproof("dispatch").status == 0
    wait_for(lambda: project.note(cancelled) and project.note(killed))

    def sleepers():
        return [each for each in far.processes() if command_line(each) == "sleep 6001"]

    wait_for(lambda: len(sleepers()) == 2)
    assert cli("cancel", cancelled).status == 0
    assert len(sleepers()) == 1

    wait_for(lambda: len(far.processes("ray::RunActor")) == 1)
    far.processes("ray::RunActor")[0].kill()
    wait_for(lambda: not sleepers() and not far.processes("kanproof.supervisor"))
    assert cli("reclaim", killed).status == 0  # which waits out the lease, knowing no better
    assert wait_for_exit(killed, 1)["exit_kind"] == "unknown"


def test_specify_runs_on_a_node_with_no_dispatcher_about(cluster, ray_project):
    ray_project.repo()
    script = r"""
        body="$NODE_NAME read: $(cat "$KANPROOF_CODE/app.sh")"
        kanproof complete --metadata "{\"body\": \"$body\"}"
    """
    ray_project.lane("only", script, role="orchestrator", resources={"far": 1}, env=["NODE_NAME"])
    card_id = create("vague", "--triage")

    done = cluster.kanproof("specify", card_id)

    assert card(card_id)["body"].startswith("far read: echo ok"), done


def test_doctor_examines_the_nodes_and_a_wrong_token_is_named(cluster, ray_project):
    ray_project.lane("only", "true", env=["NODE_NAME", "NOT_SET"])

    said = cluster.kanproof("doctor").out
    refused = cluster.kanproof("doctor", env={"RAY_AUTH_TOKEN": "another-made-up-token"}).out

    assert "2 nodes can serve it, with room for 4 runs" in said
    assert "not set on far" in said
    assert "NODE_NAME" not in said
    assert "cannot be reached" in refused
    assert "token" in refused
