"""Works out whether a card needs a person, and which commands they can run."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from kanproof.board import ratings
from kanproof.board.context import Board
from kanproof.board.evidence import carried_tests, deploys, landing, proof, tracking
from kanproof.board.wait_reasons import WaitReasons
from kanproof.model.cards import FINISHED, Card
from kanproof.model.events import COMPLETIONS
from kanproof.model.text import code_line, count_of, first_few, one_line
from kanproof.store import bases, events, evidence, links, runs

Kind = Literal[
    "approval",
    "review",
    "answer",
    "stopped",
    "planning",
    "reverted",
    "tests",
    "deploy",
    "landing",
    "lane",
    "parent",
    "waking",
    "triage",
]


class NextAction(Struct, frozen=True):
    kind: Kind
    commands: list[str]  # each follows `kanproof`


def next_action(board: Board, card: Card, reasons: WaitReasons) -> NextAction | None:
    inspect = f"{'diff' if card.is_code else 'show'} {card.id}"
    match card.status:
        case "blocked" if card.undoes:
            go_on = f"approve {card.id}" if card.awaits_approval else f"undo {card.undoes}"
            commands = [f"show {card.id}", go_on, f"cancel {card.id}"]
            return NextAction("approval" if card.awaits_approval else "stopped", commands)
        case "blocked" if card.awaits_approval:
            rework = f"unblock {card.id} --reason 'WHAT TO CHANGE'"
            return NextAction("approval", [inspect, f"approve {card.id}", rework])
        case "blocked":
            logs = [f"log {card.id}"] if card.started_at else []
            if _worker_asked(board, card):
                return NextAction("answer", [*logs, f"unblock {card.id} --reason 'YOUR ANSWER'"])
            return NextAction("stopped", [*logs, f"unblock {card.id}"])
        case "qc_review" if _needs_human_review(card, reasons):
            verdicts = ("--approve --score 1", "--reject --feedback 'WHY'")
            return NextAction(
                "review", [inspect, *(f"review {card.id} {each}" for each in verdicts)]
            )
        case "done" if evidence.reverted(board.db, card) and not bases.is_undone(board.db, card):
            return NextAction("reverted", [f"reopen {card.id}"])
        case "done" if carried_tests.is_stranded(board, card):
            take_up = f"create 'Make these tests pass' --parent {card.id}"
            return NextAction("tests", [inspect, take_up, f"archive {card.id}"])
        case "done" if deploys.is_awaited(board, card):
            return NextAction("deploy", ["deploy"])
        case "triage" if commands := reasons.for_triage(card):
            is_unplanned = commands == [f"promote {card.id}"]
            return NextAction("triage" if is_unplanned else "planning", commands)
        case "scheduled" if card.scheduled_at is None:
            return NextAction("waking", [f"unblock {card.id}"])
        case "landing" if card.waits_for and not card.awaits_forge:
            return NextAction("landing", ["run"])
        case "todo":
            parents = links.open_parents(board.db, card.id)
            abandoned = (*FINISHED, "reverted")
            reopenings = [f"reopen {parent}" for parent, status in parents if status in abandoned]
            return NextAction("parent", reopenings[:3]) if reopenings else None
        case "ready" if reasons.fault(card):
            commands = _commands_for_stranded(board, card, reasons)
            return NextAction("lane", commands) if commands else None
    return None


def notes_on(board: Board, card: Card) -> list[str]:
    """Return what a person should know about a card, though none of it blocks the card."""
    sources = (
        _change_notes,
        proof.report_notes,
        tracking.report_notes,
        landing.report_notes,
        carried_tests.report_notes,
        ratings.report_notes,
        _claim_notes,
    )
    return [note for source in sources for note in source(board, card)]


def _change_notes(board: Board, card: Card) -> Iterator[str]:
    judged = evidence.judgement(board.db, card)
    hand_in = evidence.latest_hand_in(board.db, card.id) if card.hand_in_id else None
    if judged and (tests := judged.deleted_tests):
        yield f"It deletes {count_of(len(tests), 'test')}: {first_few(tests, 3, code_line)}."
    if hand_in and hand_in.new_dependencies:
        yield f"New dependencies: {first_few(hand_in.new_dependencies, 10, code_line)}."
    if judged and judged.proof and judged.proof.reason:
        yield one_line(judged.proof.reason, 200)


def _worker_asked(board: Board, card: Card) -> bool:
    """A person who stops a run ends it as blocked too, but under their own name."""
    blocks = events.of_kind(board.db, card.id, "blocked")
    stopped = {event.run_id for event in blocks if event.actor != event.lane}
    last = runs.of_card(board.db, card.id, last=1)
    return any(
        run.outcome == "blocked" and run.supervised and run.id not in stopped for run in last
    )


def _needs_human_review(card: Card, reasons: WaitReasons) -> bool:
    return card.reviewer is None or card.needs_person or bool(reasons.capacity.fault(card.reviewer))


def _commands_for_stranded(board: Board, card: Card, reasons: WaitReasons) -> list[str]:
    lane = card.assignee or board.config.default_lane
    if lane is None or lane not in board.config.lanes:
        return [f"assign {card.id} {board.config.default_lane or 'LANE'}"]
    if pause := reasons.capacity.pause(lane):
        return [] if pause.until else [f"lanes resume {lane}"]
    return ["doctor"] if reasons.capacity.fault(lane) else ["run"]


def _claim_notes(board: Board, card: Card) -> list[str]:
    if card.started_at is None and card.hand_in_id is None:
        return []
    completions = [
        event for kind in COMPLETIONS for event in events.of_kind(board.db, card.id, kind)
    ]
    payload = completions[-1].payload or {} if completions else {}
    labels = {
        "dropped_claims": "It claimed {kind} {id}, was refused, and dropped the claim.",
        "advisory_artifacts": "It claims {kind} {id}, which nothing can check.",
    }
    return [
        label.format(**claim) for key, label in labels.items() for claim in payload.get(key, ())
    ]
