"""Puts tests that were written first into a tree, and takes out those that cannot land yet.

A test is named `path::group::case`. Where a hand-in has no case that can be read, each of its test
files is one test, named by its path. Its other files are helpers.
"""

import posixpath
import re
import tempfile
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from kanproof.git import commits
from kanproof.git.command import Git, readable
from kanproof.guard import test_edits
from kanproof.guard.suites import Edits
from kanproof.guard.trees import Tree, TreeEntry, tree_of
from kanproof.model.evidence import Carried
from kanproof.runners.registry import CODE, TEST_FILES
from kanproof.syntax.base import field, text_of
from kanproof.syntax.source import Source, Statement, read

_SAME_EVERY_TIME = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00:00Z")


def name_of(path: str, case: Statement) -> str:
    return readable("::".join([path, *case.groups, case.name]))


def added(old: Tree, new: Tree) -> dict[str, tuple[str, Statement | None]]:
    """Return the file and the case of each test that `new` adds or extends, by name."""
    paths = [path for path in new.changed_from(old) if path in new]
    cases: dict[str, tuple[str, Statement | None]] = {}
    for path in paths:
        before = _forms(path, old.text(path))
        for case in read(path, new.text(path)).cases:
            if before.get(name_of(path, case)) != (case.tokens, case.rows):
                cases[name_of(path, case)] = path, case
    files = [path for path in paths if path in TEST_FILES] or paths
    return cases or {readable(path): (path, None) for path in files}


def on_top_of(git: Git, tip: str, carried: Sequence[Carried]) -> str:
    """Return a child of `tip` that has the tests too. The same input gives the same commit."""
    commit = tip
    for each in carried:
        now, old, new = (tree_of(git, name) for name in (commit, each.built_on, each.commit))
        edits = {path: _merged(git, path, each, now, old, new) for path in new.changed_from(old)}
        commit = with_edits(git, commit, edits)
    if (tree := git.tree_of(commit)) == git.tree_of(tip):
        return tip
    timeless = Git(git.folder, git.settings, git.variables | _SAME_EVERY_TIME)
    return commits.commit_tree(timeless, tree, [tip], "Add the tests that were written first")


def with_edits(git: Git, commit: str, edits: Edits) -> str:
    plain = {p: (e.mode, e.blob) if isinstance(e, TreeEntry) else e for p, e in edits.items()}
    return commits.variant(git, commit, plain) if plain else commit


def keeping(
    git: Git, kept: Collection[str], carried: Sequence[Carried], base: Tree, start: Tree, new: Tree
) -> Edits:
    """Return the edits that leave `new` with only the `kept` tests, and the helpers that they use.

    `start` is `base` with all the carried tests, and `new` is `start` with a card's work.
    """
    left_out = {test for each in carried for test in each.tests if test not in kept}
    edits: Edits = {}
    helpers = []
    for path in start.changed_from(base):
        is_untouched = new.entries.get(path) == start.entries.get(path)
        names = {readable(path), *_forms(path, start.text(path))}
        if not names.isdisjoint(kept) or not is_untouched:
            if path in new and names & left_out:
                texts = (_raw(git, tree, path) for tree in (new, base, start))
                edits[path] = without(path, left_out, *texts)
        elif names & left_out:
            edits[path] = base.entries.get(path)
        else:
            helpers.append(path)
    staying = [
        p for p in new.changed_from(base) if p not in helpers and edits.get(p, "") is not None
    ]
    words = set[str]().union(*(_words(edits.get(path), new, path) for path in staying))
    for path in _unused(helpers, words, kept, carried, new):
        edits[path] = base.entries.get(path)
    return edits


def without(path: str, tests: Collection[str], text: str, old: str, carried: str) -> str:
    """Give these tests their `old` forms, or remove them with what `carried` added only for them.

    An unused import would fail a linter or Go's compiler, and may name what is not yet written.
    """
    before, given = read(path, old), read(path, carried)
    extended = [case for case in before.cases if name_of(path, case) in tests]
    removed = {*tests} - {name_of(path, case) for case in extended}
    used = _used_names(read(path, text))
    helpers = used & (_helper_names(given) - _helper_names(before))
    imported = used & (_imported_names(given) - _imported_names(before))
    if extended:
        text = test_edits.put_back(path, text, extended).removesuffix("\n")
    source = read(path, text)
    gone = [case for case in source.cases if name_of(path, case) in removed]
    for group in (each for each in source.statements if each.kind == "group"):
        inside = [c for c in source.cases if group.first_line <= c.first_line <= group.last_line]
        gone += [group] if inside and all(case in gone for case in inside) else []
    while True:
        source = read(path, _without_statements(source.text, gone))
        unused = helpers - _used_names(source)
        gone = [each for each in source.statements if each.kind == "other" and each.name in unused]
        if not gone:
            return _without_imports(path, source, imported)


