"""Inspects the files that a hand-in changes, without running anything.

These are searches for plain spellings. Code that hides what it does gets past them.
"""

import configparser
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from kanproof.guard import test_cases
from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.makefiles import Makefile
from kanproof.guard.renames import Renames
from kanproof.guard.rules import AGENT_SETTINGS, ProtectionRules
from kanproof.guard.trees import Tree
from kanproof.model.evidence import Finding
from kanproof.runners.base import SectionReader
from kanproof.runners.registry import BY_NAME, CODE, RUNNERS, merged
from kanproof.runners.unittest import Unittest
from kanproof.syntax.base import text_of
from kanproof.syntax.rust import Rust
from kanproof.syntax.source import Source, Statement, language_of, read

# With these, the file that is checked out is not the file that was committed.
_GIT_FILTER = r"(?m)^.*(?:[\s!-]filter\b|\bworking-tree-encoding=|\bident\b).*$"
_CONFIG_FILES = {".gitattributes", *(name for runner in RUNNERS for name in runner.config_files)}
_SUSPICIOUS = merged((runner.suspicious for runner in RUNNERS), "|")
_SUSPICIOUS_IN_SOURCE = merged((runner.suspicious_in_source for runner in RUNNERS), "|")

_PROGRAM_PATH = re.compile(r"(.*/)?(__main__\.py|(scripts?|bin|tools|examples)/.*)")
_SHELL_EXIT = re.compile(r"(?m)^(?!\s|#|.*\{)(?:.*[;&|] *)?exit(?: 0)? *(?:$|[;#])")

# This is matched against tokens, with a space between each two.
_SWITCH_OFF = re.compile(
    r"\bskip(?:If|Unless|Test|if|f|Now)?\b|\bSkip\w*|expectedFailure|xfail|\. only\b|\btodo\b"
    r"|\bx(?:it|test|describe)\b|\[ ignore\b|\[ cfg(?:_attr)?\b(?! \( test \))|go:build|\+build"
    r"|\breturn(?= [;}])"
)
_CALLED_BY_RUNNERS = re.compile(r"(?i)setup.*|load_tests|init")


def inspect(
    rules: ProtectionRules, new: Tree, runners: Collection[str], renames: Renames = ()
) -> list[Finding]:
    """Find what needs a person. `runners` are those whose reports the checks gave."""
    changed = new.changed_from(rules.base)
    found = [finding for path in changed for finding in _inspect_file(rules, new, path, runners)]
    unreported = [
        p for p in rules.changed_tests(rules.base, new) if not is_reported(rules, p, runners)
    ]
    found += _changed_rust_doctests(rules, new, dict(renames))
    return [*found, *_removed_lines(rules, new, unreported)]


def unparsed(rules: ProtectionRules, new: Tree) -> Iterator[Finding]:
    """Find new code that cannot be parsed, in which `inspect` may have missed something."""
    for path in _changed_code(rules, new):
        pieces = read(path, new.text(path)).unparsed
        if pieces and pieces - read(path, rules.base.text(path)).unparsed:
            yield Finding("too_big", path, "it cannot be parsed", path)


def new_silencers(rules: ProtectionRules, new: Tree) -> Iterator[str]:
    """Yield the file and line of each new comment that switches off coverage or a linter."""
    for path in _changed_code(rules, new):
        old = Counter(remark for remark, _ in _silencers(path, rules.base.text(path)))
        for remark, line in _silencers(path, new.text(path)):
            old[remark] -= 1
            if old[remark] < 0:
                yield f"{path}:{line}"


def is_reported(rules: ProtectionRules, path: str, runners: Collection[str]) -> bool:
    """Whether a test report would show that this file's tests were weakened.

    Data files belong to any runner, and code to the runner of its language. A report says nothing
    of a file that a check also uses in some other way.
    """
    commands = rules.commands
    by_unittest = "unittest" in commands.modules and "TestCase" in rules.base.text(path)
    if by_unittest and Unittest.name not in runners:
        return False
    if path in commands.started or path in commands.expected:
        return False
    if path not in CODE:
        return bool(runners)
    return any(BY_NAME[runner].reports_on(path) for runner in runners)


def _changed_code(rules: ProtectionRules, new: Tree) -> list[str]:
    changed = filter(language_of, new.changed_from(rules.base))
    return [p for p in changed if p in new and p not in new.links and not new.is_too_big(p)]


def _silencers(path: str, text: str) -> Iterator[tuple[str, int]]:
    source = read(path, text)
    if language := source.language:
        for node in source.find(language.remarks):
            if re.search(language.silencer, text_of(node)):
                yield text_of(node), node.start_point.row + 1


