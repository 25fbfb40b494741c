"""Claiming and completing on one PostgreSQL server, by several processes: against Procrastinate.

Both commit twice for each piece of work, and each commit is on the disk before it returns.
Kanproof is told its cards, where Procrastinate finds its jobs and starts a worker for each round.
Kanproof also signs twice and makes a workspace.
"""

import asyncio
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec

import kanproof
from benchmarks import postgres_claimers
from benchmarks.lab import Unavailable
from benchmarks.ratios import Ratio, in_turn, wall_seconds
from tests.support.agent_clis import TOOLS
from tests.support.postgres import Postgres

PROCESSES = (1, 4, 16)
BATCH = 640  # enough that starting Procrastinate's workers is a small part of a round
ROUNDS = 5


def measure(lab):
    if not (TOOLS / "postgres").exists():
        raise Unavailable("PostgreSQL is not installed. Run .ci/install-postgres.")
    if find_spec("procrastinate") is None:
        raise Unavailable("Procrastinate is not installed. It is in the `bench` extra.")
    size = lab.size(BATCH, 4)
    with Postgres(fsync="on", shared_buffers="128MB") as server:
        board, queue = server.new_board(), server.new_board(migrated=False)
        asyncio.run(make_queue(queue))
        for count in lab.size(PROCESSES, (2,)):
            with (
                started("Kanproof", board, count) as ours,
                started("Procrastinate", queue, count) as theirs,
            ):
                seconds = in_turn(
                    partial(our_round, board, ours, size),
                    partial(their_round, queue, theirs, size),
                    rounds=lab.size(ROUNDS),
                )
            name = f"Claim and complete on PostgreSQL, {count} at once, against Procrastinate"
            yield Ratio(name, *(each / size for each in seconds), at_most=1)


@contextmanager
def started(queue, url, count):
    argv = [sys.executable, postgres_claimers.__file__, queue, url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        claimers = [stack.enter_context(subprocess.Popen(argv, **pipes)) for _ in range(count)]
        expect(claimers, "ready")
        yield claimers


def our_round(url, claimers, size):
    """Each process has its share of the cards, as a claim by hand names its card."""
    with kanproof.connect(db=url) as board:
        ids = [board.create("A card")["id"] for _ in range(size)]
        shares = [ids[place :: len(claimers)] for place in range(len(claimers))]
        seconds = wall_seconds(partial(work, claimers, shares))
        if any(board.card(card_id)["status"] != "done" for card_id in ids):
            raise RuntimeError("Kanproof left a card undone.")
    return seconds


def their_round(url, claimers, size):
    asyncio.run(defer(url, size))
    seconds = wall_seconds(partial(work, claimers, [()] * len(claimers)))
    if asyncio.run(count_undone(url)):
        raise RuntimeError("Procrastinate left a job undone.")
    return seconds


def work(claimers, shares):
    for claimer, share in zip(claimers, shares, strict=True):
        print(*share, file=claimer.stdin, flush=True)
    expect(claimers, "done")


def expect(claimers, word):
    if any(claimer.stdout.readline().strip() != word for claimer in claimers):
        raise RuntimeError("A claimer failed.")


async def make_queue(url):
    async with postgres_claimers.procrastinate_app(url).open_async() as app:
        await app.schema_manager.apply_schema_async()


async def defer(url, size):
    async with postgres_claimers.procrastinate_app(url).open_async() as app:
        await app.tasks["nothing"].batch_defer_async(*[{}] * size)


async def count_undone(url):
    sql = "SELECT count(*) FROM procrastinate_jobs WHERE status <> 'succeeded'"
    async with postgres_claimers.procrastinate_app(url).open_async() as app:
        return (await app.connector.execute_query_one_async(sql))["count"]
