"""The lines of a Markdown file that only quote: code fences, comments and front matter."""

import re
from collections.abc import Iterator

from msgspec import Struct

_FRONT_MATTER = re.compile(r"(---|\+\+\+) *\n(?:#.*\n)*[\w-]+ *[:=].*\n(?:.*\n)*?(?:\1|\.\.\.) *\n")
_HTML_QUOTE = re.compile(r"<!--.*?(-->|\Z)|<pre\b.*?(</pre>|\Z)", re.DOTALL | re.IGNORECASE)
_DEEPEST = 200  # markdown-it counts two levels to a list, and looks no further than this


class Quote(Struct, frozen=True):
    kind: str
    lines: range  # counted from 0
    closed: bool = True


def find_quotes(text: str) -> Iterator[Quote]:
    if front_matter := _FRONT_MATTER.match(text):
        length = front_matter[0].count("\n")
        yield Quote("front matter", range(length))
        text = "\n" * length + text[front_matter.end() :]
    if re.search(r"(?i)```|~~~|<!--|<pre", text):  # the parser is slow, and most plans have none
        yield from _parse(text)


def _parse(text: str) -> Iterator[Quote]:
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"maxNesting": _DEEPEST})
    # Without the rule for indented code, a list that is indented as a whole is still a list.
    parser.disable(["code", "inline", "lheading", "reference"])
    for token in parser.parse(text + "\n"):
        start, end = token.map or (0, 0)
        if token.type == "fence":
            closed = end - start == token.content.count("\n") + 2
            yield Quote("code fence", range(start, end), closed)
        elif token.type == "html_block":
            yield from _html_quotes(token.content, start)


def _html_quotes(html: str, line: int) -> Iterator[Quote]:
    """Other HTML, such as <details>, often wraps real tasks."""
    seen = 0
    for quote in _HTML_QUOTE.finditer(html):
        line += html.count("\n", seen, quote.start())
        seen = quote.start()
        lines = range(line, line + quote[0].rstrip("\n").count("\n") + 1)
        kind = "comment" if quote[0].startswith("<!") else "<pre> block"
        yield Quote(kind, lines, closed=bool(quote[1] or quote[2]))
