"""The main job, and its report."""

import signal
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from kanproof.board import run_flags
from kanproof.board.context import Board
from kanproof.cli import output, report_page
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import arg, flag, verb
from kanproof.model.errors import InvalidConfig, InvalidInput
from kanproof.model.text import count_of
from kanproof.observe import report as reports
from kanproof.store import runs

UNFINISHED = 3


@verb(
    "run",
    arg("plan", nargs="?", help="a Markdown task list, or TOML; leave out to carry on"),
    arg("--agent", help="claude, codex, gemini, opencode or hermes"),
    arg("--check", metavar="CMD", help="what must pass before work lands, such as 'pytest -q'"),
    flag("--allow-red-base", "start even though the checks fail on the base"),
    flag("--no-wait", "do not wait for a usage limit to reset, or for git"),
)
def run(cli: Invocation, args: Namespace) -> int:
    """Load a plan, work and land until nothing can move, and report.

    Exits 3 if a card is left unfinished, or code unverified. Ctrl-C is safe: workers go on, and
    running it again carries on.
    """
    from kanproof.cli import progress
    from kanproof.cli.cards import describe_load
    from kanproof.dispatch.night import work_through
    from kanproof.model.actors import DISPATCHER

    stream = sys.stderr if cli.json else sys.stdout
    for line in _configure(cli, args):
        output.say(line, stream)
    if args.plan:
        loaded = cli.client.load(args.plan)
        cli.warn_all(loaded["warnings"])
        output.say(
            describe_load(args.plan, len(loaded["created"]), len(loaded["existing"])), stream
        )
    board = cli.board.acting_as(DISPATCHER)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with progress.showing(board, stream) as update:
            work_through(
                board,
                allow_red_base=args.allow_red_base,
                wait_for_lanes=not args.no_wait,
                warn=output.warn,
                say=output.note,
                progress=update,
            )
    except KeyboardInterrupt:
        output.note(_interrupted(board))
        cli.answer(reports.build(board), "")
        return output.INTERRUPTED
    built = reports.build(board)
    if built.is_finished:
        run_flags.drop(board)
    cli.answer(built, lambda: "\n" + report_page.render(built))
    return 0 if built.is_finished else UNFINISHED


def _configure(cli: Invocation, args: Namespace) -> list[str]:
    """Settle the config, writing one where there is none. Gives what to say about it."""
    from kanproof.inputs.plans import read_plan
    from kanproof.project.init import write_config

    said = []
    if cli.config.path is None:
        if args.plan:
            read_plan(Path(args.plan).expanduser())  # a bad plan must leave no config behind
        written = write_config(Path.cwd(), agent=args.agent, check=args.check)
        cli.config, said = written.config, written.lines()
    said += run_flags.give(cli.board, cli.config, agent=args.agent, check=args.check)
    if not cli.board.config.lanes:
        raise InvalidConfig(
            f"{cli.config.path} has no lane, so nothing can do the work. Give --agent (claude, "
            "codex, gemini, opencode or hermes), or add a lane with a `command` to that file."
        )
    cli.warn_all(cli.config.warnings)
    return said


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
    """The morning page: what is verified, and what needs you."""
    built = reports.build(cli.board, 0 if args.since is None else _moment(args.since, cli.board))
    if not built.cards and args.since and not args.markdown:
        cli.answer(built, "No card is open, and none has been finished since then.")
    elif args.markdown is None:
        cli.answer(built, lambda: report_page.render(built))
    elif args.markdown == "-":
        cli.answer(built, lambda: report_page.as_markdown(built))
    else:
        path = Path(args.markdown).expanduser()
        path.write_text(f"{report_page.as_markdown(built)}\n", encoding="utf-8")
        cli.answer(built, f"Wrote {path}")


def _moment(typed: str, board: Board) -> int:
    from kanproof.model.durations import parse_duration
    from kanproof.model.schedules import parse_iso

    with suppress(InvalidInput):
        return board.now() - parse_duration(typed.strip().lower().removesuffix("ago"))
    return parse_iso(typed, None, "a length of time, as 12h, or an ISO time, as 2030-01-31T09:00")