def _meddling(path: str, text: str, *, is_test: bool) -> Counter[str]:
    """Count the suspicious things that a file does."""
    whole = read(path, text)
    found = _named_in(whole, _SUSPICIOUS)
    if whole.language:
        found.update(whole.language.meddling(whole.find))
    if not is_test:
        source = read(path, whole.without_inline_tests)
        found.update(_named_in(source, _SUSPICIOUS_IN_SOURCE))
        if source.language:
            found.update(source.language.meddling_in_source(source.find))
    return found


def _named_in(source: Source, names: Mapping[str, str]) -> Counter[str]:
    return Counter(
        behaviour
        for behaviour, pattern in names.items()
        if re.search(pattern, source.text)  # which spares most files the splitting into tokens
        for token in source.tokens
        if re.search(pattern, token)
    )


def _changed_rust_doctests(
    rules: ProtectionRules, new: Tree, renames: Mapping[str, str]
) -> Iterator[Finding]:
    """Doctests sit in the source, so the old ones cannot be run against the new code."""
    if not rules.commands.may_start(["cargo"]):
        return
    paths = [p for p in new.changed_from(rules.base) if isinstance(language_of(p), Rust)]
    kept = {key for path in paths for key in test_cases.rust_doctests(path, new.text(path))}
    for path in paths:
        for tokens, line in test_cases.rust_doctests(path, rules.base.text(path)).items():
            if kept.isdisjoint([tokens, tuple(renames.get(token, token) for token in tokens)]):
                yield Finding("changed_expectation", path, f"the doctest `{line}`", path)
                break


def _shadowed_name(path: str, base: Tree, commands: CommandFiles) -> str | None:
    """Name the module or make target that a new file would be taken for."""
    for runner in RUNNERS:
        if name := runner.shadowed_module(path, base.has_folder, commands):
            return f"the module {name}"
    for goal in _goals_taken_for_files(base, commands):
        if f"{path}/".startswith(f"{goal}/") and not base.has_folder(goal):
            return f"the make target {goal}"
    return None


def _goals_taken_for_files(base: Tree, commands: CommandFiles) -> Iterable[str]:
    """make skips a target that exists as a file, unless it is phony."""
    for path, goals in commands.goals.items():
        makefile = Makefile(base.text(path))
        folder = path[: path.rfind("/") + 1]
        for rule in makefile.rules_for(goals):
            yield from (folder + name for name in rule.targets if name not in makefile.phony)


def _gains_early_exit(path: str, base: Tree, new: Tree, commands: CommandFiles) -> bool:
    """Whether a file has a new way to exit with success before any test has run."""
    if path in commands.sourced:
        return len(_SHELL_EXIT.findall(new.text(path))) > len(_SHELL_EXIT.findall(base.text(path)))
    gains = _early_exits(read(path, new.text(path))) > _early_exits(read(path, base.text(path)))
    return gains and not _is_only_a_program(path, new, commands)


def _early_exits(source: Source) -> int:
    return source.language.early_exits(source.text, source.find) if source.language else 0


def _is_only_a_program(path: str, tree: Tree, commands: CommandFiles) -> bool:
    """Whether nothing imports this script, which may then exit as it likes."""
    if not (
        path in commands.started or _PROGRAM_PATH.fullmatch(path) or tree.text(path)[:2] == "#!"
    ):
        return False
    stem, extension = posixpath.splitext(posixpath.basename(path))
    importing = re.compile(rf"\b(import|from|require)\b.*\b{re.escape(stem)}\b")
    others = (tree.text(other) for other in tree if other != path and other.endswith(extension))
    return not any(map(importing.search, [*commands.words, *others]))


def _inspect_file(
    rules: ProtectionRules, new: Tree, path: str, runners: Collection[str]
) -> Iterator[Finding]:
    base, path_class = rules.base, rules.classify(path)
    if path_class == "protected":
        note = "an agent's settings can start programs" if path in AGENT_SETTINGS else ""
        yield Finding("protected", path, note, path)
        return
    if _is_read_by_rules(rules, path) and new.is_too_big(path):
        yield Finding("too_big", path, "it is too big to inspect", path)
        return
    if path not in base and (name := _shadowed_name(path, base, rules.commands)):
        yield Finding("protected", path, f"it shadows {name}", path)
    if path in rules.commands.doctested:
        for example in test_cases.changed_examples(base.text(path), new.text(path))[:1]:
            yield Finding("changed_expectation", path, f"the doctest `{example}`", path)
    if parts := _config_changes(rules, new, path):
        yield Finding("protected", path, ", ".join(parts), path)
    elif path in new.links:
        if re.match(r"/|\.\.(/|$)|\.git(/|$)", new.links[path]):
            yield Finding("outside_link", path, new.text(path), path)
    elif path in new and (path in CODE or path in rules.commands.sourced) and path_class != "ci":
        before, after = (
            _meddling(path, tree.text(path), is_test=path_class == "tests") for tree in (base, new)
        )
        behaviours = list(after - before)
        exit_goes_unseen = rules.commands.runs_bare_code or not is_reported(rules, path, runners)
        if exit_goes_unseen and _gains_early_exit(path, base, new, rules.commands):
            behaviours.append("can end the process with success before any test runs")
        if behaviours:
            yield Finding("tampering", path, f"it {' and '.join(behaviours)}", path)


