"""Loads the hooks that make `node --test`, jest, vitest and mocha report and run chosen tests."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from kanproof.runners.base import HOOKS
from kanproof.util.secrets import MASK

_FOLDER = HOOKS / "node"
# An id may not spell such a name as its runner does: a long one is clipped, a path is made
# relative, and a secret is masked.
_INEXACT_NAME = re.compile(rf"(?s)^.{{200}}|/|{re.escape(MASK)}")
_REPEAT_NUMBER = re.compile(r" #\d+$")


def hook_environment(pipe: Path, only: Sequence[str]) -> dict[str, str]:
    """Return what to add to a check's variables, and write down the tests that are chosen."""
    chosen = _name_patterns(only) if only else None
    pipe.with_name("node-chosen.json").write_text(json.dumps(chosen))
    preload = json.dumps(str(_FOLDER / "preload.cjs"), ensure_ascii=False)
    return {
        "KANPROOF_NODE_REPORTS": str(pipe.parent),
        "NODE_OPTIONS": f"--require {preload}",
        "PATH": str(_FOLDER / "bin"),
    }


def _name_patterns(only: Sequence[str]) -> dict[str, str]:
    """Map each chosen file to a JavaScript pattern for the names of its chosen tests."""
    by_file = defaultdict(list)
    for entry in only:
        file, _, name = entry.partition("::")
        by_file[file].append(_name_pattern(name))
    return {file: "|".join(patterns) for file, patterns in by_file.items()}


def _name_pattern(name: str) -> str:
    if not name or _INEXACT_NAME.search(name):
        return "^"
    # Runners join the titles of a test and its groups in different ways, and some trim them.
    words = re.findall(r"[^\s>]+", _REPEAT_NUMBER.sub("", name))
    gap = r"[\s>]"
    return f"(?:^|{gap})" + f"{gap}+".join(map(re.escape, words)) + rf"(?: #\d+)?{gap}*$"
