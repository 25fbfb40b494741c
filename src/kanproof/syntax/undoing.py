"""Takes the behaviour out of a change to source files, and leaves what tests need to load.

It starts from the new text, so that added imports, types and constants stay. A changed function
gets its old body back, and an added one becomes a *shell*, whose body does nothing.
"""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import quote

from msgspec import Struct

from kanproof.syntax.base import Edit, Language, Member, children, descendants, field, text_of
from kanproof.syntax.source import Source, Tokens

if TYPE_CHECKING:
    from tree_sitter import Node

_LOGGING = re.compile(
    r"(?i)(self\.|this\.)?(_*(s?log(ger|ging)?|tracing)(\.|::)\w+!?|console\.(debug|trace)"
    r"|(trace|debug|info|warn|error)!)\("
)
_STUB = re.compile(
    r"(?i)\W*((raise|throw|panic) [^;]*(not ?(yet )?impl|unimpl|todo\b)|(todo|unimplemented) !)"
)
_CALLED_UNASKED = re.compile(r"__\w+__|constructor")
_LINES_COMPARED = 2000  # difflib is quadratic at worst

_Key = tuple[str | Tokens, int]  # a member's name, and how many of that name come before it


class Hunk(Struct, frozen=True):
    """A part of a change, by its lines in the new file, with the edit that undoes only that."""

    start: int
    end: int
    edit: Edit


class Undoing:
    """Undoes the change to some files, given as their old and new versions. All must parse."""

    def __init__(self, versions: Mapping[str, tuple[Source, Source]]) -> None:
        self.files = {path: UndoneFile(self, path, *pair) for path, pair in versions.items()}
        self.added: set[str] = set()  # the names that it adds, or leaves only a shell of
        self.is_whole = True  # no function had to stay new for the rest to compile
        self.displaced: set[Tokens] = set()  # the bodies that old functions no longer have
        self.redeclared: set[str] = set()
        self.resigned: set[str] = set()  # the functions that old calls no longer fit
        for file in self.files.values():
            file.survey(*file.outermost)
        self.resigned |= {name for file in self.files.values() for name in file.resigned_values()}
        for file in self.files.values():
            file.undo()


