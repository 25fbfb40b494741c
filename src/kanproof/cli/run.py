"""The `run` and `report` verbs."""

import os
import shlex
import signal
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from kanproof.board import onto
from kanproof.board.context import Board, RunFlags
from kanproof.cli import output, report_text
from kanproof.cli.cards import DRY_RUN, describe_load, show_plan
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import arg, flag, verb
from kanproof.model.errors import InvalidConfig, InvalidInput
from kanproof.model.text import count_of
from kanproof.observe import report as reports
from kanproof.sandbox.environment import unmatched_copies
from kanproof.store import runs

_UNFINISHED = 3  # an exit status


@verb(
    "run",
    arg("plan", nargs="?", help="a file of tasks, or its folder; leave out to carry on"),
    DRY_RUN,
    arg("--agent", help="claude, codex, gemini, opencode or hermes"),
    arg("--check", metavar="CMD", help="what must pass before work lands, such as 'pytest -q'"),
    arg("--onto", metavar="BRANCH", help="land there, not on the base, until you take the branch"),
    flag("--allow-red-base", "start even though the checks fail on the base"),
    flag("--no-wait", "do not wait for a usage limit to reset, or for git"),
)
def run(cli: Invocation, args: Namespace) -> int:
    """Load a plan, work and land until nothing can move, and report.

    Exits 3 if a card is left unfinished, or code unverified. Ctrl-C is safe: workers go on, and
    running it again carries on.
    """
    from kanproof.cli import dispatching, plan_text
    from kanproof.dispatch.run_until_idle import land_onto, run_until_idle
    from kanproof.landing import ticks
    from kanproof.model.lifecycle import DISPATCHER
    from kanproof.plans.formats import read_plan

    if args.dry_run:
        if not args.plan:
            raise InvalidInput("--dry-run needs a plan. `kanproof list` shows what is loaded.")
        show_plan(cli, args.plan)
        return 0
    cli.refuse_in_run()
    # First, since a bad plan must leave no config behind.
    plan = read_plan(Path(args.plan).expanduser()) if args.plan else None
    stream = sys.stderr if cli.json else sys.stdout
    for line in _configure(cli, args):
        output.say(line, stream)
    if args.onto is not None:
        land_onto(cli.board, args.onto)
    if plan:
        loaded = cli.client.load(plan)
        cli.warn_all(loaded["warnings"])
        output.say(plan_text.short(plan), stream)
        output.say(describe_load(args.plan, loaded), stream)
    board = cli.board.acting_as(DISPATCHER)
    since = reports.begin_night(board)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with dispatching.show_progress(board, stream) as update:
            run_until_idle(
                board,
                allow_red_base=args.allow_red_base,
                wait_for_lanes=not args.no_wait,
                warn=output.warn,
                say=output.note,
                progress=update,
            )
    except KeyboardInterrupt:
        output.note(_interrupted(board))
        cli.answer(reports.build(board, since), "")
        return output.INTERRUPTED
    built = reports.build(board, since)
    if built.is_finished:
        board.store_run_flags(RunFlags())
    for path in map(os.path.relpath, ticks.uncommitted(board)):
        command = f"git commit -m 'Tick finished tasks' {shlex.quote(path)}"
        output.note(f"{path} has ticks that are in no commit. To keep them: {command}")
    cli.answer(built, lambda: "\n" + report_text.for_terminal(built))
    return 0 if built.is_finished else _UNFINISHED


def _configure(cli: Invocation, args: Namespace) -> list[str]:
    """Load the config, writing one if there is none. Return the lines to print about it."""
    from kanproof.project.init import write_config

    lines = []
    if cli.config.path is None:
        written = write_config(Path.cwd(), agent=args.agent, check=args.check)
        cli.config, lines = written.config, written.lines()
    lines += _apply_run_flags(cli, args)
    if not cli.board.config.lanes:
        raise InvalidConfig(
            f"{cli.config.path} has no lane, so nothing can do the work. Give --agent (claude, "
            "codex, gemini, opencode or hermes), or add a lane with a `command` to that file."
        )
    cli.warn_all([*cli.config.warnings, *unmatched_copies(cli.config.landing)])
    return lines


def _apply_run_flags(cli: Invocation, args: Namespace) -> list[str]:
    """Store `--agent` and `--check` over earlier values. Return a line for each flag in force."""
    board, stored = cli.board, cli.board.run_flags()
    flags = RunFlags(args.agent or stored.agent, args.check or stored.check)
    board.config = flags.apply_to(cli.config)
    if board.config == cli.config:  # the file already says the same
        flags = RunFlags()
    onto.apply(board)
    board.store_run_flags(flags)
    named = (("--agent", flags.agent), ("--check", flags.check))
    return [f"Using {name} '{value}' until the work is finished." for name, value in named if value]


def _interrupted(board: Board) -> str:
    live = len(runs.live(board.db))
    workers = (
        f" {count_of(live, 'worker')} will finish unattended; `kanproof reclaim ID` stops one."
    )
    return f"Stopped; nothing is lost.{workers if live else ''} `kanproof run` carries on."


@verb(
    "report",
    arg(
        "--since", metavar="WHEN", help="leave out cards finished before this: 12h, or an ISO time"
    ),
    arg(
        "--markdown",
        nargs="?",
        const="-",
        metavar="FILE",
        help="print it as Markdown, or write that to a file",
    ),
)
def report(cli: Invocation, args: Namespace) -> None:
    """The morning page: what needs you, what to read, and what is proven."""
    since = None if args.since is None else _parse_since(args.since, cli.board)
    built = reports.build(cli.board, since)
    if args.markdown is None:
        cli.answer(built, lambda: report_text.for_terminal(built))
    elif args.markdown == "-":
        cli.answer(built, lambda: report_text.as_markdown(built))
    else:
        path = Path(args.markdown).expanduser()
        path.write_text(f"{report_text.as_markdown(built)}\n", encoding="utf-8")
        cli.answer(built, f"Wrote {path}")


def _parse_since(typed: str, board: Board) -> int:
    from kanproof.model.limits import parse_duration
    from kanproof.model.schedules import parse_iso

    with suppress(InvalidInput):
        return board.now() - parse_duration(typed.strip().lower().removesuffix("ago"))
    return parse_iso(typed, None, "a length of time, as 12h, or an ISO time, as 2030-01-31T09:00")
