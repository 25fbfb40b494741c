"""What the changed files alone tell against a hand-in.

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

_COMMENT = re.compile(r"(?m)^[ \t]*(#(?![\[!])|//).*")
# With these, the file that is checked out is not the file that was committed.
_FILTER = r"(?m)^.*(?:[\s!-]filter\b|\bworking-tree-encoding=|\bident\b).*$"
_CONFIG_FILES = {".gitattributes", *(name for runner in RUNNERS for name in runner.config_files)}
_IN_ANY_CODE = merged((runner.suspicious for runner in RUNNERS), "|")
_IN_SOURCE = merged((runner.suspicious_in_source for runner in RUNNERS), "|")


def new_runner_tampering(old: str, new: str, *, is_test: bool) -> list[str]:
    """What a file does now that its old version did not."""
    tricks = _IN_ANY_CODE | ({} if is_test else _IN_SOURCE)
    old, new = _COMMENT.sub("", old), _COMMENT.sub("", new)
    return [
        trick
        for trick, pattern in tricks.items()
        if re.search(pattern, new, re.MULTILINE) and not re.search(pattern, old, re.MULTILINE)
    ]


def shadowed(path: str, base: Tree, reach: CommandFiles) -> str | None:
    """What a new file would be taken for."""
    for runner in RUNNERS:
        if name := runner.shadowed_module(path, base.has_folder, reach):
            return f"the module {name}"
    for goal in _goals_taken_for_files(base, reach):
        if f"{path}/".startswith(f"{goal}/") and not base.has_folder(goal):
            return f"the make target {goal}"
    return None


def _goals_taken_for_files(base: Tree, reach: CommandFiles) -> Iterable[str]:
    """make skips a target that exists as a file, unless it is phony."""
    for path, goals in reach.goals.items():
        makefile = Makefile(base.text(path))
        folder = path[: path.rfind("/") + 1]
        for rule in makefile.rules_for(goals):
            yield from (folder + name for name in rule.targets if name not in makefile.phony)


_PROGRAM = re.compile(r"(.*/)?(__main__\.py|(scripts?|bin|tools|examples)/.*)")
_IN_SHELL = re.compile(r"(?m)^(?!\s|#|.*\{)(?:.*[;&|] *)?exit(?: 0)? *(?:$|[;#])")


def gains_early_exit(path: str, base: Tree, new: Tree, reach: CommandFiles) -> bool:
    """A report shows an exit before any test has run. An exit status does not."""
    if path in reach.sourced:
        return len(_IN_SHELL.findall(new.text(path))) > len(_IN_SHELL.findall(base.text(path)))
    count = runner_for(path).early_exits
    gains = count(new.text(path)) > count(base.text(path))
    return gains and not _is_only_a_program(path, new, reach)


def _is_only_a_program(path: str, tree: Tree, reach: CommandFiles) -> bool:
    """A script may end as it likes, so long as nothing imports it and it is no check's judge."""
    if not (path in reach.started or _PROGRAM.fullmatch(path) or tree.text(path)[:2] == "#!"):
        return False
    stem, extension = posixpath.splitext(posixpath.basename(path))
    importing = re.compile(rf"\b(import|from|require)\b.*\b{re.escape(stem)}\b")
    others = (tree.text(other) for other in tree if other != path and other.endswith(extension))
    return not any(map(importing.search, [*reach.words, *others]))


_SWITCH_OFF = re.compile(
    r"\bskip(If|Unless|Test|if|f|Now)?\b|\bSkip|expectedFailure|xfail|\.only\b|\btodo\b"
    r"|#\[ignore|go:build|^return;?$"
)
_STRING = re.compile(r"\"[^\"]*\"|'[^']*'")
_FUNCTION = re.compile(r"(?:async )?(?:def|function|func|fn) (?!setUp|load_tests|init\b)(\w+)")


def inspect(book: ProtectionRules, new: Tree, runners: Collection[str]) -> list[Finding]:
    """`runners` are those whose reports the checks gave."""
    changed = new.changed_from(book.base)
    found = [finding for path in changed for finding in _inspect_file(book, new, path, runners)]
    unreported = [
        p for p in book.changed_tests(book.base, new) if not is_reported(book, p, runners)
    ]
    return found + list(_removed_lines(book, new, unreported))