class UndoneFile:
    def __init__(self, whole: Undoing, path: str, old: Source, new: Source) -> None:
        assert new.language
        self._whole, self._path, self._old, self._new = whole, path, old, new
        self._language: Language = new.language
        self._edits: list[Edit] = []
        self.hunks: list[Hunk] = []

    @cached_property
    def outermost(self) -> tuple[dict[_Key, Member], dict[_Key, Member]]:
        return self._members(self._old.root), self._members(self._new.root)

    @property
    def is_changed(self) -> bool:
        return bool(self._edits)

    def text(self, only: Hunk | None = None) -> str:
        """Return the file with all of its change undone, or only one hunk."""
        undone = Source(self._language, _edited(self._new, [only.edit] if only else self._edits))
        return _edited(undone, self._language.tolerant(undone.text, undone.find))

    def survey(self, old: Mapping[_Key, Member], new: Mapping[_Key, Member]) -> None:
        """Note what the undoing of any file may need to know about this one."""
        for key, before in old.items():
            now = new.get(key)
            if before.kind == "scope":
                self.survey(self._members(before.inner), self._members(now.inner if now else None))
            elif now and self._same(before.node, now.node):
                continue
            elif before.kind == "function":
                self._whole.displaced.add(self._body(before))
                if now and self._language.is_compiled and _types(before) != _types(now):
                    self._whole.resigned.add(_short_name(before))
            elif before.kind == "declaration":
                self._whole.redeclared.add(before.name)
                if (aliased := field(before.node, "type")) and aliased.type == "function_type":
                    self._whole.resigned |= {before.name} if self._language.is_compiled else set()

    def resigned_values(self) -> Iterator[str]:
        """Yield the variables that hold functions of a type which old calls no longer fit."""
        types = self._whole.resigned & self._whole.redeclared
        for member in self.outermost[1].values() if types else ():
            if member.kind != "function" and types.intersection(self._code(member.node)):
                yield member.name

    def undo(self) -> None:
        old, new = self.outermost
        moved_in: dict[_Key, Member] = {}
        moved_out: set[_Key] = set()
        for other in self._whole.files.values() if self._language.shares_names else ():
            if posixpath.dirname(other._path) == posixpath.dirname(self._path):
                there, now = other.outermost
                moved_in |= {key: there[key] for key in there.keys() - now.keys()}
                moved_out |= now.keys() - there.keys()
        arrived = {key: each for key, each in moved_in.items() if each.kind != "import"}
        left = {key for key in moved_out - new.keys() if key in old and old[key].kind != "import"}
        old = {key: old[key] for key in old if key not in left}
        assert self._new.root
        self._undo_scope(old | {k: arrived[k] for k in new if k in arrived}, new, self._new.root)

    def _members(self, body: Node | None) -> dict[_Key, Member]:
        seen: Counter[str | Tokens] = Counter()
        members = {}
        for member in self._language.members(body) if body else ():
            is_named = member.kind not in ("import", "statement")
            name = member.name if is_named else self._code(member.node)
            members[name, seen[name]] = member
            seen[name] += 1
        return members

    def _undo_scope(
        self, old: Mapping[_Key, Member], new: Mapping[_Key, Member], body: Node
    ) -> None:
        self._put_back(old, new, body)
        for key, now in new.items():
            before = old.get(key)
            if now.kind == "import" or (before and self._same(before.node, now.node)):
                continue
            if not before:
                self._undo_addition(now, may_inherit=bool(old) and body != self._new.root)
            elif now.kind == before.kind == "function":
                self._undo_function(before, now)
            elif now.kind == before.kind == "scope":
                self._undo_container(before, now)
            elif now.kind != "declaration":
                self._restore(before, now, (now.node.byte_range, text_of(before.node)))

    def _undo_container(self, before: Member, now: Member) -> None:
        assert before.inner
        assert now.inner
        heads = [self._new.tokens_of([each.node], each.inner) for each in (before, now)]
        if heads[0] != heads[1] and self._language.blocks:  # its decorators, or what it extends
            head = self._old.data[before.node.start_byte : before.inner.start_byte].decode()
            edit = (now.node.start_byte, now.inner.start_byte), head
            self._edits.append(edit)
            self.hunks.append(Hunk(_lines(now.node)[0], now.inner.start_point.row, edit))
        self._undo_scope(self._members(before.inner), self._members(now.inner), now.inner)

    def _undo_addition(self, now: Member, *, may_inherit: bool) -> None:
        """Constants and types stay: by themselves they do nothing."""
        edit: Edit | None = None
        if now.kind == "function" and self._body(now) in self._whole.displaced:
            return  # it was moved or renamed
        self._whole.added.add(_short_name(now))
        if now.kind == "scope" and now.inner:
            self._undo_scope({}, self._members(now.inner), now.inner)
        elif now.kind == "statement" or (may_inherit and self._overrides(now)):
            edit = now.node.byte_range, self._language.no_op
        elif now.kind == "function":
            edit = self._shell(now)
        if edit:
            self._edits.append(edit)
            first = field(now.inner, "body") or now.node
            if any(self._essence[1][first.start_point.row : first.end_point.row + 1]):
                self.hunks.append(Hunk(*_lines(now.node), edit))

    def _overrides(self, member: Member) -> bool:
        """Whether a shell would hide an inherited method, which is what the old class had."""
        if member.kind != "function" or self._language.is_compiled:
            return False
        return bool(_CALLED_UNASKED.fullmatch(member.name)) or "super" in self._body(member)

    def _shell(self, now: Member) -> Edit | None:
        body = field(now.inner, "body")
        assert now.inner
        assert body
        if _STUB.match(" ".join(self._body(now))):  # a test that it refuses to work proves nothing
            return body.byte_range, text_of(body)
        empty = self._language.empty_body(now.inner)
        self._whole.is_whole &= empty is not None
        return None if empty is None else (body.byte_range, empty)

    def _undo_function(self, before: Member, now: Member) -> None:
        assert before.inner
        assert now.inner
        language, whole = self._language, self._whole
        old_body, body = field(before.inner, "body"), field(now.inner, "body")
        assert body
        stale_calls = (whole.resigned - {_short_name(now)}).intersection(self._body(before))
        if stale_calls or language.relies_on(before.inner, whole.redeclared):
            whole.is_whole = False
            return
        names = [set(_parameter_names(each)) for each in (before, now)]
        results = [_types(each)[-1] for each in (before, now)]
        if language.is_compiled and _types(before) == _types(now):
            starts = [_after_keywords(each.inner) for each in (before, now)]
            text = text_of(before.node).encode()[starts[0] - before.node.start_byte :].decode()
            self._restore(before, now, ((starts[1], now.node.end_byte), text))
        elif names[0] < names[1] and (results[0] == results[1] or not language.is_compiled):
            self._restore(before, now, (body.byte_range, text_of(old_body)))
        elif language.is_compiled:
            whole.added.add(_short_name(now))
            if shell := self._shell(now):
                self._restore(before, now, shell)
        else:
            is_alike = before.inner.type == now.inner.type and not language.blocks
            old, new = (before.inner, now.inner) if is_alike else (before.node, now.node)
            self._restore(before, now, (new.byte_range, self._with_new_docs(old, before, now)))

    def _with_new_docs(self, old: Node, before: Member, now: Member) -> str:
        """A docstring may hold tests."""
        assert before.inner
        assert now.inner
        docs, body = self._language.docstring(now.inner), field(before.inner, "body")
        if not (docs and body):
            return text_of(old)
        data, at = text_of(old).encode(), body.start_byte - old.start_byte
        return f"{data[:at].decode()}{text_of(docs)}\n{self._indent(docs)}{data[at:].decode()}"

    def _restore(self, before: Member, now: Member, edit: Edit) -> None:
        self._edits.append(edit)
        if self._old.data[slice(*before.node.byte_range)] == before.node.text:
            self.hunks += self._hunks_of(before.node, now.node, edit)
        else:  # it came from another file
            self.hunks.append(Hunk(*_lines(now.node), edit))

    def _put_back(self, old: Mapping[_Key, Member], new: Mapping[_Key, Member], body: Node) -> None:
        """Old code may need what was removed. Each goes in front of what used to follow it."""
        imports = [each for each in new.values() if each.kind == "import"]
        bound = {name for each in imports for name in self._language.imports(each.node)}
        order, places = list(new.values()), {key: at for at, key in enumerate(new)}
        place, edits = len(order), []
        for key, before in reversed([*old.items()]):
            if key in new:
                place = places[key]
            elif before.kind == "import":
                lost = self._language.imports(before.node)
                after = [each for each in order[:place] if each.kind == "import"]
                for name in sorted(lost.keys() - bound, reverse=True):
                    edits.append(self._insertion(lost[name], after, order, body))
            else:
                text = before.keyword + self._old.data[_start(before) : _end(before)].decode()
                edits.append(self._insertion(text, order[:place], order, body))
        self._edits += reversed(edits)

    def _insertion(
        self, text: str, after: Sequence[Member], members: Sequence[Member], body: Node
    ) -> Edit:
        gap = {"object": ",", "class_body": ";"}.get(body.type, "")
        gap += "\n" + (self._indent(members[0].node) if members else self._indent(body))
        if after:
            last = after[-1]
            return (max(_end(last), last.outer.end_byte if last.outer else 0),) * 2, gap + text
        is_braced = body != self._new.root and not self._language.blocks
        return (_start(members[0]) if members else body.start_byte + is_braced,) * 2, text + gap

    def _indent(self, node: Node) -> str:
        line = self._new.data[node.start_byte - node.start_point.column : node.start_byte]
        return line[: len(line) - len(line.lstrip())].decode()

    def _hunks_of(self, before: Node, now: Node, whole: Edit) -> Iterator[Hunk]:
        """Split the change to one member, leaving out lines that were only moved or reformatted."""
        rows = [
            [row for row in range(_lines(node)[0] - 1, _lines(node)[1]) if essence[row]]
            for node, essence in zip((before, now), self._essence, strict=True)
        ]
        old, new = ([self._essence[side][row] for row in rows[side]] for side in (0, 1))
        if not (old and new) or max(len(old), len(new)) > _LINES_COMPARED:
            yield from [Hunk(*_lines(now), whole)] if old != new else []
            return
        gone, come = Counter(old) - Counter(new), Counter(new) - Counter(old)
        old_lines = self._old.text.split("\n")
        for _, a, b, c, d in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
            is_moved = not (gone.keys() & old[a:b] or come.keys() & new[c:d])
            # A formatter that wraps a list moves its commas, and may add one.
            if is_moved or len({"".join(x).replace(",", "") for x in (old[a:b], new[c:d])}) == 1:
                continue
            first = rows[1][c] if c < len(new) else rows[1][-1] + 1
            end = rows[1][d - 1] + 1 if c < d else first
            lines = old_lines[rows[0][a] : rows[0][b - 1] + 1] if a < b else []
            edit = (self._offsets[first], self._offsets[end]), "".join(f"{x}\n" for x in lines)
            start = min(first, rows[1][-1]) + 1
            yield Hunk(start, max(start, end), edit)

    @cached_property
    def _offsets(self) -> list[int]:
        ends = (found.end() for found in re.finditer(b"\n", self._new.data))
        return [0, *ends, len(self._new.data)]

    @cached_property
    def _essence(self) -> tuple[list[str], list[str]]:
        return _essence(self._old), _essence(self._new)

    def _code(self, node: Node) -> Tokens:
        return _without_docstrings(self._language, self._new.tokens_of([node]))

    def _body(self, function: Member) -> Tokens:
        body = field(function.inner, "body")
        return self._code(body) if body else ()

    def _same(self, old: Node, new: Node) -> bool:
        return old.text == new.text or self._code(old) == self._code(new)


