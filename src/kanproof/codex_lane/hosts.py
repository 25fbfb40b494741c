"""What the Codex lane needs of the run that it serves."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from kanproof.agents.adapter import Session
from kanproof.model.cards import Card
from kanproof.model.runs import Run, WorkerExit
from kanproof.model.settings import Config, Lane
from kanproof.repo.ledgers import Workspace
from kanproof.system.commands import Command


class Errand(Protocol):
    """Runs an agent to its end as part of the run, which pays for it and outlasts it."""

    def __call__(
        self, session: Session, command: Command, log: Path, cancelled: Callable[[], bool]
    ) -> WorkerExit: ...


class Host(Struct, frozen=True, kw_only=True):
    card: Card
    workspace: Workspace  # the worker's
    run: Run
    lane: Lane  # how Codex is started
    errand: Errand
    as_worker: Callable[[tuple[str, ...]], Command]  # in its workspace, with its rights
    secrets: Callable[[], tuple[str, ...]]  # all that the worker was granted


def codex_for(config: Config, card: Card, worker: Lane) -> Lane | None:
    """The settings of the config's first Codex lane, else the worker's own grants."""
    if not (card.is_code and worker.role == "worker" and shutil.which("codex")):
        return None
    plain = replace(worker, agent="codex", command=None, model=None, args=(), tools=None)
    listed = (lane for lane in config.lanes.values() if lane.role == "worker")
    return next((lane for lane in listed if lane.agent == "codex"), plain)
