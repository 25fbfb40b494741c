"""Plans as Markdown task lists.

Which lines belong to a task is read from their indentation, as the writer sees it. CommonMark is
stricter: it has no task in "3. [ ] x" straight after prose, and no child two spaces under "1.".
"""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from kanproof.model.cards import Draft, PlanEntry
from kanproof.model.errors import InvalidInput
from kanproof.model.text import one_line, printable

DUPLICATE_ADVICE = "Reword or remove one."

_FRONT_MATTER = re.compile(r"(---|\+\+\+) *\n(?:#.*\n)*[\w-]+ *[:=].*\n(?:.*\n)*?(?:\1|\.\.\.) *\n")
_HTML_QUOTE = re.compile(r"<!--.*?(-->|\Z)|<pre\b.*?(</pre>|\Z)", re.DOTALL | re.IGNORECASE)
_DEEPEST = 200  # markdown-it counts two levels to a list, and looks no further than this
_BULLET = r"(?:[-*+•◦–—]|\d{1,9}[.)])"  # noqa: RUF001 - editors turn "-" into dashes
# The box is not followed by what would make it a link.
_TASK = re.compile(rf"\s*+(?:(?:{_BULLET}\s*+)++|(?=\[[ xX]\]))\[\s*+([^\]]?)\s*+\](?![(\[])(.*)")
_ITEM = re.compile(rf"\s*+{_BULLET}(?:\s|$)")
_TASK_OUT_OF_PLACE = re.compile(rf"(?:[\s>#|]|{_BULLET})++\[ \]")
_NOT_PROSE = re.compile(rf"\s*+(?:$|[#>|<=_]|---|\*\*\*|```|~~~|{_BULLET}\s)")
_TICKS = ("x", "X", "✓", "✔", "\N{CYRILLIC SMALL LETTER HA}", "\N{CYRILLIC CAPITAL LETTER HA}")
_INVISIBLE = "\u200b\u200e\u200f\ufeff"  # left by pasting, joining files and right-to-left editors
_NARROWEST_WRAP = 70


class _Quote(Struct, frozen=True):
    """Lines that hold no tasks: a code fence, a comment or front matter."""

    kind: str
    lines: range  # counted from 0
    closed: bool = True


def matches(path: Path, text: str) -> bool:
    return True


def read(path: Path, text: str, warnings: list[str]) -> Iterator[PlanEntry]:
    return _TaskList(path, text, warnings).entries()


