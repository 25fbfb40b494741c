"""An engine has one job: to start a run's supervisor somewhere."""

import subprocess
from pathlib import Path
from typing import Protocol

import msgspec

from kanproof.system.daemons import spawn_detached
from kanproof.system.trees import own_command
from kanproof.worker.orders import Orders


class Engine(Protocol):
    def start(self, orders: Orders) -> None: ...

    def reap(self) -> None:
        """Forget the supervisors that have exited."""


class LocalEngine:
    """Each supervisor is a process in a session of its own, so it survives the dispatcher."""

    def __init__(self) -> None:
        self._children: list[subprocess.Popen[bytes]] = []

    def start(self, orders: Orders) -> None:
        child = spawn_detached(
            own_command("kanproof.worker"),
            stdin=msgspec.json.encode(orders),
            stderr=Path(orders.places.state, "supervisors.log"),
        )
        self._children.append(child)

    def reap(self) -> None:
        self._children = [child for child in self._children if child.poll() is None]
