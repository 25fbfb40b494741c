"""Backlog.md: a folder with a file for each task, whose front matter gives its status."""

import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from kanproof.config.values import read_text
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import BODY_BYTES, CONFIG_BYTES, PLAN_BYTES, check_size
from kanproof.model.plans import SkipReason
from kanproof.model.text import one_line
from kanproof.plans.outline import FRONT_MATTER
from kanproof.plans.source import Source, convert
from kanproof.plans.tasks import STATUSES, Task, words

NAME = "Backlog.md"

_FILE_NAME = re.compile(r"(?i)[a-z]+-\d[\d.]* - .*\.md")
_MARKER = re.compile(r"(?m)^<!-- [A-Z_:]+:(?:BEGIN|END) --> *\n?")
_BESIDE: dict[str, SkipReason] = {"completed": "done", "drafts": "deferred"}


class _FrontMatter(Struct):
    id: str
    title: str
    status: str
    dependencies: list[str] | str = []
    priority: str = ""
    parent_task_id: str = ""


class _Config(Struct):
    statuses: list[str] = []


def holds_tasks(folder: Path) -> bool:
    return any(_FILE_NAME.fullmatch(path.name) for path in folder.glob("*.md"))


def matches(source: Source) -> bool:
    found = FRONT_MATTER.match(source.text.lstrip())
    names = set(re.findall(r"(?m)^\w+(?=:)", found[0])) if found else set()
    return source.path.is_dir() or {"id", "title", "status", "dependencies"} <= names


def read(source: Source) -> None:
    is_folder = source.path.is_dir()
    root = (source.path if is_folder else source.path.parent) / ".."
    config = root / "config.yml"
    written = _yaml(config, read_text(config, CONFIG_BYTES)) if config.is_file() else None
    columns = [words(name) for name in convert(config, written or {}, _Config).statuses]
    files: dict[Path, SkipReason | None] = {source.path: None}
    if is_folder:
        files = dict.fromkeys(_files(source.path))
        for name, reason in _BESIDE.items():
            files |= dict.fromkeys(_files(root.resolve() / name), reason)
    check_size(str(source.path), sum(path.stat().st_size for path in files), PLAN_BYTES)
    parents = dict(_add(source, path, skip, columns) for path, skip in files.items())
    by_id = {task.id: task for task in parents}
    for task, name in parents.items():
        if parent := by_id.get(name.upper()):
            task.join(parent)


def _files(folder: Path) -> list[Path]:
    """List the task files in the order of their numbers."""
    paths = (path for path in folder.glob("*.md") if path.name.lower() != "readme.md")
    return sorted(
        paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(9), path.name.lower())
    )


def _add(
    source: Source, path: Path, skip: SkipReason | None, columns: list[str]
) -> tuple[Task, str]:
    """Add the file's task to the source. Return it, and its parent's id."""
    text = read_text(path, BODY_BYTES).lstrip() + "\n"
    if not (found := FRONT_MATTER.match(text)):
        raise InvalidInput(f"{path}: has no front matter, so it is no task. Move it elsewhere.")
    front = convert(path, _yaml(path, found[0].rstrip().rpartition("\n")[0]), _FrontMatter)
    if words(front.status) in columns and words(front.status) not in STATUSES:
        skip = skip or ("done" if words(front.status) == columns[-1] else None)
    else:
        skip = skip or source.status(str(path), front.status)
    after = front.dependencies
    task = Task(
        place=str(path),
        title=front.title,
        id=front.id.upper(),
        aliases=(f"task-{front.id.partition('-')[2]}",) if skip != "deferred" else (),
        body=_MARKER.sub("", text[found.end() :]).strip(),
        skip=skip,
        depends_on=[after] if isinstance(after, str) else after,
    )
    task.rank(front.priority)
    return source.add(task), front.parent_task_id


def _yaml(path: Path, text: str) -> Any:
    """Every scalar stays text, so that `1.10` and `No` are what was written."""
    import yaml

    # Backlog.md itself accepts a bare `@name`, which YAML does not.
    text = re.sub(
        r"(?m)^(assignee|reporter):.*(?:\n[ -].*)*", lambda m: "\n" * m[0].count("\n"), text
    )
    try:
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InvalidInput(f"{path}: is not valid YAML: {one_line(str(error), 200)}") from None
