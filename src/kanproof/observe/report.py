"""The morning report: what is verified, what is not, and what to type about it."""

from collections import Counter
from typing import Literal, get_args

from msgspec import Struct

from kanproof.board import next_actions, verdicts, views
from kanproof.board.context import Board
from kanproof.board.evidence import landing, tracking
from kanproof.board.wait_reasons import WaitReasons
from kanproof.model.cards import FINISHED, Card
from kanproof.store import cards, evidence

Section = Literal["verified", "unproven", "needs_you", "waiting", "cancelled"]
SECTIONS: tuple[Section, ...] = get_args(Section)


class ReportedCard(views.CardView, kw_only=True):
    section: Section
    commands: list[str]  # what a person can type next
    remarks: list[str]
    held_detail: str | None  # preformatted: what was found against a held hand-in
    done_in_hermes: bool


class Report(Struct, kw_only=True):
    cards: list[ReportedCard]
    counts: dict[str, int]  # by section and by status, and `total`
    cost_usd: float | None

    @property
    def is_finished(self) -> bool:
        """Every card is done or cancelled, and all code that was done here is verified."""
        return all(
            card.section in ("verified", "cancelled")
            or (card.section == "unproven" and card.workspace_kind != "worktree")
            or (card.section == "unproven" and card.done_in_hermes)
            for card in self.cards
        )


def build(board: Board, since: int = 0) -> Report:
    """Cards that were finished before `since` are left out. One that is open never is."""
    tracking.follow(board)
    with board.read():
        reasons = WaitReasons(board)
        listed = [
            _entry(board, verdicts.as_evidenced(board, card), reasons)
            for card in cards.search(board.db, order="created")
            if card.status not in FINISHED
            or card.updated_at >= since
            or next_actions.next_action(board, card, reasons)
        ]
    costs = [card.cost_usd for card in listed if card.cost_usd is not None]
    counts: dict[str, int] = {"total": len(listed)}
    counts.update(dict.fromkeys(SECTIONS, 0))
    counts.update(Counter(card.section for card in listed))
    counts.update(Counter(card.status for card in listed))
    return Report(cards=listed, counts=counts, cost_usd=round(sum(costs), 6) if costs else None)


def _entry(board: Board, card: Card, reasons: WaitReasons) -> ReportedCard:
    need = next_actions.next_action(board, card, reasons)
    commands = need.commands if need else []
    fields = views.fields_of(board, card, reasons)
    return ReportedCard(
        **fields,
        section=_section(card, commands, fields["reverted"]),
        commands=[f"kanproof {command}" for command in commands],
        remarks=next_actions.notes_on(board, card),
        held_detail=landing.held_detail(board, card),
        done_in_hermes=_is_done_in_hermes(board, card),
    )


def _is_done_in_hermes(board: Board, card: Card) -> bool:
    """Only an import seals a card as done with nothing handed in or landed."""
    if card.status != "done" or card.hand_in_id or card.landed_commit:
        return False
    return bool(evidence.sealer_of_done(board.db, card))


def _section(card: Card, commands: list[str], is_reverted: bool) -> Section:
    if card.status == "done" and not is_reverted:
        return "verified" if card.verified else "unproven"
    if card.status == "cancelled":
        return "cancelled"
    return "needs_you" if commands else "waiting"
