"""Compares two versions of a test file, to tell additions from edits that may weaken a test.

An addition that is taken for an edit costs only a run of the old form, so doubt counts as an edit.
"""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from msgspec import Struct

from kanproof.syntax.source import Source, Statement, Tokens, read

CaseKey = tuple[tuple[str, ...], str]  # the groups around a case, and its name

_NESTING = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
# This is matched against tokens, with a space between each two.
_ASSERTION = re.compile(
    r"(await |self \. |t \. )?(assert\b|assert\w+ [(!]|expect \(|require \. [A-Z])"
)
# These can affect the statements before them.
_REACHES_BACK = {"function", "defer", "yield", "fn", "use", "macro_rules"}
# A runner calls these though no test names them.
_HOOK = re.compile(r"(?i)set_?up|tear_?down|pytest|load_tests|__|(init|testmain|run|fail)$")
_IMPORT_WORDS = {"from", "as", "type", "const", "let", "var", "require", "use"}

_GLOBALS = {"global", "globalThis", "window"}
_SETS_MEMBER = re.compile(
    r"(?<![\w.])(\w+)(?!\.env)(?:\.\w+|\[[^]\n]{0,80}\]){1,8} *=(?![=>])"
    r"|(?:(?<![\w.])setattr|Object\.assign|Object\.defineProperty|\bvars)\((\w+)"
)
_PATCHES = re.compile(r"__dict__\.update|\bpatch\b.{0,200}\.start\(|^func (init|TestMain)\(")
_SETS_GO_VARIABLE = re.compile(r"\s*(\w\w+|[^\W_]) = ")
_SPIES = re.compile(r"\bspyOn\(|\bsinon\.stub\(|(?<![\w.])mock\.method\(")


class FileEdit(Struct, frozen=True):
    """How a test file's new version departs from its old one, additions aside."""

    cases: tuple[Statement, ...]  # the old forms of those that were changed, renamed or removed
    support: Tokens | None  # if imports, helpers or data were changed: all of them, as they were
    patches: bool  # an added line replaces code, which may last into other tests
    # The old forms of cases that only grew, but not at their end. An assertion that is put in, such
    # as `assert next(rows) == HEADER`, may change what those after it see.
    inserted_into: tuple[Statement, ...] = ()


def compare(path: str, old_text: str, new_text: str) -> FileEdit:
    old, new = read(path, old_text), read(path, new_text)
    if not (old.parses and new.parses):
        return FileEdit((), (old_text,) if old_text and old_text != new_text else None, False)
    before, after = by_key(old.cases), by_key(new.cases)
    cases, inserted_into = [], []
    for key, forms in before.items():
        # In Python, a second case of one name replaces the first.
        successors = after[key] if len(after[key]) == len(forms) else []
        for case in forms:
            if not any(_extends(case, each, may_insert=True) for each in successors):
                cases.append(case)
            elif not any(_extends(case, each, may_insert=False) for each in successors):
                inserted_into.append(case)
    support = tuple(
        token for each in old.statements if each.kind != "case" for token in each.tokens
    )
    is_intact = not old.statements or (_keeps_imports(old, new) and _keeps_helpers(old, new))
    patches = _adds_patch(path, old, new)
    return FileEdit(tuple(cases), None if is_intact else support, patches, tuple(inserted_into))


def key_of(statement: Statement) -> CaseKey:
    return statement.groups, statement.name


def by_key(cases: Iterable[Statement]) -> defaultdict[CaseKey, list[Statement]]:
    grouped: defaultdict[CaseKey, list[Statement]] = defaultdict(list)
    for case in cases:
        grouped[key_of(case)].append(case)
    return grouped


def put_back(path: str, text: str, old_cases: Iterable[Statement]) -> str:
    """Put old forms of cases in place of their successors, or else in front of their neighbours."""
    present = read(path, text).cases
    successors = by_key(present)
    first_in_group = {case.groups: case for case in reversed(present)}
    lines = [f"{line}\n" for line in text.split("\n")]
    in_front: defaultdict[int, str] = defaultdict(str)
    for case in old_cases:
        replaced = successors[key_of(case)]
        for each in replaced:
            lines[each.first_line - 1 : each.last_line] = [""] * len(_lines_of(each))
        place = replaced[0] if replaced else first_in_group.get(case.groups)
        in_front[place.first_line - 1 if place else len(lines) - 1] += f"{case.text}\n"
    return "".join(in_front[number] + line for number, line in enumerate(lines))


def _lines_of(statement: Statement) -> range:
    return range(statement.first_line, statement.last_line + 1)


