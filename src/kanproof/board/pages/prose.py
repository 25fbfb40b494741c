"""Markdown as a tree of a few harmless elements, so that no page need ever parse HTML."""

from collections.abc import Sequence
from functools import lru_cache

from markdown_it import MarkdownIt
from markdown_it.token import Token
from msgspec import Struct

from kanproof.model.limits import KIB
from kanproof.model.text import visible, visible_prose

RENDERED_CHARACTERS = 64 * KIB  # parsing is slow, so a longer text is shown as it was typed
_DEEPEST = 32
_SAFE_LINKS = ("http://", "https://", "mailto:")
_BOXES = {"[ ] ": "☐ ", "[x] ": "☑ ", "[X] ": "☑ "}

_parser = MarkdownIt("js-default", {"maxNesting": _DEEPEST})


class Node(Struct, omit_defaults=True):
    tag: str
    children: list["Node | str"] = []
    href: str | None = None
    start: int | None = None  # of a numbered list


@lru_cache(maxsize=128)
def render(markdown: str) -> Node:
    root, text = Node("div"), visible_prose(markdown)
    if len(text) > RENDERED_CHARACTERS:
        root.children.append(Node("pre", [text]))
    else:
        _grow([root], _parser.parse(text))
    return root


def _grow(open_nodes: list[Node], tokens: Sequence[Token]) -> None:
    for token in tokens:
        parent = open_nodes[-1]
        if token.nesting < 0:
            open_nodes.pop()
        elif token.nesting > 0:
            # The parser's own limit does not count emphasis, which can nest without end.
            node = None if token.hidden or len(open_nodes) > _DEEPEST else _branch(token)
            parent.children += [node] if node else []
            open_nodes.append(node or parent)
        elif token.type == "inline":
            _grow(open_nodes, token.children or ())
        else:
            parent.children.append(_leaf(token, parent))


def _branch(token: Token) -> Node | None:
    if token.tag == "a":
        return _link(str(token.attrs["href"]))
    return Node(token.tag, start=int(token.attrs["start"]) if "start" in token.attrs else None)


def _leaf(token: Token, parent: Node) -> Node | str:
    match token.type:
        case "fence" | "code_block":
            return Node("pre", [visible(token.content)])
        case "code_inline":
            return Node("code", [visible(token.content)])
        case "hr" | "hardbreak" | "softbreak":
            return Node(token.tag)
        case "image":  # loading it would tell its host that the card was opened
            link = _link(str(token.attrs["src"])) or Node("span")
            link.children.append(f"[image: {token.content}]")
            return link
    box = _BOXES.get(token.content[:4]) if parent.tag == "li" and not parent.children else None
    return box + token.content[4:] if box else token.content


def _link(address: str) -> Node | None:
    return Node("a", href=address) if address.lower().startswith(_SAFE_LINKS) else None
