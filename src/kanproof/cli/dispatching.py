"""The verbs that run the dispatcher and manage its lanes, and their progress display."""

import os
import signal
import time
from argparse import SUPPRESS, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from msgspec.structs import replace

from kanproof.board import operations
from kanproof.board.context import Board
from kanproof.cli import output, verbs
from kanproof.cli.invocation import Invocation, count, seconds
from kanproof.cli.verbs import arg, flag, repeated, verb
from kanproof.dispatch import run_until_idle
from kanproof.dispatch.config_watch import ConfigWatch
from kanproof.dispatch.dispatcher import Dispatcher, Pass
from kanproof.dispatch.engines import open_engine
from kanproof.dispatch.service import POLL_SECONDS, Service, one_pass
from kanproof.landing import preflight
from kanproof.model.errors import NotFound, PreflightFailed, Unreachable
from kanproof.model.lifecycle import DISPATCHER
from kanproof.model.limits import format_duration
from kanproof.model.runs import DEFAULT_FAILURE_LIMIT
from kanproof.model.settings import Config
from kanproof.model.text import count_of, one_line
from kanproof.observe.event_text import describe_event
from kanproof.sandbox.environment import unmatched_copies
from kanproof.store import cards, queue

if TYPE_CHECKING:
    from rich.console import RenderableType

_DEFAULT_PORT = 7420
_SUMMARY_SECONDS = 0.5
_ACTIVE_SHOWN = 12


_DISPATCH_OPTIONS = (
    arg("--max", type=count, metavar="N", help="live runs on the board, in place of max_parallel"),
    arg(
        "--failure-limit",
        type=count,
        default=DEFAULT_FAILURE_LIMIT,
        metavar="N",
        help="block on the Nth failure in a row, unless the card or lane says (default 2)",
    ),
    flag("--allow-red-base", "start even though the checks fail on the base"),
)


def _dispatcher_board(cli: Invocation, args: Namespace) -> Board:
    cli.config = _with_max(cli.config, args)
    return cli.board.acting_as(DISPATCHER)


def _with_max(config: Config, args: Namespace) -> Config:
    return replace(config, max_parallel=args.max) if args.max else config


def _watch_config(board: Board, as_read: Config, args: Namespace) -> ConfigWatch | None:
    if board.config.path is None:
        return None
    flags = board.run_flags()
    return ConfigWatch(board, as_read, lambda it: flags.apply_to(_with_max(it, args)), output.note)


def _run_preflight(board: Board, args: Namespace, *, retry: bool) -> None:
    """Run the checks on the base. A failure is reported later, when a card waits on it."""
    if retry or args.allow_red_base:
        with suppress(PreflightFailed):
            preflight.ensure(board, allow_red_base=args.allow_red_base, retry=retry)


