"""The main job, shown on a scratch project."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import TextIO

from kanproof import api
from kanproof.board.context import Board
from kanproof.cli import output, progress, report_page
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import arg, verb
from kanproof.demo.checks import Result, score
from kanproof.demo.record import read_record
from kanproof.demo.stage import Stage, set_stage
from kanproof.dispatch.night import work_through
from kanproof.model.actors import DISPATCHER
from kanproof.observe import report as reports

_OPENING = """\
This is a demo. The agents are stand-ins: scripts that work, lie, ask, crash and run away.
The board, the repository, its tests and the landing queue are real, and all in {folder}
"""


@verb("demo", arg("--out", type=Path, metavar="DIR", help="where to keep its repo and board"))
def demo(cli: Invocation, args: Namespace) -> int:
    """See a whole night in a scratch repo, with stand-in agents. It needs no key.

    It never opens your own board or config. Exits 1 unless each card ends as it should.
    """
    cli.refuse_in_run()
    if args.db or args.board or args.config:
        output.warn("The demo has its own board, so --db, --board and --config do nothing here.")
    stream = sys.stderr if cli.json else sys.stdout
    with (
        set_stage(args.out and args.out.expanduser()) as stage,
        api.open_board(api.read_config(stage.config)) as board,
    ):
        output.say(_OPENING.format(folder=stage.folder), stream)
        _run_plan(stage, board, stream)
        report, record = _report(stage, board), read_record(stage, api.Client(board))
    results = score(record)
    passed = all(result.passed for result in results)
    show = stage.command(f"show {record.stories['liar'].task['id']}")
    reply = {
        "ok": passed,
        "checks": results,
        "report": report,
        "out": stage.folder,
        "repo": stage.repo,
        "db_path": board.places.database,
        "show_command": show,
    }
    closing = f"The scratch board is {board.places.database}\nRead a card there:\n  $ {show}"
    cli.answer(reply, f"\n{report_page.render(report)}\n\n{_table(results)}\n\n{closing}")
    return 0 if passed else 1


def _run_plan(stage: Stage, board: Board, stream: TextIO) -> None:
    api.Client(board).load(stage.plan)
    dispatcher = board.acting_as(DISPATCHER)
    with progress.showing(dispatcher, stream) as update:
        work_through(dispatcher, warn=output.warn, progress=update)


def _report(stage: Stage, board: Board) -> reports.Report:
    """Its commands must reach the demo's board, not the user's."""
    report = reports.build(board)
    for card in report.cards:
        card.commands = [stage.command(line.removeprefix("kanproof ")) for line in card.commands]
    return report


def _table(results: list[Result]) -> str:
    rows = output.table(("ok" if it.passed else "FAILED", it.claim) for it in results)
    passed = sum(result.passed for result in results)
    return f"The demo's checks ({passed} of {len(results)} pass)\n{output.indented(rows, '  ')}"
