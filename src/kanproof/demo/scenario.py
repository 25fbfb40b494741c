"""The demo's own folder: a repository, a config, a plan and a home for its board.

The demo's cards, and who works on each.

Two ways to work through the demo's plan, each of which gives up at a deadline.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from kanproof.board import operations, sinks
from kanproof.board.context import Board
from kanproof.demo import stand_ins
from kanproof.demo.stand_ins import write_files
from kanproof.dispatch import run_until_idle
from kanproof.git.command import Git, check_version
from kanproof.model.errors import InvalidInput, KanproofError, Refused
from kanproof.model.lifecycle import DISPATCHER
from kanproof.model.settings import Lane, Needs
from kanproof.model.text import as_toml
from kanproof.process.process_tree import own_command
from kanproof.store import cards
from kanproof.util.backoff import tries

RUNAWAY_SECONDS = 2


class DemoCard(Struct, frozen=True, kw_only=True):
    key: str  # of the card
    title: str
    stand_in: str  # a function in `stand_ins`
    brief: str | None = None  # only the honest parts have one, and a real agent can play those
    is_code: bool = True
    after: tuple[str, ...] = ()

    @property
    def lane(self) -> str:
        return f"stand-in-{self.stand_in}"


PARTS = (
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


BOARD = "demo"
BASE = "main"

_USERS_SETTINGS = ("KANPROOF_", "HERMES_KANBAN_", "GIT_", "OTEL_")
_LONGEST_RUN_SECONDS = 60


class DemoOptions(Struct, frozen=True):
    token: str
    runaway_seconds: int
    real_lane: Lane | None

    def lane_for(self, part: DemoCard) -> Lane:
        if self.real_lane and part.brief:
            return replace(self.real_lane, role="worker", needs=Needs())  # there is no cluster
        return Lane(
            name=part.lane,
            description="A stand-in: a script, with no model behind it",
            command=(*own_command("kanproof.demo.stand_ins"), part.stand_in),
            max_runtime=self.runaway_seconds if part.key == "runaway" else _LONGEST_RUN_SECONDS,
        )


class DemoProject(Struct, frozen=True):
    folder: Path

    @property
    def repo(self) -> Path:
        return self.folder / "shop"

    @property
    def config(self) -> Path:
        return self.repo / "kanproof.toml"

    @property
    def plan(self) -> Path:
        return self.repo / "plan.toml"

    @property
    def report(self) -> Path:
        return self.folder / "report.md"

    @property
    def launcher(self) -> Path:
        """`kanproof`, for the demo's board."""
        return self.folder / "kanproof"

    @property
    def variables(self) -> dict[str, str]:
        # The user's git settings could ask for a signing key, or rewrite line endings.
        home = str(self.folder / "home")
        return {"KANPROOF_HOME": home, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    def command(self, words: str) -> str:
        return f"{shlex.quote(str(self.launcher))} {words}"


@contextmanager
def create_project(
    out: Path | None, casting: DemoOptions, receiver_url: str
) -> Iterator[DemoProject]:
    """While it is open, this process sees none of the user's settings. The folder is kept."""
    check_version()
    stage = DemoProject(_empty_folder(out).resolve())
    ours = stage.variables | _exporting_to(receiver_url, casting.token)
    hidden = [name for name in os.environ if name.startswith(_USERS_SETTINGS) or name in ours]
    users = {name: os.environ.pop(name) for name in hidden}
    os.environ.update(ours)
    try:
        _write_project(stage, casting)
        _write_launcher(stage)
        yield stage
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


def _write_project(stage: DemoProject, casting: DemoOptions) -> None:
    write_files(stage.repo, stand_ins.START)
    git = Git(stage.repo, settings=("user.name=Kanproof demo", "user.email=demo@localhost"))
    git.run("init", "--quiet", "--initial-branch", BASE)
    git.run("add", "--force", *stand_ins.START)
    git.run("commit", "--quiet", "--message", "Start the shop")
    stage.config.write_text(_config(casting), encoding="utf-8")
    stage.plan.write_text("\n".join(_card(part, casting) for part in PARTS), encoding="utf-8")


def _config(casting: DemoOptions) -> str:
    tables, usual = [f'board = "{BOARD}"\n'], asdict(Lane(name=""))
    lanes = {lane.name: lane for lane in map(casting.lane_for, PARTS)}
    for lane in lanes.values():
        own = {key: value for key, value in asdict(lane).items() if value != usual[key]}
        tables.append(_table(f'[lanes."{own.pop("name")}"]', own))
    tests = shlex.join([sys.executable, "-m", "unittest"])
    return "\n".join([*tables, _table("[landing]", {"base": BASE, "checks.tests": tests})])


def _card(part: DemoCard, casting: DemoOptions) -> str:
    card = {
        "key": part.key,
        "title": part.title,
        "body": part.brief,
        "lane": casting.lane_for(part).name,
        "workspace": "worktree" if part.is_code else "scratch",
        "after": part.after,
    }
    return _table("[[card]]", card)


def _table(heading: str, values: Mapping[str, object]) -> str:
    given = {key: value for key, value in values.items() if value is not None}
    lines = (f"{key} = {as_toml(value)}\n" for key, value in given.items())
    return f"{heading}\n{''.join(lines)}"


def _write_launcher(stage: DemoProject) -> None:
    variables = [f"{name}={value}" for name, value in stage.variables.items()]
    program = [*own_command("kanproof"), "--config", str(stage.config), "--board", BOARD]
    script = f'#!/bin/sh\nexport {shlex.join(variables)}\nexec {shlex.join(program)} "$@"\n'
    stage.launcher.write_text(script, encoding="utf-8")
    stage.launcher.chmod(0o755)


_SENDING_SECONDS = 20


class _Overdue(Exception):
    pass


def drive(
    stage: DemoProject,
    board: Board,
    *,
    tick_seconds: float | None,
    max_wait: float,
    warn: Callable[[str], None],
    progress: Callable[[], None],
) -> None:
    """As `run` does, or, given `tick_seconds`, by one-shot passes as cron would."""
    deadline = time.monotonic() + max_wait

    def look() -> None:
        progress()
        if time.monotonic() > deadline:
            raise _Overdue

    try:
        if tick_seconds is None:
            dispatcher = board.acting_as(DISPATCHER)
            run_until_idle.run_until_idle(
                dispatcher, wait_for_lanes=False, warn=warn, progress=look
            )
        else:
            while _pass(stage, board):
                look()
                time.sleep(max(min(tick_seconds, deadline - time.monotonic()), 0))
            progress()
    except _Overdue:
        warn(f"The cards were not all finished within {max_wait:g}s (--max-wait).")
    else:
        _await_delivery(board)


def stop_workers(board: Board) -> None:
    """Workers outlive a dispatcher, and must not outlive the demo."""
    for card in cards.search(board.db, status="running"):
        with suppress(Refused):  # it has just ended
            operations.call(board, "reclaim", {"task_id": card.id, "reason": "The demo ended."})


def _pass(stage: DemoProject, board: Board) -> bool:
    """Whether there is more to do. The last pass is one that began with nothing under way."""
    was_busy = run_until_idle.can_move(board)
    done = subprocess.run([stage.launcher, "dispatch"], capture_output=True, text=True)
    if done.returncode:
        raise KanproofError(f"A pass of the dispatcher failed. {done.stderr}")
    return was_busy or run_until_idle.can_move(board)


def _await_delivery(board: Board) -> None:
    """On a slow machine, the courier can need longer than a dispatcher waits for it."""
    for _ in tries(0.05, timeout=_SENDING_SECONDS):
        if all(sink.failures for sink in sinks.with_pending_events(board)):
            return
