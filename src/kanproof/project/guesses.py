"""Guessing a project's agent, checks and set-up from its files and from PATH."""

import json
import re
import shutil
from pathlib import Path

from kanproof.inputs.agent_names import BUILT_IN_AGENTS
from kanproof.judge import makefiles
from kanproof.judge.manifests import dig
from kanproof.model.settings import Landing
from kanproof.project.python_recipe import python_recipe
from kanproof.project.survey import Recipe, Survey

# The file that gives a package manager away, and its way to install without changing that file.
_NODE_INSTALLS = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    ".yarnrc.yml": "yarn install --immutable",
    "yarn.lock": "yarn install --frozen-lockfile",
    "package-lock.json": "npm ci",
    "npm-shrinkwrap.json": "npm ci",
    "package.json": "npm install --no-package-lock",
}


def guess_agent() -> str | None:
    """Goes by the name alone: an agent is never started to find out more."""
    return next(filter(shutil.which, BUILT_IN_AGENTS), None)


def guess_landing(repo: Path, *, base: str | None, check: str | None) -> Landing:
    survey = Survey(repo)
    recipes = {
        "python": python_recipe(survey, check),
        "node": _node_recipe(survey),
        "rust": Recipe("cargo test" if "Cargo.toml" in survey.files else None),
        "go": Recipe("go test ./..." if "go.mod" in survey.files else None),
    }
    checks = {name: recipe.check for name, recipe in recipes.items() if recipe.check}
    if check or len(checks) < 2:
        only = check or next(iter(checks.values()), None) or _make_test(survey)
        checks = {"tests": only} if only else {}
    # A package.json often serves only a project's docs or hooks, and its install is slow.
    in_use = [recipe for recipe in recipes.values() if recipe.check] or [recipes["node"]]
    if check and re.search(r"\b(npm|npx|pnpm|yarn|node)\b", check):
        in_use = [recipes["python"], recipes["node"]]
    copy = [".env"] if survey.is_loose(".env") else []
    return Landing(
        repo=str(repo),
        base=base,
        checks=checks,
        setup=" && ".join(recipe.setup for recipe in in_use if recipe.setup and checks) or None,
        copy=(*copy, *(name for recipe in in_use for name in recipe.copy)),
    )


def _node_recipe(survey: Survey) -> Recipe:
    package = survey.parsed("package.json", json.loads)
    if package is None:
        return Recipe()
    install = next(line for name, line in _NODE_INSTALLS.items() if name in survey.files)
    script = dig(package, "scripts", "test")
    has_tests = isinstance(script, str) and "no test specified" not in script  # from `npm init`
    needs = any(dig(package, key) for key in ("dependencies", "devDependencies", "workspaces"))
    return Recipe(
        check=f"{install.split()[0]} test" if has_tests else None,
        setup=install if needs or "pnpm-workspace.yaml" in survey.files else None,
    )


def _make_test(survey: Survey) -> str | None:
    rules = "\n".join(map(survey.text, makefiles.NAMES))
    targets = (name for name in ("test", "check") if re.search(rf"(?m)^{name} *:(?!=)", rules))
    return next((f"make {target}" for target in targets), None)
