"""The morning report: what is verified, what is not, and what to type about it."""

from collections import Counter
from typing import Literal

from msgspec import Struct

from kanproof.board import deploys, fidelity, views
from kanproof.board.context import Board
from kanproof.board.reasons import Reasons
from kanproof.model.cards import FINISHED, Card
from kanproof.store import cards, events, links

Section = Literal["verified", "unproven", "needs_you", "waiting", "cancelled"]
SECTIONS: tuple[Section, ...] = ("verified", "unproven", "needs_you", "waiting", "cancelled")


class ReportedCard(views.CardView, kw_only=True):
    section: Section
    commands: list[str]  # what a person can type next
    remarks: list[str]


class Report(Struct, kw_only=True):
    cards: list[ReportedCard]
    counts: dict[str, int]  # by section and by status, and `total`
    cost_usd: float | None

    @property
    def is_finished(self) -> bool:
        """Every card is done or cancelled, and all code that is done is verified."""
        return all(
            card.section in ("verified", "cancelled")
            or (card.section == "unproven" and card.workspace_kind != "worktree")
            for card in self.cards
        )


def build(board: Board) -> Report:
    with board.read():
        reasons = Reasons(board)
        listed = [_entry(board, card, reasons) for card in cards.search(board.db, order="created")]
    costs = [card.cost_usd for card in listed if card.cost_usd is not None]
    counts: dict[str, int] = {"total": len(listed)}
    counts.update(dict.fromkeys(SECTIONS, 0))
    counts.update(Counter(card.section for card in listed))
    counts.update(Counter(card.status for card in listed))
    return Report(cards=listed, counts=counts, cost_usd=round(sum(costs), 6) if costs else None)


def _entry(board: Board, card: Card, reasons: Reasons) -> ReportedCard:
    commands = _commands(board, card, reasons)
    return ReportedCard(
        **views.fields_of(board, card, reasons),
        section=_section(card, commands),
        commands=[f"kanproof {command}" for command in commands],
        remarks=[*fidelity.remarks(board, card), *_on_claims(board, card)],
    )


def _section(card: Card, commands: list[str]) -> Section:
    if card.status == "done":
        return "verified" if card.verified else "unproven"
    if card.status == "cancelled":
        return "cancelled"
    return "needs_you" if commands else "waiting"


def _commands(board: Board, card: Card, reasons: Reasons) -> list[str]:
    """Empty unless the card will not move without a person."""
    look = f"{'diff' if card.is_code else 'show'} {card.id}"
    match card.status:
        case "blocked" if card.awaits_approval:
            return [look, f"approve {card.id}", f"unblock {card.id} --reason 'WHAT TO CHANGE'"]
        case "blocked":
            logs = [f"log {card.id}"] if card.started_at else []
            return [*logs, f"unblock {card.id} --reason 'YOUR ANSWER'"]
        case "qc_review" if _needs_human_review(card, reasons):
            review = f"review {card.id}"
            return [look, f"{review} --approve --score 1", f"{review} --reject --feedback 'WHY'"]
        case "done" if deploys.is_awaited(board, card):
            return ["deploy"]
        case "triage":
            return [f"promote {card.id}"]
        case "scheduled" if card.scheduled_at is None:
            return [f"unblock {card.id}"]
        case "landing" if card.reason:
            return ["run"]
        case "todo":
            parents = links.open_parents(board.db, card.id)
            return [f"reopen {parent}" for parent, status in parents if status in FINISHED][:3]
        case "ready" if reasons.fault(card):
            return _for_stranded(board, card, reasons)
    return []


def _needs_human_review(card: Card, reasons: Reasons) -> bool:
    return card.reviewer is None or card.needs_person or bool(reasons.capacity.fault(card.reviewer))


def _for_stranded(board: Board, card: Card, reasons: Reasons) -> list[str]:
    lane = card.assignee or board.config.default_lane
    if lane is None or lane not in board.config.lanes:
        return [f"assign {card.id} {board.config.default_lane or 'LANE'}"]
    if pause := reasons.capacity.pause(lane):
        return [] if pause.until else [f"lanes resume {lane}"]
    return ["doctor"] if reasons.capacity.fault(lane) else ["run"]


def _on_claims(board: Board, card: Card) -> list[str]:
    if card.started_at is None and card.hand_in_id is None:
        return []
    completions = [
        event
        for kind in ("completed", "completed_awaiting_qc")
        for event in events.of_kind(board.db, card.id, kind)
    ]
    payload = completions[-1].payload or {} if completions else {}
    labels = {
        "dropped_claims": "It claimed {kind} {id}, was refused, and dropped the claim.",
        "advisory_artifacts": "It claims {kind} {id}, which nothing can check.",
    }
    return [
        label.format(**claim) for key, label in labels.items() for claim in payload.get(key, ())
    ]