@verb("dispatch", flag("--dry-run", "only say what would start"), *_DISPATCH_OPTIONS)
def dispatch(cli: Invocation, args: Namespace) -> None:
    """Make one pass: recover lost runs, land what is handed in, start what is ready."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # to end checks in order
    board = _dispatcher_board(cli, args)
    cli.warn_all([*cli.config.warnings, *unmatched_copies(cli.config.landing)])
    if args.dry_run:
        done = Dispatcher(board).dry_run()
        done.note_skipped(board)
    else:
        run_until_idle.require_sandbox(board)
        _run_preflight(board, args, retry=False)
        with open_engine(board) as engine:
            done = one_pass(board, Dispatcher(board, engine, failure_limit=args.failure_limit))
    cli.warn_all(done.warnings)
    cli.answer(done, lambda: _describe(done, args.dry_run))


def _describe(done: Pass, dry_run: bool) -> str:
    started = "Would start" if dry_run else "Started"
    lists = {
        "Moved on by the landing queue": done.landing_moved,
        "Created by cron jobs": done.fired,
        "Gave up on": done.auto_blocked,
        "No lane": done.skipped_unassigned,
        "Lane cannot start (see `kanproof lanes`)": done.skipped_nonspawnable,
        "Lane is full": [skip["task_id"] for skip in done.skipped_per_profile_capped],
    }
    lines = [
        *(f"Ended {end.task_id}: {end.outcome} ({end.exit_kind or '-'})" for end in done.exited),
        *(f"{started} {start.task_id} in lane {start.assignee}" for start in done.spawned),
        *(f"{label}: {', '.join(ids)}" for label, ids in lists.items() if ids),
    ]
    return "\n".join(lines) or "Nothing to do."


@verb(
    "daemon",
    arg(
        "--interval",
        type=seconds,
        default=POLL_SECONDS,
        metavar="SECONDS",
        help="the longest between passes (default 1); a change to the board starts one at once",
    ),
    *_DISPATCH_OPTIONS,
    arg("--pidfile", type=Path, metavar="FILE"),
    arg("-v", "--verbose", action="store_true", help="print progress"),
    arg("--force", action="store_true", help=SUPPRESS),  # Hermes needs it
)
def daemon(cli: Invocation, args: Namespace) -> None:
    """Dispatch, land and fire cron jobs until stopped. Workers outlive it."""
    _dispatch_until_stopped(cli, args)
    cli.answer({"ok": True}, "")


def _dispatch_until_stopped(
    cli: Invocation, args: Namespace, start: Callable[[ExitStack], None] = lambda _: None
) -> None:
    """Run the daemon. `start` is called once the board is open, to start the web server."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        board = _dispatcher_board(cli, args)
        watch = _watch_config(board, cli.config, args)
        start(stack)
        cli.warn_all([*cli.config.warnings, *unmatched_copies(cli.config.landing)])
        run_until_idle.require_sandbox(board)
        if args.pidfile:
            args.pidfile.write_text(f"{os.getpid()}\n")
            stack.callback(args.pidfile.unlink, missing_ok=True)
        output.note(f"Dispatching board {board.paths.name}. Ctrl-C stops.")
        progress = _ProgressLines(board, output.note)
        has_forge = bool(board.config.landing and board.config.landing.remote)
        _run_preflight(board, args, retry=has_forge or queue.has_unfinished_code(board.db))
        options = {"failure_limit": args.failure_limit, "interval": args.interval}
        service = stack.enter_context(
            Service(board, warn=output.warn, config_watch=watch, **options)
        )
        while True:
            service.step()
            cli.board.config = board.config  # for the web board
            if args.verbose:
                with suppress(Unreachable):  # `step` reports it
                    progress.update()
            service.rest()


def _port(text: str) -> int:
    if not 0 <= int(text) <= 65535:
        raise ArgumentTypeError("it must be from 0 to 65535")
    return int(text)


@verb(
    "serve",
    arg("--host", default="127.0.0.1", help="the address to listen on (default 127.0.0.1)"),
    arg("--port", type=_port, default=_DEFAULT_PORT, help=f"0 picks one (default {_DEFAULT_PORT})"),
    repeated("--allow-host", "host_names", "NAME", "another name that browsers reach it by"),
    flag("--link", "only print the sign-in link of the server that is running"),
    *verbs.find("daemon").arguments,
)
def serve(cli: Invocation, args: Namespace) -> None:
    """Do all that `daemon` does, and serve the web board and its API."""
    if not args.link:
        _dispatch_until_stopped(cli, args, partial(_start_server, cli, args))
        return
    from kanproof.web.auth import running_servers

    if not (servers := running_servers(cli.board.paths)):
        raise NotFound("No server on this machine has this board. `kanproof serve` starts one.")
    _say_links(cli, *servers[0])


def _say_links(cli: Invocation, link: str, read_only: str) -> None:
    if cli.json:
        output.say_json({"ok": True, "link": link, "read_only_link": read_only}, indent=0)
    else:
        output.say(link)
        output.note(f"Open that link to sign in. This one can only look: {read_only}")


def _start_server(cli: Invocation, args: Namespace, stack: ExitStack) -> None:
    # Not at the top, since `--help` imports every verb.
    from kanproof.web.app import WebServer, listen
    from kanproof.web.auth import Tokens

    listener = stack.enter_context(listen(args.host, args.port))
    tokens = Tokens(cli.board.paths)
    names = [args.host, *(args.host_names or ())]
    server = stack.enter_context(WebServer(cli.board, listener, tokens, names))
    _say_links(cli, *server.links)
    if not server.is_local:
        output.warn(
            "Other machines can reach this server, and its token crosses the network unencrypted. "
            "Prefer an SSH tunnel, or put TLS in front."
        )


_LANE = arg("lane", metavar="LANE")


@verb("lanes")
def lanes(cli: Invocation, args: Namespace) -> None:
    """List the lanes, and whatever holds each back."""
    found = cli.call("lanes")["lanes"]
    rows = [("LANE", "ROLE", "AGENT", "RUNNING", "SPENT", "NOTE"), *map(_lane_row, found)]
    cli.answer(found, output.table(rows) if found else "No lanes. `kanproof init` sets one up.")


