"""Lays the report out for a terminal, and as Markdown."""

import re
from collections.abc import Iterator

from kanproof.model.cards import FINISHED
from kanproof.model.text import first_few, one_line
from kanproof.observe.report import ANY_ID, Entry, Report, ReportedCard

_LINES_PER_CARD = 4
_ENTRIES_PER_GROUP = 200
_ALIKE_NAMED = 5
_TITLE_WIDTH, _SUMMARY_WIDTH, _REASON_WIDTH = 80, 120, 500
_MARKUP = r"[\\`*_\[\]<>&|~#$!@]|^[-+=]|(?<=\d)[.)](?!\S)"
_EMPTY = "The board is empty. `kanproof run TODO.md` loads a task list and works through it."


def for_terminal(report: Report) -> str:
    if not (report.cards or report.since):
        return _EMPTY
    by_id, blocks = {card.id: card for card in report.cards}, []
    for group in report.groups:
        lines = [f"{group.heading} ({group.count})"]
        for entry in group.entries[:_ENTRIES_PER_GROUP]:
            lines += _entry_lines(report, group.mark, entry, [by_id[each] for each in entry.cards])
        if rest := sum(len(entry.cards) for entry in group.entries[_ENTRIES_PER_GROUP:]):
            lines.append(f"  and {rest} more; --json has them all")
        blocks.append("\n".join(lines))
    return "\n\n".join(filter(None, [*blocks, "\n".join(_closing(report)), report.totals]))


def as_markdown(report: Report, title: str = "Kanproof report") -> str:
    """Commands are indented and not fenced, since nothing in them can then end the block."""
    by_id = {card.id: card for card in report.cards}
    blocks = [f"# {escaped(title)}", escaped(report.totals)]
    for group in report.groups:
        blocks.append(f"## {group.heading} ({group.count})")
        for entry in group.entries:
            for card in map(by_id.__getitem__, entry.cards):
                blocks.append(f"- `{card.id}` {escaped(_headline(card))}")
                blocks += [f"  {escaped(line)}" for line in _about(report, card)]
            blocks += [f"  {escaped(_reason(entry))}"] if entry.reason else []
            blocks.append("\n".join(f"      {command}" for command in entry.commands))
    return "\n\n".join(filter(None, [*blocks, *map(escaped, _closing(report))]))


def escaped(text: str) -> str:
    """Return the text as one line that Markdown shows literally."""
    return re.sub(_MARKUP, r"\\\g<0>", one_line(text))


def _entry_lines(report: Report, mark: str, entry: Entry, cards: list[ReportedCard]) -> list[str]:
    # Where one command, or time alone, moves them all, there is no need to read each.
    is_one_matter = cards[0].status not in FINISHED and ANY_ID not in " ".join(entry.commands)
    named, lines = cards[:_ALIKE_NAMED] if is_one_matter else cards, []
    for card in named:
        about = _about(report, card)
        if entry.reason and entry.commands:
            about = [" ".join(about)] if about else []
        lines += [f"  {mark} {card.id}  {_headline(card)}", *(f"      {line}" for line in about)]
    if rest := len(cards) - len(named):
        lines.append(f"  {mark} and {rest} more")
    lines += [f"      {_reason(entry)}"] if entry.reason else []
    commands = [f"$ {command}" for command in entry.commands]
    if commands and len(lines) + len(commands) > _LINES_PER_CARD * len(cards):
        commands = ["    ".join(commands)]
    return lines + [f"      {command}" for command in commands]


def _headline(card: ReportedCard) -> str:
    facts = f"  ({'; '.join(card.facts)})" if card.facts else ""
    return one_line(card.title, _TITLE_WIDTH) + facts


def _about(report: Report, card: ReportedCard) -> list[str]:
    """The worker's words end their line, so that nothing in them can pass for the board's."""
    remarks = " ".join(remark for remark in card.remarks if remark not in report.repeated)
    words = card.summary and f'Worker: "{one_line(card.summary, _SUMMARY_WIDTH)}"'
    return [line for line in (one_line(remarks), words) if line]


def _reason(entry: Entry) -> str:
    shared = f"Each of these {len(entry.cards)}: " if len(entry.cards) > 1 else ""
    return shared + one_line(entry.reason or "", _REASON_WIDTH)


def _closing(report: Report) -> Iterator[str]:
    for remark, ids in report.repeated.items():
        yield f"{len(ids)} cards ({first_few(ids, 3)}): {one_line(remark)}"
    yield from report.notes