def code_of(source: Source) -> Tokens:
    """Return a file's tokens, less its comments, docstrings, layout and inline tests."""
    if source.inline_tests:
        source = Source(source.language, source.without_inline_tests)
    return _without_docstrings(source.language, source.tokens)


def _without_docstrings(language: Language | None, tokens: Tokens) -> Tokens:
    """Drop each statement that is only a string. Elsewhere that is an import or a directive."""
    if not (language and language.has_docstrings):
        return tokens
    kept: list[str] = []
    for token in tokens:
        is_alone = kept and kept[-1].endswith(('"', "'")) and kept[-2:-1] in ([], [";"], ["{"])
        if token == ";" and is_alone:
            kept.pop()
        else:
            kept.append(token)
    return tuple(kept)


def _essence(source: Source) -> list[str]:
    """Return each line without layout, comments, docstrings, imports, logging and annotations."""
    assert source.language
    assert source.root
    ranges, strings = [], list[Edit]()
    for node in source.find(source.language.annotations):
        mark = node.prev_sibling if node.type == "type" else None  # the colon, or the arrow
        ranges.append(((mark or node).start_byte, node.end_byte))
    for node in descendants(source.root):
        if node.is_extra or node.type.startswith(("import_", "use_decl", "pass_")):
            ranges.append(node.byte_range)
        elif node.type.endswith(("string_content", "string_fragment", "string_literal_content")):
            strings.append((node.byte_range, quote(text_of(node), safe="\r\n")))  # no layout here
        elif node.type == "expression_statement":
            inner = [child.type for child in children(node)]
            if inner == ["string"] or _LOGGING.match(source.data[slice(*node.byte_range)].decode()):
                ranges.append(node.byte_range)
    blanks = [(each, "\n" * source.data.count(b"\n", *each)) for each in ranges]
    blanked = _edited(source, [*blanks, *strings])
    return ["".join(line.split()).replace("'", '"').rstrip(",;") for line in blanked.split("\n")]


