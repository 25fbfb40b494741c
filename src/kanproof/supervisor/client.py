"""The client of a run's socket, through which a worker calls the board in lines of JSON."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from kanproof.model.errors import InvalidInput, KanproofError, StaleRun
from kanproof.model.limits import REQUEST_BYTES, check_size

SOCKET_VARIABLE = "KANPROOF_SOCKET"
TOKEN_VARIABLE = "KANPROOF_RUN_TOKEN"


class Call(Struct, forbid_unknown_fields=True):
    token: str
    operation: str
    arguments: dict[str, Any]


class RunClient(Struct, frozen=True):
    socket: str
    token: str

    @staticmethod
    def from_environment() -> "RunClient | None":
        socket = os.environ.get(SOCKET_VARIABLE)
        return RunClient(socket, os.environ.get(TOKEN_VARIABLE, "")) if socket else None

    @property
    def variables(self) -> dict[str, str]:
        return {SOCKET_VARIABLE: self.socket, TOKEN_VARIABLE: self.token}

    def call(self, operation: str, arguments: Mapping[str, Any]) -> Any:
        from kanproof.process import sockets

        try:
            request = msgspec.json.encode(Call(self.token, operation, dict(arguments)))
        except UnicodeEncodeError:
            raise InvalidInput(f"An argument of {operation} is not valid UTF-8.") from None
        check_size("The request", len(request), REQUEST_BYTES)
        try:
            with (
                sockets.connect(Path(self.socket)) as connection,
                connection.makefile("rb") as lines,
            ):
                connection.sendall(request + b"\n")
                reply = msgspec.json.decode(lines.readline())
        except (OSError, msgspec.DecodeError):
            raise StaleRun(
                "This run has ended, so the board is closed to it. Stop and exit."
            ) from None
        if not reply["ok"]:
            raise KanproofError.from_json(reply)
        return reply["result"]
