"""Gets the hooks for pytest and unittest into the project's own Python."""

import re
import shutil
from pathlib import Path

import msgspec

from kanproof.runners.base import HOOKS, Commands, RunOptions

_FOLDER = HOOKS / "python"
_STARTS_PYTHON = re.compile(r"python[\d.]*|pytest|py\.test|coverage|uv|poetry|tox")


def reporting_variables(name: str, pipe: Path, options: RunOptions) -> dict[str, str]:
    """Tell one runner's hook, through the variable `name`, where its pipe and its options are."""
    Path(f"{pipe}.json").write_bytes(msgspec.json.encode(options))
    return {name: str(pipe)}


def loading_variables(stand_ins: Path, commands: Commands) -> dict[str, str]:
    """Have every Python load the hooks, even in a command such as `PYTHONPATH=src pytest`."""
    variables = {"PYTHONPATH": str(_FOLDER)}
    if not commands.mentions("PYTHONPATH"):
        return variables
    stand_ins.mkdir()
    for program in filter(_STARTS_PYTHON.fullmatch, commands.words):
        shutil.copyfile(_FOLDER / "restore_path.sh", stand_ins / program).chmod(0o700)
    return variables | {"PATH": str(stand_ins), "KANPROOF_PYTHON_HOOKS": str(_FOLDER)}