def _lane_row(lane: dict[str, Any]) -> tuple[object, ...]:
    return (
        lane["name"] + (" (default)" if lane["default"] else ""),
        lane["role"],
        " ".join(filter(None, (lane["agent"] or "command", lane["model"]))),
        "/".join(str(n) for n in (lane["running"], lane["max_parallel"]) if n is not None),
        _spent(lane),
        lane["reason"] or lane["description"],
    )


def _spent(lane: dict[str, Any]) -> str:
    spent = "none reported" if lane["spent_usd"] is None else f"${lane['spent_usd']:.2f}"
    if lane["unpriced_runs"]:
        spent += f", {count_of(lane['unpriced_runs'], 'run')} unpriced"
    return spent + (f" (estimate ${lane['estimated_usd']:.2f})" if lane["estimated_usd"] else "")


@verb("assignees")
def assignees(cli: Invocation, args: Namespace) -> None:
    """Count the cards of each lane, and of each assignee that is not one."""
    configured = {lane["name"] for lane in cli.call("lanes")["lanes"]}
    counts = cli.call("stats")["by_assignee"]
    found = [
        {"name": name, "on_disk": name in configured, "counts": counts.get(name, {})}
        for name in sorted({*configured, *counts})
    ]
    rows = [("NAME", "LANE", "COUNTS"), *map(_assignee_row, found)]
    cli.answer(found, output.table(rows) if found else "(no assignees)")


def _assignee_row(assignee: dict[str, Any]) -> tuple[object, ...]:
    counts = ", ".join(f"{status}={n}" for status, n in sorted(assignee["counts"].items()))
    return assignee["name"], "yes" if assignee["on_disk"] else "no", counts or "(idle)"


@verb("lanes pause", _LANE)
def pause(cli: Invocation, args: Namespace) -> None:
    """Start no more runs in a lane."""
    cli.answer(cli.call("pause_lane", "lane"), f"Paused {args.lane}")


@verb("lanes resume", _LANE)
def resume(cli: Invocation, args: Namespace) -> None:
    """Lift a lane's pause."""
    cli.answer(cli.call("resume_lane", "lane"), f"Resumed {args.lane}")


class _ProgressLines:
    """Prints a line for each event that marks progress."""

    def __init__(self, board: Board, say: Callable[[str], None]) -> None:
        self._board = board
        self._say = say
        self._cursor = operations.call(board, "events", {})["cursor"]

    def update(self) -> None:
        more = True
        while more:
            page = operations.call(self._board, "events", {"after": self._cursor})
            self._cursor, more = page["cursor"], page["more"]
            for event in page["events"]:
                if sentence := describe_event(event):
                    clock = time.strftime("%H:%M:%S", time.localtime(event["created_at"]))
                    self._say(f"{clock}  {self._name(event['task_id'])}{sentence}")

    def _name(self, card_id: str | None) -> str:
        card = cards.get(self._board.db, card_id) if card_id else None
        return f"{card.id}  {one_line(card.title, 40)}: " if card else ""


@contextmanager
def show_progress(board: Board, stream: TextIO) -> Iterator[Callable[[], None]]:
    """Show progress, live in a terminal. Yield a function to call when the board has changed."""
    if not stream.isatty():
        yield _ProgressLines(board, lambda line: output.say(line, stream)).update
        return
    from rich.console import Console
    from rich.live import Live

    console = Console(file=stream, markup=False, emoji=False, highlight=False)
    lines, drawn_at = _ProgressLines(board, console.print), 0.0

    def update() -> None:
        nonlocal drawn_at
        lines.update()
        if time.monotonic() - drawn_at > _SUMMARY_SECONDS:
            drawn_at = time.monotonic()
            live.update(_summary(board))

    with Live(_summary(board), console=console, transient=True, refresh_per_second=8) as live:
        yield update


def _summary(board: Board) -> "RenderableType":
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.spinner import Spinner
    from rich.table import Table
    from rich.text import Text

    counts = operations.call(board, "stats", {})["by_status"]
    active = Table.grid(padding=(0, 2))
    for status in ("running", "qc_review", "landing"):
        for card in cards.search(board.db, status=status, limit=_ACTIVE_SHOWN):
            since = format_duration(board.now() - card.updated_at)
            title = Text(one_line(card.title), no_wrap=True, overflow="ellipsis")
            active.add_row(Text(card.id, "dim"), Text(status, "cyan"), since, title)
    totals = ", ".join(f"{count} {status}" for status, count in counts.items())
    bar = ProgressBar(sum(counts.values()) or 1, counts.get("done", 0), width=40)
    return Group("", active, bar, "", Spinner("dots", Text(totals)))
