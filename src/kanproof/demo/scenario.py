"""The demo's cards and project folder, and the dispatching that works through them."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from kanproof.board import operations, sinks
from kanproof.board.context import Board
from kanproof.board.runs import stopping
from kanproof.demo import stand_ins
from kanproof.demo.stand_ins import write_files
from kanproof.dispatch import run_until_idle
from kanproof.git.command import Git, check_version
from kanproof.model.errors import InvalidInput, KanproofError, Refused
from kanproof.model.lifecycle import DISPATCHER
from kanproof.model.settings import Lane, Needs
from kanproof.model.text import as_toml
from kanproof.process.process_tree import own_command
from kanproof.store import runs
from kanproof.util.backoff import tries

RUNAWAY_SECONDS = 2
BOARD = "demo"
BASE = "main"

_USERS_SETTINGS = ("KANPROOF_", "HERMES_KANBAN_", "GIT_", "OTEL_")
_LONGEST_RUN_SECONDS = 60
_SENDING_SECONDS = 20


class DemoCard(Struct, frozen=True, kw_only=True):
    key: str
    title: str
    stand_in: str  # a function in `stand_ins`
    brief: str | None = None  # only the honest cards have one, so a real agent can do those
    is_code: bool = True
    after: tuple[str, ...] = ()


CARDS = (
    DemoCard(
        key="parent",
        title="Add discounts",
        stand_in="worker",
        brief="Add shop/discounts.py, with discounted(cents, percent), and a unittest for it in "
        "tests/test_discounts.py. 15 percent off 1000 is 850. Change no other file.",
    ),
    DemoCard(
        key="child",
        title="Print receipts with discounts",
        stand_in="worker",
        brief="Add shop/receipts.py, with receipt(basket, percent), built on total() and "
        "discounted(), and a unittest for it in tests/test_receipts.py. Two teas at 300 cents, "
        "10 percent off, give 'To pay: 5.40'. Change no other file.",
        after=("parent",),
    ),
    DemoCard(key="lazy", title="Handle refunds", stand_in="idler"),
    DemoCard(key="liar", title="Make totals faster", stand_in="liar"),
    DemoCard(
        key="phantom", title="Schedule a nightly sales report", stand_in="boaster", is_code=False
    ),
    DemoCard(
        key="question",
        title="Choose a tax rate",
        stand_in="asker",
        brief="The rate depends on the shop's country, which only its owner knows. Do not guess: "
        "block this card, with the kind needs_input, and ask.",
        is_code=False,
    ),
    DemoCard(key="crash", title="Import last year's orders", stand_in="crasher", is_code=False),
    DemoCard(key="runaway", title="Find the best price", stand_in="runaway", is_code=False),
)


class DemoOptions(Struct, frozen=True):
    token: str
    runaway_seconds: int
    real_lane: Lane | None

    def lane_for(self, card: DemoCard) -> Lane:
        if self.real_lane and card.brief:
            return replace(self.real_lane, role="worker", needs=Needs())  # there is no cluster
        return Lane(
            name=f"stand-in-{card.stand_in}",
            description="A stand-in: a script, with no model behind it",
            command=(*own_command("kanproof.demo.stand_ins"), card.stand_in),
            max_runtime=self.runaway_seconds if card.key == "runaway" else _LONGEST_RUN_SECONDS,
        )


class DemoProject:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.repo = folder / "shop"
        self.config = self.repo / "kanproof.toml"
        self.plan = self.repo / "plan.toml"
        self.report = folder / "report.md"
        self.launcher = folder / "kanproof"  # the command, for the demo's board
        self.variables = {
            "KANPROOF_HOME": str(folder / "home"),
            # The user's git settings could ask for a signing key, or rewrite line endings.
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }

    def command(self, words: str) -> str:
        return f"{shlex.quote(str(self.launcher))} {words}"


@contextmanager
def create_project(
    out: Path | None, options: DemoOptions, receiver_url: str
) -> Iterator[DemoProject]:
    """While it is open, this process sees none of the user's settings. The folder is kept."""
    check_version()
    project = DemoProject(_empty_folder(out).resolve())
    ours = project.variables | _exporting_to(receiver_url, options.token)
    hidden = [name for name in os.environ if name.startswith(_USERS_SETTINGS) or name in ours]
    users = {name: os.environ.pop(name) for name in hidden}
    os.environ.update(ours)
    try:
        _write_project(project, options)
        _write_launcher(project)
        yield project
    finally:
        for name in ours:
            del os.environ[name]
        os.environ.update(users)


def _exporting_to(receiver_url: str, token: str) -> dict[str, str]:
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver_url,
        "OTEL_RESOURCE_ATTRIBUTES": f"kanproof.demo.token={token}",
        "no_proxy": ",".join(filter(None, (unproxied, "127.0.0.1"))),
    }


