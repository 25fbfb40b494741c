"""Reads the commands that a project's CI runs on each change, on GitHub, Gitea or GitLab.

Nothing here is run or expanded. A recipe picks out the commands and options that it knows.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import yaml

from kanproof.guard import makefiles
from kanproof.guard.shell import UNKNOWN, simple_commands
from kanproof.model.errors import InvalidInput
from kanproof.model.text import one_line
from kanproof.runners.base import dig

Command = tuple[str, ...]
Job = list[Command]

CI_FILE = re.compile(r"\.(github|gitea)/workflows/[^/]+\.ya?ml|\.gitlab-ci\.yml")

_CHANGE_EVENTS = {"push", "pull_request", "merge_group", "workflow_call"}
_EXPRESSION = re.compile(r"\$\{\{[^}]*\}\}")
_OTHER_PLATFORM = re.compile(r"(?i)windows|macos|nightly")
# A script that changes folder, branches or ignores a failure cannot be taken a command at a time.
_NOT_PLAIN = re.compile(r"(?m)\|\||(?:^|[;&(])[ \t]*(?:cd|pushd|if|case|set \+e)\s")
_UNSAFE_OPTION = re.compile(
    r"--(?!no-)([\w-]*-)?(fix|write|watch|update|apply|bless|regen|looponfail|add-noqa)(All|Snapshot)?"
    r"(-[\w-]*)?(=(?!false).*)?"
)
_UNSAFE_WORD = re.compile(r"publish|deploy|upload|push|release|watch|nodemon|semantic-release")
_UNSAFE_PAIRS = [
    *({tool, "-w"} for tool in ("prettier", "gofmt", "tsc", "mocha", "vitest", "ava")),
    *({tool, "-u"} for tool in ("jest", "vitest", "ava")),
    {"vitest", "dev"},
    {"vitest", "--ui"},
    {"go", "fmt"},
]
_FORMATTERS = {("black",), ("isort",), ("ruff", "format"), ("cargo", "fmt"), ("dprint", "fmt")}
# The commands that well-known actions run, given their inputs.
_ACTIONS = {
    "astral-sh/ruff-action": ("ruff {args} {src}", {"args": "check", "src": ""}),
    "actions-rs/cargo": ("cargo {command} {args}", {"command": "", "args": ""}),
    "golangci/golangci-lint-action": ("golangci-lint run", {}),
}


class _TextLoader(yaml.BaseLoader):
    """Reads every value as text, so that `on` is not true, and ignores tags such as !reference."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return _inherit(super().construct_mapping(node, deep=True), "<<", lambda base: base)


def _inherit(table: dict[Any, Any], key: str, find: Callable[[Any], Any]) -> dict[Any, Any]:
    """Fill a table in from the tables that its `key` names."""
    for base in map(find, _listed(table.pop(key, None))):
        if isinstance(base, dict):
            table = base | table
    return table


def is_unsafe(command: Command) -> bool:
    """Whether a command may publish, rewrite files or wait for changes."""
    words = set(command)
    formats = command[:1] in _FORMATTERS or command[:2] in _FORMATTERS
    return (
        any(_UNSAFE_OPTION.fullmatch(word) or _UNSAFE_WORD.fullmatch(word) for word in words)
        or any(pair <= words for pair in _UNSAFE_PAIRS)
        or (formats and not words & {"--check", "--check-only", "--diff"})
    )


def read_jobs(
    names: Iterable[str], read: Callable[[str], str], makefile: str, warn: Callable[[str], None]
) -> list[Job]:
    """List each job's safe commands. A file that cannot be read is passed over with a warning."""
    commands = cache(lambda script: list(_commands(script, makefile)))
    jobs = []
    for name in sorted(names):
        try:
            document = _load(name, read(name))
        except InvalidInput as error:
            warn(one_line(f"No checks were taken from {error}"))
            continue
        read_scripts = _gitlab_scripts if name == ".gitlab-ci.yml" else _workflow_scripts
        for scripts in read_scripts(document):
            jobs.append([each for script in dict.fromkeys(scripts) for each in commands(script)])
    return jobs


