"""A run's socket. Every call is made as that run, so a worker cannot pass for anyone else."""

import hmac
import selectors
import socket
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from kanproof.board import operations
from kanproof.board.context import Board
from kanproof.model.errors import Forbidden, InvalidInput, KanproofError, StaleRun
from kanproof.model.limits import REQUEST_BYTES, check_size
from kanproof.process import sockets
from kanproof.store import runs
from kanproof.supervisor.client import Call
from kanproof.supervisor.lease import Lease, retry_while_unreachable
from kanproof.util.secrets import mask

_READ_SECONDS = 10
_ENDINGS = ("complete", "tool_complete", "block", "schedule", "review", "rate")

T = TypeVar("T")
Overrides = Mapping[str, operations.AnyHandler]


class RunServer:
    """Answers one call at a time, on a thread and a connection of its own."""

    def __init__(self, board: Board, path: Path, token: str, lease: Lease | None = None) -> None:
        self.secrets: tuple[str, ...] = ()
        self.tried_to_report = False  # even if it was refused
        self.has_reported = False  # the run was ended by its own call
        self.is_answering = False
        self._board = board
        self._token = token
        self._lease = lease  # with one, calls outlast an outage of the board's server
        self.is_refusing = False
        self._lock = threading.Lock()
        self._listener = sockets.listen(path)
        # The thread is not woken through `path`, which anyone may have deleted by then.
        self._closing, self._closed = socket.socketpair()
        self._thread: threading.Thread | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Waits for a call that is under way: a completion counts though its caller has gone."""
        self.is_refusing = True
        self._closing.close()
        if self._thread:
            self._thread.join()
        self._closed.close()
        self._listener.close()

    def start(self, overrides: Overrides) -> None:
        """Begin to answer. `overrides` replace the usual handlers, by the operation's name."""
        self._thread = threading.Thread(target=self._serve, args=(overrides,), daemon=True)
        self._thread.start()

    def run_exclusively(self, work: Callable[[Board], T]) -> T:
        """Act as the run, from any thread, once no call is under way."""
        with self._lock:
            self.is_answering = True
            try:
                return work(self._board)
            finally:
                self.is_answering = False
                self._board.db.rest()

    def _serve(self, overrides: Overrides) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._closed, selectors.EVENT_READ)
            selector.register(self._listener, selectors.EVENT_READ)
            while all(key.fileobj is self._listener for key, _ in selector.select()):
                with suppress(OSError), self._listener.accept()[0] as connection:
                    self._handle_connection(connection, overrides)

    def _handle_connection(self, connection: socket.socket, overrides: Overrides) -> None:
        connection.settimeout(_READ_SECONDS)
        with connection.makefile("rb") as lines:
            line = lines.readline(REQUEST_BYTES + 2)
        try:
            reply = {
                "ok": True,
                "result": self.run_exclusively(lambda _: self._answer(line, overrides)),
            }
        except KanproofError as error:
            reply = error.to_json()
        except Exception as error:  # a bug in one call must not cut the worker off for good
            traceback.print_exc()
            reply = KanproofError(f"The board failed: {error!r}").to_json()
        connection.sendall(msgspec.json.encode(reply) + b"\n")

    def _answer(self, line: bytes, overrides: Overrides) -> Any:
        check_size("The request", len(line) - 1, REQUEST_BYTES)
        try:
            call = msgspec.json.decode(line, type=Call)
            arguments = self._masked(call.arguments)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise InvalidInput(f"That is not a call to the board: {error}.") from None
        if not hmac.compare_digest(call.token.encode(), self._token.encode()):
            raise Forbidden("That is not this run's token.")
        if self.is_refusing:
            raise StaleRun("This run has been stopped, so it can change nothing more.")
        return self._perform(call.operation, arguments, overrides.get(call.operation))

    def _perform(
        self, operation: str, arguments: dict[str, Any], handler: operations.AnyHandler | None
    ) -> Any:
        """Perform a call. If the database drops it, retry, unless it could take effect twice."""
        board = self._board
        may_end, commits = operation in _ENDINGS and self._is_open(), board.db.commits
        try:
            return retry_while_unreachable(
                self._lease,
                lambda: operations.call(board, operation, arguments, handler),
                may_repeat=lambda: self._is_open() if may_end else board.db.commits == commits,
            )
        finally:
            if may_end:  # even by a refusal, as when a goal's judge fails
                self.tried_to_report, self.has_reported = True, not self._is_open()

    def _is_open(self) -> bool:
        board = self._board
        return retry_while_unreachable(
            self._lease, lambda: runs.is_open(board.db, board.actor.run_id or 0)
        )

    def _masked(self, value: Any) -> Any:
        if isinstance(value, str):
            return mask(value, self.secrets)
        if isinstance(value, dict):
            return {self._masked(key): self._masked(inner) for key, inner in value.items()}
        return [self._masked(inner) for inner in value] if isinstance(value, list) else value
