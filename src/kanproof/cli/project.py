"""The verbs that set up and check a project, and that give agents its skills and tools."""

import os
import signal
from argparse import Namespace
from collections import Counter
from functools import partial
from pathlib import Path

from kanproof import skills
from kanproof.board import registry
from kanproof.board.card_options import known_skills
from kanproof.cli import output
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import arg, flag, verb
from kanproof.config.values import NAMED_AGENTS, read_text
from kanproof.mcp.toolbox import Caller, InRun, OwnAgent, Toolbox
from kanproof.model.errors import NotFound
from kanproof.model.limits import SKILL_BYTES
from kanproof.model.text import count_of, did_you_mean, one_line
from kanproof.project.doctor import Diagnosis, examine
from kanproof.project.init import write_config


@verb(
    "init",
    arg("--agent", help=f"{', '.join(NAMED_AGENTS)}; default: the first on PATH"),
    arg("--check", metavar="CMD", help="what must pass before work lands; default: a guess"),
)
def init(cli: Invocation, args: Namespace) -> None:
    """Write kanproof.toml, guessing the agent and the checks, and create the board."""
    cli.refuse_in_run()
    path = Path(args.config) if args.config else None
    made = write_config(Path.cwd(), agent=args.agent, check=args.check, path=path, board=args.board)
    cli.config = made.config
    paths, warnings = cli.board.paths, [*made.warnings, *made.config.warnings]
    cli.warn_all(warnings)
    reply = {
        "ok": True,
        "config": made.path,
        "created": made.created,
        "board": paths.name,
        "db_path": paths.database,
        "lanes": list(made.config.lanes),
        "guessed": made.guessed,
        "warnings": warnings,
        "next_steps": made.next_steps,
    }
    steps = (f"  {number}. {step}" for number, step in enumerate(made.next_steps, 1))
    lines = [*made.lines(), f"Board {paths.name} is at {paths.database}", "", "Next:", *steps]
    cli.answer(reply, "\n".join(lines))


@verb("doctor", flag("--skip-checks", "do not run set-up and the checks"))
def doctor(cli: Invocation, args: Namespace) -> int:
    """Find what would stop a night's work, with a fix for each finding.

    It runs set-up and the checks on the base, in a fresh checkout. Exits 1 if there is an error.
    Warnings do not fail it.
    """
    cli.refuse_in_run()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # to end checks in order
    locate = partial(registry.locate, db=args.db, board=args.board)
    findings = examine(lambda: cli.config, locate, run_checks=not args.skip_checks)
    ok = all(finding.level != "error" for finding in findings)
    cli.answer({"ok": ok, "findings": findings}, lambda: _render_findings(findings))
    return 0 if ok else 1


def _render_findings(findings: list[Diagnosis]) -> str:
    rows: list[tuple[str, str, str]] = []
    for finding in findings:
        rows.append((finding.level, finding.topic, finding.message))
        if finding.fix:
            rows.append(("", "", f"fix: {one_line(finding.fix)}"))
    levels = Counter(finding.level for finding in findings)
    total = f"{count_of(levels['error'], 'error')}, {count_of(levels['warning'], 'warning')}."
    return f"{output.table(rows)}\n\n{total}"


@verb("skills", arg("name", nargs="?", help="print this one"))
def show_skills(cli: Invocation, args: Namespace) -> None:
    """List the skills that a card can name, with their files, or print one."""
    files = skills.shipped() if cli.run else known_skills(cli.config)
    if args.name is None:
        listed = [{"name": name, "path": str(file)} for name, file in files.items()]
        cli.answer(listed, output.table(files.items()))
        return
    name = args.name.lower()
    if name not in files:
        hint = did_you_mean(name, files) or f" There are: {', '.join(files)}."
        raise NotFound(f"There is no skill '{args.name}'.{hint}")
    text = read_text(files[name], SKILL_BYTES)
    cli.answer({"name": name, "path": str(files[name]), "text": text}, text.rstrip())


@verb("mcp")
def mcp(cli: Invocation, args: Namespace) -> None:
    """Serve the board's tools to an agent, over MCP on stdin and stdout."""
    from kanproof.mcp.server import serve  # the SDK takes a second to import; --help need not

    serve(Toolbox(_caller(cli, args)))


def _caller(cli: Invocation, args: Namespace) -> Caller:
    if cli.run:
        return InRun(cli.run, os.environ.get("KANPROOF_BOARD"))
    return OwnAgent(config=args.config and Path(args.config), db=args.db, board=args.board)
