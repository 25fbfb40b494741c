"""Inspects the files that a hand-in changes, without running anything.

These are searches for plain spellings. Code that hides what it does gets past them.
"""

import configparser
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from kanproof.guard import test_cases
from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.makefiles import Makefile
from kanproof.guard.rules import AGENT_SETTINGS, ProtectionRules
from kanproof.guard.trees import Tree
from kanproof.model.evidence import Finding
from kanproof.runners.base import SectionReader
from kanproof.runners.registry import BY_NAME, CODE, RUNNERS, merged, runner_for
from kanproof.runners.unittest import Unittest

_COMMENT = re.compile(r"(?m)^[ \t]*(#(?![\[!])|//).*")
# With these, the file that is checked out is not the file that was committed.
_GIT_FILTER = r"(?m)^.*(?:[\s!-]filter\b|\bworking-tree-encoding=|\bident\b).*$"
_CONFIG_FILES = {".gitattributes", *(name for runner in RUNNERS for name in runner.config_files)}
_SUSPICIOUS = merged((runner.suspicious for runner in RUNNERS), "|")
_SUSPICIOUS_IN_SOURCE = merged((runner.suspicious_in_source for runner in RUNNERS), "|")

_PROGRAM_PATH = re.compile(r"(.*/)?(__main__\.py|(scripts?|bin|tools|examples)/.*)")
_SHELL_EXIT = re.compile(r"(?m)^(?!\s|#|.*\{)(?:.*[;&|] *)?exit(?: 0)? *(?:$|[;#])")

_SWITCH_OFF = re.compile(
    r"\bskip(If|Unless|Test|if|f|Now)?\b|\bSkip|expectedFailure|xfail|\.only\b|\btodo\b"
    r"|#\[ignore|go:build|^return;?$"
)
_STRING = re.compile(r"\"[^\"]*\"|'[^']*'")
_FUNCTION = re.compile(r"(?:async )?(?:def|function|func|fn) (?!setUp|load_tests|init\b)(\w+)")


def inspect(rules: ProtectionRules, new: Tree, runners: Collection[str]) -> list[Finding]:
    """Find what needs a person. `runners` are those whose reports the checks gave."""
    changed = new.changed_from(rules.base)
    found = [finding for path in changed for finding in _inspect_file(rules, new, path, runners)]
    unreported = [
        p for p in rules.changed_tests(rules.base, new) if not is_reported(rules, p, runners)
    ]
    return found + list(_removed_lines(rules, new, unreported))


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


def _new_tampering(old: str, new: str, *, is_test: bool) -> list[str]:
    """Name the suspicious things that a file does now and did not do before."""
    behaviours = _SUSPICIOUS | ({} if is_test else _SUSPICIOUS_IN_SOURCE)
    old, new = _COMMENT.sub("", old), _COMMENT.sub("", new)
    return [
        behaviour
        for behaviour, pattern in behaviours.items()
        if re.search(pattern, new, re.MULTILINE) and not re.search(pattern, old, re.MULTILINE)
    ]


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
    count = runner_for(path).early_exits
    gains = count(new.text(path)) > count(base.text(path))
    return gains and not _is_only_a_program(path, new, commands)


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
        texts = base.text(path), new.text(path)
        behaviours = _new_tampering(*texts, is_test=path_class == "tests")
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
    texts = {path: (rules.tests_in(rules.base, path), rules.tests_in(new, path)) for path in paths}
    added: Counter[str] = Counter()
    for old, now in texts.values():
        added += _lines(now) - _lines(old)
    for path, (old, now) in texts.items():
        removed = _lines(old) - _lines(now)
        gone, added = removed - added, added - removed
        if gone:
            yield Finding("removed_lines", path, f"removes `{next(iter(gone))}`", path)
        elif switch := _switched_off(old, now):
            yield Finding("removed_lines", path, f"adds `{switch}`", path)


def _switched_off(old: str, new: str) -> str | None:
    before, after = test_cases.read_cases(old), test_cases.read_cases(new)
    kept = [body for name in before.by_name for body in after.by_name.get(name, [])]
    around = [each for each in after.surroundings if not _is_new_helper(each, old)]
    added = _lines("\n".join([*kept, *around])) - _lines(old)
    switches = (line for line in added if _SWITCH_OFF.search(_STRING.sub("", line)))
    return next(switches, None) if before.by_name else None


def _is_new_helper(statement: str, old: str) -> bool:
    """Whether it defines a function that neither the old tests nor their runner would call."""
    function = _FUNCTION.match(statement)
    return function is not None and function[1] not in old


def _lines(text: str) -> Counter[str]:
    """Count the lines of code, but for imports, which change often and assert nothing."""
    lines = Counter(line.strip() for line in test_cases.code_lines(text))
    imports = "\n".join(test_cases.read_cases(text).imports)
    return lines - Counter(line.strip() for line in imports.split("\n"))