def _merged(
    git: Git, path: str, carried: Carried, now: Tree, old: Tree, new: Tree
) -> TreeEntry | str | None:
    """Merge one file of a hand-in into `now`, which may have some of its tests already."""
    before, after = _forms(path, old.text(path)), _forms(path, new.text(path))
    present = _forms(path, now.text(path))
    own = {test for test in after if after[test] != before.get(test)}
    absent = {test for test in own if present.get(test) == before.get(test)}
    settled = absent - {*carried.tests}  # a person let a card remove them
    if own and absent == settled:
        return now.entries.get(path)
    if now.entries.get(path) == old.entries.get(path) and not settled:
        return new.entries.get(path)
    ours, ancestor, theirs = (_raw(git, tree, path) for tree in (now, old, new))
    texts = (theirs, ancestor, theirs)
    if absent != own:
        ancestor = without(path, absent, *texts)
    if settled:
        theirs = without(path, settled, *texts)
    with tempfile.TemporaryDirectory(prefix="kanproof-merge-") as folder:
        files = [Path(folder, name) for name in "123"]
        for file, text in zip(files, (ours, ancestor, theirs), strict=True):
            file.write_bytes(text.encode(errors="surrogateescape"))
        # Without --diff3, two tests that were added at one place would share their last lines.
        way = "--union" if own else "--ours"
        merged = git.run("merge-file", "-p", "--diff3", way, *map(str, files), accept=(0, 255))
    return merged if merged and merged != ours else now.entries.get(path)  # a binary file stays


def _unused(
    helpers: Sequence[str],
    words: set[str],
    kept: Collection[str],
    carried: Sequence[Carried],
    tree: Tree,
) -> list[str]:
    """Code goes with what names it, data with its first test, and the rest with its last test."""
    begun = {p for each in carried if any(t in kept for t in each.tests) for p in each.files}
    ended = {p for each in carried if all(t in kept for t in each.tests) for p in each.files}

    def is_used(path: str) -> bool:
        source = read(path, tree.text(path) if path in CODE else "")
        stem = posixpath.splitext(posixpath.basename(path))[0]
        is_named = not words.isdisjoint([stem, *source.defined_names])
        return is_named or readable(path) in (ended if source.tokens else begun)

    unused = list(helpers)
    while used := list(filter(is_used, unused)):
        unused = [path for path in unused if path not in used]
        words = words.union(*(_words(None, tree, path) for path in used))
    return unused


def _words(edit: TreeEntry | str | None, tree: Tree, path: str) -> set[str]:
    if isinstance(edit, TreeEntry) or path not in CODE:
        return set()
    return set(re.findall(r"\w+", edit or tree.text(path)))


def _raw(git: Git, tree: Tree, path: str) -> str:
    """Unlike `Tree.text`, this keeps the file's line endings."""
    return git.run("cat-file", "blob", tree.entries[path].blob) if path in tree else ""


def _forms(path: str, text: str) -> dict[str, object]:
    return {name_of(path, case): (case.tokens, case.rows) for case in read(path, text).cases}


def _imports(source: Source) -> list[tuple[str, int, tuple[int, int]]]:
    """List each imported name with its line, and the bytes that it takes up with its comma."""
    found = []
    for node in source.find(source.language.imported if source.language else ""):
        name = re.findall(r"\w+", text_of(field(node, "alias") or field(node, "name") or node))
        (start, end), after, before = node.byte_range, node.next_sibling, node.prev_sibling
        if after and after.type == ",":
            end = after.end_byte + source.data.startswith(b" ", after.end_byte)
        elif before and before.type == ",":
            start = before.start_byte
        found.append(("".join(name[-1:]), node.start_point.row + 1, (start, end)))
    return found


def _helper_names(source: Source) -> set[str]:
    return {each.name for each in source.statements if each.kind == "other"}


def _imported_names(source: Source) -> set[str]:
    return {name for name, _, _ in _imports(source)}


def _used_names(source: Source, groups: tuple[str, ...] = ()) -> set[str]:
    names: set[str] = set()
    for each in source.statements:
        if each.kind == "import" or each.groups[: len(groups)] != groups:
            continue
        tokens = [*each.own_tokens, *(token for row in each.rows for token in row)]
        formatted = re.findall(r"\w+", " ".join(token for token in tokens if "{" in token))
        names |= {*tokens, *formatted} - ({each.name} if each.kind == "other" else set())
    return names


def _without_imports(path: str, source: Source, names: set[str]) -> str:
    """Drop each import of these names that nothing in its file, or its group, uses."""
    imports = _imports(source)
    for name, line, (start, end) in (each for each in imports if each[0] in names):
        holder = [s for s in source.statements if s.first_line <= line <= s.last_line][-1]
        if holder.kind != "import" or name in _used_names(source, holder.groups):
            continue
        if sum(holder.first_line <= at <= holder.last_line for _, at, _ in imports) == 1:
            text = _without_statements(source.text, [holder])
        else:
            lines = (source.data[:start] + source.data[end:]).decode().split("\n")
            text = "\n".join(each for at, each in enumerate(lines, 1) if at != line or each.strip())
        return _without_imports(path, read(path, text), names)
    return source.text


def _lines(statements: Iterable[Statement]) -> set[int]:
    return {line for each in statements for line in range(each.first_line, each.last_line + 1)}


def _without_statements(text: str, statements: Sequence[Statement]) -> str:
    """Remove them with their comments, and leave the blank lines as a formatter would."""
    lines, gone = ["", *text.split("\n")], _lines(statements)
    for each in sorted(statements, key=lambda each: each.first_line):
        above, below = each.first_line - 1, each.last_line + 1
        while above and above not in gone and re.match(r"\s*(# |// )", lines[above]):
            gone.add(above)
            above -= 1
        while above in gone:
            above -= 1
        is_first = not above or lines[above].rstrip().endswith((":", "{"))
        while is_first and below < len(lines) - 1 and not lines[below].strip():
            gone.add(below)
            below += 1
        is_followed = below < len(lines) and lines[below].strip() and each.kind == "import"
        while above and not is_followed and (above in gone or not lines[above].strip()):
            gone.add(above)
            above -= 1
    return "\n".join(line for at, line in enumerate(lines) if at and at not in gone)
