"""Putting an accepted change on the worker's branch. Git runs there with the worker's rights."""

import os

from kanproof.codex_lane.checkouts import save_workers_files
from kanproof.codex_lane.hosts import Host
from kanproof.model.errors import Refused
from kanproof.model.text import clip
from kanproof.system import commands

_SECONDS = 300
_GIT = f"git -c core.hooksPath={os.devnull}"
# A cherry-pick of the worker's own that is under way is not ours to abort.
_PICK = f"""
if {_GIT} rev-parse --quiet --verify CHERRY_PICK_HEAD; then
    echo "A cherry-pick is under way."; exit 1
fi
{_GIT} cherry-pick --ff "$1" || {{ {_GIT} cherry-pick --abort 2>{os.devnull}; exit 1; }}
"""


def adopt(host: Host, commit: str, copy: tuple[str, ...]) -> str:
    """The commit as it is on the branch, which the host reads for itself."""
    command = host.as_worker((*commands.shell(_PICK), "sh", commit))
    picked = commands.run(command, timeout=_SECONDS)
    if not picked.succeeded:
        raise Refused(
            "The change does not go onto your branch as it stands, and nothing was changed. "
            "Commit your own edits and accept again; if it conflicts with them, reject it. "
            f"Git said: {clip(picked.tail.strip(), 2000)}"
        )
    return save_workers_files(host.workspace, copy).parents[0]
