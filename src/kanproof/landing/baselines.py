"""Observations kept by tree, so that the last candidate to land is the next one's baseline."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from kanproof.landing.observations import Observation
from kanproof.landing.trials import Rig, observe_commit
from kanproof.model.evidence import HIDDEN_CHECK, Check
from kanproof.repo.git import Git
from kanproof.system.environment import allowed_environment
from kanproof.system.files import atomic_write

_KEPT = 200

Observations = dict[Check, Observation]


def observe(
    rig: Rig, commit: str, checks: Sequence[Check], *, lenient: bool = False
) -> Observations:
    """Run the checks, and keep what they showed. If set-up fails, that is all there is."""
    seen = {
        each.result.check: each for each in observe_commit(rig, commit, checks, lenient=lenient)
    }
    remember(rig, commit, seen, lenient=lenient)
    return seen


def recall(
    rig: Rig, commit: str, checks: Sequence[Check], *, lenient: bool = False
) -> Observations:
    """As `observe`, but run only what has not been run on these very files."""
    files = _files(rig, commit, checks, lenient)
    seen = {}
    for check, file in files.items():
        with suppress(FileNotFoundError, msgspec.DecodeError):
            seen[check] = msgspec.json.decode(file.read_bytes(), type=Observation)
            os.utime(file)
    missing = [check for check in checks if check not in seen]
    return seen | (observe(rig, commit, missing, lenient=lenient) if missing else {})


def remember(rig: Rig, commit: str, seen: Observations, *, lenient: bool = False) -> None:
    folder = _folder(rig)
    folder.mkdir(parents=True, exist_ok=True)
    for check, file in _files(rig, commit, list(seen), lenient).items():
        # A run that broke off says more about the machine than about the files.
        is_whole = seen[check].exited_zero or seen[check].failures
        if is_whole and check.name != HIDDEN_CHECK:
            atomic_write(file, msgspec.json.encode(seen[check]))
    with suppress(FileNotFoundError):  # another thread is tidying too
        for file in sorted(folder.glob("*.json"), key=os.path.getmtime)[:-_KEPT]:
            file.unlink()


def _files(rig: Rig, commit: str, checks: Sequence[Check], lenient: bool) -> dict[Check, Path]:
    """Named by all that we know to bear on the outcome."""
    rules = rig.landing
    tree = Git(Path(rules.repo)).tree_of(commit)
    env = sorted(allowed_environment(rules.env).items())
    setting = (tree, lenient, rules.setup, rules.copy, env, rig.config.sandbox)
    digests = {check: hashlib.sha256(ascii((setting, check)).encode()) for check in checks}
    return {check: _folder(rig) / f"{digest.hexdigest()}.json" for check, digest in digests.items()}


def _folder(rig: Rig) -> Path:
    return Path(rig.places.state, "baselines")
