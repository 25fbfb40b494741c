"""What 200 idle runs at once cost a machine, on each database, and what Ray adds to a run.

Memory is PSS, which divides each page among the processes that share it, so the figures add up.
"""

import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from statistics import mean

import psutil

from benchmarks.lab import Unavailable
from benchmarks.ratios import Figure
from kanproof import api
from kanproof.model.cards import Draft, PlanEntry
from tests.support.agent_clis import TOOLS
from tests.support.postgres import Postgres
from tests.support.project import wait_for
from tests.support.ray_cluster import ADDRESS, Cluster

RUNS, RUNS_UNDER_RAY = 200, 20
WORKER = ["sleep", "86400"]
LANE = f"[lanes.idle]\ncommand = {WORKER}\ncpus = 0.05\n"
SETTLING_SECONDS, IDLE_SECONDS = 2, 5


def measure(lab):
    if not (TOOLS / "postgres").exists() or find_spec("ray") is None:
        raise Unavailable("It needs the `ray` extra, and PostgreSQL from .ci/install-postgres.")
    runs = lab.size(RUNS, 2)
    yield from on_this_machine(lab, "SQLite", runs)
    with Postgres(max_connections=2 * runs + 50) as server:
        yield from on_this_machine(lab, "PostgreSQL", runs, server)
    if not lab.smoke:  # a cluster takes long to start
        yield from under_ray(lab, RUNS_UNDER_RAY)


def on_this_machine(lab, database, runs, server=None):
    config = lab.config(f"max_parallel = {runs}\n{db_line(server)}{LANE}")
    argv = [lab.kanproof, "dispatch", "--config", config]
    with idle_runs(lab, config, runs, lambda: subprocess.run(argv, capture_output=True)) as chains:
        where = f"{runs} idle runs on {database}"
        yield Figure(f"Memory of a supervisor, {where}", memory(chains, "supervisor"), "MB", 25)
        yield Figure(f"Memory of a keeper and its sandbox, {where}", memory(chains, "keep"), "MB")
        yield Figure(f"Share of a core for all supervisors, {where}", load(lab, chains), "%")
        if server:
            sql = "SELECT pid FROM pg_stat_activity WHERE application_name = 'kanproof'"
            backends = [psutil.Process(pid) for (pid,) in server.admin(sql)]
            yield Figure(f"Connections, {where}", len(backends), "")
            yield Figure("Memory of the server for each of them", mean(map(pss, backends)), "MB")


def under_ray(lab, runs):
    with Cluster(hidden=lab.root) as cluster:
        settings = f'max_parallel = {runs}\nengine = "ray"\nray_address = "{ADDRESS}"\n'
        config = lab.config(f"{settings}{db_line(cluster.postgres)}{LANE}")
        words = ("dispatch", "--config", config)
        home = {"HOME": lab.folder()}
        with idle_runs(lab, config, runs, lambda: cluster.kanproof(*words, env=home)) as chains:
            where = f"{runs} idle runs under Ray"
            yield Figure(f"Memory of a supervisor, {where}", memory(chains, "supervisor"), "MB")
            yield Figure(f"Memory of an actor, {where}", memory(chains, "actor"), "MB")
            yield Figure(
                f"Share of a core for all actors, {where}", load(lab, chains, "actor"), "%"
            )


def db_line(server):
    return f'db = "{server.new_board()}"\n' if server else ""


@contextmanager
def idle_runs(lab, config, runs, dispatch):
    """Gives each run's processes by their part. Afterwards all are ended."""
    entries = [PlanEntry(key=f"k{n}", draft=Draft(title="idle"), place="") for n in range(runs)]
    with api.connect(config=config) as client, ExitStack() as stack:
        client.call("load", entries=entries)
        ids = [each["id"] for each in client.call("list")]
        stack.callback(end_all, ids)
        dispatch()
        wait_for(lambda: time.sleep(1) or len(workers_of(ids)) == runs, seconds=600)
        time.sleep(lab.size(SETTLING_SECONDS, 0))
        yield [parts_above(worker) for worker in workers_of(ids)]


def workers_of(card_ids):
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if process.info["cmdline"] == WORKER and card_of(process) in card_ids
    ]


def card_of(worker):
    with suppress(psutil.NoSuchProcess):  # it has just ended
        return worker.environ().get("KANPROOF_TASK")
    return None


def parts_above(worker):
    above = worker.parents()
    at = next(n for n, process in enumerate(above) if "kanproof.supervisor" in process.cmdline())
    return {"keep": above[:at], "supervisor": [above[at]], "actor": above[at + 1 : at + 2]}


def end_all(card_ids):
    """Each keeper then ends its tree, and each actor itself."""
    for parts in [parts_above(worker) for worker in workers_of(card_ids)]:
        parts["supervisor"][0].kill()
    wait_for(lambda: not workers_of(card_ids))


def pss(process):
    return process.memory_full_info().pss / 1e6


def memory(chains, part):
    return mean(sum(map(pss, parts[part])) for parts in chains)


def load(lab, chains, part="supervisor"):
    def used():
        return sum(sum(parts[part][0].cpu_times()[:2]) for parts in chains)

    before, began = used(), time.monotonic()
    time.sleep(lab.size(IDLE_SECONDS, 0.1))
    return 100 * (used() - before) / (time.monotonic() - began)
