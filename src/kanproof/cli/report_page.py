"""The morning report, as text and as Markdown."""

import re
from collections.abc import Iterator

from kanproof.model.text import count_of, one_line, printable
from kanproof.observe.report import Report, ReportedCard, Section

_HEADINGS: dict[Section, tuple[str, str]] = {
    "verified": ("✓", "Verified"),
    "unproven": ("○", "Done but unproven"),
    "needs_you": ("!", "Needs you"),
    "waiting": ("…", "Still waiting"),
    "cancelled": ("✗", "Cancelled"),
}
_SHOWN = 200  # of each section
_MARKUP = r"[\\`*_\[\]<>&|~#$!@]|^[-+=]|(?<=\d)[.)](?!\S)"


def render(report: Report) -> str:
    if not report.cards:
        return "The board is empty. `kanproof run TODO.md` loads a task list and works through it."
    blocks = []
    for icon, heading, listed in _sections(report):
        lines = [line for card in listed[:_SHOWN] for line in _card(icon, card)]
        if len(listed) > _SHOWN:
            lines.append(f"  and {len(listed) - _SHOWN} more; --json has them all")
        blocks.append("\n".join([f"{heading} ({len(listed)})", *lines]))
    return "\n\n".join([*blocks, _summary(report)])


def as_markdown(report: Report, title: str = "Kanproof report") -> str:
    blocks = [f"# {escaped(title)}", _summary(report)]
    for _, heading, listed in _sections(report):
        blocks += [f"## {heading} ({len(listed)})", *map(_item, listed)]
    return "\n\n".join(blocks)


def escaped(text: str) -> str:
    """One line that Markdown shows as it is."""
    return re.sub(_MARKUP, r"\\\g<0>", one_line(text))


def _sections(report: Report) -> Iterator[tuple[str, str, list[ReportedCard]]]:
    for section, (icon, heading) in _HEADINGS.items():
        if listed := [card for card in report.cards if card.section == section]:
            yield icon, heading, listed


def _summary(report: Report) -> str:
    totals = ", ".join(_tally(len(listed), heading) for _, heading, listed in _sections(report))
    cost = "" if report.cost_usd is None else f" Cost: ${report.cost_usd:.2f}."
    return f"{count_of(len(report.cards), 'card')}{totals and ': '}{totals}.{cost}"


def _tally(count: int, heading: str) -> str:
    words = heading.lower()
    return f"{count} {words if count == 1 else words.replace('needs', 'need')}"


def _card(icon: str, card: ReportedCard) -> Iterator[str]:
    yield f"  {icon} {card.id}  {one_line(card.title, 100)}  {_aside(card)}".rstrip()
    for remark in _remarks(card):
        yield f"      {one_line(remark)}"
    for line in _detail(card):
        yield f"        {line}"
    for command in card.commands:
        yield f"      $ {command}"


def _item(card: ReportedCard) -> str:
    """Code is indented and not fenced, since nothing in it can then end the block."""
    blocks = [f"- `{card.id}` {escaped(f'{card.title} {_aside(card)}')}"]
    blocks += [f"  {escaped(remark)}" for remark in _remarks(card)]
    code = filter(None, (_detail(card), card.commands))
    blocks += ["\n".join(f"      {line}" for line in lines) for lines in code]
    return "\n\n".join(blocks)


def _aside(card: ReportedCard) -> str:
    facts = []
    if card.moved_to:
        facts.append(f"{card.moved_to.commit[:10]} on {card.moved_to.branch}")
    elif card.landed_commit and not card.reverted:
        facts.append(f"{card.landed_commit[:10]} on {card.base}")
    if card.section in ("needs_you", "waiting"):
        facts.append("reverted" if card.reverted else card.status)
    if card.cost_usd is not None:
        facts.append(f"${card.cost_usd:.2f}")
    return f"({', '.join(facts)})" if facts else ""


def _remarks(card: ReportedCard) -> Iterator[str]:
    return filter(None, (card.reason, *card.remarks))


def _detail(card: ReportedCard) -> list[str]:
    return printable(card.held_detail or "").splitlines()
