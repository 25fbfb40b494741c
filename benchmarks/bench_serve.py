"""What `serve` costs while idle, and whether it grows over 5,000 real runs."""

import subprocess
import time

import psutil

from benchmarks.ratios import Figure, Ratio
from kanproof import api
from kanproof.model.cards import Draft, PlanEntry

CONFIG = '[lanes.builder]\ncommand = ["true"]\ncomplete_on_exit = true\n'
RUNS = 5_000
BATCHES = 10  # the first fills the caches, and what follows is held against it
IDLE_SECONDS = 20
SETTLING_SECONDS = 2  # it reaps its last supervisors on its next pass
STALLED_SECONDS = 120


def measure(lab):
    config = lab.config(CONFIG)
    argv = [lab.kanproof, "serve", "--port", "0", "--config", config]
    with (
        api.connect(config=config) as client,
        subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server,
    ):
        try:
            server.stdout.readline()
            yield from watch(lab, client, psutil.Process(server.pid))
        finally:
            server.terminate()


def watch(lab, client, server):
    batch = lab.size(RUNS // BATCHES)
    sizes = []
    for runs in (batch, batch * lab.size(BATCHES - 1)):
        work(client, runs)
        time.sleep(lab.size(SETTLING_SECONDS, 0))
        sizes.append((server.memory_info().rss / 2**20, lasting_descriptors(server)))
    (memory_before, files_before), (memory, files) = sizes
    after = f"of `serve` after {RUNS:,} runs, against {RUNS // BATCHES}"
    yield Ratio(f"Memory {after}", memory, memory_before, 1.1, "MB")
    yield Ratio(f"Descriptors {after}", files, files_before, 1, "")
    share = server.cpu_percent(lab.size(IDLE_SECONDS, 0.1))
    yield Figure("Share of a core that an idle `serve` takes", share, "%", 1)


def lasting_descriptors(server):
    """A pass opens one or two for a moment."""
    return min(time.sleep(0.05) or server.num_fds() for _ in range(5))


def work(client, runs):
    keys = [f"{time.time_ns()}-{n}" for n in range(runs)]
    client.call("load", entries=[PlanEntry(key=k, draft=Draft(title=k), place=k) for k in keys])
    last, moved_at = None, time.monotonic()
    while set(counts := client.call("stats")["by_status"]) != {"done"}:
        if counts != last:
            last, moved_at = counts, time.monotonic()
        elif time.monotonic() - moved_at > STALLED_SECONDS:
            raise TimeoutError(f"The cards have stopped moving: {counts}")
        time.sleep(0.25)
