"""Operations block, so each runs in a thread, on one of a few connections."""

import asyncio
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

import msgspec

from kanproof.board import operations
from kanproof.board.context import Board

_THREADS = 8
_POSTGRES_THREADS = 3  # PostgreSQL's connections are few, and shared by every machine
_SHARED_SECONDS = 1.0


class ConnectionPool:
    def __init__(self, board: Board) -> None:
        self._board = board
        threads = _POSTGRES_THREADS if board.paths.is_shared else _THREADS
        self._threads = ThreadPoolExecutor(threads, "web-pool")
        self._boards: dict[int, Board] = {}  # by thread
        self._shared: dict[Hashable, asyncio.Task[bytes]] = {}

    async def perform(self, name: str, arguments: Mapping[str, Any]) -> Any:
        call = self._threads.submit(copy_context().run, self._perform, name, arguments)
        return await asyncio.wrap_future(call)

    async def answer(self, name: str, arguments: Mapping[str, Any]) -> bytes:
        return msgspec.json.encode(await self.perform(name, arguments))

    async def share(self, key: Hashable, name: str, arguments: Mapping[str, Any]) -> bytes:
        """One answer for all who ask with this key at about the same time."""
        if key not in self._shared:
            self._shared[key] = asyncio.create_task(self.answer(name, arguments))
            asyncio.get_running_loop().call_later(_SHARED_SECONDS, self._shared.pop, key)
        return await asyncio.shield(self._shared[key])

    @contextmanager
    def listening(self, on_write: Callable[[], None]) -> Iterator[None]:
        """Call `on_write` from the event loop whenever PostgreSQL reports a write."""
        if not self._board.paths.is_shared:
            yield
            return
        loop = asyncio.get_running_loop()
        with self._board.listener() as listener:

            def on_notice() -> None:
                listener.drain()
                on_write()

            loop.add_reader(listener, on_notice)
            try:
                yield
            finally:
                loop.remove_reader(listener)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        for board in self._boards.values():
            board.close()

    def _perform(self, name: str, arguments: Mapping[str, Any]) -> Any:
        thread = threading.get_ident()
        if thread not in self._boards:
            self._boards[thread] = self._board.another()
        self._boards[thread].config = self._board.config  # which the daemon may have read again
        return operations.perform(self._boards[thread], name, arguments)
