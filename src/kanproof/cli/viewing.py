"""The verbs that show cards, runs and events, and the text that they print."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import Any, get_args

import msgspec

from kanproof.api import user_name
from kanproof.cli import output
from kanproof.cli.invocation import Invocation
from kanproof.cli.output import indented, moment, table
from kanproof.cli.verbs import OWN_CARD, arg, flag, verb
from kanproof.model.cards import STATUSES
from kanproof.model.limits import format_duration
from kanproof.model.proof import PROVEN, Proof, describe
from kanproof.model.text import code_line, one_line, visible
from kanproof.store.cards import Order

Json = dict[str, Any]

_ICONS = {
    "triage": "?",
    "todo": "◻",
    "scheduled": "⏱",
    "ready": "▶",
    "running": "●",
    "blocked": "⊘",
    "qc_review": "◆",
    "landing": "↓",
    "done": "○",
    "cancelled": "✗",
    "archived": "—",
}
_EVENTS_SHOWN = _OUTPUT_LINES = _WITNESSES_SHOWN = 20


_RUN_FILTER = (
    arg("--state-type", choices=("status", "outcome"), help="keep the runs whose this field..."),
    arg("--state-name", metavar="VALUE", help="...has this value"),
)


def _status(typed: str) -> str:
    return "qc_review" if typed.lower() == "review" else typed.lower()  # Hermes's name for it


@verb(
    "list",
    flag("--mine", "only those assigned to you"),
    arg("--assignee", metavar="LANE"),
    arg("--status", type=_status, choices=STATUSES, metavar="STATUS", help=", ".join(STATUSES)),
    arg("--tenant"),
    flag("--archived", "include archived cards"),
    arg("--sort", choices=get_args(Order), metavar="ORDER", help=", ".join(get_args(Order))),
    arg("--limit", type=int, metavar="N"),
    arg("--session", dest="session_id", metavar="ID", help="created in this agent's session"),
    arg("--workflow-template-id", metavar="ID", help="of cards imported from Hermes"),
    arg("--current-step-key", "--step-key", metavar="KEY", help="likewise"),
)
def list_cards(cli: Invocation, args: Namespace) -> None:
    """List cards."""
    args.assignee = args.assignee or (user_name() if args.mine else None)
    filters = ("assignee", "status", "tenant", "sort", "limit")
    labels = ("session_id", "workflow_template_id", "current_step_key")
    cards = cli.call("list", *filters, *labels, include_archived=args.archived)
    cli.answer(cards, lambda: "\n".join(map(card_row, cards)) or "(no matching tasks)")


@verb("show", OWN_CARD, *_RUN_FILTER)
def show(cli: Invocation, args: Namespace) -> None:
    """Show a card, with its thread, runs and evidence."""
    shown = cli.call("show", "task_id", "state_type", "state_name")
    cli.answer(shown, lambda: _card_page(shown))


@verb("runs", OWN_CARD, *_RUN_FILTER)
def runs(cli: Invocation, args: Namespace) -> None:
    """List a card's attempts."""
    found = cli.call("runs", "task_id", "state_type", "state_name")
    cli.answer(found, lambda: _runs_table(found) if found else "(no runs)")


@verb("context", OWN_CARD)
def context(cli: Invocation, args: Namespace) -> None:
    """Print a card as its worker reads it."""
    reply = cli.call("context", "task_id")
    cli.answer(reply, reply["context"])


@verb("diff", OWN_CARD)
def diff(cli: Invocation, args: Namespace) -> None:
    """Show the changes that a card handed in."""
    if cli.json or sys.stdout.isatty():
        from kanproof.board.gates.diffs import mark_untested

        reply = cli.call("diff", "task_id")
        text = mark_untested(reply["diff"], reply["untested"])
        cli.answer(reply, lambda: f"hand-in {reply['commit']}\n\n{visible(text)}")
        return
    from base64 import b64decode

    reply = cli.call("diff", "task_id", patch=True)
    output.note(f"hand-in {reply['commit']}")
    output.write_bytes(b64decode(reply["patch_base64"]))


@verb("stats")
def stats(cli: Invocation, args: Namespace) -> None:
    """Count cards by status and by lane."""
    reply = cli.call("stats")
    rows = [("all lanes", reply["by_status"]), *reply["by_assignee"].items()]
    used = [status for status in STATUSES if status in reply["by_status"]]
    counts = [(lane, *(by_status.get(status, 0) for status in used)) for lane, by_status in rows]
    cli.answer(reply, output.table([("", *used), *counts]) if used else "(no cards)")


def card_row(card: Json) -> str:
    icon = "✓" if _is_proven(card) else _ICONS[card["status"]]
    lane = (card["assignee"] or "(unassigned)") + (f" [{card['tenant']}]" if card["tenant"] else "")
    marks = _verdict(card)
    if card["require_qc"]:
        marks.append(f"QC {_qc(card)}")
    title = one_line(card["title"], 200) + "".join(f"  ({mark})" for mark in marks)
    return f"{icon} {card['id']}  {card['status']:<9}  {one_line(lane):<14}  {title}"


def _verdict(card: Json) -> list[str]:
    words = [word for word in ("verified", "reverted") if card[word]]
    return [*words, "proven" if _is_proven(card) else "not proven"] if card["verified"] else words


def _is_proven(card: Json) -> bool:
    return bool(card["verified"] and card["proof"] and card["proof"]["grade"] in PROVEN)


