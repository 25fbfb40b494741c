"""The limits past which a request is refused.

A case takes a harness and a size. It sets up, and gives the one step that meets the limit.
Edges are written out as the manual has them, so that a changed limit fails here.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import msgspec
from msgspec import Struct

from kanproof.api import Client
from kanproof.cluster import blobs
from kanproof.config.loading import load_config
from kanproof.model.errors import LimitExceeded
from kanproof.model.limits import KIB, MIB
from kanproof.runners.junit import ANY_RUNNER, read_report
from kanproof.store import cluster, runs
from kanproof.supervisor.client import Call, RunClient
from kanproof.supervisor.lease import Lease
from kanproof.supervisor.server import RunServer
from kanproof.supervisor.system_prompt import guide_for
from tests.support.boards import do
from tests.support.repos import commit, make_repo


class Refusal(NamedTuple):
    name: str
    constant: str | None  # in model/limits.py
    row: str | None  # how its row in docs/limits.md starts
    edge: int
    says: str
    prepare: Callable
    mib: int = 256
    seconds: int = 5


REFUSALS = []


def refusal(*facts, **caps):
    def add(prepare):
        REFUSALS.append(Refusal(prepare.__name__, *facts, prepare, **caps))

    return add


def text(size):
    """Fewer characters than bytes, where a limit in bytes could be taken for one in characters."""
    return "é" * 8 + "x" * (size - 16)


def stored(harness):
    tables = ("cards", "comments", "attachments", "runs", "events", "jobs")
    return [harness.person.db.execute(f"SELECT * FROM {table}") for table in tables]


def _saves_text(operation, field, others, harness, size):
    if operation not in ("create", "cronjob"):
        others = others | {"task_id": harness.create()}

    def act():
        do(harness.person, operation, **others | {field: text(size)})
        assert text(size) in repr(stored(harness))

    return act


def texts(constant, row, edge, says, *uses):
    required = {
        "create": {"title": "a card"},
        "comment": {"body": "a comment"},
        "cronjob": {"action": "create", "schedule": "every 1h", "prompt": "a job"},
    }
    for use in uses:
        operation, field = use.split(".")
        prepare = partial(_saves_text, operation, field, required.get(operation, {}))
        REFUSALS.append(Refusal(use, constant, row, edge, says, prepare))


texts(
    *("TITLE_BYTES", "A title", 2 * KIB, "2 KiB"),
    *("create.title", "create.idempotency_key", "edit.title", "cronjob.name"),
)
texts("BODY_BYTES", "A body", 2 * MIB, "2 MiB", "create.body", "edit.body", "cronjob.prompt")
texts(
    *("NOTE_BYTES", "A comment", 256 * KIB, "256 KiB"),
    *("comment.body", "complete.summary", "complete.result", "block.reason", "cancel.reason"),
)
texts(
    *("NAME_BYTES", "A name", 256, "256 bytes"),
    *("create.tenant", "create.model", "create.assignee", "comment.author", "set_model.model"),
)
texts(
    *("COMMAND_BYTES", "A card's check", 16 * KIB, "16 KiB"),
    *("create.check", "create.hidden_check", "edit.check"),
)


@refusal("NAME_BYTES", "A name", 256, "256 bytes")
def branch(harness, size):
    repo = make_repo(Path("repo").absolute())
    name = f"{'b' * 100}/{text(size - 101)}"
    return partial(harness.create, workspace=f"worktree:{repo}", branch=name)


@refusal("BRANCH_PART_BYTES", "A part of a branch", 250, "250 bytes")
def part_of_a_branch(harness, size):
    repo = make_repo(Path("repo").absolute())

    def act():
        card_id = harness.create(workspace=f"worktree:{repo}", branch=text(size))
        workspace = Path(do(harness.person, "claim", task_id=card_id).workspace)
        commit(workspace, {"new.txt": "x\n"})

    return act


@refusal("TITLE_BYTES", "A title", 2 * KIB, "2 KiB")
def key_in_a_plan(harness, size):
    return _loads(harness, "plan.toml", f'[[card]]\ntitle = "a card"\nkey = "{text(size)}"\n', 1)


@refusal("TITLE_BYTES", "A title", 2 * KIB, "2 KiB")
def workspace(harness, size):
    path = (f"dir:{Path.cwd()}" + f"/{'d' * 99}" * 30)[: size - 1]
    return partial(harness.create, workspace=f"{path}d")


@refusal("NOTE_BYTES", "A comment", 256 * KIB, "256 KiB")
def metadata(harness, size):
    return _completes(harness, metadata={"k": text(size - len('{"k":""}'))})


@refusal("METADATA_DEPTH", "Metadata's nesting", 32, "32 deep")
def nesting(harness, depth):
    nested = {"k": 1}
    for _ in range(depth - 1):
        nested = {"k": nested}
    return _completes(harness, metadata=nested)


@refusal("CLAIMS_PER_COMPLETION", "Claims", 200, "200")
def claims(harness, count):
    return _completes(
        harness, created_artifacts=[{"kind": "x", "id": f"{n}"} for n in range(count)]
    )


def _completes(harness, **hand_off):
    return partial(do, harness.worker(harness.create()), "complete", **hand_off)


@refusal("ATTACHMENT_BYTES", "An attachment", 25 * MIB, "25 MiB")
def attachment(harness, size):
    file = {"filename": "big", "content_base64": bytes(size)}
    return partial(do, harness.person, "attach", task_id=harness.create(), **file)


@refusal(None, "An attachment's name", 200, "200 bytes")
def name_of_an_attachment(harness, size):
    card_id = harness.create()

    def act():
        do(harness.person, "attach", task_id=card_id, filename=text(size), content_base64=b"x")
        (listed,) = do(harness.person, "attachments", task_id=card_id).attachments
        assert Path(listed.stored_path).read_bytes() == b"x"

    return act


@refusal("ATTACHMENT_BYTES", "An attachment", 25 * MIB, "25 MiB")
def artifacts(harness, size):
    Path("one").write_bytes(bytes(MIB))
    Path("two").write_bytes(bytes(size - MIB))
    worker = harness.worker(harness.create(workspace=f"dir:{Path.cwd()}"))
    return partial(do, worker, "complete", artifacts=["one", "two"])


@refusal("REQUEST_BYTES", "One call", 40 * MIB, "40 MiB", mib=512)
def call_from_a_worker(harness, size):
    worker, client = harness.worker(harness.create()), RunClient(f"{Path.cwd()}/socket", "token")
    comment = {"body": "", "max_len": 10}
    comment["body"] = "x" * (size - len(msgspec.json.encode(Call("token", "comment", comment))))

    def act():
        lease = Lease(worker, runs.get(worker.db, worker.actor.run_id), 0)
        with (
            worker.another() as board,
            RunServer(board, Path(client.socket), "token", lease) as server,
        ):
            server.start({})
            client.call("comment", comment)

    return act


@refusal("CONFIG_BYTES", "A config", MIB, "1 MiB")
def config(_, size):
    file = Path("kanproof.toml")
    file.write_text(_padded("max_parallel = 7\n", "# a remark\n", size))
    return lambda: _expect(load_config(file).max_parallel, 7)


@refusal("PLAN_BYTES", "A plan", 64 * MIB, "64 MiB", mib=1024, seconds=30)
def size_of_a_toml_plan(harness, size):
    body = "A line of the specification.\n" * 2000
    cards = [f"[[card]]\ntitle = 'Card {n}'\nbody = '''\n{body}'''\n" for n in range(1150)]
    return _loads(harness, "plan.toml", _padded("".join(cards), "# a remark\n", size), len(cards))


@refusal("PLAN_BYTES", "A plan", 64 * MIB, "64 MiB", mib=1024, seconds=30)
def size_of_a_task_list(harness, size):
    body = "  A line of the specification.\n" * 2000
    cards = [f"- [ ] Card {n}\n{body}" for n in range(1080)]
    return _loads(
        harness, "plan.md", _padded("".join(cards) + "\n", "A remark.\n", size), len(cards)
    )


@refusal("PLAN_CARDS", "A plan", 100_000, "100,000", mib=1024, seconds=60)
def cards_in_a_plan(harness, count):
    return _loads(harness, "plan.md", "".join(f"- [ ] Card {n}\n" for n in range(count)), count)


def _loads(harness, name, plan, cards):
    Path(name).write_text(plan)

    def act():
        Client(harness.person).load(name)
        _expect(harness.person.db.value("SELECT count(*) FROM cards"), cards)

    return act


@refusal("REPORT_BYTES", "A check's test report", 64 * MIB, "64 MiB", mib=1024, seconds=30)
def report_of_a_check(_, size):
    output = f"<system-out>{'x' * 600}</system-out>"
    tests = "".join(f'<testcase name="t{n}">{output}</testcase>' for n in range(100_000))
    written = _padded(f"<testsuite>{tests}</testsuite>", "\n", size).encode()

    def act():
        report = read_report({ANY_RUNNER: written}, Path.cwd())
        if report.fault:  # which fails the check, with these words
            raise LimitExceeded(report.fault)
        _expect(len(report.having("passed")), 100_000)

    return act


@refusal("BLOB_BYTES", "What is sent", 2048 * MIB, "2 GiB", seconds=30)
def blob(harness, size):
    """Of a file with a hole. At the edge it is read whole, but counted in place of being stored."""
    sizes = []

    def act():
        with patch.object(cluster, "add_chunk", lambda *given: sizes.append(len(given[-1]))):
            blobs.send(harness.system, "folder", "t_1", Struct(), lambda file: file.truncate(size))
        _expect(sum(sizes), size)

    return act


@refusal("LONGEST_DURATION", "A duration", 366 * 86400, "a year")
def duration(harness, seconds):
    return lambda: harness.work(harness.create(max_runtime=f"{seconds}s"))


@refusal("SKILL_BYTES", "A run's skills", 32 * KIB, "32 KiB")
def skills(harness, size):
    """Their headings count too."""
    files, config = [Path("a.md").absolute(), Path("b.md").absolute()], harness.person.config
    files[0].write_text(text(KIB))
    files[1].write_text(text(size - KIB - 2 * len("\n# Skill: a\n\n\n")))
    return partial(guide_for, config, config.lanes["builder"], [*map(str, files)])


@refusal("CARDS_PER_RUN", "What one run", 100, "100 cards")
def cards_of_a_run(harness, count):
    return _last_of(count, partial(do, harness.worker(harness.create()), "create", title="more"))


@refusal("CARDS_PER_RUN", None, 100, "100 workers")
def workers_of_a_swarm(harness, count):
    workers = [{"assignee": "builder", "title": f"Part {n}"} for n in range(count)]
    lanes = {"verifier": "second", "synthesizer": "second"}
    return partial(do, harness.person, "swarm", goal="A goal", workers=workers, **lanes)


@refusal("JOBS_PER_RUN", "What one run", 10, "10 jobs")
def jobs_of_a_run(harness, count):
    worker, numbers = harness.worker(harness.create()), iter(range(count))
    return _last_of(count, lambda: _add_job(worker, next(numbers)))


@refusal(None, "Live cron jobs", 200, "200")
def jobs_of_all_runs(harness, count):
    worker = None
    for number in range(count):
        if number % 10 == 0:
            if worker:
                harness.work(worker.actor.card_id)
            worker = harness.worker(harness.create())
        if number < count - 1:
            _add_job(worker, number)
    return partial(_add_job, worker, count)


def _add_job(worker, number):
    do(worker, "cronjob", action="create", schedule="every 1h", prompt=f"Job {number}")


@refusal("FOLLOW_UP_DEPTH", "Cards made by workers", 8, "8 follow-ups")
def follow_ups(harness, depth):
    card_id = harness.create()
    for _ in range(depth - 1):
        made = do(harness.worker(card_id), "create", title="more").id
        harness.work(card_id)
        card_id = made
    return partial(do, harness.worker(card_id), "create", title="more")


def _last_of(count, step):
    for _ in range(count - 1):
        step()
    return step


def _padded(start, filler, size):
    assert len(start) <= size
    return (start + filler * ((size - len(start)) // len(filler) + 1))[:size]


def _expect(found, wanted):
    assert found == wanted