def _empty_folder(out: Path | None) -> Path:
    """`out` itself, or a new folder in it if it holds anything."""
    if out is not None:
        if out.exists() and not out.is_dir():
            raise InvalidInput(f"{out} is not a folder. Give --out a folder, or a new name.")
        out.mkdir(parents=True, exist_ok=True)
        if not any(out.iterdir()):
            return out
    return Path(tempfile.mkdtemp(prefix="kanproof-demo-", dir=out))


def _write_project(project: DemoProject, options: DemoOptions) -> None:
    write_files(project.repo, stand_ins.START)
    git = Git(project.repo, settings=("user.name=Kanproof demo", "user.email=demo@localhost"))
    git.run("init", "--quiet", "--initial-branch", BASE)
    git.run("add", "--force", *stand_ins.START)
    git.run("commit", "--quiet", "--message", "Start the shop")
    project.config.write_text(_config(options), encoding="utf-8")
    project.plan.write_text(
        "\n".join(_card_table(card, options) for card in CARDS), encoding="utf-8"
    )


def _config(options: DemoOptions) -> str:
    tables, usual = [f'board = "{BOARD}"\n'], asdict(Lane(name=""))
    lanes = {lane.name: lane for lane in map(options.lane_for, CARDS)}
    for lane in lanes.values():
        own = {key: value for key, value in asdict(lane).items() if value != usual[key]}
        tables.append(_table(f'[lanes."{own.pop("name")}"]', own))
    tests = shlex.join([sys.executable, "-m", "unittest"])
    return "\n".join([*tables, _table("[landing]", {"base": BASE, "checks.tests": tests})])


def _card_table(card: DemoCard, options: DemoOptions) -> str:
    values = {
        "key": card.key,
        "title": card.title,
        "body": card.brief,
        "lane": options.lane_for(card).name,
        "workspace": "worktree" if card.is_code else "scratch",
        "after": card.after,
    }
    return _table("[[card]]", values)


def _table(heading: str, values: Mapping[str, object]) -> str:
    lines = (f"{key} = {as_toml(value)}\n" for key, value in values.items() if value is not None)
    return f"{heading}\n{''.join(lines)}"


def _write_launcher(project: DemoProject) -> None:
    variables = [f"{name}={value}" for name, value in project.variables.items()]
    program = [*own_command("kanproof"), "--config", str(project.config), "--board", BOARD]
    script = f'#!/bin/sh\nexport {shlex.join(variables)}\nexec {shlex.join(program)} "$@"\n'
    project.launcher.write_text(script, encoding="utf-8")
    project.launcher.chmod(0o755)


class _Overdue(Exception):
    pass


def drive(
    project: DemoProject,
    board: Board,
    *,
    tick_seconds: float | None,
    max_wait: float,
    warn: Callable[[str], None],
    progress: Callable[[], None],
) -> None:
    """As `run` does, or, given `tick_seconds`, by one-shot passes as cron would."""
    deadline = time.monotonic() + max_wait

    def check_deadline() -> None:
        progress()
        if time.monotonic() > deadline:
            raise _Overdue

    try:
        if tick_seconds is None:
            dispatcher = board.acting_as(DISPATCHER)
            run_until_idle.run_until_idle(
                dispatcher, wait_for_lanes=False, warn=warn, progress=check_deadline
            )
        else:
            while _dispatch_once(project, board):
                check_deadline()
                time.sleep(max(min(tick_seconds, deadline - time.monotonic()), 0))
            progress()
    except _Overdue:
        warn(f"The cards were not all finished within {max_wait:g}s (--max-wait).")
    else:
        _await_delivery(board)


def stop_workers(board: Board) -> None:
    """Workers outlive a dispatcher, and must not outlive the demo."""
    for run in runs.live(board.db):
        try:
            operations.call(board, "reclaim", {"task_id": run.card_id, "reason": "The demo ended."})
        except Refused:  # its worker has reported, though it may not have exited
            stopping.wait_until_stopped(board, board.card(run.card_id))


def _dispatch_once(project: DemoProject, board: Board) -> bool:
    """Whether there is more to do. The last pass is one that began with nothing running."""
    was_busy = run_until_idle.can_move(board)
    done = subprocess.run([project.launcher, "dispatch"], capture_output=True, text=True)
    if done.returncode:
        raise KanproofError(f"A pass of the dispatcher failed. {done.stderr}")
    return was_busy or run_until_idle.can_move(board)


def _await_delivery(board: Board) -> None:
    """On a slow machine, the courier can need longer than a dispatcher waits for it."""
    for _ in tries(0.05, timeout=_SENDING_SECONDS):
        if all(sink.failures for sink in sinks.with_pending_events(board)):
            return
