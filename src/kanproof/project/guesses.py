"""Guessing a project's agent, checks and set-up from its files and from PATH."""

import re
import shutil
from pathlib import Path

from kanproof.config.values import BUILT_IN_AGENTS, read_text
from kanproof.git.command import Git
from kanproof.guard import makefiles
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import CONFIG_BYTES
from kanproof.model.settings import Landing
from kanproof.runners.base import ProjectFiles
from kanproof.runners.registry import RUNNERS

_NOT_THE_PROJECT = re.compile(r"(?:^|/)(?:\.[^/]*|site-packages|node_modules)/")


def _look_at(repo: Path) -> ProjectFiles:
    def listed(*options: str) -> set[str]:
        names = Git(repo).fields("ls-files", "-z", *options)
        return {name for name in names if not _NOT_THE_PROJECT.search(name)}

    def text(name: str) -> str:
        try:
            return read_text(repo / name, CONFIG_BYTES) if name in files else ""
        except InvalidInput:  # which only costs a guess
            return ""

    tracked = listed("--cached")
    files = tracked or listed("--others", "--exclude-standard")
    return ProjectFiles(repo, tracked, files, text)


def guess_agent() -> str | None:
    """Goes by the name alone: an agent is never started to find out more."""
    return next(filter(shutil.which, BUILT_IN_AGENTS), None)


def guess_landing(repo: Path, *, base: str | None, check: str | None) -> Landing:
    project = _look_at(repo)
    recipes = {runner.language: runner.detect(project, check) for runner in RUNNERS}
    checks = {name: recipe.check for name, recipe in recipes.items() if recipe.check}
    if check or len(checks) < 2:
        only = check or next(iter(checks.values()), None) or _make_test(project)
        checks = {"tests": only} if only else {}
    # A package.json often serves only a project's docs or hooks, and its install is slow.
    in_use = [recipe for recipe in recipes.values() if recipe.check] or [*recipes.values()]
    copy = [".env"] if project.is_loose(".env") else []
    return Landing(
        repo=str(repo),
        base=base,
        checks=checks,
        setup=" && ".join(recipe.setup for recipe in in_use if recipe.setup and checks) or None,
        copy=(*copy, *(name for recipe in in_use for name in recipe.copy)),
    )


def _make_test(project: ProjectFiles) -> str | None:
    rules = "\n".join(map(project.text, makefiles.NAMES))
    targets = (name for name in ("test", "check") if re.search(rf"(?m)^{name} *:(?!=)", rules))
    return next((f"make {target}" for target in targets), None)
