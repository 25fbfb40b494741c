"""The dispatcher: one pass, or pass after pass."""

import os
import signal
from argparse import SUPPRESS, Namespace
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.cli import output
from kanproof.cli.invocation import Invocation
from kanproof.cli.progress import PlainProgress
from kanproof.cli.values import count, seconds
from kanproof.cli.verbs import arg, flag, verb
from kanproof.dispatch import night
from kanproof.dispatch.dispatcher import Dispatcher
from kanproof.dispatch.engines import open_engine
from kanproof.dispatch.once import one_pass
from kanproof.dispatch.passes import Pass
from kanproof.dispatch.service import POLL_SECONDS, Service
from kanproof.landing import preflight
from kanproof.model.actors import DISPATCHER
from kanproof.model.errors import PreflightFailed, Unreachable
from kanproof.model.runs import DEFAULT_FAILURE_LIMIT
from kanproof.store import queue

_CAPS = (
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


def _dispatching(cli: Invocation, args: Namespace) -> Board:
    if args.max:
        cli.config = replace(cli.config, max_parallel=args.max)
    return cli.board.acting_as(DISPATCHER)


def _try_base(board: Board, args: Namespace, *, retry: bool) -> None:
    """A failure is told when a card first waits on it."""
    if retry or args.allow_red_base:
        with suppress(PreflightFailed):
            preflight.ensure(board, allow_red_base=args.allow_red_base, retry=retry)


@verb("dispatch", flag("--dry-run", "only say what would start"), *_CAPS)
def dispatch(cli: Invocation, args: Namespace) -> None:
    """Make one pass: rescue lost runs, land what is handed in, start what is ready."""
    board = _dispatching(cli, args)
    cli.warn_all(cli.config.warnings)
    if args.dry_run:
        done = Dispatcher(board).rehearse()
        done.note_skipped(board)
    else:
        night.warn_if_unconfined(board, output.warn)
        _try_base(board, args, retry=False)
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
    *_CAPS,
    arg("--pidfile", type=Path, metavar="FILE"),
    arg("-v", "--verbose", action="store_true", help="print progress"),
    arg("--force", action="store_true", help=SUPPRESS),  # Hermes needs it
)
def daemon(cli: Invocation, args: Namespace) -> None:
    """Dispatch, land and fire cron jobs until stopped. Workers outlive it."""
    dispatch_until_stopped(cli, args)
    cli.answer({"ok": True}, "")


def dispatch_until_stopped(
    cli: Invocation, args: Namespace, start: Callable[[ExitStack], None] = lambda _: None
) -> None:
    """`start` begins whatever runs beside the loops, once the board is open."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        board = _dispatching(cli, args)
        start(stack)
        cli.warn_all(cli.config.warnings)
        night.warn_if_unconfined(board, output.warn)
        if args.pidfile:
            args.pidfile.write_text(f"{os.getpid()}\n")
            stack.callback(args.pidfile.unlink, missing_ok=True)
        output.note(f"Dispatching board {board.places.name}. Ctrl-C stops.")
        progress = PlainProgress(board, output.note)
        _try_base(board, args, retry=queue.has_unfinished_code(board.db))
        options = {"failure_limit": args.failure_limit, "interval": args.interval}
        service = stack.enter_context(Service(board, warn=output.warn, **options))
        while True:
            service.step()
            if args.verbose:
                with suppress(Unreachable):  # `step` tells of it
                    progress.update()
            service.rest()
