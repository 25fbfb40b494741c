"""The headings and list items of a Markdown plan.

Which lines belong to an item is read from their indentation, as the writer sees it. CommonMark is
stricter: it has no task in "3. [ ] x" straight after prose, and no child two spaces under "1.".
"""

import re
import textwrap
from bisect import bisect
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from msgspec import Struct

from kanproof.model.errors import InvalidInput
from kanproof.model.text import one_line, printable

FRONT_MATTER = re.compile(r"(---|\+\+\+) *\n(?:#.*\n)*[\w-]+ *[:=].*\n(?:.*\n)*?(?:\1|\.\.\.) *\n")
_HTML_QUOTE = re.compile(r"<!--.*?(-->|\Z)|<pre\b.*?(</pre>|\Z)", re.DOTALL | re.IGNORECASE)
_DEEPEST = 200  # markdown-it counts two levels to a list, and looks no further than this
_BULLET = r"(?:[-*+•◦–—]|\d{1,9}[.)])"  # noqa: RUF001 - editors turn "-" into dashes
# The box is not followed by what would make it a link.
_TASK = re.compile(rf"\s*+(?:(?:{_BULLET}\s*+)++|(?=\[[ xX]\]))\[\s*+([^\]]?)\s*+\](?![(\[])(.*)")
_ITEM = re.compile(rf"\s*+{_BULLET}(?:\s|$)")
_TASK_OUT_OF_PLACE = re.compile(rf"(?:[\s>#|]|{_BULLET})++\[ \]")
_NOT_PROSE = re.compile(rf"\s*+(?:$|[#>|<=_]|---|\*\*\*|```|~~~|{_BULLET}\s)")
TICKS = ("x", "X", "✓", "✔", "\N{CYRILLIC SMALL LETTER HA}", "\N{CYRILLIC CAPITAL LETTER HA}")
_INVISIBLE = "\u200b\u200e\u200f\ufeff"  # left by pasting, joining files and right-to-left editors
_NARROWEST_WRAP = 70
_PLAIN_ITEM = re.compile(rf"\s*+{_BULLET}\s++()(?![-*_\s]*+$)(.*)")
_HEADING = re.compile(r" {0,3}(#{1,6})(?:\s++|(?<=##)(?=\w))(.*)")
_BOLD_PHASE = re.compile(r"(?i)\*\*(?:phase|stage|milestone) [^*]*+\*\*:?\s*+$")
_UNDERLINE = re.compile(r"(?:={3,}|-{3,})\s*+$")
_LONGEST_HEADING = 200  # characters; each task keeps a copy
_SAMPLE = 200  # boxes, by which a format is recognised


class _Quote(Struct, frozen=True):
    """Lines that hold no tasks: a code fence, a comment or front matter."""

    kind: str
    lines: range  # counted from 0
    closed: bool = True


class Heading(Struct, eq=False):
    line: int  # counted from 0, like every line here
    level: int
    text: str
    parent: "Heading | None" = None

    def path(self) -> list["Heading"]:
        return [*self.parent.path(), self] if self.parent else [self]


class Item(Struct):
    line: int
    mark: str  # what is in its box
    title: str
    under: list[int]


