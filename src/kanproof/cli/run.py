"""The `run` and `report` verbs, and the report as text and as Markdown."""

import re
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kanproof.board.context import Board, RunFlags
from kanproof.cli import output
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import arg, flag, verb
from kanproof.model.errors import InvalidConfig, InvalidInput
from kanproof.model.text import count_of, one_line, printable
from kanproof.observe import report as reports
from kanproof.observe.report import Report, ReportedCard, Section
from kanproof.store import runs

_HEADINGS: dict[Section, tuple[str, str]] = {
    "verified": ("✓", "Verified"),
    "unproven": ("○", "Done but unproven"),
    "needs_you": ("!", "Needs you"),
    "waiting": ("…", "Still waiting"),
    "cancelled": ("✗", "Cancelled"),
}
_CARDS_PER_SECTION = 200  # of each section
_MARKUP = r"[\\`*_\[\]<>&|~#$!@]|^[-+=]|(?<=\d)[.)](?!\S)"
_UNFINISHED = 3  # an exit status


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
    from kanproof.cli import dispatching
    from kanproof.cli.cards import describe_load
    from kanproof.dispatch.run_until_idle import run_until_idle
    from kanproof.model.lifecycle import DISPATCHER

    stream = sys.stderr if cli.json else sys.stdout
    for line in _configure(cli, args):
        output.say(line, stream)
    if args.plan:
        loaded = cli.client.load(args.plan)
        cli.warn_all(loaded["warnings"])
        output.say(describe_load(args.plan, loaded), stream)
    board = cli.board.acting_as(DISPATCHER)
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
        cli.answer(reports.build(board), "")
        return output.INTERRUPTED
    built = reports.build(board)
    if built.is_finished:
        board.store_run_flags(RunFlags())
    cli.answer(built, lambda: "\n" + render(built))
    return 0 if built.is_finished else _UNFINISHED


def _configure(cli: Invocation, args: Namespace) -> list[str]:
    """Load the config, writing one if there is none. Return the lines to print about it."""
    from kanproof.plans.formats import read_plan
    from kanproof.project.init import write_config

    lines = []
    if cli.config.path is None:
        if args.plan:
            read_plan(Path(args.plan).expanduser())  # a bad plan must leave no config behind
        written = write_config(Path.cwd(), agent=args.agent, check=args.check)
        cli.config, lines = written.config, written.lines()
    lines += _apply_run_flags(cli, args)
    if not cli.board.config.lanes:
        raise InvalidConfig(
            f"{cli.config.path} has no lane, so nothing can do the work. Give --agent (claude, "
            "codex, gemini, opencode or hermes), or add a lane with a `command` to that file."
        )
    cli.warn_all(cli.config.warnings)
    return lines


def _apply_run_flags(cli: Invocation, args: Namespace) -> list[str]:
    """Store `--agent` and `--check` over earlier values. Return a line for each flag in force."""
    board, stored = cli.board, cli.board.run_flags()
    flags = RunFlags(args.agent or stored.agent, args.check or stored.check)
    board.config = flags.apply_to(cli.config)
    if board.config == cli.config:  # the file already says the same
        flags = RunFlags()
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
    """The morning page: what is verified, and what needs you."""
    built = reports.build(
        cli.board, 0 if args.since is None else _parse_since(args.since, cli.board)
    )
    if not built.cards and args.since and not args.markdown:
        cli.answer(built, "No card is open, and none has been finished since then.")
    elif args.markdown is None:
        cli.answer(built, lambda: render(built))
    elif args.markdown == "-":
        cli.answer(built, lambda: as_markdown(built))
    else:
        path = Path(args.markdown).expanduser()
        path.write_text(f"{as_markdown(built)}\n", encoding="utf-8")
        cli.answer(built, f"Wrote {path}")


def _parse_since(typed: str, board: Board) -> int:
    from kanproof.model.limits import parse_duration
    from kanproof.model.schedules import parse_iso

    with suppress(InvalidInput):
        return board.now() - parse_duration(typed.strip().lower().removesuffix("ago"))
    return parse_iso(typed, None, "a length of time, as 12h, or an ISO time, as 2030-01-31T09:00")


def render(report: Report) -> str:
    if not report.cards:
        return "The board is empty. `kanproof run TODO.md` loads a task list and works through it."
    blocks = []
    for icon, heading, listed in _sections(report):
        lines = [line for card in listed[:_CARDS_PER_SECTION] for line in _card_lines(icon, card)]
        if len(listed) > _CARDS_PER_SECTION:
            lines.append(f"  and {len(listed) - _CARDS_PER_SECTION} more; --json has them all")
        blocks.append("\n".join([f"{heading} ({len(listed)})", *lines]))
    return "\n\n".join([*blocks, _summary(report)])


def as_markdown(report: Report, title: str = "Kanproof report") -> str:
    blocks = [f"# {escaped(title)}", _summary(report)]
    for _, heading, listed in _sections(report):
        blocks += [f"## {heading} ({len(listed)})", *map(_markdown_item, listed)]
    return "\n\n".join(blocks)


def escaped(text: str) -> str:
    """Return the text as one line that Markdown shows literally."""
    return re.sub(_MARKUP, r"\\\g<0>", one_line(text))


def _sections(report: Report) -> Iterator[tuple[str, str, list[ReportedCard]]]:
    for section, (icon, heading) in _HEADINGS.items():
        if listed := [card for card in report.cards if card.section == section]:
            yield icon, heading, listed


def _summary(report: Report) -> str:
    totals = ", ".join(_tally(len(listed), heading) for _, heading, listed in _sections(report))
    cost = "" if report.cost_usd is None else f" Cost: ${report.cost_usd:.2f}."
    return f"{count_of(len(report.cards), 'card')}{totals and ': '}{totals}.{cost}"


def _tally(count: int, heading: str) -> str:
    words = heading.lower()
    return f"{count} {words if count == 1 else words.replace('needs', 'need')}"


def _card_lines(icon: str, card: ReportedCard) -> Iterator[str]:
    yield f"  {icon} {card.id}  {one_line(card.title, 100)}  {_parenthetical(card)}".rstrip()
    for note in _notes(card):
        yield f"      {one_line(note)}"
    for line in _detail(card):
        yield f"        {line}"
    for command in card.commands:
        yield f"      $ {command}"


def _markdown_item(card: ReportedCard) -> str:
    """Code is indented and not fenced, since nothing in it can then end the block."""
    blocks = [f"- `{card.id}` {escaped(f'{card.title} {_parenthetical(card)}')}"]
    blocks += [f"  {escaped(note)}" for note in _notes(card)]
    code = filter(None, (_detail(card), card.commands))
    blocks += ["\n".join(f"      {line}" for line in lines) for lines in code]
    return "\n\n".join(blocks)


def _parenthetical(card: ReportedCard) -> str:
    facts = []
    if card.moved_to:
        facts.append(f"{card.moved_to.commit[:10]} on {card.moved_to.branch}")
    elif card.landed_commit and not card.reverted:
        facts.append(f"{card.landed_commit[:10]} on {card.base}")
    if card.section in ("needs_you", "waiting"):
        facts.append("reverted" if card.reverted else card.status)
    if card.cost_usd is not None:
        facts.append(f"${card.cost_usd:.2f}")
    return f"({', '.join(facts)})" if facts else ""


def _notes(card: ReportedCard) -> Iterator[str]:
    return filter(None, (card.reason, *card.remarks))


def _detail(card: ReportedCard) -> list[str]:
    return printable(card.held_detail or "").splitlines()
