"""Skips the linters and type checkers that a check starts, and leaves its builds and tests.

Grading runs code that nobody has formatted, and a linter's opinion of it proves nothing. One
pattern says which command lines to skip. The hooks in Python, tox and node apply it, and so does a
script on PATH. Each test runner drops it, as the code under test may use a formatter itself.
"""

import re
import shutil
from pathlib import Path

from kanproof.runners.base import HOOKS, Commands
from kanproof.runners.registry import RUNNERS, words

_VARIABLE = "KANPROOF_SKIP"
LINTERS = words(runner.linters for runner in RUNNERS)

_LAUNCHERS = "go cargo uv uvx poetry pdm hatch pipenv pipx"
_NAMES = "|".join(name for name in LINTERS if name != "tsc")  # it is also the compiler
_BETWEEN = "( (run|tool|-m|-s|-q|--run|--silent|--quiet|--frozen|--locked|--no-sync|[+][^ ]+))*"
# For grep -E, Python and JavaScript alike. A program in the line has no folder.
_SKIPPED = (
    f"^((python[0-9.]*|{'|'.join(_LAUNCHERS.split())}){_BETWEEN} )*({_NAMES})( |$)"
    "|^tsc .*--noEmit( -|$)"
    f"|^(npm|pnpm|yarn|next){_BETWEEN} lint(:[^ ]+)?$|^vitest{_BETWEEN} typecheck( |$)"
)
# The same in a test's code, with spaces between its tokens. `run("black")` may mean anything.
STARTED_BY_TEST = re.compile(
    r"""\b((run|call)(?! \( ["']\w+["'])|check_(call|output)|Popen|system|exec(File|a)?(Sync)?"""
    r"|spawn\w*|Command( :: new)?) \( (\[ )?"
    rf"""(sys \. executable , .-m. , )?["'](npx |python3? -m )?({_NAMES})[ "']"""
)


def skipping_variables(folder: Path, commands: Commands, path: str | None) -> dict[str, str]:
    """Return what to add to a check's variables. `folder` is made for the scripts."""
    if not (named := commands.may_start(LINTERS)):
        return {_VARIABLE: _SKIPPED}
    folder.mkdir()
    for program in [*named, *commands.may_start(_LAUNCHERS.split())]:
        if shutil.which(program, path=path):  # a script may look for it
            shutil.copyfile(HOOKS / "skip_linter.sh", folder / program).chmod(0o700)
    return {_VARIABLE: _SKIPPED, "PATH": str(folder)}
