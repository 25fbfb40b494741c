"""Following events and logs."""

import time
from argparse import Namespace
from typing import Any

from kanproof.cli import hermes, output, rendering
from kanproof.cli.invocation import Invocation
from kanproof.cli.values import seconds
from kanproof.cli.verbs import CARD, arg, flag, verb


@verb(
    "tail",
    CARD,
    arg("--interval", type=seconds, default=1.0, metavar="SECONDS"),
    flag("--once", "print its events so far, and exit"),
)
def tail(cli: Invocation, args: Namespace) -> None:
    """Print a card's events, and follow them until Ctrl-C."""
    _follow(cli, after=0, once=args.once, task_id=args.task_id)


@verb(
    "watch",
    arg("--assignee", metavar="LANE"),
    arg("--tenant"),
    arg("--kinds", default="", metavar="A,B", help="only events of these kinds"),
    arg("--interval", type=seconds, default=0.5, metavar="SECONDS"),
)
def watch(cli: Invocation, args: Namespace) -> None:
    """Follow the whole board's new events until Ctrl-C."""
    kinds = args.kinds.replace(",", " ").split()
    cli.warn_all(hermes.unsent_events(kinds))
    start = cli.call("events")["cursor"]
    output.note("Watching for events. Ctrl-C stops.")
    _follow(cli, after=start, once=False, kinds=kinds, assignee=args.assignee, tenant=args.tenant)


def _follow(cli: Invocation, *, after: int, once: bool, **filters: Any) -> None:
    try:
        while True:
            page = cli.call("events", after=after, **filters)
            for event in page["events"]:
                if cli.json:
                    output.say_json(event, indent=0)
                else:
                    output.say(rendering.event_line(event, with_card="task_id" not in filters))
            after = page["cursor"]
            if not page["more"]:
                if once:
                    return
                time.sleep(cli.args.interval)
    except KeyboardInterrupt:
        return  # the usual way out, and no failure


@verb("log", CARD, arg("--tail", type=int, metavar="BYTES", help="only the end"))
def log(cli: Invocation, args: Namespace) -> None:
    """Print what a card's workers printed."""
    reply = cli.call("log", "task_id", "tail")
    if not reply["log"] and not cli.json:
        output.note("(nothing logged)")
    cli.answer(reply, reply["log"].removesuffix("\n"))
