"""The `demo` verb: runs a backlog in a scratch project, and checks its own telemetry."""

import os
import re
import signal
import sys
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from kanproof import api
from kanproof.board.card_options import lane_name, unknown_lane
from kanproof.board.context import Board
from kanproof.cli import dispatching, output, report_text
from kanproof.cli.invocation import Invocation, count, seconds
from kanproof.cli.verbs import arg, verb
from kanproof.demo import scenario
from kanproof.demo.checks import Record, Result, read_record, score
from kanproof.demo.receiver import Backend, Receiver, users_backend
from kanproof.demo.scenario import RUNAWAY_SECONDS, DemoOptions, DemoProject, create_project
from kanproof.model.errors import InvalidInput
from kanproof.model.settings import Lane
from kanproof.observe import report as reports

_OPENING = """\
This is a demo. {who} stand-ins: scripts that work, idle, lie, ask, crash and run away.
The board, the repository, its tests and the landing queue are real, and all in {folder}
"""
_MAX_WAIT, _MAX_WAIT_FOR_AGENT = 120, 900


def _token(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", text, re.ASCII):
        raise ArgumentTypeError("use up to 64 letters, digits, '-', '_' and '.'")
    return text


def _web_address(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s<>()]+", text):
        raise ArgumentTypeError("it must be an address, such as http://localhost:16686")
    return text


@verb(
    "demo",
    arg("--out", type=Path, metavar="DIR", help="where to keep its report, repo and board"),
    arg("--token", type=_token, metavar="NAME", help="names this run, in its report and traces"),
    arg("--lane", help="a lane of your config, to play the honest parts with a real agent"),
    arg(
        "--runaway-seconds",
        type=count,
        default=RUNAWAY_SECONDS,
        metavar="N",
        help=f"the runaway's runtime cap (default {RUNAWAY_SECONDS})",
    ),
    arg("--tick-seconds", type=seconds, metavar="S", help="drive it by one-shot passes, S apart"),
    arg(
        "--max-wait",
        type=seconds,
        metavar="S",
        help=f"give up after this (default {_MAX_WAIT} beyond the runaway's time and the ticks; "
        f"{_MAX_WAIT_FOR_AGENT} with --lane)",
    ),
    arg("--jaeger-url", type=_web_address, metavar="URL", help="link each card's traces there"),
)
def demo(cli: Invocation, args: Namespace) -> int:
    """See a whole night in a scratch repo, with stand-in agents. It needs no key.

    It never opens your own board. It reads its own telemetry back, and exits 1 unless every check
    passes. With OTEL_EXPORTER_OTLP_ENDPOINT set, its traces are also sent there.
    """
    cli.refuse_in_run()
    if args.db or args.board or (args.config and not args.lane):
        output.warn("The demo has its own board, so --db, --board and --config do nothing here.")
    token, backend = args.token or os.urandom(4).hex(), users_backend()
    options = DemoOptions(token, args.runaway_seconds, _real_lane(cli, args.lane))
    _interrupt_on(signal.SIGTERM, signal.SIGHUP)
    with (
        Receiver() as receiver,
        create_project(args.out and args.out.expanduser(), options, receiver.url) as project,
        api.open_board(api.read_config(project.config)) as board,
    ):
        try:
            _run_cards(project, board, args, sys.stderr if cli.json else sys.stdout)
            report = _report(project, board)
            record = read_record(project, api.Client(board), receiver.read())
        finally:
            scenario.stop_workers(board)
    _forward_traces(receiver, backend, args.jaeger_url)
    results, links = score(record), _links(record, args.jaeger_url)
    liar = record.cards["liar"].task["id"]
    show, trace = (project.command(f"{words} {liar}") for words in ("show", "trace"))
    closing = [f"The scratch board is {board.paths.database}", "Read a card there:"]
    page = report_text.as_markdown(report, f"Kanproof demo {token}")
    blocks = [page, *_markdown(results, links), *map(report_text.escaped, closing)]
    project.report.write_text(
        "\n\n".join([*blocks, f"    {show}\n    {trace}\n"]), encoding="utf-8"
    )
    reply = {
        "ok": all(result.passed for result in results),
        "token": token,
        "checks": results,
        "report": report,
        "report_path": project.report,
        "links": links,
        "out": project.folder,
        "repo": project.repo,
        "db_path": board.paths.database,
        "show_command": show,
    }
    linked = [f"{key}: {url}" for key, urls in links.items() for url in urls]
    ending = [*linked, f"This report is {project.report}", *closing, f"  $ {show}", f"  $ {trace}"]
    cli.answer(
        reply, "\n".join(["", report_text.for_terminal(report), "", _table(results), "", *ending])
    )
    return 0 if reply["ok"] else 1


def _interrupt_on(*numbers: int) -> None:
    """End as Ctrl-C does, which stops the workers. A signal that is ignored (`nohup`) stays so."""

    def interrupt(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # a closing terminal can send it twice
        raise KeyboardInterrupt

    for number in numbers:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)


def _real_lane(cli: Invocation, typed: str | None) -> Lane | None:
    """Find the lane that --lane names. The demo reads nothing else from the user's config."""
    if typed is None:
        return None
    name = lane_name(typed) or ""
    if name not in cli.config.lanes:
        raise InvalidInput(unknown_lane(cli.config, name))
    return cli.config.lanes[name]


def _run_cards(project: DemoProject, board: Board, args: Namespace, stream: TextIO) -> None:
    who = f"Lane {args.lane} does the honest work; the rest are" if args.lane else "The agents are"
    output.say(_OPENING.format(who=who, folder=project.folder), stream)
    api.Client(board).load(project.plan)
    slack = 2 * args.runaway_seconds + 15 * (args.tick_seconds or 0)
    max_wait = args.max_wait or slack + (_MAX_WAIT_FOR_AGENT if args.lane else _MAX_WAIT)
    with dispatching.show_progress(board, stream) as update:
        pace = {"tick_seconds": args.tick_seconds, "max_wait": max_wait}
        scenario.drive(project, board, warn=output.warn, progress=update, **pace)


def _report(project: DemoProject, board: Board) -> reports.Report:
    """Build the report, with commands that name the demo's board instead of the user's."""
    report = reports.build(board)

    def on_demo_board(commands: list[str]) -> list[str]:
        return [project.command(line.removeprefix("kanproof ")) for line in commands]

    for card in report.cards:
        card.commands = on_demo_board(card.commands)
    for entry in (entry for group in report.groups for entry in group.entries):
        entry.commands = on_demo_board(entry.commands)
    return report


def _forward_traces(receiver: Receiver, backend: Backend | None, jaeger_url: str | None) -> None:
    if backend and not backend.forward(receiver.all_of("traces")):
        output.warn("The backend at OTEL_EXPORTER_OTLP_ENDPOINT did not take the demo's traces.")
    if jaeger_url and not backend:
        output.warn("The links lead nowhere until OTEL_EXPORTER_OTLP_ENDPOINT names that Jaeger.")


def _links(record: Record, jaeger_url: str | None) -> dict[str, list[str]]:
    if jaeger_url is None:
        return {}
    return {
        key: [f"{jaeger_url.rstrip('/')}/trace/{trace_id}" for trace_id in record.trace_ids(key)]
        for key in record.cards
    }


def _heading(results: list[Result]) -> str:
    return f"The demo's checks ({sum(it.passed for it in results)} of {len(results)} pass)"


def _rows(results: list[Result]) -> Iterator[tuple[str, str]]:
    return (("ok" if it.passed else "FAILED", it.claim) for it in results)


def _table(results: list[Result]) -> str:
    return f"{_heading(results)}\n{output.indented(output.table(_rows(results)), '  ')}"


def _markdown(results: list[Result], links: dict[str, list[str]]) -> Iterator[str]:
    rows = [("Result", "Check"), ("---", "---"), *_rows(results)]
    yield f"## {_heading(results)}"
    yield "\n".join(f"| {result} | {claim} |" for result, claim in rows)
    if links:
        yield "## Traces"
        yield "\n".join(f"- {key}: <{url}>" for key, urls in links.items() for url in urls)
