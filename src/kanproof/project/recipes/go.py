"""The checks of a Go module or workspace."""

import posixpath
import re
import shlex

from kanproof.project.recipes.base import Options, Project, Recipe, agreed

# -race is left out, as it needs cgo and a C compiler.
_TEST = Options("-short", "-tags -timeout")


def detect(project: Project, given: str | None) -> Recipe:
    used = re.findall(r"(?m)^[ \t]*(?:use[ \t]+)?(\.\S*)[ \t]*(?://.*)?$", project.text("go.work"))
    modules = [posixpath.normpath(folder) for folder in used or ["."]]
    packages = [
        "./..." if module == "." else f"./{module}/..."
        for module in modules
        if project.has(f"{module}/go.mod")
    ]
    if not packages:
        return Recipe()
    options = agreed(map(_TEST.pick, project.ci_arguments("go", "test")))
    checks = {"tests": shlex.join(["go", "test", *options, *packages])}
    # golangci-lint includes vet. Its other findings differ too much between its versions.
    if project.ci_arguments("go", "vet") or project.ci_arguments("golangci-lint", "run"):
        checks["lint"] = shlex.join(["go", "vet", *packages])
    return Recipe(checks)
