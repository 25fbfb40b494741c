"""The `[landing]` table of kanproof.toml."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from kanproof.inputs import config_cluster, config_forge, values
from kanproof.inputs.config_lanes import paths_from, variable_name
from kanproof.inputs.files import locate
from kanproof.inputs.values import Mistake, Reader, several
from kanproof.model.settings import Landing
from kanproof.repo.locate import check_branch_name, repo_root


def read_landing(value: object, folder: Path, misplaced: Mapping[str, str]) -> Landing:
    settings = values.table(value)
    named = values.read_at("repo", values.text, settings.get("repo", "."))
    inside = Path(locate(named, folder)).resolve()
    # Outside a repository the board still works; whatever needs git says so when it is asked.
    repo = repo_root(inside) or inside
    start = folder if folder.is_relative_to(repo) else repo
    patterns = several(partial(_pattern, start=start.relative_to(repo)))
    readers: dict[str, Reader] = {
        "repo": values.text,
        "base": _branch,
        "setup": values.text,
        "checks": _checks,
        "timeout": values.duration,
        "env": several(variable_name),
        "writable": paths_from(folder),
        "copy": several(partial(_file_in_repo, start=start, repo=repo)),
        "canary": lambda on: on if isinstance(on, bool) else several(values.text)(on),
        "parallel": values.count,
        "protected": patterns,
        "tests": patterns,
        "deploy": values.text,
        "fidelity": values.lower_text,
        "forge": values.one_of(("local", "github", "gitea")),
        **config_cluster.NEEDS,
    }
    fields = config_forge.settle(
        values.read_table(settings, readers | config_forge.READERS, misplaced)
    )
    fields["repo"] = str(repo)
    fields["needs"] = config_cluster.take_needs(fields)
    landing = Landing(**fields)
    for name in () if isinstance(landing.canary, bool) else landing.canary:
        if name not in landing.checks:
            complaint = f"names '{name}', which is not a check.{values.hint(name, landing.checks)}"
            raise Mistake(complaint, "canary")
    return landing


def _branch(value: object) -> str:
    check_branch_name(name := values.text(value))
    return name


def _checks(value: object) -> dict[str, str]:
    if isinstance(value, dict):
        for name in value:
            if not name.strip() or not name.isprintable():
                raise Mistake("has a check without a readable name. Call it, say, `tests`.")
        return {name: values.read_at(name, values.text, line) for name, line in value.items()}
    lines = several(values.text)(value)
    if any(line.startswith("-") for line in lines):
        raise Mistake('takes a whole command in each entry, such as ["pytest -q", "ruff check"].')
    if len(lines) == 1:
        return {"check": lines[0]}
    return {f"check-{number}": line for number, line in enumerate(lines, 1)}


def _file_in_repo(value: object, start: Path, repo: Path) -> str:
    path = Path(locate(values.text(value), start))
    if repo not in path.parents or ".git" in path.relative_to(repo).parts:
        raise Mistake(f"must name a file or folder among the working files of {repo}, not {path}.")
    return path.relative_to(repo).as_posix()


def _pattern(value: object, start: Path) -> str:
    """A path pattern from the top of the repository."""
    pattern = values.text(value).removeprefix("./")
    if ".." in pattern.split("/"):
        raise Mistake("cannot hold '..'. Write the pattern from this file's folder downward.")
    return f"{start.as_posix()}/{pattern.lstrip('/')}" if start.parts else pattern