def _edited(source: Source, edits: Iterable[Edit]) -> str:
    """Apply the edits, except any that starts inside another."""
    pieces, done = [], 0
    for (start, end), text in sorted(edits, key=lambda edit: edit[0]):
        if start >= done:
            pieces += [source.data[done:start], text.encode()]
            done = end
    return b"".join([*pieces, source.data[done:]]).decode()


def _lines(node: Node) -> tuple[int, int]:
    return node.start_point.row + 1, node.end_point.row + 1


def _start(member: Member) -> int:
    return (member.node if member.keyword else member.outer or member.node).start_byte


def _end(member: Member) -> int:
    return member.node.end_byte


def _short_name(member: Member) -> str:
    return re.split(r"[. ]", member.name)[-1]


def _after_keywords(function: Node | None) -> int:
    """Return where a function starts, after its visibility, which tests may need as it is now."""
    start = field(function, "receiver") or field(function, "name")
    assert start
    return start.start_byte


def _parameters(function: Member) -> list[Node]:
    lone = field(function.inner, "parameter")
    return [lone] if lone else children(field(function.inner, "parameters"))


def _parameter_names(function: Member) -> Iterator[str]:
    for parameter in _parameters(function):
        named = parameter.children_by_field_name("name")
        yield from map(text_of, named) if named else re.findall(r"\w+", text_of(parameter))[:1]


def _types(function: Member) -> list[str]:
    """List the type of each parameter, and then that of the result."""
    types = [
        field(each, "type") or each
        for each in _parameters(function)
        for _ in each.children_by_field_name("name") or [each]
    ]
    result = field(function.inner, "result") or field(function.inner, "return_type")
    return ["".join(text_of(each).split()) for each in (*types, result)]
