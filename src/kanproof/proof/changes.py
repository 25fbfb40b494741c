"""Finds the code that a card changed, and makes the commits in which it is undone."""

import posixpath
import re
from collections.abc import Mapping
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import PurePosixPath

from kanproof.git import commits
from kanproof.git.command import Git, readable
from kanproof.guard.rules import ProtectionRules
from kanproof.guard.trees import Tree
from kanproof.model.proof import Part
from kanproof.syntax.source import Source, language_of
from kanproof.syntax.undoing import Hunk, Undoing, code_of
from kanproof.util.globs import Globs

_DOCUMENTS = Globs(
    "*.md *.mdx *.markdown *.rst *.adoc *.png *.jpg *.jpeg *.gif *.svg *.pdf".split()  # noqa: SIM905
)
# A document here, or in a Python package, is part of the product: a template, a prompt, an icon.
_PRODUCT_FOLDERS = Globs(["/src", "templates", "prompts"])
_DOCS_AND_TOOLS = Globs("/doc .git* mkdocs.yml py.typed changelog.d newsfragments".split())  # noqa: SIM905
_NOT_SOURCE = ("tests", "ci")
_NOTICE = re.compile(
    r"(?i)(readme|change(s|log)|history|news|notes|todo|licen[cs]e|copying|notice|authors"
    r"|contribut(ing|ors)|codeowners)(-\w+)?(\.(txt|md|rst))?"
)
# These say what to install. The tests need that as it is now, so they are never undone.
_MANIFESTS = Globs(
    """
    pyproject.toml setup.cfg setup.py *requirements*.txt *requirements*.in constraints*.txt Pipfile
    package.json pnpm-workspace.yaml Cargo.toml go.mod go.sum *.lock *-lock.* /vendor
    """.split()  # noqa: SIM905
)
# How a comment starts in files that no grammar here reads.
_COMMENTS = {
    "#": Globs(["*.sh", "*.bash", "*.zsh", "*.rb", "*.pl", "*.ex", "*.toml", "*.yml", "*.yaml"]),
    "//": Globs(["*.[ch]", "*.cc", "*.[ch]pp", "*.cs", "*.java", "*.kt", "*.scala", "*.swift"]),
}
_LINES_COMPARED = 2000  # difflib is quadratic at worst

_Edits = dict[str, tuple[str, str] | None]