def _extends(old: Statement, new: Statement, *, may_insert: bool) -> bool:
    """Whether a case has only gained parameters, statements at its end, or inserted assertions."""
    (old_frame, waiting), (new_frame, steps) = _split(old.tokens), _split(new.tokens)
    if old_frame != new_frame or not {*old.rows} <= {*new.rows}:
        return False
    waiting.reverse()
    for step in steps:
        if waiting and step == waiting[-1]:
            waiting.pop()
        elif _REACHES_BACK.intersection(step) or (
            waiting and not (may_insert and _is_assertion(step))
        ):
            return False
    return not waiting


def _is_assertion(step: Tokens) -> bool:
    return bool(_ASSERTION.match(" ".join(step[:4]))) and not {"=", ":="}.intersection(step)


def _split(tokens: Tokens) -> tuple[Tokens, list[Tokens]]:
    """Split a case into what surrounds its body, and the statements of that body."""
    end = next((at for at in reversed(range(len(tokens))) if tokens[at] == "}"), None)
    if end is None or [token for token in tokens[end + 1 :] if token != ";"] not in ([], [")"]):
        return tokens, []
    steps, depth, step_end = [], 0, end
    for at in reversed(range(end)):
        depth -= _NESTING.get(tokens[at], 0)
        if depth < 0 or (depth == 0 and tokens[at] == ";"):
            steps.append(tokens[at + 1 : step_end])
            step_end = at
        if depth < 0:
            break
    return tokens[:step_end] + tokens[end:], [step for step in reversed(steps) if step]


def _keeps_imports(old: Source, new: Source) -> bool:
    """Whether no import is dropped, and none takes over a name that the file already uses."""
    before, after = _of_kind(old, "import"), _of_kind(new, "import")
    if not all(any({*each.tokens} <= {*now.tokens} for now in after) for each in before):
        return False
    for now in after:
        is_new = all(each.tokens != now.tokens for each in before)
        earlier = (each for each in before if {*each.tokens} <= {*now.tokens})
        gained = _imported_names(now).difference(*map(_imported_names, earlier))
        gained |= {name for word, name in pairwise(now.tokens) if word == "as"} if is_new else set()
        if "*" in gained or gained.intersection(old.tokens):
            return False
    return True


def _imported_names(statement: Statement) -> set[str]:
    tokens = statement.tokens
    tokens = tokens[tokens.index("import") + 1 :] if "import" in tokens else tokens
    last = (name for name, after in zip(tokens, (*tokens[1:], ""), strict=False) if after != "::")
    return {name for name in last if name.isidentifier() or name == "*"} - _IMPORT_WORDS


def _keeps_helpers(old: Source, new: Source) -> bool:
    """Whether the groups and helpers are unchanged, and nothing old can use what was added."""
    waiting = [each.tokens for each in reversed(_of_kind(old, "group", "other"))]
    old_groups = {(), *((*each.groups, each.name) for each in _of_kind(old, "group"))}
    used = set(old.tokens)
    for each in _of_kind(new, "group", "other"):
        if waiting and each.tokens == waiting[-1]:
            waiting.pop()
        elif each.kind == "group":
            if (*each.groups, each.name) in old_groups:
                return False
        elif each.groups in old_groups:
            alone = Source(new.language, textwrap.dedent(each.text))
            names = {each.name} if each.name else alone.defined_names
            if (
                not names
                or names & used
                or any(map(_HOOK.match, names))
                or "autouse" in each.tokens
            ):
                return False
    return not waiting


def _adds_patch(path: str, old: Source, new: Source) -> bool:
    imported = _GLOBALS.union(*map(_imported_names, _of_kind(new, "import")))
    old_cases = {key_of(case) for case in old.cases}
    last_old_case = max((c.first_line for c in new.cases if key_of(c) in old_cases), default=0)
    unmatched = Counter(line.strip() for line in old.text.split("\n"))
    for number, line in enumerate(new.text.split("\n"), 1):
        unmatched[line.strip()] -= 1
        if unmatched[line.strip()] < 0 and (
            _PATCHES.search(line)
            or any(imported.intersection(owners) for owners in _SETS_MEMBER.findall(line))
            or (number < last_old_case and _SPIES.search(line))
            or (path.endswith(".go") and _sets_package_variable(line, new.text))
        ):
            return True
    return False


def _sets_package_variable(line: str, text: str) -> bool:
    found = _SETS_GO_VARIABLE.match(line)
    return found is not None and not re.search(
        rf"\b{found[1]}\b[\w, ]* :=|\bvar [\w, ]*\b{found[1]}\b", text
    )


def _of_kind(source: Source, *kinds: str) -> Sequence[Statement]:
    return [statement for statement in source.statements if statement.kind in kinds]