class Outline:
    def __init__(self, path: Path, text: str, warnings: list[str]) -> None:
        self.path = path
        self.warnings = warnings
        self.lines = [*text.split("\n"), ""]
        self.quoted: dict[int, str] = {}
        for quote in _find_quotes(text):
            self.quoted |= dict.fromkeys(quote.lines, quote.kind)
            if not quote.closed:
                self._report_unclosed(quote.kind, quote.lines)
        self.headings = list(self._find_headings())
        tops = [heading for heading in self.headings if heading.level == 1]
        self.top = tops[0] if len(tops) == 1 and tops[0] is self.headings[0] else None
        self.title = self.top.text if self.top else None
        above: list[Heading] = []
        for heading in self.headings:
            while above and above[-1].level >= heading.level:
                above.pop()
            heading.parent = above[-1] if above else None
            above += [] if heading is self.top else [heading]

    @cached_property
    def sample(self) -> list[str]:
        """What follows each of the first boxes."""
        boxes = filter(None, map(self.box, range(len(self.lines))))
        return [box[2].strip() for box in islice(boxes, _SAMPLE)]

    def sections(self, at: int) -> list[Heading]:
        """The headings that a line is under, outermost first, without the title."""
        index = bisect(self.headings, at, key=lambda heading: heading.line)
        last = self.headings[index - 1] if index else self.top
        return last.path() if last and last is not self.top else []

    def preamble(self, first_task: int) -> str:
        """What is written between the title and the first task, or the heading above that."""
        end = next((heading.line for heading in self.sections(first_task)[-1:]), first_task)
        start = self.top.line + 1 if self.top else 0
        hidden = ("front matter", "comment")
        lines = (self.lines[at] for at in range(start, end) if self.quoted.get(at) not in hidden)
        return "\n".join(lines).strip()

    def items(self, own: re.Pattern[str] | None = None, *, boxed: bool = True) -> Iterator[Item]:
        """The outermost items, and any inside them whose title matches `own`."""
        at = 0
        while at < len(self.lines):
            plain = not boxed and at not in self.quoted and _PLAIN_ITEM.match(_seen(self.lines[at]))
            if found := plain or self.box(at):
                item, at = self._read_item(at, found[1], found[2].strip(), own)
                if item.title:
                    yield item
                continue
            if at not in self.quoted and _TASK_OUT_OF_PLACE.match(self.lines[at]):
                self.warn(at, "a task in a quotation, heading or table is not a card.")
            at += 1

    def box(self, at: int) -> re.Match[str] | None:
        """The line's mark and the text after it, if it is an item with a box."""
        if "[" not in self.lines[at] or at in self.quoted:
            return None
        found = _TASK.match(_seen(self.lines[at]))
        return None if found and found[1].isdigit() else found  # a footnote

    def warn(self, at: int, complaint: str) -> None:
        self.warnings.append(f"{self.place(at)}: {complaint}")

    def place(self, at: int) -> str:
        return f"{self.path}:{at + 1}"

    def _find_headings(self) -> Iterator[Heading]:
        for at, line in enumerate(map(_seen, self.lines)):
            if line.lstrip()[:1] not in ("#", "*", "=", "-") or at in self.quoted:
                continue
            if found := _HEADING.match(line):
                start, level, text = at, len(found[1]), found[2].rstrip("# ")
            elif _BOLD_PHASE.match(line):
                start, level, text = at, 7, line
            elif at and _UNDERLINE.match(line) and self._stands_alone(at - 1):
                start, level, text = at - 1, 1 if line[0] == "=" else 2, self.lines[at - 1]
            else:
                continue
            yield Heading(start, level, one_line(text.replace("**", ""), _LONGEST_HEADING))

    def _stands_alone(self, at: int) -> bool:
        return self._is_prose(at) and not self.lines[at - 1].strip() and not _indent(self.lines[at])

    def _read_item(
        self, start: int, mark: str, title: str, own: re.Pattern[str] | None
    ) -> tuple[Item, int]:
        """The item at `start`, and the line after it."""
        at = start + 1
        while title and self._is_wrapped(at):
            at += 1
        title = one_line(" ".join([title, *self.lines[start + 1 : at]]))
        under, end = self._lines_under(at, _indent(self.lines[start]), own)
        if mark in TICKS:
            if still_open := [at for at in under if (box := self.box(at)) and not box[1]]:
                self.warn(
                    still_open[0], "skipped, as it is under a ticked task. Unindent it to run it."
                )
        elif not title and any(self.lines[at].strip() for at in under):
            raise InvalidInput(f"{self.place(start)}: the task has no title. Put one after [ ].")
        elif not title:
            self.warn(start, "an empty task was skipped.")
        elif self._is_prose(end) and self.lines[end - 1].strip():
            self.warn(end, "this line is not indented, so it is no part of the card above it.")
        return Item(start, mark, title, under), end

    def _lines_under(
        self, at: int, indent: int, own: re.Pattern[str] | None
    ) -> tuple[list[int], int]:
        under = []
        while at < len(self.lines):
            line = self.lines[at]
            if own and (box := self.box(at)) and own.match(box[2].strip()):
                break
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
        return not _NOT_PROSE.match(_seen(self.lines[at])) and not self.box(at)

    def _report_unclosed(self, kind: str, lines: range) -> None:
        complaint = f"this {kind} is never closed. Close it, and indent all its lines alike."
        if any(map(_TASK.match, self.lines[lines.start : lines.stop])):
            raise InvalidInput(f"{self.place(lines.start)}: {complaint} It hides the tasks below.")
        self.warn(lines.start, complaint)


def _find_quotes(text: str) -> Iterator[_Quote]:
    if front_matter := FRONT_MATTER.match(text):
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


def _seen(line: str) -> str:
    return printable(line).lstrip(_INVISIBLE)


def _indent(line: str) -> int:
    margin = line.removesuffix(line.lstrip())
    return len(margin.expandtabs(4))


def dedent(lines: list[str]) -> str:
    """Tabs are kept, as in a quoted Makefile, unless the lines mix them with spaces to indent."""
    if {line[0] for line in lines if line.strip()} not in ({" "}, {"\t"}):
        lines = [" " * _indent(line) + line.lstrip() for line in lines]
    return textwrap.dedent("\n".join(lines)).lstrip("\n").rstrip()
