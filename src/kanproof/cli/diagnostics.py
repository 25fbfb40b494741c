"""Finding the cards that are in trouble."""

from argparse import Namespace
from collections.abc import Iterator

from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import arg, verb
from kanproof.model.text import one_line
from kanproof.observe.diagnostics import SEVERITIES, Diagnosed, diagnose


@verb(
    "diagnostics",
    arg("--severity", choices=SEVERITIES, default="warning", help="this, and worse"),
    arg("--task", metavar="ID", help="only this card"),
)
def diagnostics(cli: Invocation, args: Namespace) -> None:
    """Find cards that are stranded, long blocked, cycling, failing or making phantom claims."""
    found = diagnose(cli.board, args.task, args.severity)
    cli.answer(found, "\n\n".join("\n".join(_lines(each)) for each in found) or "Nothing found.")


def _lines(card: Diagnosed) -> Iterator[str]:
    yield f"{card.task_id}  {one_line(card.title, 100)}  ({card.status})"
    for finding in card.diagnostics:
        yield f"  {finding.severity}: {finding.title} [{finding.kind}]"
        if finding.detail:
            yield f"      {finding.detail}"
        for action in finding.actions:
            yield f"      $ {action.label}"
