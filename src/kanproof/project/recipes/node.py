"""The checks and set-up of a project that has a package.json."""

import json
import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from kanproof.guard.shell import simple_commands
from kanproof.project.ci_files import Command, is_unsafe
from kanproof.project.recipes.base import Project, Recipe
from kanproof.runners.base import dig
from kanproof.runners.generic import may_be_test
from kanproof.runners.registry import BY_NAME

# The file that gives a package manager away, and its way to install without changing that file.
_INSTALLS = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    ".yarnrc.yml": "yarn install --immutable",
    "yarn.lock": "yarn install --frozen-lockfile",
    "package-lock.json": "npm ci",
    "npm-shrinkwrap.json": "npm ci",
    "package.json": "npm install --no-package-lock",
}
# The usual names of each kind of script, with the likeliest first.
_SCRIPTS = {
    "tests": "test test:ci test:unit test:run",
    "lint": "lint lint:check lint:ci test:lint",
    "format": "format:check check:format check-format fmt:check prettier:check",
    "typecheck": "typecheck type-check check-types check:types test:types test:typecheck",
}
_SCRIPT_RUNNERS = {"npm", "pnpm", "yarn", "bun", "npm-run-all", "run-s", "run-p", "concurrently"}
_IMPORTS_BUILD = re.compile(r"""["'](?:\.\.?/)+(dist|build|lib|out)\b""")


def detect(project: Project, given: str | None) -> Recipe:
    package = project.parsed("package.json", json.loads)
    if package is None:
        return Recipe()
    table = dig(package, "scripts")
    scripts = {
        name: script
        for name, script in (table.items() if isinstance(table, dict) else ())
        if isinstance(script, str) and "no test specified" not in script  # from `npm init`
    }
    install = next(line for name, line in _INSTALLS.items() if name in project.files)
    manager = install.split()[0]
    is_workspace = bool(dig(package, "workspaces")) or "pnpm-workspace.yaml" in project.files
    has_needs = is_workspace or dig(package, "dependencies") or dig(package, "devDependencies")
    steps = [install] if has_needs else []
    in_ci = {_script_called(command) for job in project.jobs for command in job}
    builds = "build" in in_ci and "build" in scripts and _is_safe("build", scripts)
    if builds and (is_workspace or _tests_import_build(project)):
        steps.append(f"{manager} run build")
    setup = " && ".join(steps) or None
    if given and re.search(r"\b(npm|npx|pnpm|yarn|node)\b", given):
        return Recipe({"tests": given}, setup)
    chosen = _choose_scripts(project, scripts, in_ci)
    if "tests" not in chosen:  # such a package is often only the tooling of another language's
        chosen = {kind: name for kind, name in chosen.items() if name in in_ci}
    checks = {
        kind: f"{manager} test" if name == "test" else f"{manager} run {name}"
        for kind, name in chosen.items()
    }
    # Yarn 2 and later put a package's programs on PATH only inside a script.
    if "tests" in chosen and ".yarnrc.yml" not in project.files:
        # A `tsc` that writes files has to run before the tests, so it stays in their script.
        apart = {kind: name for kind, name in chosen.items() if not _builds(project, scripts[name])}
        checks["tests"] = (
            _without_other_checks(chosen["tests"], apart.values(), scripts) or checks["tests"]
        )
    if "tests" not in chosen and (command := _runner_in_ci(project)):
        checks = {"tests": command} | checks
    return Recipe(checks, setup)


def _runner_in_ci(project: Project) -> str | None:
    for command in (command for job in project.jobs for command in job):
        match [word for word in command if word not in ("npx", "pnpm", "yarn", "exec")]:
            case ["vitest", *_]:
                return "vitest run"
            case ["jest" | "mocha" as runner, *_]:
                return runner
            case ["node", "--test", *_]:
                return "node --test"
    return None


def _choose_scripts(
    project: Project, scripts: dict[str, str], in_ci: set[str | None]
) -> dict[str, str]:
    """Name a safe script for each kind of check, preferring one that CI runs."""
    chosen = {}
    for kind, names in _SCRIPTS.items():
        present = [name for name in names.split() if name in scripts]
        if safe := [name for name in present if _is_safe(name, scripts)]:
            chosen[kind] = min(safe, key=lambda name: name != "test" and name not in in_ci)
        elif present:
            project.warn(
                f"The script '{present[0]}' in package.json may rewrite files, watch or publish, "
                "so it is not a check."
            )
    return chosen


def _script_called(command: Command) -> str | None:
    match command:
        case ("npm" | "pnpm" | "yarn", "run", name) | ("npm" | "pnpm" | "yarn", name):
            return name
    return None


def _is_safe(name: str, scripts: dict[str, str]) -> bool:
    """Whether a script is safe, with its hooks and every script that it may start."""
    names = [name]
    for each in names:  # grows by what each starts
        called = [f"pre{each}", f"post{each}"]
        for command in simple_commands(scripts[each]):
            # A quoted argument may itself be a command.
            words = tuple(
                part.removeprefix("npm:") for word in command.words for part in word.split()
            )
            if is_unsafe(words):
                return False
            if _SCRIPT_RUNNERS.intersection(words) or "npm:" in scripts[each]:
                called += words
        names += [
            other
            for other in scripts
            if other not in names and any(fnmatchcase(other, pattern) for pattern in called)
        ]
    return True


def _builds(project: Project, script: str) -> bool:
    return any(BY_NAME["node"].builds(each.words, project.text) for each in simple_commands(script))


def _without_other_checks(
    name: str, others: Collection[str], scripts: dict[str, str]
) -> str | None:
    """Return the one command that is left of a test script that also calls the other checks."""
    parts = [part.strip() for part in scripts[name].split("&&")]
    left = [part for part in parts if _script_called(tuple(part.split())) not in others]
    has_hooks = f"pre{name}" in scripts or f"post{name}" in scripts
    is_plain = len(left) == 1 and re.fullmatch(r"[\w ./:=*\"'-]+", left[0], re.ASCII)
    return left[0] if is_plain and len(parts) > 1 and not has_hooks else None


def _tests_import_build(project: Project) -> bool:
    tests = sorted(name for name in project.files if may_be_test(name) or name.startswith("test"))
    folders = {
        folder for name in tests[:200] for folder in _IMPORTS_BUILD.findall(project.text(name))
    }
    return not all(map(project.has, folders))
