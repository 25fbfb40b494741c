"""The verbs that turn a rough request into cards."""

from argparse import ArgumentTypeError, Namespace
from typing import TYPE_CHECKING, Any

from kanproof.cli import output
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import OWN_CARD, arg, flag, verb
from kanproof.model.errors import InvalidInput
from kanproof.model.text import count_of, one_line
from kanproof.store import cards

if TYPE_CHECKING:
    from kanproof.board.planning import Task

_TRIAGE_OPTIONS = (
    OWN_CARD,
    flag("--all", "every card in triage, one after another"),
    arg("--tenant", help="with --all, only this tenant's"),
    arg("--author", metavar="NAME", help="who asked, for the card's thread"),
    arg("--lane", help="the orchestrator, where there are several"),
)
_DONE = {"decompose": "decomposed", "specify": "specified"}


@verb("decompose", *_TRIAGE_OPTIONS)
def decompose(cli: Invocation, args: Namespace) -> int:
    """Have an orchestrator split a triage card into cards."""
    return _plan_each(cli, args, "decompose")


@verb("specify", *_TRIAGE_OPTIONS)
def specify(cli: Invocation, args: Namespace) -> int:
    """Have an orchestrator write a triage card up, and queue it."""
    return _plan_each(cli, args, "specify")


def _plan_each(cli: Invocation, args: Namespace, task: "Task") -> int:
    from kanproof.dispatch.planning import plan
    from kanproof.dispatch.run_until_idle import require_sandbox

    if args.all == (args.task_id is not None):
        raise InvalidInput("Name one card, or give --all.")
    board, results = cli.board, []
    require_sandbox(board)
    waiting = cards.search(board.db, status="triage", tenant=args.tenant) if args.all else []
    if args.all and not waiting:
        output.note("No card is in triage.")
    for reference in [card.id for card in waiting] if args.all else [args.task_id]:
        result = plan(board, reference, task, lane=args.lane, author=args.author, say=output.note)
        results.append(result)
        if not result["ok"]:
            output.note(f"error: {result['task_id']}: {one_line(result['reason'])}")
        elif not cli.json:
            output.say(_describe(result))
    done = sum(result["ok"] for result in results)
    totals = {_DONE[task]: done, "total": len(results), "cards": results}
    cli.answer(totals if args.all else results[0], "")
    return int(done < len(results))


def _describe(result: dict[str, Any]) -> str:
    if made := result.get("child_ids"):
        return (
            f"Decomposed {result['task_id']} into {count_of(len(made), 'card')}: {', '.join(made)}"
        )
    title = f": {one_line(result['new_title'])}" if result["new_title"] else ""
    return f"Queued {result['task_id']} as one card{title}"


def _swarm_worker(text: str) -> dict[str, Any]:
    lane, _, rest = text.partition(":")
    title, _, skills = rest.partition(":")
    if skills[:1].isspace():  # a colon that belongs to the title, as in "Fix: the parser"
        title, skills = rest, ""
    if not (lane.strip() and title.strip()):
        raise ArgumentTypeError(f"'{text}' is not LANE:TITLE or LANE:TITLE:SKILL,SKILL")
    return {"assignee": lane, "title": title, "skills": [s for s in skills.split(",") if s]}


@verb(
    "swarm",
    arg("goal"),
    arg(
        "--worker",
        dest="workers",
        action="append",
        type=_swarm_worker,
        required=True,
        metavar="LANE:TITLE[:SKILL,...]",
        help="one part of the work; may be repeated",
    ),
    arg("--verifier", required=True, metavar="LANE", help="checks the workers' results"),
    arg("--synthesizer", required=True, metavar="LANE", help="combines them"),
    arg("--workspace", help="the workers', as in create; use scratch for research"),
    arg("--tenant"),
    arg("--priority", type=int, metavar="N"),
    arg("--created-by", metavar="NAME", help="default: you"),
    arg("--idempotency-key", metavar="KEY", help="the same key gives the same swarm"),
)
def swarm(cli: Invocation, args: Namespace) -> None:
    """Add parallel cards, one to verify them and one to combine them."""
    from kanproof.board.planning import Swarm

    made = cli.call("swarm", *Swarm.__struct_fields__)
    lines = (
        f"Swarm root: {made['root_id']}",
        f"Workers: {', '.join(made['worker_ids'])}",
        f"Verifier: {made['verifier_id']}",
        f"Synthesizer: {made['synthesizer_id']}",
    )
    cli.answer(made, "\n".join(lines))
