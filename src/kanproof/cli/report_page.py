"""The morning report, as text."""

from collections.abc import Iterator

from kanproof.model.text import count_of, one_line
from kanproof.observe.report import Report, ReportedCard, Section

_HEADINGS: dict[Section, tuple[str, str]] = {
    "verified": ("✓", "Verified"),
    "unproven": ("○", "Done but unproven"),
    "needs_you": ("!", "Needs you"),
    "waiting": ("…", "Still waiting"),
    "cancelled": ("✗", "Cancelled"),
}
_SHOWN = 200  # of each section


def render(report: Report) -> str:
    if not report.cards:
        return "The board is empty. `kanproof run TODO.md` loads a task list and works through it."
    blocks, totals = [], []
    for section, (icon, heading) in _HEADINGS.items():
        if listed := [card for card in report.cards if card.section == section]:
            lines = [line for card in listed[:_SHOWN] for line in _card(icon, card)]
            if len(listed) > _SHOWN:
                lines.append(f"  and {len(listed) - _SHOWN} more; --json has them all")
            blocks.append("\n".join([f"{heading} ({len(listed)})", *lines]))
            totals.append(f"{len(listed)} {heading.lower()}")
    cost = "" if report.cost_usd is None else f" Cost: ${report.cost_usd:.2f}."
    summary = f"{count_of(len(report.cards), 'card')}: {', '.join(totals)}.{cost}"
    return "\n\n".join([*blocks, summary])


def _card(icon: str, card: ReportedCard) -> Iterator[str]:
    facts = [f"{card.landed_commit[:10]} on {card.base}"] if card.landed_commit else []
    if card.section in ("needs_you", "waiting"):
        facts.append(card.status)
    if card.cost_usd is not None:
        facts.append(f"${card.cost_usd:.2f}")
    aside = f"  ({', '.join(facts)})" if facts else ""
    yield f"  {icon} {card.id}  {one_line(card.title, 100)}{aside}"
    for remark in filter(None, (card.reason, *card.remarks)):
        yield f"      {one_line(remark)}"
    for command in card.commands:
        yield f"      $ {command}"