class Change:
    """What the commit `commit` does to the code of the base from which `rules` were made.

    Source that a grammar reads is undone by its syntax. Any other file, such as data, settings or a
    script, is undone whole.
    """

    def __init__(self, git: Git, rules: ProtectionRules, commit: str, new: Tree) -> None:
        self._git, self.rules, self.commit, self.new = git, rules, commit, new
        self._old = rules.base
        self._parsed: dict[str, tuple[Source, Source]] = {}
        self.paths = [path for path in new.changed_from(self._old) if self._is_code_change(path)]
        self._whole = [p for p in self.paths if p not in self._parsed and not self._stays(p)]

    @cached_property
    def undoing(self) -> Undoing:
        return Undoing(self._parsed)

    @cached_property
    def functions(self) -> set[str]:
        """The functions and methods of the changed source files, and all that the change adds."""
        names = set(self.undoing.added)
        for _, new in self._parsed.values():
            bodies = [new.root]
            for body in bodies:  # grows by each class
                members = [*new.language.members(body)] if new.language and body else []
                bodies += [each.inner for each in members if each.kind == "scope"]
                names |= {m.name.rpartition(".")[2] for m in members if m.kind == "function"}
        return names

    @cached_property
    def parts(self) -> list[tuple[Part, Hunk | None]]:
        """Each hunk and each new function, and each file that is undone whole."""
        found: list[tuple[Part, Hunk | None]] = [
            (Part(path, hunk.start, hunk.end), hunk)
            for path, file in self.undoing.files.items()
            for hunk in file.hunks
        ]
        found += [(self._span(path), None) for path in self._whole if path in self.new]
        return sorted(found, key=lambda each: (each[0].path, each[0].start))

    @cached_property
    def _undone_texts(self) -> dict[str, str]:
        files = self.undoing.files
        texts = {path: file.text() for path, file in files.items() if file.is_changed}
        return texts | {path: self._old.text(path) for path in self._whole}

    @property
    def can_be_undone(self) -> bool:
        return bool(self._undone_texts)

    def undone(self) -> str:
        """Return a commit with the tests, and without the change, whose lines are now comments."""
        edits: _Edits = {}
        for path, text in self._undone_texts.items():
            if path in self._whole and not (_comment_mark(path) and self._is_plain(path)):
                edits |= self._as_it_was(path)
            else:
                edits[path] = self._entry(path, _with_comments(path, text, self.new.text(path)))
        return self._variant(edits)

    def control(self) -> str:
        """Return a commit that behaves as the new one does, with the old lines as comments."""
        return self._variant(
            {
                path: self._entry(path, _with_comments(path, self.new.text(path), text))
                for path, text in self._undone_texts.items()
                if _comment_mark(path) and self._is_plain(path)
            }
        )

    def without(self, part: Part, hunk: Hunk | None) -> str:
        """Return a commit in which only this part is undone."""
        if hunk is None:
            return self._variant(self._as_it_was(part.path))
        text = self.undoing.files[part.path].text(hunk)
        return self._variant({part.path: self._entry(part.path, text)})

    def _is_code_change(self, path: str) -> bool:
        language = language_of(path)
        is_prose = not language and self._is_prose(path)
        if is_prose or path.startswith(("docs/", ".")) or self.rules.classify(path) in _NOT_SOURCE:
            return False
        old, new = self._old.text(path), self.new.text(path)
        modes = {tree.entries[path].mode for tree in (self._old, self.new) if path in tree}
        if language and len(modes) == 1 and all(mode.startswith("100") for mode in modes):
            versions = Source(language, old), Source(language, new)
            if all(each.parses for each in versions):
                if code_of(versions[0]) == code_of(versions[1]):
                    return False
                if not self._stays(path) and (path in self.new or language.shares_names):
                    self._parsed[path] = versions
                return True
        return len(modes) > 1 or _code_lines(path, old) != _code_lines(path, new)

    def _is_prose(self, path: str) -> bool:
        if path in _DOCS_AND_TOOLS:
            return True
        if _NOTICE.fullmatch(posixpath.basename(path)):
            return not self.new.text(path).startswith("#!")  # a program may be called `todo`
        folders = PurePosixPath(path).parents[:-1]
        is_packaged = any(f"{folder}/__init__.py" in self.new for folder in folders)
        return path in _DOCUMENTS and not (is_packaged or path in _PRODUCT_FOLDERS)

    def _stays(self, path: str) -> bool:
        """Whether the checks may need the file as it is now, in order to run at all."""
        return path in _MANIFESTS or self.rules.classify(path) == "protected"

    def _is_plain(self, path: str) -> bool:
        """Whether the file is there, and its texts are all of what it holds."""
        trees = [tree for tree in (self._old, self.new) if path in tree]
        return path in self.new and not any(
            tree.is_too_big(path) or path in tree.links or "\ufffd" in tree.text(path)
            for tree in trees
        )

    def _as_it_was(self, path: str) -> _Edits:
        """An added file is emptied, as a function is, unless undone code needs it to load."""
        if entry := self._old.entries.get(path):
            return {path: (entry.mode, entry.blob)}
        name = posixpath.basename(path)
        is_needed = any(name in self._undone_texts.get(each, "") for each in self._parsed)
        return {} if is_needed or not self._is_plain(path) else {path: self._entry(path, "")}

    def _entry(self, path: str, text: str) -> tuple[str, str]:
        mode = (self.new if path in self.new else self._old).entries[path].mode
        return mode, self._git.text("hash-object", "-w", "--stdin", stdin=text)

    def _variant(self, edits: Mapping[str, tuple[str, str] | None]) -> str:
        return commits.variant(self._git, self.commit, edits)

    def _span(self, path: str) -> Part:
        old, new = (tree.text(path).splitlines() for tree in (self._old, self.new))
        first, last = 0, len(new)
        if max(len(old), len(new)) <= _LINES_COMPARED:
            steps = [s for s in SequenceMatcher(None, old, new).get_opcodes() if s[0] != "equal"]
            first, last = (steps[0][3], steps[-1][4]) if steps else (first, last)
        start = max(min(first + 1, len(new)), 1)
        return Part(path, start, max(last, start))


def shown(part: Part) -> Part:
    return Part(readable(part.path), part.start, part.end)


def _comment_mark(path: str) -> str | None:
    if language := language_of(path):
        return language.comment
    return next((mark for mark, files in _COMMENTS.items() if path in files), None)


def _code_lines(path: str, text: str) -> list[str]:
    if not (mark := _comment_mark(path)):
        return [text] if text else []
    lines = (line.rstrip() for line in text.split("\n"))
    return [x for x in lines if x.startswith("#!") or (x and not x.lstrip().startswith(mark))]


def _with_comments(path: str, text: str, other: str) -> str:
    """Add the lines that only `other` has, so that a search of the text finds either's."""
    present, mark = set(text.split("\n")), _comment_mark(path)
    missing = (f"{mark} {line}\n" for line in other.split("\n") if line not in present)
    return "".join([text, "\n", *missing])