def event_line(event: Json, *, with_card: bool = False) -> str:
    card = f"{event['task_id'] or '-'}  " if with_card else ""
    run = f" [run {event['run_id']}, {event['lane'] or 'by hand'}]" if event["run_id"] else ""
    facts = {
        key: value for key, value in (event["payload"] or {}).items() if value not in (None, [])
    }
    payload = msgspec.json.encode(facts).decode() if facts else ""
    text = one_line(f"{event['kind']}{run} by {event['actor']} {payload}", 600)
    return f"[{moment(event['created_at'])}] {card}{text}"


def _runs_table(runs: list[Json]) -> str:
    rows = [
        (
            run["id"],
            run["outcome"] or "running",
            run["lane"],
            moment(run["started_at"]),
            run["ended_at"] and format_duration(run["ended_at"] - run["started_at"]),
            run["exit_kind"] and f"{run['exit_kind']} {run['exit_code'] or ''}",
            one_line(run["summary"] or run["error"] or "", 160),
        )
        for run in runs
    ]
    return table([("RUN", "OUTCOME", "LANE", "STARTED", "TOOK", "EXIT", "NOTE"), *rows])


def _card_page(shown: Json) -> str:
    card = shown["task"]
    proof = card["proof"] and msgspec.convert(card["proof"], Proof)
    sections = {
        "Proof": proof and "\n".join(describe(proof, _WITNESSES_SHOWN)),
        "Body": card["body"],
        "Result": card["result"],
        "Latest summary": shown["latest_summary"],
        "Asked for tests, its worker said": _answer_on_tests(shown["runs"]),
        "QC feedback": card["last_qc_feedback"],
        "Fidelity": card["fidelity"] and "{rating}: {reasons}".format_map(card["fidelity"]),
        "Evidence": "\n".join(_evidence(shown["evidence"])),
        "Comments": "\n".join(map(_comment, shown["comments"])),
        "Runs": shown["runs"] and _runs_table(shown["runs"]),
        "Events": "\n".join(map(event_line, shown["events"][-_EVENTS_SHOWN:])),
    }
    facts = table((f"{name}:", value) for name, value in _facts(shown).items() if value)
    head = f"Task {card['id']}: {one_line(card['title'])}\n{indented(facts, '  ')}"
    rest = (f"{name}:\n{indented(text, '  ')}" for name, text in sections.items() if text)
    return "\n\n".join((head, *rest))


def _answer_on_tests(runs: list[Json]) -> str | None:
    work = [run for run in runs if run["purpose"] == "work"]
    return work[-1]["summary"] if work and work[-1]["for_tests"] else None


def _facts(shown: Json) -> Json:
    card = shown["task"]
    return {
        "status": ", ".join([card["status"], *_verdict(card)]),
        "grade": card["proof"] and card["proof"]["grade"],
        "reason": card["reason"],
        "landed": card["landed_commit"] and f"{card['landed_commit']} on {card['base']}",
        "now at": card["moved_to"] and "{commit} on {branch}".format(**card["moved_to"]),
        "assignee": card["assignee"] or "-",
        "key": card["key"] != card["title"] and card["key"],
        "tenant": card["tenant"],
        "priority": card["priority"],
        "workspace": f"{card['workspace_kind']} {card['workspace_path'] or ''}",
        "branch": card["branch_name"],
        "base": not card["landed_commit"] and card["base"],
        "check": card["check"] and code_line(card["check"]),
        "model": card["model_override"],
        "qc": card["require_qc"] and _qc(card),
        "cost": card["cost_usd"] is not None and f"${card['cost_usd']:.2f}",
        "parents": ", ".join(shown["parents"]),
        "children": ", ".join(shown["children"]),
        "created": f"{moment(card['created_at'])} by {card['created_by']}",
        "completed": moment(card["completed_at"]),
    }


def _qc(card: Json) -> str:
    score = "no score" if card["qc_score"] is None else f"score {card['qc_score']:g}"
    return f"{score}, threshold {card['qc_threshold']:g}, rejections {card['rework_count']}"


def _comment(comment: Json) -> str:
    author = one_line(comment["author"])
    return f"[{moment(comment['created_at'])}] {author}:\n{indented(comment['body'], '  ')}"


def _evidence(facts: list[Json]) -> Iterator[str]:
    for fact in facts:
        match fact["kind"]:
            case "hand_in" if fact["commit"]:
                files = code_line(", ".join(fact["files"]), 300)
                yield f"handed in {fact['commit'][:12]}: {files}"
            case "check_result":
                check = code_line(f"{fact['check']['name']} (`{fact['check']['command']}`)")
                where = f" on {fact['commit'][:12]}" if fact["commit"] else ""
                yield f"check {check}{where}: {fact['result'].replace('_', ' ')}"
                if fact["result"] != "pass":
                    yield indented("\n".join(fact["output"].splitlines()[-_OUTPUT_LINES:]), "  ")
            case "sent_back":
                yield f"sent back: {one_line(fact['reason'])}"
            case "review":
                yield f"{'approved' if fact['approved'] else 'rejected'} in QC by {fact['by']}"
            case "approval":
                yield f"approved by {fact['by']}"
            case "held":
                yield f"held: {one_line(fact['reason'])}\n{indented(fact['detail'] or '', '  ')}"
            case "landed":
                yield f"landed on {fact['base']} as {fact['commit'][:12]}"