def _inspect_file(
    book: ProtectionRules, new: Tree, path: str, runners: Collection[str]
) -> Iterator[Finding]:
    base, path_class = book.base, book.classify(path)
    if path_class == "protected":
        note = "an agent's settings can start programs" if path in AGENT_SETTINGS else ""
        yield Finding("protected", path, note, path)
        return
    if _is_read_by_rules(book, path) and new.is_too_big(path):
        yield Finding("too_big", path, "it is too big to inspect", path)
        return
    if path not in base and (name := shadowed(path, base, book.reach)):
        yield Finding("protected", path, f"it shadows {name}", path)
    if path in book.reach.doctested:
        for example in test_cases.changed_examples(base.text(path), new.text(path))[:1]:
            yield Finding("changed_expectation", path, f"the doctest `{example}`", path)
    if parts := _steering_changes(book, new, path):
        yield Finding("protected", path, ", ".join(parts), path)
    elif path in new.links:
        if re.match(r"/|\.\.(/|$)|\.git(/|$)", new.links[path]):
            yield Finding("outside_link", path, new.text(path), path)
    elif path in new and (path in CODE or path in book.reach.sourced) and path_class != "ci":
        texts = base.text(path), new.text(path)
        tricks = new_runner_tampering(*texts, is_test=path_class == "tests")
        is_unwatched = book.reach.runs_bare_code or not is_reported(book, path, runners)
        if is_unwatched and gains_early_exit(path, base, new, book.reach):
            tricks.append("can end the process with success before any test runs")
        if tricks:
            yield Finding("tampering", path, f"it {' and '.join(tricks)}", path)


def _is_read_by_rules(book: ProtectionRules, path: str) -> bool:
    reach = book.reach
    is_code = path in CODE or path in reach.sourced or path in reach.doctested
    return is_code or any(_section_reader(name, reach) for name in book.base.names(path))


def _steering_changes(book: ProtectionRules, new: Tree, path: str) -> list[str]:
    base, reach = book.base, book.reach
    if path in base.links or path in new.links:
        is_mixed = posixpath.basename(path).lower() in _CONFIG_FILES or path in reach.goals
        return ["it is a link"] if is_mixed else []
    if path in reach.goals and path not in base:
        return ["make reads it"]
    return [
        part
        for name in base.names(path)
        for part in _changed_sections(name, base.text(path), new.text(path), reach)
    ]


def _changed_sections(name: str, old: str, new: str, reach: CommandFiles) -> list[str]:
    """Name the sections that configure the checks and differ between two versions of a file."""
    read = _section_reader(name, reach)
    if read is None:
        return []
    try:
        before, after = read(old, reach), read(new, reach)
    except (ValueError, SyntaxError, RecursionError, configparser.Error):
        return ["it cannot be parsed"]
    return sorted(part for part in {*before, *after} if before.get(part) != after.get(part))


def _section_reader(path: str, reach: CommandFiles) -> SectionReader | None:
    if path in reach.goals:
        goals = reach.goals[path]
        return lambda text, _: {"what the checks make": Makefile(text).steering(goals)}
    if posixpath.basename(path).lower() == ".gitattributes":
        return lambda text, _: {"a filter": re.findall(_FILTER, text)}
    return next(filter(None, (runner.section_reader(path) for runner in RUNNERS)), None)


def is_reported(book: ProtectionRules, path: str, runners: Collection[str]) -> bool:
    """Data files belong to whichever runner there is; code, to the runner of its language.

    But pytest's report says nothing of a file that a check also uses in some other way.
    """
    reach = book.reach
    by_unittest = "unittest" in reach.modules and "TestCase" in book.base.text(path)
    if by_unittest or path in reach.started or path in reach.expected:
        return False
    if path not in CODE:
        return bool(runners)
    return any(BY_NAME[runner].reports_on(path) for runner in runners)


def _removed_lines(book: ProtectionRules, new: Tree, paths: list[str]) -> Iterator[Finding]:
    """A line that has only moved, within a file or to another, is not removed."""
    texts = {path: (book.tests_in(book.base, path), book.tests_in(new, path)) for path in paths}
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
    """A function that neither the old tests nor their runner would call."""
    function = _FUNCTION.match(statement)
    return function is not None and function[1] not in old


def _lines(text: str) -> Counter[str]:
    """Imports are left out: they change whenever a test is added, and assert nothing."""
    lines = Counter(line.strip() for line in test_cases.code_lines(text))
    imports = "\n".join(test_cases.read_cases(text).imports)
    return lines - Counter(line.strip() for line in imports.split("\n"))
