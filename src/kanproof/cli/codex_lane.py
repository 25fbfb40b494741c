"""The Codex lane, for a worker that has a shell and no tools."""

from argparse import Namespace
from typing import Any

from kanproof.board.runs.delegation import LONGEST_WAIT, Delegate
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import REASON, arg, repeated, verb
from kanproof.model.durations import parse_duration
from kanproof.model.errors import Forbidden
from kanproof.model.text import visible


@verb(
    "codex-lane",
    arg("action", type=str.lower, choices=("start", "status", "accept", "reject", "cancel")),
    arg("--prompt", metavar="TEXT", help="the edit to make"),
    arg("--acceptance", metavar="TEXT", help="how to tell that it is done; default: the card's"),
    repeated("--path", "paths", "GLOB", "what it may change"),
    repeated("--verify", "verify", "CMD", "must pass, beside the card's checks"),
    arg("--mode", type=str.lower, choices=("exec", "goal"), help="goal tries until it passes"),
    arg("--max-turns", type=int, metavar="N", help="for goal (default 5)"),
    arg("--timeout", dest="timeout_seconds", metavar="TIME", help="default 30m"),
    arg(
        "--wait",
        dest="wait_seconds",
        type=int,
        metavar="SECONDS",
        help=f"for status (default 30, at most {LONGEST_WAIT})",
    ),
    REASON,
)
def codex_lane(cli: Invocation, args: Namespace) -> None:
    """Inside a run, hand a bounded edit to Codex."""
    if cli.run is None:
        raise Forbidden("Only a worker uses the Codex lane, from inside its run.")
    if args.timeout_seconds is not None:
        args.timeout_seconds = parse_duration(args.timeout_seconds)
    reply = cli.call("codex_lane", *Delegate.__struct_fields__)
    cli.answer(reply, _tell(reply))


def _tell(reply: dict[str, Any]) -> str:
    diff = visible(reply["diff"] or "")
    parts = (f"{reply['result']}: {reply['message']}", reply["rejected_reason"], diff)
    return "\n\n".join(filter(None, parts))
