"""A plan runs to verified on two nodes, through each fault that a cluster must survive.

It leaves a node dead, so it comes last, which saves starting that node again.
"""

import subprocess
from pathlib import Path

import pytest

from kanproof.cluster import capacity
from kanproof.config.loading import load_config
from tests.support.boards import open_board
from tests.support.postgres import PASSWORD
from tests.support.project import ask, card, cli, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]

LEASE = 36  # the database must be back within three fifths of it
# Whatever a worker leaves running shares its lock, so a second worker would meet that too.
WORKS = """
    exec 9> "$NOTES/$KANPROOF_TASK.lock"
    flock -n 9 || touch "$NOTES/two workers"
    setsid sleep 600 &
    echo "working on $NODE_NAME"
    echo "$NODE_NAME" >> "$NOTES/$KANPROOF_TASK"
    await_file "$KANPROOF_TASK.go"
    echo "$KANPROOF_TASK" > "$KANPROOF_TASK.txt"
    kanproof complete --summary "done on $NODE_NAME"
"""
PLAN = """
[[card]]
key = "a"
title = "a"
[[card]]
key = "b"
title = "b"
[[card]]
key = "c"
title = "c"
after = ["a", "b"]
[[card]]
key = "d"
title = "d"
after = ["a", "b"]
"""


class Night:
    """A run takes a whole node, so of two cards that are ready together each gets one."""

    def __init__(self, cluster, project):
        self.project = project
        project.set(lease=LEASE)
        project.repo()
        project.lane("only", WORKS, cpus=cluster.cpus, max_retries=1, env=["NODE_NAME"])
        (project.folder / "plan.toml").write_text(PLAN)
        ask("load", "plan.toml")
        self.ids = {each["title"]: each["id"] for each in ask("list")}

    def nodes_of(self, card_id):
        return self.project.note(card_id).split()

    def started(self, *titles):
        """The card on the head, and the card on the far node."""
        ids = [self.ids[title] for title in titles]
        where = {wait_for(lambda each=each: self.nodes_of(each), 180)[0]: each for each in ids}
        return where["head"], where["far"]

    def release(self, card_id):
        self.project.touch(f"{card_id}.go")


def outcomes(card_id):
    return [run["outcome"] for run in ask("runs", card_id)]


def last_surveyed():
    """A dispatcher saves a survey of the cluster as it starts work."""
    with open_board(load_config(Path("kanproof.toml"))) as board:
        return capacity.last_survey(board).taken_at


def is_calling(node):
    """Whether a worker's `kanproof complete` has opened its socket."""
    folders = [Path(f"/proc/{each.pid}/fd") for each in node.processes("-m kanproof complete")]
    return any(entry.is_socket() for folder in folders for entry in folder.iterdir())


def test_a_plan_is_verified_through_every_fault(cluster, ray_project, request):
    project, night = ray_project, Night(cluster, ray_project)

    # The dispatcher is killed. Both runs go on.
    with cluster.spawn("run") as first:
        try:
            near, far = night.started("a", "b")
        finally:
            first.kill()
    before = last_surveyed()
    second = cluster.spawn("run", stderr=subprocess.STDOUT)
    request.addfinalizer(second.kill)
    wait_for(lambda: last_surveyed() > before, 180)

    # The database crashes under the next one. A worker hands in meanwhile, and its call waits.
    cluster.postgres.stop(crash=True)
    try:
        night.release(near)
        wait_for(lambda: is_calling(cluster.head))
    finally:
        cluster.postgres.start()
    wait_for(lambda: card(near)["status"] == "done", 180)
    assert (outcomes(near), outcomes(far)) == (["completed"], [None])

    # A node is cut off from the database, though not from Ray. Its card goes on elsewhere.
    cluster.relay.go_silent()
    wait_for(lambda: night.nodes_of(far) == ["far", "head"], 180)
    assert not cluster.far.processes("sleep 600")
    cluster.relay.mend()
    night.release(far)

    # A node is killed.
    other, lost = night.started("c", "d")
    cluster.far.kill()
    night.release(other)
    night.release(lost)
    said, _ = second.communicate(timeout=300)

    assert second.returncode == 0, said
    assert PASSWORD not in said
    assert not (project.notes / "two workers").exists()
    for card_id in night.ids.values():
        was_hit = card_id in (far, lost)
        assert night.nodes_of(card_id) == (["far", "head"] if was_hit else ["head"])
        assert outcomes(card_id) == ["reclaimed"] * was_hit + ["completed"]
        assert card(card_id)["verified"]
        assert project.git("show", f"main:{card_id}.txt") == card_id
        assert "working on head" in cli("log", card_id).out
    assert cli("audit").status == 0
