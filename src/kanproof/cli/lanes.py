"""Lanes."""

from argparse import Namespace
from typing import Any

from kanproof.cli import output
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import arg, verb
from kanproof.model.text import count_of

_LANE = arg("lane", metavar="LANE")


@verb("lanes")
def lanes(cli: Invocation, args: Namespace) -> None:
    """List the lanes, and whatever holds each back."""
    found = cli.call("lanes")["lanes"]
    rows = [("LANE", "ROLE", "AGENT", "RUNNING", "SPENT", "NOTE"), *map(_row, found)]
    cli.answer(found, output.table(rows) if found else "No lanes. `kanproof init` sets one up.")


def _row(lane: dict[str, Any]) -> tuple[object, ...]:
    return (
        lane["name"] + (" (default)" if lane["default"] else ""),
        lane["role"],
        " ".join(filter(None, (lane["agent"] or "command", lane["model"]))),
        "/".join(str(n) for n in (lane["running"], lane["max_parallel"]) if n is not None),
        _spent(lane),
        lane["reason"] or lane["description"],
    )


def _spent(lane: dict[str, Any]) -> str:
    spent = "none reported" if lane["spent_usd"] is None else f"${lane['spent_usd']:.2f}"
    if lane["unpriced_runs"]:
        spent += f", {count_of(lane['unpriced_runs'], 'run')} unpriced"
    return spent + (f" (estimate ${lane['estimated_usd']:.2f})" if lane["estimated_usd"] else "")


@verb("assignees")
def assignees(cli: Invocation, args: Namespace) -> None:
    """Count the cards of each lane, and of each assignee that is not one."""
    configured = {lane["name"] for lane in cli.call("lanes")["lanes"]}
    counts = cli.call("stats")["by_assignee"]
    found = [
        {"name": name, "on_disk": name in configured, "counts": counts.get(name, {})}
        for name in sorted({*configured, *counts})
    ]
    rows = [("NAME", "LANE", "COUNTS"), *map(_assignee_row, found)]
    cli.answer(found, output.table(rows) if found else "(no assignees)")


def _assignee_row(assignee: dict[str, Any]) -> tuple[object, ...]:
    counts = ", ".join(f"{status}={n}" for status, n in sorted(assignee["counts"].items()))
    return assignee["name"], "yes" if assignee["on_disk"] else "no", counts or "(idle)"


@verb("lanes pause", _LANE)
def pause(cli: Invocation, args: Namespace) -> None:
    """Start no more runs in a lane."""
    cli.answer(cli.call("pause_lane", "lane"), f"Paused {args.lane}")


@verb("lanes resume", _LANE)
def resume(cli: Invocation, args: Namespace) -> None:
    """Lift a lane's pause."""
    cli.answer(cli.call("resume_lane", "lane"), f"Resumed {args.lane}")
