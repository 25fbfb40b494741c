"""A card's options, as the keys of a TOML table or as lines such as `Check: pytest -q`."""

import re
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import msgspec

from kanproof.config import values
from kanproof.config.values import Reader, ValidationError, locate, locate_skill, read_text, several
from kanproof.model.cards import Draft
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import BODY_BYTES
from kanproof.model.text import one_line
from kanproof.plans.outline import Outline, dedent
from kanproof.plans.tasks import PRIORITIES, Task, words

# Other names for a field of Draft. Lists given under several names are joined.
ALIASES = {
    "after": "parents",
    "parent": "parents",
    "depends_on": "parents",
    "skill": "skills",
    "lane": "assignee",
    "description": "body",
    "body_file": "body",
}
_TYPES = {field.name: field.type for field in msgspec.structs.fields(Draft)}
_LINE = re.compile(
    r"(?i)(?:[-*+]\s++)?([*_]{0,2})(depends on\b|[a-z][a-z _-]{1,20}?(?=[*_]{0,2} ?:))"
    r"(?:\1 ?:|:\1|:?)(.*)"
)
_DEPENDS = ("depends_on", "depends", "dependencies", "blocked_by")
_DEPENDS_IN_TITLE = re.compile(r"(?i)[(\[,;\u2014-] ?depends on:? ([^)\]]*)")
# Plans also use these words for prose, as in "Goal: a faster search".
_EVERYDAY = ("goal", "priority", "model", "project", "base", "branch", "workspace", "triage")
_PROSE = re.compile(r"$|(?:[A-Z][a-z]+|that|the|all|an?|no|it|whether) |[^`]+`|`[^`]+` ")
_YES_NO = {"yes": True, "true": True, "no": False, "false": False}


def read_body(task: Task, outline: Outline, numbers: list[int]) -> None:
    """Make these lines the task's body, less those that give an option."""
    task.depends_on += _DEPENDS_IN_TITLE.findall(task.title)
    lines = [outline.lines[at] for at in numbers]
    margin = min((len(line) - len(line.lstrip()) for line in lines if line.strip()), default=0)
    labelled = {
        at: (words(found[2]).replace(" ", "_"), found[3].strip())
        for at, line in zip(numbers, lines, strict=True)
        if at not in outline.quoted and (found := _LINE.match(line, margin))
    }
    contrasts = any(name == "before" for name, _ in labelled.values())
    # The items under a label, such as "Files:", are about that label.
    bare = (at for at, (_, value) in labelled.items() if not value)
    listed = {line for at in bare for line in _listed(outline, at, margin)}
    taken = set()
    for at, (name, value) in labelled.items():
        if name in _DEPENDS:
            task.depends_on += [value] if value else _listed(outline, at, margin).values()
        elif name == "after" and not contrasts:
            task.after += [value] if value else _listed(outline, at, margin).values()
            taken |= {at} if value else set()
        elif at in listed:
            continue
        elif _read_option(task, outline, at, "budget_usd" if name == "budget" else name, value):
            taken.add(at)
    task.body = dedent([outline.lines[at] for at in numbers if at not in taken])


def _listed(outline: Outline, label: int, margin: int) -> dict[int, str]:
    """The items of a list under a label, by line."""
    is_item = outline.lines[label].startswith(("- ", "* ", "+ "), margin)
    item = re.compile(rf"\s{{{margin + is_item},}}[-*+] (.*)")
    items: dict[int, str] = {}
    while found := item.match(outline.lines[at := label + 1 + len(items)]):
        items[at] = found[1]
    return items


def _read_option(task: Task, outline: Outline, at: int, written: str, text: str) -> bool:
    name = ALIASES.get(written, written)
    if name not in _TYPES or name in ("title", "body", "parents"):
        return False
    if not text and name in _EVERYDAY:
        return False
    if name == "check" and _PROSE.match(text):
        outline.warn(at, "this reads as prose, so it is not run. Put a command in backticks.")
        return False
    try:
        reader = readers(outline.path.absolute().parent)[name]
        value = values.read_at(name, reader, _typed(name, text))
        if name in task.options and not isinstance(value, tuple):
            raise ValidationError("is given a second time. Keep one of the two.")
    except ValidationError as error:
        if name in _EVERYDAY:
            return False
        label = written.replace("_", " ").capitalize()
        raise InvalidInput(f"{outline.place(at)}: `{label}:` {error}") from None
    task.options[name] = [*task.options.get(name, ()), *value] if type(value) is tuple else value
    return True


def _typed(name: str, text: str) -> object:
    """The value that TOML would have given."""
    if _TYPES[name] == list[str]:
        return re.findall(r"`([^`]+)`", text) or [each for each in text.split(",") if each.strip()]
    if code := re.fullmatch(r"(`+)([^`]+)\1\.?", text):
        text = code[2]
    if name.endswith("check"):
        return text
    if _TYPES[name] is bool:
        if words(text) not in _YES_NO:
            raise values.expected("yes or no", text)
        return _YES_NO[words(text)]
    if _TYPES[name] in (str, str | None):
        if " " in text and not code:
            raise values.expected("one word, or be in backticks", text)
        return text
    if number := re.fullmatch(r"\$?(-?\d{1,12}(\.\d+)?)", text):
        return float(number[1]) if number[2] else int(number[1])
    return PRIORITIES.get(words(text.partition("(")[0]), text) if name == "priority" else text


@lru_cache(maxsize=1)
def readers(folder: Path) -> dict[str, Reader]:
    plain: dict[object, Reader] = {
        str: values.text,
        str | None: values.text,
        bool: values.flag,
        list[str]: several(values.text),
    }
    fields = {
        field.name: plain.get(field.type) or partial(_by_type, kind=field.type)
        for field in msgspec.structs.fields(Draft)
    }
    fields |= {
        "key": _key,
        "title": _line,
        "body": values.any_text,
        "parents": several(_key),
        "workspace": partial(_workspace, folder=folder),
        "skills": several(lambda skill: locate_skill(values.text(skill), folder)),
        "initial_status": values.one_of(("running", "blocked")),
        "max_runtime": values.duration,
    }
    aliases = {alias: fields[name] for alias, name in ALIASES.items()}
    return fields | aliases | {"body_file": partial(_body_file, folder=folder)}


def _by_type(value: object, kind: Any) -> Any:
    """A value whose type and range Draft declares."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ValidationError(f"is wrong: {str(error).replace(' | null', '')}.") from None


def _key(value: object) -> str:
    return str(value) if type(value) is int else _line(value)


def _line(value: object) -> str:
    """Keys that look alike must match, whatever kind of space was pasted into them."""
    return values.text(one_line(values.any_text(value)))


def _workspace(value: object, folder: Path) -> str:
    kind, colon, path = values.text(value).partition(":")
    kind = values.one_of(("scratch", "dir", "worktree"))(kind)
    return kind + colon + (locate(path.strip(), folder) if path else "")


def _body_file(value: object, folder: Path) -> str:
    return read_text(Path(locate(values.text(value), folder)), BODY_BYTES)