def _load(name: str, text: str) -> dict[str, Any]:
    try:
        *_, document = None, *yaml.load_all(text, _TextLoader)  # GitLab allows a header document
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{name}:{mark.line + 1}" if mark else name
        raise InvalidInput(f"{place}: is not valid YAML.") from None
    return document if isinstance(document, dict) else {}


def _commands(script: str, makefile: str) -> Iterator[Command]:
    if _NOT_PLAIN.search(script):
        return
    for command in simple_commands(_EXPRESSION.sub(UNKNOWN, script)):
        words = command.words
        if not words or "$" in "".join([*words, *command.assignments]) or is_unsafe(words):
            continue
        if words[0] == "make" and all(re.fullmatch(r"\w[\w-]*", goal) for goal in words[1:]):
            yield from _commands(makefiles.Makefile(makefile).script(words[1:] or [""]), "")
        elif not (command.fed_by or command.observed):
            yield words


def _workflow_scripts(workflow: dict[str, Any]) -> Iterator[list[str]]:
    # A tool that rewrites YAML may have saved the key `on` as `true`.
    events = workflow.get("on") or workflow.get("true")
    names = {*events} if isinstance(events, dict) else {*_texts(events)}
    if dig(events, "push", "tags") and not dig(events, "push", "branches"):
        names.remove("push")
    jobs = workflow.get("jobs")
    if not (names & _CHANGE_EVENTS and isinstance(jobs, dict) and _runs_anywhere(workflow)):
        return
    for job in filter(_runs_anywhere, jobs.values()):
        steps = _listed(job.get("steps"))
        toolchains = [
            dig(step, *keys) for step in steps for keys in (["uses"], ["with", "toolchain"])
        ]
        if not any(text.endswith("nightly") for text in _texts(toolchains)):
            yield [_step_script(step) for step in steps if _runs_anywhere(step)]


def _runs_anywhere(part: Any) -> bool:
    """Whether a workflow, job or step must pass, and needs nothing that only CI has."""
    if not isinstance(part, dict):
        return False
    variables = part.get("env")
    values = _texts(list(variables.values())) if isinstance(variables, dict) else []
    folders = [part.get("working-directory"), dig(part, "defaults", "run", "working-directory")]
    condition = "".join(_texts(part.get("if")))
    return not (
        any(key in part for key in ("environment", "services"))
        or any("secrets." in value for value in values)
        or any(folder not in (".", "./") for folder in _texts(folders))
        or part.get("continue-on-error") == "true"
        or condition == "false"
        or ("!" not in condition and _OTHER_PLATFORM.search(condition))
        or _OTHER_PLATFORM.search(" ".join(_texts(part.get("runs-on"))))
    )


def _step_script(step: dict[str, Any]) -> str:
    action = "".join(_texts(step.get("uses"))).partition("@")[0]
    if action not in _ACTIONS:
        return "\n".join(_texts(step.get("run")))
    line, defaults = _ACTIONS[action]
    inputs = {key: " ".join(_texts(dig(step, "with", key))) or defaults[key] for key in defaults}
    return line.format_map(inputs)


def _gitlab_scripts(pipeline: dict[str, Any]) -> Iterator[list[str]]:
    def find(name: Any) -> Any:
        return pipeline.get(name) if isinstance(name, str) else None

    for name, written in pipeline.items():
        if name.startswith(".") or not isinstance(written, dict):
            continue
        job = dict(written)
        for _ in range(11):  # GitLab's own limit on levels of `extends`
            job = _inherit(job, "extends", find)
        is_optional = job.get("allow_failure") == "true" or job.get("when") in ("manual", "never")
        if "script" not in job or is_optional or job.keys() & {"secrets", "id_tokens", "release"}:
            continue
        usual = dig(pipeline, "default", "before_script") or pipeline.get("before_script")
        lines = _texts([job.get("before_script", usual), job["script"]])
        # The lines share one shell, so a change of folder holds for those that follow.
        if _runs_anywhere(job) and not any(line.startswith(("cd ", "pushd ")) for line in lines):
            yield lines


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _texts(value: Any) -> list[str]:
    """List the texts in nested lists. A list that aliases repeat is read once."""
    found, seen, pending = [], set(), [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            found.append(item)
        elif isinstance(item, list) and id(item) not in seen:
            seen.add(id(item))
            pending += reversed(item)
    return found