def _is_read_by_rules(rules: ProtectionRules, path: str) -> bool:
    commands = rules.commands
    is_code = path in CODE or path in commands.sourced or path in commands.doctested
    return is_code or any(_section_reader(name, commands) for name in rules.base.names(path))


def _config_changes(rules: ProtectionRules, new: Tree, path: str) -> list[str]:
    base, commands = rules.base, rules.commands
    if path in base.links or path in new.links:
        is_mixed = posixpath.basename(path).lower() in _CONFIG_FILES or path in commands.goals
        return ["it is a link"] if is_mixed else []
    if path in commands.goals and path not in base:
        return ["make reads it"]
    return [
        part
        for name in base.names(path)
        for part in _changed_sections(name, base.text(path), new.text(path), commands)
    ]


def _changed_sections(name: str, old: str, new: str, commands: CommandFiles) -> list[str]:
    """Name the sections that configure the checks and differ between two versions of a file."""
    read = _section_reader(name, commands)
    if read is None:
        return []
    try:
        before, after = read(old, commands), read(new, commands)
    except (ValueError, SyntaxError, RecursionError, configparser.Error):
        return ["it cannot be parsed"]
    return sorted(part for part in {*before, *after} if before.get(part) != after.get(part))


def _section_reader(path: str, commands: CommandFiles) -> SectionReader | None:
    if path in commands.goals:
        goals = commands.goals[path]
        return lambda text, _: {"what the checks make": Makefile(text).fingerprint(goals)}
    if posixpath.basename(path).lower() == ".gitattributes":
        return lambda text, _: {"a filter": re.findall(_GIT_FILTER, text)}
    return next(filter(None, (runner.section_reader(path) for runner in RUNNERS)), None)


def _removed_lines(rules: ProtectionRules, new: Tree, paths: list[str]) -> Iterator[Finding]:
    """Find tests that lose lines or are switched off. A line that only moved is not lost."""
    added: Counter[str] = Counter()
    changes = []
    for path in paths:
        old, now = (read(path, rules.tests_in(tree, path)) for tree in (rules.base, new))
        before, after = _lines(old, unless_in=now), _lines(now, unless_in=old)
        added += after - before
        changes.append((path, before - after, _switched_off(old, now)))
    for path, removed, switch in changes:
        gone, added = removed - added, added - removed
        if gone:
            yield Finding("removed_lines", path, f"removes `{next(iter(gone))}`", path)
        elif switch:
            yield Finding("removed_lines", path, f"adds `{switch}`", path)


def _lines(source: Source, unless_in: Source) -> Counter[str]:
    """Count the lines of the statements that the other version lacks in any layout.

    Imports are left out, because they change often and assert nothing.
    """
    kept = Counter((each.own_tokens, each.rows) for each in unless_in.statements)
    numbers: set[int] = set()
    for each in source.statements:
        kept[each.own_tokens, each.rows] -= 1
        if each.kind != "import" and kept[each.own_tokens, each.rows] < 0:
            numbers.update(range(each.first_line, each.first_line + each.text.count("\n") + 1))
    return Counter(filter(None, (source.lines[number - 1] for number in sorted(numbers))))


def _switched_off(old: Source, new: Source) -> str | None:
    """Name something new that may switch off one of the old cases."""
    before: dict[str, Counter[str]] = {}
    for case in old.cases:
        before[case.name] = before.get(case.name, Counter()) | _switches(case.tokens)
    added: Counter[str] = Counter()
    for case in new.cases:
        if case.name in before:
            added += _switches(case.tokens) - before[case.name]
    added += _switches(_around_cases(new, old)) - _switches(_around_cases(old, old))
    return next(iter(added), None) if before or old.inline_tests else None


def _around_cases(source: Source, old: Source) -> list[str]:
    others = (each for each in source.statements if each.kind == "other")
    return [token for each in others if not _is_new_helper(each, old) for token in each.own_tokens]


def _is_new_helper(statement: Statement, old: Source) -> bool:
    """Whether it defines something that neither the old tests nor their runner would call."""
    return statement.name not in old.text and not _CALLED_BY_RUNNERS.fullmatch(statement.name)


def _switches(tokens: Iterable[str]) -> Counter[str]:
    code = " ".join(token for token in tokens if not token.endswith(('"', "'", "`")))
    return Counter(switch.strip("[. ") for switch in _SWITCH_OFF.findall(code))
