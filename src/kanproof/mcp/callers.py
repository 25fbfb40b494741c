"""The two ways from a tool to the board."""

from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

from kanproof.board import catalog, operations, tools
from kanproof.board.context import Board
from kanproof.inputs.config import find_config, load_config
from kanproof.model.actors import Actor
from kanproof.model.errors import Forbidden
from kanproof.worker.client import RunClient

OWN_AGENT = Actor("agent", "orchestrator")


class Caller(Protocol):
    def offered(self) -> list[str]: ...

    def call(self, operation: str, arguments: dict[str, Any], board: str | None) -> Any: ...


class InRun(Struct, frozen=True):
    """A worker: the run's supervisor does the work, with the lane's role."""

    client: RunClient
    board: str | None

    def offered(self) -> list[str]:
        return list(self.client.call("tools", {}))

    def call(self, operation: str, arguments: dict[str, Any], board: str | None) -> Any:
        if board is not None and board.strip().lower() != (self.board or "").lower():
            raise Forbidden("A run can reach only its own board. Leave `board` out.")
        return self.client.call(operation, arguments)


class OwnAgent(Struct, frozen=True, kw_only=True):
    """A person's agent. It may run for days, so each call reads the config afresh."""

    config: Path | None = None
    db: str | None = None
    board: str | None = None

    def offered(self) -> list[str]:
        return tools.offered_to(OWN_AGENT.role, may_fetch=True)

    def call(self, operation: str, arguments: dict[str, Any], board: str | None) -> Any:
        config = load_config(self.config or find_config(Path.cwd()))
        places = catalog.locate(config, db=self.db, board=self.board)
        if board is not None and board != places.name:
            places = catalog.locate(config, board=board)
        with Board(places, config, OWN_AGENT) as opened:
            return operations.call(opened, operation, arguments)
