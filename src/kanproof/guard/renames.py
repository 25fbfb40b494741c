"""Finds the functions that a hand-in renames."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from kanproof.guard.rules import ProtectionRules
from kanproof.guard.trees import Tree
from kanproof.syntax.source import Tokens, language_of, read, rename

Renames = tuple[tuple[str, str], ...]  # old and new names, in the order in which they were changed

_CONTEXT_TOKENS = 4


def with_renames(path: str, text: str, renames: Renames) -> str:
    for old, new in renames:
        if old in text:
            text = rename(path, text, {old: new})
    return text


def renamed_functions(
    rules: ProtectionRules, new: Tree, mentioning: Callable[[str], Iterable[str]]
) -> Renames:
    """Pair each tested name that is gone from all code with the new name that stands in its place.

    `mentioning` lists the new tree's files that hold a word.
    """
    base = rules.base
    tests = [path for path in rules.changed_tests(base, new) if language_of(path)]
    code = [path for path in new.changed_from(base) if language_of(path)] if tests else []
    source = [path for path in code if rules.classify(path) == "source"]
    before, after = _defined(base, source), _defined(new, source)
    if not (before - after and after - before):
        return ()
    old_uses = _uses(_tokens(rules, base, tests), before - after)
    new_uses = _uses(_tokens(rules, new, tests), after - before)
    pairs = []
    for name, uses in sorted(old_uses.items()):
        shared = {other: len(uses & new_uses[other]) for other in sorted(new_uses)}
        successor = max(shared, key=shared.__getitem__, default="")
        remains = (name in read(path, new.text(path)).tokens for path in mentioning(name))
        if shared.get(successor) and not any(remains):
            pairs.append((name, successor))
            del new_uses[successor]
    return tuple(pairs)


def _defined(tree: Tree, paths: Iterable[str]) -> set[str]:
    texts = ((path, read(path, tree.text(path)).without_inline_tests) for path in paths)
    return {name for path, text in texts for name in read(path, text).defined_names}


def _tokens(rules: ProtectionRules, tree: Tree, paths: Iterable[str]) -> Tokens:
    return tuple(token for path in paths for token in read(path, rules.tests_in(tree, path)).tokens)


def _uses(tokens: Tokens, names: Collection[str]) -> dict[str, set[Tokens]]:
    """Collect the runs of tokens that follow each of the names."""
    uses: defaultdict[str, set[Tokens]] = defaultdict(set)
    for at, token in enumerate(tokens):
        if token in names:
            uses[token] |= {tokens[at + 1 : at + 2 + size] for size in range(_CONTEXT_TOKENS)}
    return uses
