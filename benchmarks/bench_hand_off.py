"""How soon a child's worker starts after its parent's ends, in bare Python start-ups."""

import json
import os
import select
import shlex
import subprocess
import time
from functools import partial

from benchmarks.ratios import compare, wall_seconds
from kanproof import api

PATIENCE_SECONDS = 60


def measure(lab):
    # A worker's only act is to ring a bell, so a parent's ring is its end and a child's its start.
    bell = lab.folder() / "bell"
    os.mkfifo(bell)
    config = lab.config(
        "[lanes.ringer]\ncomplete_on_exit = true\n"
        f"command = {json.dumps(f'echo > {shlex.quote(str(bell))}')}\n"
        f"writable = {json.dumps(str(bell.parent))}\n"
    )
    argv = [lab.kanproof, "daemon", "--config", config]
    with (
        open(bell, "r+b", buffering=0) as rings,
        api.connect(config=config) as client,
        subprocess.Popen(argv, stderr=subprocess.DEVNULL) as daemon,
    ):
        try:
            yield compare(
                "From a parent's end to its child's start",
                partial(hand_off, client, rings),
                partial(wall_seconds, partial(subprocess.run, lab.bare_python, check=True)),
                at_most=25,
                rounds=lab.size(15),
            )
        finally:
            daemon.terminate()


def hand_off(client, rings):
    parent = client.create("The parent", initial_status="blocked")["id"]
    child = client.create("The child", parents=[parent])["id"]
    client.call("unblock", task_id=parent)
    parent_ended, child_started = next_ring(rings), next_ring(rings)
    await_quiet(client, child)
    return child_started - parent_ended


def next_ring(rings):
    if not select.select([rings], [], [], PATIENCE_SECONDS)[0]:
        raise TimeoutError("No worker started.")
    rings.read(1)
    return time.perf_counter()


def await_quiet(client, card_id):
    """A supervisor that is still exiting would slow the baseline, and flatter the ratio."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while client.card(card_id)["status"] != "done":
        if time.monotonic() > deadline:
            raise TimeoutError("The child never finished.")
        time.sleep(0.02)
    time.sleep(0.2)
