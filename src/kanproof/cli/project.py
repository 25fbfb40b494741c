"""Setting a project up, and examining it."""

from argparse import Namespace
from collections import Counter
from functools import partial
from pathlib import Path

from kanproof.board import catalog
from kanproof.cli import output
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import arg, verb
from kanproof.inputs.agent_names import BUILT_IN_AGENTS
from kanproof.model.text import count_of, one_line
from kanproof.project.doctor import examine
from kanproof.project.findings import Finding
from kanproof.project.init import write_config


@verb(
    "init",
    arg("--agent", help=f"{', '.join(BUILT_IN_AGENTS)}; default: the first on PATH"),
    arg("--check", metavar="CMD", help="what must pass before work lands; default: a guess"),
)
def init(cli: Invocation, args: Namespace) -> None:
    """Write kanproof.toml, guessing the agent and the checks, and create the board."""
    cli.refuse_in_run()
    path = Path(args.config) if args.config else None
    made = write_config(Path.cwd(), agent=args.agent, check=args.check, path=path, board=args.board)
    cli.config = made.config
    places, warnings = cli.board.places, [*made.warnings, *made.config.warnings]
    cli.warn_all(warnings)
    reply = {
        "ok": True,
        "config": made.path,
        "created": made.created,
        "board": places.name,
        "db_path": places.database,
        "lanes": list(made.config.lanes),
        "guessed": made.guessed,
        "warnings": warnings,
        "next_steps": made.next_steps,
    }
    steps = (f"  {number}. {step}" for number, step in enumerate(made.next_steps, 1))
    lines = [*made.lines(), f"Board {places.name} is at {places.database}", "", "Next:", *steps]
    cli.answer(reply, "\n".join(lines))


@verb("doctor")
def doctor(cli: Invocation, args: Namespace) -> int:
    """Find what would stop a night's work, with a fix for each finding.

    Exits 1 if there is an error. Warnings do not fail it.
    """
    cli.refuse_in_run()
    findings = examine(lambda: cli.config, partial(catalog.locate, db=args.db, board=args.board))
    is_well = all(finding.level != "error" for finding in findings)
    cli.answer({"ok": is_well, "findings": findings}, lambda: _page(findings))
    return 0 if is_well else 1


def _page(findings: list[Finding]) -> str:
    rows: list[tuple[str, str, str]] = []
    for finding in findings:
        rows.append((finding.level, finding.topic, finding.message))
        if finding.fix:
            rows.append(("", "", f"fix: {one_line(finding.fix)}"))
    levels = Counter(finding.level for finding in findings)
    total = f"{count_of(levels['error'], 'error')}, {count_of(levels['warning'], 'warning')}."
    return f"{output.table(rows)}\n\n{total}"
