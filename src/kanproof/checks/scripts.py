"""The scripts that the user's commands start by absolute path, which the sandbox must show."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from kanproof.guard.shell import started_words
from kanproof.model.settings import Config
from kanproof.process.command import shell
from kanproof.util.paths import BoardPaths


def scripts_started_by(argv: Sequence[str], paths: BoardPaths) -> list[Path]:
    """List the scripts that a command starts by absolute path, except the board's own files."""
    words = (os.path.expanduser(re.sub(r"^\$\{?HOME\}?/", "~/", it)) for it in started_words(argv))
    scripts = (Path(word) for word in words if os.path.isabs(word) and os.path.isfile(word))
    return [
        path
        for path in scripts
        if not path.resolve().is_relative_to(paths.home) and str(path.resolve()) != paths.database
    ]


def check_scripts(config: Config, paths: BoardPaths, *more: str | None) -> list[Path]:
    """List the scripts of the config's set-up and checks, and of `more` commands by a person.

    A command from an agent or a receipt must not count: `sh ~/.aws/credentials` would open that.
    """
    ours = (config.landing.setup, *config.landing.checks.values()) if config.landing else ()
    lines = filter(None, (*ours, *more))
    return [script for line in lines for script in scripts_started_by(shell(line), paths)]
