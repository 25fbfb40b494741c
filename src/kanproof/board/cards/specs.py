"""Chooses and reads the documents that say what a plan is to build.

They reach workers though git may not have them, so only known or named files are chosen.
"""

import os
import re
from itertools import islice
from pathlib import Path

from kanproof.guard.secrets import holds_secret
from kanproof.model.limits import SPEC_BYTES, SPEC_FILES, format_size
from kanproof.model.plans import Plan

_BESIDE_ANY_PLAN = ("spec.md", "prd.md", "specs/*.md")
# spec-kit, Kiro and OpenSpec give each tasks.md a folder of its own.
_BESIDE_TASKS = (
    *("spec.md", "plan.md", "requirements.md", "bugfix.md", "design.md", "proposal.md"),
    *("research.md", "data-model.md", "quickstart.md", "contracts/*", "specs/*/spec.md"),
)
_PATH = re.compile(r"[\w./-]{1,300}")
_HIDDEN_CHECK = re.compile(r"(?im)^\W*hidden[ _-]check\W*[:=]")
_MOST_SCANNED = 1000


def read_specs(plan: Plan, repo: str | None, warnings: list[str]) -> dict[str, str]:
    """Return each file's text, by its path in the repository, or else in the plan's folder."""
    file = Path(plan.path).parent.resolve() / Path(plan.path).name
    roots = [Path(repo).resolve(), file.parent] if repo else [file.parent]
    beside = _BESIDE_TASKS if file.name == "tasks.md" else _BESIDE_ANY_PLAN
    found = [
        path
        for pattern in beside
        for path in sorted(islice(file.parent.glob(_any_case(pattern)), _MOST_SCANNED))
    ]
    named = (word.rstrip(".") for word in _PATH.findall(plan.preamble[: SPEC_BYTES // 64]))
    found += [
        Path(os.path.normpath(root / name))
        for name in named
        if name.lower().endswith(".md")
        for root in roots[::-1]
    ]
    specs: dict[str, str] = {}
    room = SPEC_BYTES
    for path in dict.fromkeys(found):
        root = next((root for root in roots if path.is_relative_to(root)), None)
        if root is None or path == file or path.name.startswith(".") or not os.path.isfile(path):
            continue
        try:
            if path.resolve() != path:
                raise ValueError("it is a link")
            if len(specs) == SPEC_FILES or path.stat().st_size > room:
                limit = f"{SPEC_FILES} files or {format_size(SPEC_BYTES)}"
                raise ValueError(f"a plan's documents may come to {limit}")
            text = path.read_bytes().decode("utf-8-sig")
            if "\0" in text or holds_secret(text) or _HIDDEN_CHECK.search(text):
                raise ValueError("it holds a secret or a hidden check, or is not text")
        except (OSError, ValueError) as error:
            why = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
            warnings.append(f"{path} is not given to workers: {why}.")
        else:
            specs[path.relative_to(root).as_posix()] = text
            room -= len(text.encode())
    return specs


def _any_case(pattern: str) -> str:
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", pattern)
