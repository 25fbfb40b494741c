"""Finds the packages that a change newly depends on, by reading its manifests."""

import json
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from kanproof.git import commits, objects
from kanproof.git.command import Git, readable

_REQUIREMENT = r"(?:-e\s+)?(?:(\w[\w+]*://\S+)|([A-Za-z0-9][\w.-]*))"
_NODE_TABLES = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")


def new_between(git: Git, old: str, new: str, paths: Iterable[str]) -> tuple[str, ...]:
    """`paths` are the changed files. A package that only moved between them is not new."""
    if not (manifests := {path for path in paths if _reader(path)}):
        return ()

    def text(mode: str, blob: str) -> str:
        data = commits.read_file(git, mode, blob) if blob.strip("0") else None
        return (data or b"").decode("utf-8-sig", "replace")

    before, after = set[str](), set[str]()
    for change in objects.changes(git, old, new):
        if change.path in manifests:
            before |= named_in(change.path, text(change.old_mode, change.old)) or set()
            now = named_in(change.path, text(change.new_mode, change.new))
            after |= {f"any in the unreadable {readable(change.path)}"} if now is None else now
    return tuple(sorted(after - before))


def named_in(path: str, text: str) -> set[str] | None:
    """The packages that a manifest names, or None if it cannot be read."""
    read = _reader(path)
    try:
        return {readable(name) for name in read(text)} if read and text.strip() else set()
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None


def _reader(path: str) -> Callable[[str], Iterable[str]] | None:
    if re.search(r"(^|/)([\w-]*requirements[\w.-]*|requirements/[\w.-]+)\.(txt|in)$", path):
        return lambda text: _requirements(text.splitlines())
    readers = {
        "pyproject.toml": _pyproject,
        "package.json": _node,
        "go.mod": _go,
        "Cargo.toml": _cargo,
    }
    return readers.get(path.rpartition("/")[2])


def _requirements(lines: Iterable[object]) -> Iterator[str]:
    for line in lines:
        if isinstance(line, str) and (found := re.match(_REQUIREMENT, line.strip())):
            yield found[1] or re.sub(r"[-_.]+", "-", found[2]).lower()


def _pyproject(text: str) -> Iterator[str]:
    file = tomllib.loads(text)
    project, tool = file.get("project", {}), file.get("tool", {})
    poetry = tool.get("poetry", {})
    for listed in (
        project.get("dependencies", ()),
        *project.get("optional-dependencies", {}).values(),
        *file.get("dependency-groups", {}).values(),
        file.get("build-system", {}).get("requires", ()),
        tool.get("uv", {}).get("dev-dependencies", ()),
        *(_in_tables(each) for each in (poetry, *poetry.get("group", {}).values())),
    ):
        yield from (name for name in _requirements(listed) if name != "python")


def _node(text: str) -> Iterator[str]:
    file = json.loads(text)
    return (name for table in _NODE_TABLES for name in file.get(table, ()))


def _go(text: str) -> Iterator[str]:
    for block, line in re.findall(r"(?m)^require[ \t]*(?:\(((?:\n(?!\))|.)*)|(.*))", text):
        yield from re.findall(
            r'(?m)^[ \t]*"?([\w.~/-]+)"?[ \t]+v\d(?!.*// indirect)', block or line
        )


def _cargo(text: str) -> Iterator[str]:
    file = tomllib.loads(text)
    for section in (file, file.get("workspace", {}), *file.get("target", {}).values()):
        yield from _in_tables(section)


def _in_tables(section: dict[str, Any]) -> Iterator[str]:
    for table in ("dependencies", "dev-dependencies", "build-dependencies"):
        for name, spec in section.get(table, {}).items():
            yield spec.get("package", name) if isinstance(spec, dict) else name
