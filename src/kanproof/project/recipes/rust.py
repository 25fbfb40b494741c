"""The checks of a Cargo package or workspace."""

import re
import shlex
import shutil

from kanproof.project.recipes.base import Options, Project, Recipe, agreed

_TEST = Options("--all-features --locked", "--features -F --exclude")
_CLIPPY = Options(
    "--workspace --all --all-targets --all-features --tests --locked --",
    "--features -F --exclude -D -A -W --deny --allow --warn",
)


def detect(project: Project, given: str | None) -> Recipe:
    if "Cargo.toml" not in project.files:
        return Recipe()
    runs = project.ci_arguments("cargo", "test") + project.ci_arguments("cargo", "nextest", "run")
    options = agreed(map(_TEST.pick, runs))
    checks = {"tests": shlex.join(["cargo", "test", "--workspace", *options])}
    if (clippy := project.ci_arguments("cargo", "clippy")) and _is_installed("clippy", project):
        # A level is often joined to its lint, as in -Dwarnings.
        words = [part for word in clippy[0] for part in re.split(r"(?<=^-[DAW])(?=\w)", word)]
        checks["lint"] = shlex.join(["cargo", "clippy", *_CLIPPY.pick(words)])
    if project.ci_arguments("cargo", "fmt") and _is_installed("fmt", project):
        checks["format"] = "cargo fmt --all --check"
    return Recipe(checks)


def _is_installed(tool: str, project: Project) -> bool:
    found = shutil.which(f"cargo-{tool}")
    if not found:
        project.warn(f"CI runs `cargo {tool}`, which is not installed here, so it is not a check.")
    return bool(found)