class _TaskList:
    def __init__(self, path: Path, text: str, warnings: list[str]) -> None:
        self.path = path
        self.warnings = warnings
        self.lines = [*text.split("\n"), ""]
        self.quoted: dict[int, str] = {}
        for quote in _find_quotes(text):
            self.quoted |= dict.fromkeys(quote.lines, quote.kind)
            if not quote.closed:
                self._report_unclosed(quote.kind, quote.lines)

    def entries(self) -> Iterator[PlanEntry]:
        at, any_task = 0, False
        while at < len(self.lines):
            if task := self._task(at):
                any_task = True
                entry, at = self._read_task(at, mark=task[1], title=task[2].strip())
                if entry:
                    yield entry
                continue
            if at not in self.quoted and _TASK_OUT_OF_PLACE.match(self.lines[at]):
                self._warn(at, "a task in a quotation, heading or table is not a card.")
            at += 1
        if not any_task:
            raise InvalidInput(
                f"{self.path}: has no tasks. Write each on its own line, as `- [ ] What to do`, "
                "outside code fences and quotations. A TOML plan's name must end in .toml."
            )

    def _read_task(self, start: int, mark: str, title: str) -> tuple[PlanEntry | None, int]:
        """The card of the task at `start`, if it is open, and the line after the task."""
        at = start + 1
        while title and self._is_wrapped(at):
            at += 1
        title = one_line(" ".join([title, *self.lines[start + 1 : at]]))
        under, end = self._lines_under(at, _indent(self.lines[start]))
        if mark:
            self._report_skipped(start, mark, under)
            return None, end
        body = _dedent([self.lines[number] for number in under])
        if not title and body:
            raise InvalidInput(f"{self._place(start)}: the task has no title. Put one after [ ].")
        if not title:
            self._warn(start, "an empty task was skipped.")
            return None, end
        if self._is_prose(end) and self.lines[end - 1].strip():
            self._warn(end, "this line is not indented, so it is no part of the card above it.")
        draft = Draft(title=title, body=body or None)
        return PlanEntry(key=title, draft=draft, place=self._place(start), boxes=[start + 1]), end

    def _lines_under(self, at: int, indent: int) -> tuple[list[int], int]:
        under = []
        while at < len(self.lines):
            line = self.lines[at]
            # An item that is one space out of line is a typo, not a child.
            margin = indent + 1 if _ITEM.match(line) and at not in self.quoted else indent
            if not line.strip() or _indent(line) > margin:
                under.append(at)
            elif self.quoted.get(at) != "comment":
                break
            at += 1
        return under, at

    def _is_wrapped(self, at: int) -> bool:
        """Whether this line carries on a sentence that an editor broke at its margin."""
        if not self._is_prose(at):
            return False
        above, word = self.lines[at - 1].rstrip(), self.lines[at].split()[0]
        no_room = len(above) + 1 + len(word) > _NARROWEST_WRAP
        return no_room and above[-1] not in ".:!?" and word[0].islower() and word[-1] != ":"

    def _is_prose(self, at: int) -> bool:
        if at == len(self.lines) or at in self.quoted:
            return False
        return not _NOT_PROSE.match(self.lines[at]) and not self._task(at)

    def _task(self, at: int) -> re.Match[str] | None:
        if at in self.quoted:
            return None
        return _TASK.match(printable(self.lines[at]).lstrip(_INVISIBLE))

    def _report_skipped(self, start: int, mark: str, under: list[int]) -> None:
        if mark not in _TICKS:
            if not mark.isdigit():  # a footnote
                self._warn(start, f"skipped, as [{mark}] is neither open, [ ], nor ticked, [x].")
        elif still_open := [at for at in under if (task := self._task(at)) and not task[1]]:
            self._warn(
                still_open[0], "skipped, as it is under a ticked task. Unindent it to run it."
            )

    def _report_unclosed(self, kind: str, lines: range) -> None:
        complaint = f"this {kind} is never closed. Close it, and indent all its lines alike."
        if any(map(_TASK.match, self.lines[lines.start : lines.stop])):
            raise InvalidInput(f"{self._place(lines.start)}: {complaint} It hides the tasks below.")
        self._warn(lines.start, complaint)

    def _warn(self, at: int, complaint: str) -> None:
        self.warnings.append(f"{self._place(at)}: {complaint}")

    def _place(self, at: int) -> str:
        return f"{self.path}:{at + 1}"


def _find_quotes(text: str) -> Iterator[_Quote]:
    if front_matter := _FRONT_MATTER.match(text):
        length = front_matter[0].count("\n")
        yield _Quote("front matter", range(length))
        text = "\n" * length + text[front_matter.end() :]
    if re.search(r"(?i)```|~~~|<!--|<pre", text):  # the parser is slow, and most plans have none
        yield from _parsed_quotes(text)


def _parsed_quotes(text: str) -> Iterator[_Quote]:
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"maxNesting": _DEEPEST})
    # Without the rule for indented code, a list that is indented as a whole is still a list.
    parser.disable(["code", "inline", "lheading", "reference"])
    for token in parser.parse(text + "\n"):
        start, end = token.map or (0, 0)
        if token.type == "fence":
            closed = end - start == token.content.count("\n") + 2
            yield _Quote("code fence", range(start, end), closed)
        elif token.type == "html_block":
            yield from _html_quotes(token.content, start)


def _html_quotes(html: str, line: int) -> Iterator[_Quote]:
    """Other HTML, such as <details>, often wraps real tasks."""
    seen = 0
    for quote in _HTML_QUOTE.finditer(html):
        line += html.count("\n", seen, quote.start())
        seen = quote.start()
        lines = range(line, line + quote[0].rstrip("\n").count("\n") + 1)
        kind = "comment" if quote[0].startswith("<!") else "<pre> block"
        yield _Quote(kind, lines, closed=bool(quote[1] or quote[2]))


def _indent(line: str) -> int:
    margin = line.removesuffix(line.lstrip())
    return len(margin.expandtabs(4))


def _dedent(lines: list[str]) -> str:
    """Tabs are kept, as in a quoted Makefile, unless the lines mix them with spaces to indent."""
    if {line[0] for line in lines if line.strip()} not in ({" "}, {"\t"}):
        lines = [" " * _indent(line) + line.lstrip() for line in lines]
    return textwrap.dedent("\n".join(lines)).lstrip("\n").rstrip()
